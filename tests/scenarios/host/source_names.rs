//! `check`, `profile` and `record` show the files, functions and variables as the source has them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use offload_tests::{Build, Compiler, Runtime};
use offload_toolchain::workspace;
use serde_json::Value;

use crate::command_check::check;

fn fortran(level: &str) -> Result<PathBuf> {
    let build = Build::new(Compiler::Flang22, "tests/scenarios/host/check/names.f90");
    build.flags(["-g", level]).runtime(Runtime::built()?).compile()
}

fn cpp(flags: &[&str]) -> Result<PathBuf> {
    Build::new(Compiler::Clang22, "tests/scenarios/host/check/names.cpp").flags(flags).compile()
}

/// The printed profile, and the names of the copies in its timeline.
fn profile(program: &Path) -> Result<(String, Vec<String>)> {
    let (runtime, folder) = (Runtime::with_plugins(&["host"])?, workspace::scratch()?);
    let run = runtime.offload("profile")?.current_dir(&folder).args(["-o", "trace.json"]);
    let outcome = run.arg(program).finish()?;
    outcome.succeeds()?;
    let trace: Value = serde_json::from_slice(&fs::read(folder.path().join("trace.json"))?)?;
    let events = trace["traceEvents"].as_array().into_iter().flatten();
    let copies = events.filter(|event| event["cat"] == "to device");
    let mut names: Vec<_> = copies.filter_map(|it| it["name"].as_str().map(String::from)).collect();
    names.sort();
    names.dedup();
    Ok((outcome.stderr, names))
}

/// What `replay` prints for the kernels that match the pattern, and the recording's own text.
fn record(program: &Path, pattern: &str) -> Result<(String, String)> {
    let (runtime, folder) = (Runtime::with_plugins(&["host"])?, workspace::scratch()?);
    let run =
        runtime.offload("record")?.current_dir(&folder).args(["-o", ".", "--kernel", pattern]);
    run.arg(program).finish()?.succeeds()?.stderr_has("1 recording")?;
    let replayed = runtime.offload("replay")?.arg(folder.path()).finish()?;
    let files = folder.path().read_dir()?.map(|file| fs::read(file?.path()));
    let bytes = files.collect::<Result<Vec<_>, _>>()?.concat();
    Ok((replayed.succeeds()?.stdout.clone(), String::from_utf8_lossy(&bytes).into()))
}

#[test]
fn fortran_has_files_lines_and_variables() -> Result<()> {
    let variables = ["field", "old", "shift", "source", "v", "weights", "work"];
    for level in ["-O0", "-O2"] {
        let program = fortran(level)?;
        let (text, names) = profile(&program)?;
        assert_eq!(names, variables, "at {level}");
        ensure!(text.contains("names.f90:11 target") && text.contains("names.f90:29 "), "{text}");

        let (outcome, _) = check(&program, &["overrun"])?;
        outcome.stderr_has("names.f90:11:1: error: a kernel writes past the end of `field`")?;
        outcome.stderr_has("stack: step at ")?.stderr_lacks("_Q")?.stderr_lacks("FIRModule")?;
    }
    let (text, recording) = record(&fortran("-O2")?, "names.f90:11")?;
    ensure!(text.contains("launch 1 of step") && text.contains("names.f90:11"), "{text}");
    ensure!(recording.contains(r#""name":"field""#), "the recording does not name its data");
    Ok(())
}

#[test]
fn cpp_names_are_demangled_and_a_mappers_data_has_the_programs_name() -> Result<()> {
    let (program, function) = (cpp(&["-g"])?, "physics::Solver<float>::step");
    let (outcome, _) = check(&program, &["overrun"])?;
    outcome.stderr_has("writes past the end of `pressure` (its mapper's `v.data[0:v.n]`)")?;
    outcome.stderr_has("widen `v.data[0:v.n]` in the mapper")?;
    outcome.stderr_has("`target update to(physics::gravity)`")?;
    outcome.stderr_has(&format!("stack: {function} at "))?.stderr_lacks("_Z")?;
    assert_eq!(profile(&program)?.1, ["density", "pressure"]);
    let (text, recording) = record(&program, "step")?;
    ensure!(text.contains(&format!("launch 1 of {function}")), "{text}");
    ensure!(recording.contains(r#""name":"pressure""#) && !recording.contains(r#""name":"v"#));

    let (text, _) = profile(&cpp(&[])?)?;
    ensure!(text.contains(&format!("{function}, line 14")), "{text}");
    Ok(())
}
