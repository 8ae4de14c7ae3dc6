//! Errors that the GPU reports on its own, after the call that queued the work has returned.

use anyhow::Result;
use offload_tests::stand_in::Log;

use crate::{gpu, on_stand_in};

#[test]
fn a_fault_names_its_kernel_and_cause() -> Result<()> {
    on_stand_in(|stand_in| {
        let program = stand_in.build("tests/programs/gpu/failures.c", &["-gline-tables-only"])?;
        let runtime = stand_in.runtime()?;
        let cases = [
            ("memory", "memory fault at address 0xdead000, the page is not mapped"),
            ("trap", "HSA_STATUS_ERROR_EXCEPTION: It failed (a trap"),
            ("reset", "the GPU was reset after a hang"),
        ];
        for (kind, cause) in cases {
            let settings = [("STAND_IN_FAULT", "write_through"), ("STAND_IN_FAULT_KIND", kind)];
            let (outcome, _) =
                Log::of(stand_in.run(&runtime, &program).arg("fault").envs(settings))?;
            outcome.aborts()?.stderr_has("offload-rs: error: ")?.stderr_has("failures.c:14:")?;
            outcome.stderr_has(&format!("_write_through_l14: {cause}"))?;
        }
        Ok(())
    })
}

#[test]
fn a_failed_copy_is_an_error_even_when_a_kernel_waits_for_it() -> Result<()> {
    on_stand_in(|stand_in| {
        let runtime = stand_in.runtime()?;
        let program = stand_in.build("tests/programs/basic/target.c", &[])?;
        let copies = Log::of(stand_in.run(&runtime, &program))?.1.lines("copy").len();
        assert!(copies >= 2);
        for copy in 1..=copies {
            let run =
                stand_in.run(&runtime, &program).env("STAND_IN_FAILED_COPY", copy.to_string());
            Log::of(run)?.0.aborts()?.stderr_has("reported a failed transfer")?;
        }
        Ok(())
    })
}

#[test]
fn a_failed_copy_is_an_error_in_a_nowait_region_too() -> Result<()> {
    on_stand_in(|stand_in| {
        let (runtime, program) =
            (stand_in.runtime()?, gpu::asynchronous::in_flight_program(stand_in)?);
        let run =
            || stand_in.run(&runtime, &program).args(["regions", "1"]).env("STAND_IN_HOLD", "held");
        // The region's upload is the last copy but one.
        let upload = Log::of(run())?.1.lines("copy").len() - 1;
        let (outcome, _) = Log::of(run().env("STAND_IN_FAILED_COPY", upload.to_string()))?;
        outcome
            .aborts()?
            .stderr_has("the kernel in regions failed")?
            .stderr_has("reported a failed transfer")
            .map(drop)
    })
}

#[test]
fn queue_settings_are_fitted_to_the_gpu_or_refused_by_name() -> Result<()> {
    on_stand_in(|stand_in| {
        let runtime = stand_in.runtime()?;
        let program = stand_in.build("tests/programs/basic/target.c", &[])?;
        for name in ["LIBOMPTARGET_AMDGPU_HSA_QUEUE_SIZE", "LIBOMPTARGET_AMDGPU_NUM_HSA_QUEUES"] {
            let with = |value| Log::of(stand_in.run(&runtime, &program).env(name, value));
            for value in ["1", " 100\n", "4294967295"] {
                with(value)?.0.succeeds_quietly()?;
            }
            with("many")?.0.aborts()?.stderr_has(&format!("{name} is \"many\""))?;
        }
        Ok(())
    })
}
