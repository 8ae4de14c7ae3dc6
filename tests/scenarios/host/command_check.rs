//! `offload check`. That it passes correct programs is also tested on all of `tests/programs`.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use offload_tests::{Build, Compiler, Outcome, Runtime};
use offload_toolchain::workspace;
use serde_json::Value;

use crate::fixtures::build;

const BUGS: &str = "tests/scenarios/host/check/bugs.c";

fn compile(name: &str, flags: &[&str]) -> Result<PathBuf> {
    Build::new(Compiler::Clang22, format!("tests/scenarios/host/check/{name}.c"))
        .flags(flags)
        .compile()
}

/// The outcome and the JSON report.
pub fn check(program: &Path, arguments: &[&str]) -> Result<(Outcome, Value)> {
    let (runtime, folder) = (Runtime::with_plugins(&["host"])?, workspace::scratch()?);
    let json = folder.path().join("findings.json");
    let outcome =
        runtime.offload("check")?.arg("--json").arg(&json).arg(program).args(arguments).finish()?;
    let report = serde_json::from_slice(&fs::read(json)?).with_context(|| outcome.to_string())?;
    Ok((outcome, report))
}

pub fn findings(report: &Value) -> &[Value] {
    report["findings"].as_array().map_or(&[], Vec::as_slice)
}

/// Whether a finding is what a `FINDS:` comment says, and points into these lines.
fn is_found(finding: &Value, expected: &str, lines: &std::ops::Range<u64>) -> bool {
    let words: Vec<_> = expected.splitn(4, ' ').collect();
    let sites =
        ["construct", "access", "mapping", "release"].map(|site| finding[site]["line"].as_u64());
    finding["severity"] == words[0]
        && finding["kind"] == words[1]
        && finding["variable"].as_str().unwrap_or("-") == words[2]
        && finding["help"].to_string().contains(words[3])
        && sites.iter().any(Option::is_some)
        && sites.iter().flatten().all(|line| lines.contains(line))
}

#[test]
fn each_bug_is_found_and_nothing_else() -> Result<()> {
    let source = fs::read_to_string(workspace::root().join(BUGS))?;
    let programs =
        ["-O0", "-O2"].map(|level| compile("bugs", &["-g", level, "-fno-optimize-sibling-calls"]));
    for program in programs {
        let (program, mut line, mut cases) = (program?, 1, 0);
        for paragraph in source.split("\n\n") {
            let lines = line..line + paragraph.lines().count() as u64;
            line = lines.end + 1;
            let expected: Vec<_> =
                paragraph.lines().filter_map(|line| line.strip_prefix("// FINDS: ")).collect();
            let name = paragraph.split_once("\nvoid ").and_then(|(_, rest)| rest.split('(').next());
            let Some(name) = name else { continue };
            let (outcome, report) = check(&program, &[name])?;
            let has = |expected: &&str| {
                findings(&report).iter().any(|finding| is_found(finding, expected, &lines))
            };
            let is_right = expected.iter().all(has) && findings(&report).len() == expected.len();
            outcome.check(is_right, format_args!("{expected:?}"))?;
            outcome.exits_with(expected.iter().any(|text| text.starts_with("error")).into())?;
            cases += 1;
        }
        ensure!(cases == source.matches("CASE(").count(), "only {cases} cases were run");
    }
    Ok(())
}

#[test]
fn a_finding_reads_like_a_compilers() -> Result<()> {
    let program = compile("bugs", &["-g", "-O2", "-fno-optimize-sibling-calls"])?;
    let (outcome, report) = check(&program, &["stale_array"])?;
    let line = &findings(&report)[0]["construct"]["line"];
    outcome
        .stderr_has(&format!(
            "bugs.c:{line}:1: warning: a kernel reads a stale copy of `p[0:n]` [stale-copy]\n"
        ))?
        .stderr_has("| sum += p[i];\n")?
        .stderr_has("mapped here with `map(to: p[0:n])`")?
        .stderr_has("this happened 3 times")?
        .stderr_lacks("\x1b")?
        .stderr_lacks("-g")?;
    check(&program, &["leaks"])?
        .0
        .stderr_has("240 bytes in 3 blocks")?
        .stderr_has("300 bytes in 3 blocks")?;

    let runtime = Runtime::with_plugins(&["host"])?;
    let strictly =
        runtime.offload("check")?.arg("--fail-on-warnings").arg(&program).arg("stale_array");
    strictly.finish()?.exits_with(1)?;
    Ok(())
}

#[test]
fn without_debug_information_it_says_how_to_get_names() -> Result<()> {
    let (outcome, _) = check(&compile("bugs", &[])?, &["writes_one_past"])?;
    outcome
        .exits_with(1)?
        .stderr_has("past the end of a mapping of 80 bytes")?
        .stderr_has("writes_one_past, line ")?
        .stderr_has("compile with -g")?;
    Ok(())
}

#[test]
fn a_fortran_bug_is_found() -> Result<()> {
    let build = Build::new(Compiler::Flang22, "tests/scenarios/host/check/bug.f90").flags(["-g"]);
    let (outcome, _) = check(&build.runtime(Runtime::built()?).compile()?, &[])?;
    outcome.exits_with(1)?.stderr_has("bug.f90:9:1: error:")?.stderr_has("`map(tofrom: field)`")?;
    Ok(())
}

#[test]
fn fortran_findings_name_the_file_and_do_not_speak_of_c() -> Result<()> {
    let build = Build::new(Compiler::Flang22, "tests/scenarios/host/check/section.f90");
    let (outcome, _) = check(&build.flags(["-g"]).runtime(Runtime::built()?).compile()?, &[])?;
    outcome.stderr_has("widen the section")?.stderr_lacks("in C")?;
    outcome.stderr_has("section.f90:11")?.stderr_lacks("FIRModule").map(drop)
}

#[test]
fn correct_code_gets_only_the_summary() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    for level in ["-O0", "-O2"] {
        let outcome =
            runtime.offload("check")?.arg("--exact").arg(compile("correct", &[level])?).finish()?;
        outcome.succeeds()?.stderr_has("offload check: 0 errors and 0 warnings in ")?;
        outcome.check(outcome.stderr.lines().count() == 1, "no findings")?;
        outcome.check(outcome.stdout == "one\ntwo\nthree\n", "output in the program's order")?;
    }
    Ok(())
}

#[test]
fn a_library_that_is_opened_and_closed_is_checked() -> Result<()> {
    let library = Build::new(Compiler::Clang22, "tests/scenarios/host/check/library.c")
        .shared("libchecked.so");
    let program =
        Build::new(Compiler::Clang22, "tests/scenarios/host/check/opener.c").without_openmp();
    let (outcome, report) =
        check(&program.compile()?, &[&library.flags(["-g"]).compile()?.to_string_lossy()])?;
    outcome.succeeds()?.stderr_has("library.c:")?.stderr_has("`values[0:n]` is still mapped")?;
    outcome.check(report["launches"]["all"] == 2 && report["notes"] == 1, "one leak").map(drop)
}

#[test]
fn a_library_with_thread_local_data_can_be_closed() -> Result<()> {
    let library = Build::new(Compiler::Clang22, "tests/scenarios/host/check/thread_data.c");
    let library = library.without_openmp().shared("libthread_data.so").compile()?;
    let (outcome, report) =
        check(&compile("closes_thread_data", &["-g"])?, &[&library.to_string_lossy()])?;
    let is_clean = findings(&report).is_empty() && report["launches"]["all"] == 4;
    outcome.succeeds()?.check(is_clean, "four launches, and no finding").map(drop)
}

#[test]
fn too_many_mappings_weaken_the_check_and_it_says_so() -> Result<()> {
    let limit: u32 = fs::read_to_string("/proc/sys/vm/max_map_count")?.trim().parse()?;
    let (outcome, report) = check(&compile("limits", &["-g"])?, &["many_mappings"])?;
    outcome.exits_with(1)?.stderr_has("writes past the end of `rows[i][0:1]`")?;
    let is_told = outcome.stderr.contains("vm.max_map_count");
    outcome
        .check(report["errors"] == 1 && (is_told || limit > 80_000), "one error, and a note")
        .map(drop)
}

#[test]
fn the_kernels_process_ends_with_the_program() -> Result<()> {
    let (outcome, _) = check(&compile("limits", &["-g"])?, &["killed"])?;
    outcome.check(outcome.status.signal() == Some(libc::SIGKILL), "the program's signal")?;
    // A process that has ended has no executable, whether or not it has been reaped.
    let executable = PathBuf::from(format!("/proc/{}/exe", outcome.stdout.trim().parse::<u32>()?));
    let start = Instant::now();
    while executable.read_link().is_ok() {
        ensure!(start.elapsed() < Duration::from_secs(30), "{} lives on", executable.display());
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

#[test]
fn binding_the_hosts_threads_does_not_confine_kernels() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let run = runtime.offload("check")?.env("OMP_PROC_BIND", "true");
    run.arg(compile("limits", &["-g"])?).arg("processors").finish()?.succeeds().map(drop)
}

#[test]
fn a_rank_that_meets_no_other_has_its_own_file_and_the_programs_status() -> Result<()> {
    let (runtime, folder) = (Runtime::with_plugins(&["host"])?, workspace::scratch()?);
    let run = runtime.offload("check")?.env("OMPI_COMM_WORLD_RANK", "1").current_dir(&folder);
    let run = run.args(["--json", "f.json"]).arg(compile("limits", &["-g"])?).arg("own_status");
    run.finish()?.exits_with(7)?.stderr_has("in 1 kernel run, on rank 1")?;
    let report: Value = serde_json::from_slice(&fs::read(folder.path().join("f.rank1.json"))?)?;
    ensure!(findings(&report)[0]["ranks"][0] == 1, "{report}");
    Ok(())
}

#[test]
fn a_file_that_cannot_be_written_is_refused_before_the_run() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let unwritable = runtime.offload("check")?.args(["--json", "missing/f.json"]);
    let outcome = unwritable.arg(build("one_region").flags(["-g"]).compile()?).finish()?;
    outcome.exits_with(2)?.stderr_has("cannot write missing/f.json")?;
    outcome.check(outcome.stdout.is_empty(), "that the program did not run").map(drop)
}

#[test]
fn json_replaces_only_earlier_findings() -> Result<()> {
    let (runtime, folder) = (Runtime::with_plugins(&["host"])?, workspace::scratch()?);
    let run = |name: &str, script: &str| {
        let words = ["--json", name, "sh", "-c", script];
        runtime.offload("check")?.current_dir(&folder).args(words).finish()
    };
    let read = |name: &str| fs::read_to_string(folder.path().join(name));
    for precious in ["\x7fELF", r#"{"errors": 0}"#] {
        fs::write(folder.path().join("solver"), precious)?;
        let outcome = run("solver", "echo ran")?;
        outcome.exits_with(2)?.stderr_has("solver: it exists, and is not a findings file")?;
        ensure!(outcome.stdout.is_empty() && read("solver")? == precious, "{outcome}");
    }
    run("result", "echo 42 > result")?.exits_with(2)?;
    ensure!(read("result")? == "42\n", "the program's own output was replaced");

    fs::write(folder.path().join("f.json"), "")?;
    for code in [3, 4] {
        run("f.json", &format!("exit {code}"))?.exits_with(code)?;
        ensure!(serde_json::from_str::<Value>(&read("f.json")?)?["exit_code"] == code);
    }
    ensure!(folder.path().read_dir()?.count() == 3, "a temporary file was left");
    run("/dev/stdout", "echo ran")?.stdout_has("ran\n{")?;
    Ok(())
}

#[test]
fn a_killed_program_is_not_blamed_on_its_build() -> Result<()> {
    let (outcome, report) = check(&compile("limits", &["-g"])?, &["aborts"])?;
    outcome.aborts()?.stderr_has("killed by signal 6 (Aborted)")?.stderr_lacks("help")?;
    ensure!(report["signal"] == libc::SIGABRT && report["exit_code"].is_null(), "{report}");
    Ok(())
}

#[test]
fn a_crash_in_a_copy_is_explained() -> Result<()> {
    let (outcome, _) = check(&compile("limits", &["-g"])?, &["unreadable"])?;
    outcome.stderr_has("not readable, for `p[0:4096]`")?.stderr_has("killed by signal 11").map(drop)
}
