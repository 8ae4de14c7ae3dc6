//! How `offload check` reports: what it folds, what fails, and the files for CI.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use offload_tests::{Build, Compiler, Outcome, Runtime};
use offload_toolchain::{setup, workspace};
use serde_json::{Value, json};

use crate::command_check::{check, findings};

const CAUSES: &str = "tests/scenarios/host/check/causes.c";

fn build(source: impl AsRef<Path>) -> Build {
    Build::new(Compiler::Clang22, source).flags(["-g", "-O0"])
}

fn causes() -> Result<PathBuf> {
    build(CAUSES).compile()
}

fn run_in(folder: &Path, options: &[&str], program: &Path, case: &str) -> Result<Outcome> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let run = runtime.offload("check")?.current_dir(folder).args(options);
    run.arg("--").arg(program).arg(case).finish()
}

#[test]
fn one_cause_gives_one_finding_and_harmless_ones_are_notes() -> Result<()> {
    for (case, severity, kind, other_variables) in [
        ("freed_at_the_end", "note", "freed-while-mapped", 2),
        ("freed_before_more_is_mapped", "warning", "freed-while-mapped", 0),
        ("one_is_not_released", "warning", "leak", 0),
        ("only_the_result_is_unmapped", "note", "leak", 0),
        ("leaks_in_each_step", "warning", "leak", 0),
        ("scratch_array", "note", "lost-result", 0),
        ("nothing_comes_back", "warning", "lost-result", 1),
        ("message_with_gaps", "note", "uninitialized", 0),
        ("missing_update", "warning", "stale-copy", 1),
    ] {
        let (outcome, report) = check(&causes()?, &[case])?;
        let is_right = matches!(findings(&report), [only] if only["severity"] == severity
            && only["kind"] == kind
            && only["other_variables"].as_array().map(Vec::len) == Some(other_variables));
        outcome.succeeds()?.check(is_right, format_args!("one {kind} {severity}"))?;
    }
    Ok(())
}

#[test]
fn the_user_chooses_what_fails() -> Result<()> {
    let (folder, program) = (workspace::scratch()?, causes()?);
    for (options, case, status) in [
        (&["--fail-on", "warnings"][..], "missing_update", 1),
        (&["--fail-on", "warnings"], "missing_fetch", 1),
        (&["--fail-on", "errors, Stale-Copy"], "missing_update", 1),
        (&["--fail-on", "errors,leak"], "missing_update", 0),
        (&["--fail-on-warnings"], "freed_at_the_end", 0),
        (&["--fail-on", "leak"], "freed_at_the_end", 1),
        (&["--fail-on", "none"], "stops", 1),
    ] {
        run_in(folder.path(), options, &program, case)?.exits_with(status)?;
    }
    let misspelt = run_in(folder.path(), &["--fail-on", "stale"], &program, "stops")?;
    misspelt.exits_with(2)?.stderr_has("stale-copy").map(drop)
}

#[test]
fn suppressions_survive_edits_and_hide_nothing_else() -> Result<()> {
    let (folder, program) = (workspace::scratch()?, causes()?);
    let (folder, file) = (folder.path(), folder.path().join("known.toml"));
    let write = ["--write-suppressions", "known.toml"];
    fs::write(&file, "# Ours, with no line end")?;
    run_in(folder, &write, &program, "missing_update")?.stderr_has("added 2 suppressions")?;
    run_in(folder, &write, &program, "missing_update")?.stderr_has("added 0 suppressions")?;
    ensure!(fs::read_to_string(&file)?.starts_with("# Ours"), "the file was not kept");

    // The lines move, the sections are spelt differently, and the build is in another folder.
    let source = fs::read_to_string(workspace::root().join(CAUSES))?.replace("[0 : N]", "[:64]");
    fs::write(folder.join("causes.c"), format!("\n\n\n{source}"))?;
    fs::copy(workspace::root().join(CAUSES).with_file_name("cases.h"), folder.join("cases.h"))?;
    let edited = build(folder.join("causes.c")).compile()?;
    let strictly = ["--fail-on", "notes", "--suppressions", "known.toml"];
    run_in(folder, &strictly, &edited, "missing_update")?.succeeds()?.stderr_has("4 suppressed")?;
    let other = run_in(folder, &strictly, &edited, "leaks_in_each_step")?;
    other.exits_with(1)?.stderr_has("no finding matches the suppression at known.toml:3")?;

    fs::write(&file, "\u{feff}[[suppress]]\r\nkind = ' Stale-* '\r\nvariable = 'a[0:N]'\r\n")?;
    let partly = run_in(folder, &strictly, &program, "missing_update")?;
    partly.exits_with(1)?.stderr_has("stale copy of `b[0:N]`")?.stderr_lacks("`a[0:N]`")?;
    fs::write(&file, "[[suppress]]\nfile = 'check/*.c'\n")?;
    run_in(folder, &strictly, &program, "missing_update")?.succeeds()?;
    run_in(folder, &strictly, &program, "stops")?.exits_with(1)?.stderr_has("1 error").map(drop)
}

#[test]
fn a_bad_suppression_file_is_refused_before_the_run() -> Result<()> {
    let folder = workspace::scratch()?;
    for (text, message) in [
        (&b"[[suppress]]\nkinds = 'leak'"[..], "known.toml:2: unknown field `kinds`"),
        (b"\n[[suppress]]\nkind = 'leaks'", "known.toml:2: no finding is of the kind `leaks`"),
        (b"[[suppress]]\nreason = 'all'", "would hide every finding"),
        (b"[[suppress]]\nkind = leak", "known.toml:2: "),
        (b"\xff\xfe[\0", "not UTF-8"),
    ] {
        fs::write(folder.path().join("known.toml"), text)?;
        for option in ["--suppressions", "--write-suppressions"] {
            let outcome = run_in(folder.path(), &[option, "known.toml"], "echo".as_ref(), "ran")?;
            outcome
                .exits_with(2)?
                .stderr_has(message)?
                .check(outcome.stdout.is_empty(), "no run")?;
        }
        ensure!(fs::read(folder.path().join("known.toml"))? == text, "the file was changed");
    }
    Ok(())
}

#[test]
fn sarif_and_the_text_have_the_place_and_the_hosts_stack() -> Result<()> {
    let folder = workspace::scratch()?;
    let path = folder.path().join("findings.sarif");
    let options = ["--sarif", &path.to_string_lossy()];
    let outcome = run_in(&workspace::root().join("tests"), &options, &causes()?, "missing_update")?;
    outcome.stderr_has("  stack: use_twice at ")?.stderr_has("         missing_update at ")?;

    let log: Value = serde_json::from_slice(&fs::read(path)?)?;
    let (run, result) = (&log["runs"][0], &log["runs"][0]["results"][0]);
    let rules = run["tool"]["driver"]["rules"].as_array().into_iter().flatten();
    ensure!(
        log["version"] == "2.1.0" && rules.filter(|it| it["id"] == result["ruleId"]).count() == 1
    );
    assert_eq!([&result["ruleId"], &result["level"]], ["stale-copy", "warning"]);
    let place = &result["locations"][0]["physicalLocation"];
    // An unpacked source tree has no `.git`, and then paths start at the working folder.
    let uri = place["artifactLocation"]["uri"].as_str().unwrap_or_default();
    ensure!(!uri.is_empty() && CAUSES.ends_with(uri), "{place}");
    let source = fs::read_to_string(workspace::root().join(CAUSES))?;
    let line = source.lines().position(|line| line.contains("void use_twice")).unwrap_or(0) + 2;
    assert_eq!(place["region"]["startLine"], line);
    let frames = result["stacks"][0]["frames"].as_array().into_iter().flatten();
    let names =
        frames.map(|it| it["location"]["logicalLocations"][0]["fullyQualifiedName"].clone());
    assert_eq!(Value::from_iter(names), json!(["use_twice", "missing_update", "main"]));
    Ok(())
}

#[test]
fn a_leak_has_the_stack_of_its_mapping() -> Result<()> {
    let (outcome, _) = check(&causes()?, &["leaks_in_each_step"])?;
    outcome.stderr_has("stack: leaks_in_each_step at ")?.stderr_has("   main at ").map(drop)
}

#[test]
fn each_fatal_error_of_the_runtime_is_a_finding() -> Result<()> {
    let program = build("tests/scenarios/host/check/failures.c");
    let overrun = "`p[0:2 * n]` runs past the end of the host's allocation, into `q[0:n]`";
    for (case, kind, message) in [
        ("into_a_neighbour", "out-of-bounds", overrun),
        ("neighbour_comes_second", "out-of-bounds", overrun),
        (
            "mapping_grows",
            "out-of-bounds",
            "`p[0:n]` lies only partly in the mapping of `p[0:n / 2]`",
        ),
        ("not_present", "runtime-error", "`p[0:n]`"),
        ("negative_length", "runtime-error", "has a negative size"),
        ("no_such_device", "runtime-error", "512"),
    ] {
        let (outcome, report) = check(&program.compile()?, &[case])?;
        let is_right = matches!(findings(&report), [only] if only["kind"] == kind
            && only["message"].as_str().is_some_and(|text| text.contains(message)));
        outcome.exits_with(1)?.check(is_right && report["errors"] == 1, message)?;
        outcome.stderr_has(&format!("stack: {case} at "))?.stderr_lacks("nothing was checked")?;
    }
    let (outcome, _) = check(&program.compile()?, &["update_too_long"])?;
    outcome.succeeds()?.stderr_has("warning: `p[0:n]` lies only partly in the mapping")?;
    Ok(())
}

#[test]
fn gdb_stops_at_a_finding() -> Result<()> {
    setup::apt(&["gdb"])?;
    let runtime = Runtime::with_plugins(&["host"])?;
    let script = r#"printf 'backtrace\nkill\n' | "$0" check --gdb -- "$1" missing_update"#;
    let run = runtime.run("sh").args(["-c", script]).arg(runtime.command()?).arg(causes()?);
    let outcome = run.finish()?;
    outcome.stderr_has("offload check: a kernel reads a stale copy")?;
    outcome.stdout_has("offload_check_finding")?.stdout_has(" in use_twice (x=").map(drop)
}

#[test]
fn gdb_stops_at_a_stale_read_and_goes_on() -> Result<()> {
    setup::apt(&["gdb"])?;
    let runtime = Runtime::with_plugins(&["host"])?;
    let script = r#"printf 'backtrace\ncontinue\n' | "$0" check --gdb -- "$1" missing_fetch"#;
    let run = runtime.run("sh").args(["-c", script]).arg(runtime.command()?).arg(causes()?);
    let outcome = run.finish()?;
    outcome.stderr_has("offload check: the host reads `a[0:N]`")?.stderr_lacks("not watched")?;
    outcome.check(!outcome.stdout.contains("[Switching to"), "no word of each thread's steps")?;
    outcome.stdout_has(" in missing_fetch ()")?.stdout_has("ended\n").map(drop)
}

#[test]
fn checking_nothing_fails_with_the_reason_and_the_cure() -> Result<()> {
    let (folder, runtime) = (workspace::scratch()?, Runtime::with_plugins(&["host"])?);
    let fails = |outcome: Outcome, reason: &str| {
        outcome.exits_with(2)?.stderr_has("error: nothing was checked: ")?.stderr_has(reason)?;
        outcome.stderr_has("0 errors and 0 warnings in 0 kernel runs").map(drop)
    };
    let run = |program: &Path, case| run_in(folder.path(), &[], program, case);
    fails(run("true".as_ref(), "")?, "-fopenmp-targets=")?;
    fails(run(&causes()?, "no_device")?, "has offload code, but used no device")?;
    let disabled = runtime.offload("check")?.env("OMP_TARGET_OFFLOAD", "Disabled");
    fails(disabled.arg(causes()?).arg("stops").finish()?, "OMP_TARGET_OFFLOAD=disabled")?;
    let failed = run(&causes()?, "no such case")?;
    failed.exits_with(99)?.stderr_has("exited with status 99")?.stderr_lacks("help").map(drop)
}

#[test]
fn the_flags_that_it_shows_add_the_cpu_to_a_gpu_program() -> Result<()> {
    let (folder, gpu) = (workspace::scratch()?, offload_toolchain::gpu::NVIDIA.usual_gpu());
    if !offload_toolchain::gpu::NVIDIA.install()? {
        return Ok(());
    }
    let build =
        Build::new(offload_toolchain::gpu::Gpu::COMPILER, crate::fixtures::source("one_region"));
    let only_gpu = build.clone().offload(gpu.flags()?).compile()?;
    // Behind a launcher, as under MPI.
    let outcome = run_in(folder.path(), &[], "env".as_ref(), &only_gpu.to_string_lossy())?;
    outcome
        .stderr_has("only for a GPU (NVIDIA sm_90)")?
        .check(!outcome.status.success(), "failure")?;
    let flags = outcome.stderr.split('`').find(|text| text.starts_with("-fopenmp-targets"));
    let flags = flags.unwrap_or_default().split(' ').map(Into::into).chain(gpu.tool_flags()?);
    let both = build.offload(flags).compile()?;
    run_in(folder.path(), &[], &both, "")?.succeeds()?.stderr_has("in 1 kernel run").map(drop)
}
