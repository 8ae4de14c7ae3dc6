//! A driver that runs out of memory, or has fewer GPUs than a program thinks.

use anyhow::Result;
use offload_tests::stand_in::Log;

use crate::gpu::asynchronous::in_flight_program;
use crate::on_stand_in;

#[test]
fn a_full_gpu_gets_the_pool_back() -> Result<()> {
    on_stand_in(|stand_in| {
        let program = stand_in.build("tests/scenarios/gpu/pressure.c", &[])?;
        let runtime = stand_in.runtime()?;
        let run = stand_in.run(&runtime, &program).env("STAND_IN_MEMORY", (256 << 20).to_string());
        let (outcome, log) = Log::of(run)?;
        outcome.succeeds_quietly()?;
        assert_eq!((log.count_calls("cuMemAlloc"), log.lines("allocate Device").len()), (4, 3));
        Ok(())
    })
}

#[test]
fn large_copies_work_when_no_more_memory_can_be_pinned() -> Result<()> {
    on_stand_in(|stand_in| {
        let (runtime, program) =
            (stand_in.runtime()?, stand_in.build("tests/bench/gpu/work.c", &[])?);
        let run = stand_in.run(&runtime, &program).env("STAND_IN_FAIL", "cuMemHostAlloc:2+=2");
        let (outcome, log) = Log::of(run.args(["upload/8", "2"]))?;
        outcome.succeeds()?;
        assert_eq!(log.lines("injected"), ["cuMemHostAlloc"]);
        Ok(())
    })
}

#[test]
fn deferred_copies_work_when_little_or_no_memory_can_be_pinned() -> Result<()> {
    on_stand_in(|stand_in| {
        let (runtime, program) = (stand_in.runtime()?, in_flight_program(stand_in)?);
        for failures in ["cuMemHostAlloc:1+=2", "cuMemHostAlloc:2+=2"] {
            let run = stand_in.run(&runtime, &program).env("STAND_IN_FAIL", failures);
            let (outcome, log) = Log::of(run.args(["mixed_copies", "8"]))?;
            outcome.succeeds_quietly()?;
            assert!(!log.lines("injected").is_empty());
        }
        Ok(())
    })
}

#[test]
fn deferred_copies_pin_little_more_than_they_move() -> Result<()> {
    on_stand_in(|stand_in| {
        let (runtime, program) = (stand_in.runtime()?, in_flight_program(stand_in)?);
        let run = stand_in.run(&runtime, &program).env("STAND_IN_HOLD", "held");
        let (outcome, log) = Log::of(run.args(["large_region", "12"]))?;
        outcome.succeeds_quietly()?;
        // 20 MiB travel, and memory is pinned 2 MiB at a time.
        let chunks = log.count_calls("cuMemHostAlloc");
        assert!(chunks <= 13, "{chunks} chunks");
        Ok(())
    })
}

#[test]
fn with_one_gpu_freeing_on_device_1_is_a_clear_error() -> Result<()> {
    on_stand_in(|stand_in| {
        let program = stand_in.build("tests/programs/reliability/bad_input.c", &["-g"])?;
        let runtime = stand_in.runtime()?;
        let run = stand_in.run(&runtime, &program).env("STAND_IN_GPUS", "90");
        let outcome = run.arg("free-on-other-device").finish()?;
        outcome
            .aborts()?
            .stderr_has("is memory of device 0")?
            .stderr_has("1 is the host's")
            .map(drop)
    })
}
