//! `offload profile` and `LIBOMPTARGET_PROFILE`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use offload_tests::{Build, Compiler, Outcome, Runtime};
use offload_toolchain::workspace;
use serde_json::Value;

use crate::fixtures::{build, source};

const ARRAY_BYTES: u64 = 8 << 16;
const FIRST_PROFILE: &str = "tests/scenarios/host/first-profile.json";

fn program() -> Result<PathBuf> {
    build("wasteful").flags(["-g"]).compile()
}

fn read(path: &Path) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

fn profile(case: &str) -> Result<(Outcome, Value)> {
    profile_of(&program()?, case)
}

fn profile_of(program: &Path, case: &str) -> Result<(Outcome, Value)> {
    let (runtime, folder) = (Runtime::with_plugins(&["host"])?, workspace::scratch()?);
    let trace = folder.path().join("trace.json");
    let run = runtime.offload("profile")?.arg("-o").arg(&trace).arg("--").arg(program).arg(case);
    let outcome = run.finish()?;
    assert_eq!(folder.path().read_dir()?.count(), 1, "{}", outcome.stderr);
    Ok((outcome, read(&trace)?))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn spans(trace: &Value) -> impl Iterator<Item = &Value> {
    list(&trace["traceEvents"]).iter().filter(|event| event["ph"] == "X")
}

/// `TAG KIND VARIABLE COUNT` for each piece of advice, where the tag ends the line that it names.
fn advice(trace: &Value) -> Result<BTreeSet<String>> {
    let text = fs::read_to_string(workspace::root().join(source("wasteful")))?;
    let summary = &trace["offloadProfiles"][0];
    let describe = |advice: &Value| {
        let place = summary["sites"][advice["site"].as_u64()? as usize]["place"].as_str()?;
        let line = text.lines().nth(place.rsplit(':').next()?.parse::<usize>().ok()? - 1)?;
        let (kind, variable) = (advice["kind"].as_str()?, advice["variable"].as_str()?);
        Some(format!("{} {kind} {variable} {}", line.rsplit("// ").next()?, advice["count"]))
    };
    list(&summary["advice"]).iter().map(|advice| describe(advice).context("bad advice")).collect()
}

fn set<const N: usize>(lines: [&str; N]) -> BTreeSet<String> {
    lines.map(String::from).into()
}

#[test]
fn a_loop_is_totalled_and_its_waste_ranked() -> Result<()> {
    let (outcome, trace) = profile("loop")?;
    let summary = &trace["offloadProfiles"][0];
    let totals = ["calls", "kernels", "bytes_to_device", "bytes_to_host", "allocations"];
    let totals = totals.map(|total| summary["sites"][0][total].as_u64().unwrap_or_default());
    assert_eq!(totals, [10, 10, 10 * ARRAY_BYTES, 20 * ARRAY_BYTES, 20]);
    let expected = [
        "loop round-trip in 10",
        "loop round-trip in 9",
        "loop mapped-in-loop in 8",
        "loop mapped-in-loop out 8",
    ];
    assert_eq!(advice(&trace)?, set(expected));
    assert!(
        list(&summary["advice"])
            .iter()
            .map(|advice| advice["saving_ns"].as_u64())
            .rev()
            .is_sorted()
    );
    outcome.succeeds()?.stderr_has("5.0 MiB   10.0 MiB")?.stderr_has("wasteful.c:13 target")?;
    outcome.stderr_has("`in` was copied back exactly as it had been sent")?;
    outcome.stderr_has("help: use `map(to: in)`")?.stderr_lacks("\x1b")?;

    let named = |name| spans(&trace).filter(|event| event["name"] == name).count();
    assert_eq!((spans(&trace).count(), named("in"), named("out")), (50, 20, 10));
    assert!(spans(&trace).all(|event| event["args"]["source"] == summary["sites"][0]["place"]));
    Ok(())
}

#[test]
fn repeated_and_unused_transfers_are_found() -> Result<()> {
    assert_eq!(
        advice(&profile("updates")?.1)?,
        set(["resend sent-again in 9", "refetch fetched-again out 9"])
    );
    assert_eq!(advice(&profile("idle")?.1)?, set(["idle unused in 1", "blank unused out 1"]));
    Ok(())
}

#[test]
fn a_change_of_one_element_is_not_called_a_repeat() -> Result<()> {
    let (outcome, trace) = profile("frugal")?;
    assert_eq!(advice(&trace)?, set([]));
    outcome.succeeds()?.stderr_has("No wasted transfers").map(drop)
}

#[test]
fn attaching_a_pointer_is_no_waste() -> Result<()> {
    let (outcome, trace) = profile("attaches")?;
    assert_eq!(advice(&trace)?, set([]));
    outcome.succeeds()?;

    let member = Build::new(Compiler::Clang22, "tests/scenarios/host/c/member.cpp").flags(["-g"]);
    let (outcome, trace) = profile_of(&member.compile()?, "")?;
    let advice = list(&trace["offloadProfiles"][0]["advice"]).iter();
    let variables = advice.filter_map(|advice| advice["variable"].as_str().map(String::from));
    assert_eq!(BTreeSet::from_iter(variables), set(["this->values[0:1000]"]));
    outcome.succeeds().map(drop)
}

#[test]
fn a_copy_that_a_clause_forces_is_blamed_on_the_clause() -> Result<()> {
    let (outcome, trace) = profile("forces")?;
    assert_eq!(advice(&trace)?, set(["forces sent-again in 9"]));
    outcome.succeeds()?.stderr_has("`always` or `firstprivate` sends it each time").map(drop)
}

#[test]
fn a_cpu_device_estimates_pcie_and_run_ahead() -> Result<()> {
    let (outcome, trace) = profile("loop")?;
    // Thirty copies, at 25 bytes a nanosecond and 5 microseconds each.
    let estimate = &trace["offloadProfiles"][0]["sites"][0]["pcie_estimate_ns"];
    assert_eq!(estimate, 30 * (ARRAY_BYTES / 25 + 5000));
    outcome.stderr_has("Estimate: over PCIe the copies would take about 779.1µs")?;
    outcome.stderr_lacks("run-ahead")?;
    profile("asks-address")?.0.succeeds()?.stderr_lacks("run-ahead")?;
    let (outcome, _) = profile("attaches")?;
    outcome.stderr_has("on a GPU, run-ahead would save about 1.0ms")?;
    outcome.stderr_has("201 of 202 waits").map(drop)
}

#[test]
fn a_profile_of_the_first_release_still_merges() -> Result<()> {
    let (runtime, folder) = (Runtime::with_plugins(&["host"])?, workspace::scratch()?);
    let (old, new) = (workspace::root().join(FIRST_PROFILE), folder.path().join("new.json"));
    runtime.run(program()?).arg("loop").env("LIBOMPTARGET_PROFILE", &new).finish()?.succeeds()?;
    let merge =
        runtime.offload("profile")?.current_dir(&folder).args(["-o", "all.json", "--merge"]);
    merge.arg(&old).arg(new).finish()?.succeeds()?.stderr_has("Profile of first")?;
    let all = read(&folder.path().join("all.json"))?;
    assert_eq!(spans(&all).count(), spans(&read(&old)?).count() + 50);
    Ok(())
}

#[test]
fn a_copy_that_is_sometimes_needed_is_not_to_be_dropped() -> Result<()> {
    let (outcome, _) = profile("settles")?;
    outcome.stderr_has("it does change at times")?.stderr_lacks("map(to:").map(drop)
}

/// Edits `lines` as a user would who follows the first code that a remedy quotes.
fn apply(lines: &mut [String], line: usize, variable: &str, remedy: &str) -> Option<()> {
    let code = remedy.split('`').nth(1)?;
    if code.starts_with("target data") {
        let around = lines[..line].iter_mut().rfind(|line| line.contains("for (int step"))?;
        around.insert_str(0, &format!("#pragma omp {code}\n"));
    } else if code.starts_with("target update") {
        lines[line] = format!("#pragma omp {code} if (step == 0)");
    } else {
        let clause = lines[line].split(' ').find(|clause| clause.contains(variable))?;
        let new = if remedy.starts_with("remove") { "" } else { code };
        lines[line] = lines[line].replace(clause, new);
    }
    Some(())
}

#[test]
fn advice_compiles_where_it_points_and_keeps_the_result() -> Result<()> {
    let text = fs::read_to_string(workspace::root().join(source("advised")))?;
    let (outcome, trace) = profile_of(&build("advised").flags(["-g"]).compile()?, "")?;
    outcome.succeeds()?;
    let (summary, folder) = (&trace["offloadProfiles"][0], workspace::scratch()?);
    let rebuild = |kinds: &[&str]| {
        let (mut lines, mut applied) = (Vec::from_iter(text.lines().map(String::from)), set([]));
        for advice in list(&summary["advice"]) {
            let [kind, variable, remedy] =
                ["kind", "variable", "remedy"].map(|key| advice[key].as_str().unwrap_or_default());
            let site = &summary["sites"][advice["site"].as_u64().context("site")? as usize];
            let line = site["place"].as_str().and_then(|place| place.rsplit(':').next());
            let line: usize = line.context("place")?.parse()?;
            if kinds.contains(&kind) {
                apply(&mut lines, line - 1, variable, remedy).context(remedy.to_owned())?;
                applied.extend(remedy.split('`').nth(1).map(String::from));
            }
        }
        let edited = folder.path().join("edited.c");
        fs::write(&edited, lines.join("\n"))?;
        anyhow::Ok((Build::new(Compiler::Clang22, edited).flags(["-g"]).compile()?, applied))
    };
    // This advice leaves it to the user to add updates.
    let (_, applied) = rebuild(&["mapped-in-loop"])?;
    assert_eq!(applied, set(["target data map(alloc: m[0:N])", "target data map(alloc: p[0:N])"]));

    let (edited, applied) = rebuild(&["sent-again", "fetched-again", "round-trip", "unused"])?;
    let expected = [
        "map(release: a[0:N])",
        "map(alloc: b[0:N])",
        "map(release: c[0:N])",
        "map(to: d[0:N])",
        "map(from: e[0:N])",
        "map(to: f[0:N])",
        "from(g[0:N])",
        "target update to(k[0:N])",
        "target data map(to: m[0:N])",
        "target data map(tofrom: p[0:N])",
    ];
    assert_eq!(applied, set(expected));
    profile_of(&edited, "")?.0.succeeds()?.stderr_has("No wasted transfers").map(drop)
}

#[test]
fn a_profile_that_cannot_be_written_loses_neither_the_report_nor_the_status() -> Result<()> {
    let (runtime, folder) = (Runtime::with_plugins(&["host"])?, workspace::scratch()?);
    let run = |output: &str, before: &str, temporary: &Path| {
        let run = runtime.offload("profile")?.current_dir(&folder).env("TMPDIR", temporary);
        let script = format!("{before}; exec \"$0\" long 4000");
        let outcome =
            run.args(["-o", output, "--", "sh", "-c", &script]).arg(program()?).finish()?;
        outcome.succeeds()?.stderr_has("cannot write")?.stderr_has("    4000     4000 ")?;
        outcome.stderr_lacks("did not exit normally")?;
        anyhow::Ok(outcome)
    };
    let outcome = run("missing/trace.json", ":", folder.path())?;
    let kept = outcome.stderr.split("the timeline is in ").nth(1).context("it is kept")?;
    assert_eq!(spans(&read(&Path::new(kept.trim()).join("profile.json"))?).count(), 8000);
    run("missing/trace.json", ":", &folder.path().join("missing"))?;
    run("gone.json", "rmdir \"${LIBOMPTARGET_PROFILE%/*}\"", folder.path())?;

    // Half a megabyte holds some of the events.
    let outcome = run("part.json", "ulimit -f 1000", folder.path())?;
    let kept = spans(&read(&folder.path().join("part.json"))?).count();
    outcome.check(kept > 0, "some events")?.stderr_has(&format!("leaves out {} ", 8000 - kept))?;
    Ok(())
}

#[test]
fn threads_devices_and_processes_have_their_own_tracks() -> Result<()> {
    let tracks = |trace: &Value| {
        spans(trace)
            .map(|event| format!("{} {}", event["pid"], event["tid"]))
            .collect::<BTreeSet<_>>()
            .len()
    };
    let (_, trace) = profile("threads")?;
    assert_eq!(tracks(&trace), 4);
    assert!(trace.to_string().contains("device 1 (CPU), thread "));

    let (outcome, trace) = profile("fork")?;
    let calls =
        list(&trace["offloadProfiles"]).iter().map(|summary| summary["sites"][0]["calls"].as_u64());
    assert_eq!((calls.collect::<BTreeSet<_>>(), tracks(&trace)), ([Some(1), Some(2)].into(), 4));
    assert_eq!(outcome.succeeds()?.stderr.matches("Profile of wasteful").count(), 2);
    Ok(())
}

#[test]
fn the_programs_end_and_text_stay_its_own() -> Result<()> {
    let (outcome, trace) = profile("killed")?;
    assert_eq!((outcome.status.signal(), spans(&trace).count()), (Some(libc::SIGKILL), 4));
    outcome.stderr_has("did not exit normally")?;

    let (outcome, trace) = profile("odd")?;
    assert_eq!(trace["offloadProfiles"][0]["sites"][0]["place"], "odd \"name\" \\ \x1b[31m.c:901");
    outcome.succeeds()?.stderr_lacks("\x1b")?;

    let runtime = Runtime::with_plugins(&["host"])?;
    let failing = runtime.offload("profile")?.arg("--").arg(program()?).arg("fails").finish()?;
    failing.exits_with(7)?.stderr_has("nothing was offloaded").map(drop)
}

#[test]
fn the_variable_writes_profiles_that_never_collide_and_that_merge() -> Result<()> {
    let (runtime, folder) = (Runtime::with_plugins(&["host"])?, workspace::scratch()?);
    let run = |path: &str| {
        anyhow::Ok(
            runtime
                .run(program()?)
                .arg("loop")
                .current_dir(&folder)
                .env("LIBOMPTARGET_PROFILE", path),
        )
    };
    run(" trace.json\r\n")?.finish()?.succeeds_quietly()?;
    run("trace.json")?.finish()?.succeeds_quietly()?;
    run("trace.json")?.env("PMI_RANK", "3").finish()?.succeeds_quietly()?;
    run("missing/trace.json")?.finish()?.succeeds()?.stderr_has("cannot write the profile")?;
    let files: Vec<_> = folder.path().read_dir()?.flatten().map(|file| file.path()).collect();
    assert!(files.len() == 3 && folder.path().join("trace.rank3.json").exists(), "{files:?}");

    let merge = || {
        anyhow::Ok(
            runtime.offload("profile")?.current_dir(&folder).args(["-o", "all.json", "--merge"]),
        )
    };
    merge()?.args(&files).finish()?.succeeds()?.stderr_has("rank 3")?;
    let all = read(&folder.path().join("all.json"))?;
    let mut events: Vec<_> =
        spans(&all).map(|event| (event["ts"].as_f64(), event["pid"].as_u64())).collect();
    events.sort_by(|a, b| a.partial_cmp(b).expect("times are numbers"));
    // The three ran one after another, and so they must on the common clock.
    assert_eq!(events.chunk_by(|a, b| a.1 == b.1).map(<[_]>::len).collect::<Vec<_>>(), [50; 3]);

    fs::write(&files[0], &fs::read(&files[0])?[..500])?;
    merge()?
        .args(&files)
        .finish()?
        .exits_with(2)?
        .stderr_has("is not a whole offload profile")
        .map(drop)
}

#[test]
fn memory_is_bounded_however_many_buffers_pass() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let outcome =
        runtime.offload("profile")?.arg("--").arg(program()?).args(["long", "300000"]).finish()?;
    let grown_kib: u64 = outcome.succeeds()?.stderr_has(" 300000 ")?.stdout.trim().parse()?;
    outcome.check(grown_kib < 16 << 10, "growth under 16 MiB").map(drop)
}
