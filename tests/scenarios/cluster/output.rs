//! Each rank of a job writes its own output.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use offload_tests::Runtime;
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
fn each_rank_is_checked_on_its_own() -> Result<()> {
    let folder = job_under(&Runtime::new()?, &["check", "--json", "findings.json"])?;
    for name in one_for_each_rank(folder.path(), "findings.rank#.json")? {
        let report = json(&folder.path().join(name))?;
        assert_eq!(report["findings"], serde_json::json!([]));
        assert_eq!(report["launches"]["all"], 41);
    }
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
