//! A driver that fails, runs out of memory or shuts down.

use anyhow::Result;
use offload_tests::stand_in::Log;

use crate::on_stand_in;

#[test]
fn whichever_call_fails_the_result_is_right_or_the_error_is_clear() -> Result<()> {
    on_stand_in(|stand_in| {
        let (runtime, program) =
            (stand_in.runtime()?, stand_in.build("tests/scenarios/cuda/tour.cpp", &[])?);
        let (outcome, log) = Log::of(stand_in.run(&runtime, &program))?;
        outcome.succeeds_quietly()?;
        for position in 1..=log.lines("call").len() {
            let run =
                stand_in.run(&runtime, &program).env("STAND_IN_FAIL", format!("*:{position}"));
            let (outcome, log) = Log::of(run)?;
            outcome.stderr_lacks("panicked")?.stderr_lacks("tour.cpp:")?;
            if !outcome.status.success() {
                let call = log.lines("injected").concat();
                outcome.exits_with(3).or_else(|_| outcome.aborts())?;
                outcome.stderr_has("offload-rs: ")?.stderr_has(&format!("from {call})"))?;
            }
        }
        Ok(())
    })
}

#[test]
fn a_full_gpu_gets_the_pool_back() -> Result<()> {
    on_stand_in(|stand_in| {
        let program = stand_in.build("tests/scenarios/cuda/pressure.c", &[])?;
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
fn exit_handlers_older_than_the_driver_can_still_offload() -> Result<()> {
    on_stand_in(|stand_in| {
        let (runtime, program) =
            (stand_in.runtime()?, stand_in.build("tests/scenarios/cuda/exit.cpp", &[])?);
        let outcome = stand_in.run(&runtime, &program).finish()?;
        outcome.exits_with(7)?.stdout_has("the destructor saw 3")?;
        outcome.check(outcome.stderr.is_empty(), "no message").map(drop)
    })
}
