//! Times from the device's own clock, which on a stand-in is far from the host's.

use anyhow::{Context, Result};
use offload_tests::stand_in::{GpuProgram, Log, StandIn};
use offload_tests::{Outcome, Run};
use offload_toolchain::workspace;
use serde_json::Value;

use crate::on_stand_in;

const SOURCE: &str = "tests/scenarios/gpu/times.c";

/// An event of the timeline. Times are in microseconds.
#[derive(Debug)]
struct Span {
    category: String,
    name: String,
    track: u64,
    start: f64,
    end: f64,
}

type Profile = (Outcome, Log, Vec<Span>);

fn profile(stand_in: &StandIn, change: impl FnOnce(Run) -> Run) -> Result<Profile> {
    profile_of(stand_in, stand_in.build(SOURCE, &["-g"])?, change)
}

fn profile_of(
    stand_in: &StandIn,
    program: GpuProgram,
    change: impl FnOnce(Run) -> Run,
) -> Result<Profile> {
    let (runtime, folder) = (stand_in.runtime()?, workspace::scratch()?);
    let file = folder.path().join("trace.json");
    let run = runtime.offload("profile")?.library_path(stand_in.folder()).arg("-o").arg(&file);
    let run = run.envs(program.twin.map(|twin| ("STAND_IN_TWINS", twin)));
    let (outcome, log) = Log::of(change(run.arg("--").arg(program.executable)))?;
    outcome.succeeds()?;
    let trace: Value = serde_json::from_slice(&std::fs::read(file)?)?;
    let span = |event: &Value| {
        let (start, length) = (event["ts"].as_f64()?, event["dur"].as_f64()?);
        let [category, name] = ["cat", "name"].map(|key| event[key].as_str().map(String::from));
        Some(Span {
            category: category?,
            name: name?,
            track: event["tid"].as_u64()?,
            start,
            end: start + length,
        })
    };
    let events = trace["traceEvents"].as_array().context("events")?;
    let mut spans: Vec<_> = events.iter().filter_map(span).collect();
    spans.sort_by(|one, other| one.start.total_cmp(&other.start));
    Ok((outcome, log, spans))
}

#[test]
fn the_timeline_shows_each_transfer_when_the_device_made_it() -> Result<()> {
    on_stand_in(|stand_in| {
        let (outcome, _, spans) = profile(stand_in, |run| run.arg("once"))?;
        outcome.stderr_lacks("PCIe")?;
        let [construct, work @ ..] = &spans[..] else { panic!("{outcome}") };
        let mut names: Vec<_> =
            work.iter().map(|it| format!("{}: {}", it.category, it.name)).collect();
        names[..2].sort();
        assert_eq!(names[..2], ["to device: first, second", "to device: large"], "{spans:?}");
        assert!(
            names[2].starts_with("kernel") && names[3..] == ["to host: first, second"],
            "{spans:?}"
        );
        let times = work.iter().flat_map(|span| [span.start, span.end]);
        let times = [construct.start].into_iter().chain(times).chain([construct.end]);
        assert!(times.is_sorted_by(|earlier, later| *earlier <= later + 1.), "{spans:?}");
        Ok(())
    })
}

fn kernels(spans: &[Span]) -> usize {
    spans.iter().filter(|span| span.category == "kernel").count()
}

fn count_calls(log: &Log, words: &[&str]) -> usize {
    log.lines("call").iter().filter(|call| words.iter().any(|word| call.contains(word))).count()
}

#[test]
fn timing_adds_no_wait_and_a_loop_is_told_of_run_ahead_unless_that_is_on() -> Result<()> {
    on_stand_in(|stand_in| {
        let (runtime, program) = (stand_in.runtime()?, stand_in.build(SOURCE, &["-g"])?);
        for runs_ahead in ["0", "1"] {
            let set = |run: Run| run.env("OFFLOAD_RUN_AHEAD", runs_ahead);
            let (outcome, profiled, spans) = profile(stand_in, set)?;
            match runs_ahead {
                "0" => {
                    outcome.stderr_has("run-ahead would save")?.stderr_has("121 of 123 waits")?
                }
                _ => outcome.stderr_lacks("run-ahead")?,
            };
            assert_eq!(kernels(&spans), 121);

            let (outcome, plain) = Log::of(set(stand_in.run(&runtime, &program)))?;
            outcome.succeeds_quietly()?;
            let (outcome, traced) =
                Log::of(set(stand_in.run(&runtime, &program)).env("TRACE", "1"))?;
            outcome.succeeds_quietly()?;
            let waits = |log| count_calls(log, &["Synchronize", "signal_wait"]);
            let copies = |log| count_calls(log, &["Memcpy", "memory_async"]);
            let timings = |log| count_calls(log, &["ElapsedTime", "profiling"]);
            assert_eq!(timings(&plain), 0);
            for log in [&profiled, &traced] {
                assert!(timings(log) > 121);
                assert_eq!([waits(log), copies(log)], [waits(&plain), copies(&plain)]);
            }
        }
        Ok(())
    })
}

#[test]
fn a_nowait_chain_is_told_of_run_ahead_and_a_parallel_region_is_not() -> Result<()> {
    on_stand_in(|stand_in| {
        let (chain, ..) = profile(stand_in, |run| run.arg("chain"))?;
        chain.stderr_has("run-ahead would save")?.stderr_has("120 of 122 waits")?;
        profile(stand_in, |run| run.arg("team"))?.0.stderr_lacks("run-ahead").map(drop)
    })
}

#[test]
fn profiled_nowait_regions_stay_in_flight_and_share_no_track() -> Result<()> {
    on_stand_in(|stand_in| {
        let program =
            stand_in.build("tests/scenarios/gpu/in_flight.c", &["-fopenmp-version=51"])?;
        let (_, _, mut spans) = profile_of(stand_in, program, |run| {
            run.args(["regions", "40"]).env("STAND_IN_HOLD", "held")
        })?;
        assert_eq!(kernels(&spans), 41);
        assert_eq!(spans.iter().filter(|span| span.category == "to host").count(), 41);
        spans.sort_by_key(|span| span.track);
        let apart = |one: &Span, next: &Span| one.track < next.track || one.end <= next.start + 1.;
        assert!(spans.is_sorted_by(apart), "{spans:?}");
        Ok(())
    })
}

#[test]
fn a_driver_that_gives_no_times_costs_only_the_copies_in_the_timeline() -> Result<()> {
    on_stand_in(|stand_in| {
        let failures = "cuEventElapsedTime:1+,hsa_amd_profiling_async_copy_enable:1+";
        let (outcome, _, spans) =
            profile(stand_in, |run| run.arg("once").env("STAND_IN_FAIL", failures))?;
        assert_eq!(
            Vec::from_iter(spans.iter().map(|span| &*span.category)),
            ["construct", "kernel"]
        );
        outcome.stderr_has("2.0 MiB  128 bytes").map(drop)
    })
}
