//! Each rank of a job writes its own output.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use offload_tests::{Build, Compiler, Outcome, Runtime};
use serde_json::Value;
use tempfile::TempDir;

use crate::devices::each_rank_saw;
use crate::mpi::{self, MPIRUN, RANKS};

/// Runs the example under a subcommand, and returns the folder in which it ran.
fn job_under(runtime: &Runtime, subcommand: &[&str]) -> Result<TempDir> {
    let (session, folder) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let job = mpi::job(runtime.run(MPIRUN), &session).arg(runtime.command()?).args(subcommand);
    let job = job.args(["--bind-ranks", "--"]).arg(mpi::halo_exchange()?.compile()?);
    each_rank_saw(&job.current_dir(&folder).finish()?, 1)?;
    Ok(folder)
}

/// Checks that `folder` holds `pattern` once for each rank and nothing else, and returns the names.
fn one_for_each_rank(folder: &Path, pattern: &str) -> Result<Vec<String>> {
    let expected: Vec<_> = (0..RANKS).map(|rank| pattern.replace('#', &rank.to_string())).collect();
    let names = folder.read_dir()?.map(|file| Ok(file?.file_name().to_string_lossy().into_owned()));
    assert_eq!(Vec::from_iter(names.collect::<Result<BTreeSet<_>>>()?), expected);
    Ok(expected)
}

fn json(file: &Path) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(file)?)?)
}

#[test]
fn each_rank_records_its_own_kernels_and_they_replay() -> Result<()> {
    let runtime = Runtime::new()?;
    let folder = job_under(&runtime, &["record", "-o", "saved"])?;
    let saved = folder.path().join("saved");
    for rank in one_for_each_rank(&saved, "rank#")? {
        assert_eq!(saved.join(&rank).read_dir()?.count(), 3, "the example has three kernels");
        runtime.offload("replay")?.arg(saved.join(rank)).finish()?.succeeds()?;
    }
    Ok(())
}

#[test]
fn the_ranks_checks_give_one_report() -> Result<()> {
    let folder = job_under(&Runtime::new()?, &["check", "--json", "findings.json"])?;
    assert_eq!(folder.path().read_dir()?.count(), 1);
    let report = json(&folder.path().join("findings.json"))?;
    assert_eq!(report["findings"], serde_json::json!([]));
    assert_eq!(report["launches"]["all"], 41 * RANKS);
    Ok(())
}

/// Checks a case of `causes.c` as a job, with the launcher outside the checker or inside it.
fn check_job(case: &str, is_launcher_first: bool) -> Result<(Outcome, Value)> {
    let (runtime, session, folder) = (Runtime::new()?, tempfile::tempdir()?, tempfile::tempdir()?);
    // This installs the launcher.
    mpi::halo_exchange()?;
    let program = Build::new(Compiler::Clang22, "tests/scenarios/host/check/causes.c");
    let options =
        ["check", "--fail-on-warnings", "--json", "findings.json", "--sarif", "/dev/stdout", "--"];
    let job = match is_launcher_first {
        true => mpi::job(runtime.run(MPIRUN), &session).arg(runtime.command()?).args(options),
        false => mpi::job(runtime.run(runtime.command()?).args(options).arg(MPIRUN), &session),
    };
    let job = job.arg(program.flags(["-g", "-O0"]).compile()?).arg(case).current_dir(&folder);
    let outcome = job.finish()?;
    outcome
        .exits_with(1)?
        .check(outcome.stderr.matches(" kernel run").count() == 1, "one summary")?;
    outcome.check(outcome.stdout.matches("\"runs\"").count() == 1, "the files written once")?;
    outcome.check(folder.path().read_dir()?.count() == 1, "one file")?;
    Ok((outcome, json(&folder.path().join("findings.json"))?))
}

#[test]
fn a_jobs_findings_are_folded_whichever_command_comes_first() -> Result<()> {
    for is_launcher_first in [true, false] {
        let (outcome, report) = check_job("missing_update", is_launcher_first)?;
        outcome.stderr_has("note: on ranks 0-3\n")?;
        outcome.stderr_has("0 errors and 1 warning in 8 kernel runs, on 4 ranks")?;
        assert_eq!(report["findings"][0]["ranks"], serde_json::json!([0, 1, 2, 3]));
    }
    Ok(())
}

#[test]
fn a_rank_that_is_stopped_reports_without_those_that_wait_for_it() -> Result<()> {
    let (outcome, report) = check_job("one_rank_stops", true)?;
    outcome.stderr_has("1 error and 0 warnings in 1 kernel run, on rank 1 of 4")?;
    assert_eq!(report["findings"][0]["kind"], "host-memory");
    Ok(())
}

#[test]
fn the_ranks_profiles_merge_into_one_timeline() -> Result<()> {
    let runtime = Runtime::new()?;
    let folder = job_under(&runtime, &["profile", "-o", "trace.json"])?;
    let traces = one_for_each_rank(folder.path(), "trace.rank#.json")?;
    let merge = runtime.offload("profile")?.arg("--merge").args(&traces).args(["-o", "job.json"]);
    merge.current_dir(&folder).finish()?.succeeds()?;

    let events = |name: &str| -> Result<Vec<Value>> {
        Ok(serde_json::from_value(json(&folder.path().join(name))?["traceEvents"].take())?)
    };
    let (merged, mut spans) = (events("job.json")?, Vec::new());
    for (rank, trace) in traces.iter().enumerate() {
        let title = format!("halo_exchange, rank {rank}");
        let process = merged.iter().find(|event| event["args"]["name"] == *title).context(title)?;
        let own: Vec<_> = merged.iter().filter(|event| event["pid"] == process["pid"]).collect();
        assert_eq!(own.len(), events(trace)?.len());
        let times = || own.iter().filter_map(|event| event["ts"].as_f64());
        spans.push((times().fold(f64::MAX, f64::min), times().fold(0.0, f64::max)));
    }
    // No rank can finish before every other has sent its first halo.
    let overlap = spans.iter().all(|(start, _)| spans.iter().all(|(_, end)| start < end));
    assert!(overlap, "the ranks are not on one clock: {spans:?}");
    Ok(())
}
