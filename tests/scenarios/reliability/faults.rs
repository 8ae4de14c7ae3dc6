//! Fails, in turn, each call that a program makes the runtime send to a plugin or a driver.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use offload_tests::stand_in::Log;
use offload_tests::{Outcome, Runtime};

use crate::{build, on_each_stand_in, source};

/// What `tour.c` exits with when a routine reports a failure.
const GAVE_UP: i32 = 3;
const NO_DEVICES: i32 = 4;

fn check_right_or_explained(outcome: &Outcome) -> Result<()> {
    let errors = outcome.stderr.matches("offload-rs: error: ").count();
    match outcome.status.code() {
        Some(0) => outcome.stdout_has("right")?.check(errors == 0, "no error"),
        Some(GAVE_UP | NO_DEVICES) => {
            outcome.stderr_has("offload-rs: warning: ")?.check(errors == 0, "no error")
        }
        _ => outcome.aborts()?.check(errors == 1, "one error"),
    }?;
    outcome.stderr_lacks("bug in offload-rs").map(drop)
}

/// Each call's name, with each number that it reaches.
fn numbered<'a>(calls: impl Iterator<Item = &'a str>) -> Vec<(&'a str, usize)> {
    let mut counts = BTreeMap::new();
    calls.map(|name| (name, *counts.entry(name).and_modify(|nth| *nth += 1).or_insert(1))).collect()
}

#[test]
fn each_plugin_call_fails_in_turn() -> Result<()> {
    let (runtime, program) = (Runtime::with_plugins(&[])?.with_probe()?, build("tour").compile()?);
    // By default a program may fall back to the host, which is when that could go unnoticed.
    let run = || runtime.run(&program).env_remove("OMP_TARGET_OFFLOAD");
    let clean = run().env("PROBE_LOG", "1").finish()?;
    clean.succeeds()?.stdout_has("right")?;
    let calls =
        clean.stderr.lines().filter_map(|line| line.strip_prefix("probe: ")?.split(' ').next());
    let calls = numbered(calls);
    ensure!(calls.len() > 30, "the tour makes few calls\n{clean}");
    println!("{} calls", calls.len());
    for (call, nth) in calls {
        for fault in ["fail", "exhaust", "panic"] {
            let outcome = run().env("PROBE_FAULT", format!("{fault} {call} {nth}")).finish()?;
            check_right_or_explained(&outcome)?;
            let message = outcome.stderr.split_once("offload-rs: ").unwrap_or_default().1;
            let is_named = message.contains(&format!("injected fault in {call}"));
            outcome.check(is_named || outcome.status.success(), "the cause in the message")?;
        }
    }
    Ok(())
}

#[test]
fn each_driver_call_fails_in_turn() -> Result<()> {
    on_each_stand_in(|stand_in| {
        let (runtime, program) = (stand_in.runtime()?, stand_in.build(&source("tour"), &[])?);
        let run = || stand_in.run(&runtime, &program).env_remove("OMP_TARGET_OFFLOAD");
        let (clean, log) = Log::of(run())?;
        clean.succeeds()?.stdout_has("right")?;
        let calls = numbered(log.lines("call").into_iter());
        ensure!(calls.len() > 30, "the tour makes few calls\n{clean}");
        println!("{} calls of {}", calls.len(), stand_in.vendor.driver_names[0]);
        for (call, nth) in calls {
            let failing = run().env("STAND_IN_FAIL", format!("{call}:{nth}"));
            let outcome = failing.finish()?;
            if call == "hsa_init" {
                // This is how ROCr says that the machine has no GPU, which is no fault.
                outcome.exits_with(NO_DEVICES)?;
            } else {
                check_right_or_explained(&outcome)?;
            }
        }
        Ok(())
    })
}

#[test]
fn a_panicking_plugin_is_named_and_the_rest_work() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?.with_probe()?;
    let program = build("tour").compile()?;
    for call in ["accepts", "load", "devices", "rank"] {
        let outcome =
            runtime.run(&program).env("PROBE_FAULT", format!("panic {call} 1")).finish()?;
        outcome
            .succeeds()?
            .stdout_has("right")?
            .stderr_has("offload-rs: warning: plugin probe ")?;
    }
    Ok(())
}
