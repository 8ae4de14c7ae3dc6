//! The wrong results that `docs/compatibility.md` lists cannot be helped: for each, two programs
//! that need different results make the same calls to the runtime.
//!
//! A file in `limits/` holds both programs, and `-DSECOND` chooses the second. Each checks its own
//! result, and exits with 0 if it is right and with 1 if it is wrong.

use std::path::PathBuf;

use anyhow::Result;
use offload_tests::{Build, Compiler, Outcome, Runtime};

pub fn pair(compiler: Compiler, file: &str) -> Result<Build> {
    let build = Build::new(compiler, format!("tests/scenarios/host/limits/{file}"));
    Ok(if compiler.is_flang() { build.flags(["-cpp"]).runtime(Runtime::built()?) } else { build })
}

/// Runs both programs, and checks that they make the same calls.
pub fn run_with_same_calls(pair: Build) -> Result<[Outcome; 2]> {
    run_built_with_same_calls(pair, |build| build.compile())
}

pub fn run_built_with_same_calls(
    pair: Build,
    compile: impl Fn(Build) -> Result<PathBuf>,
) -> Result<[Outcome; 2]> {
    let logger = Build::new(Compiler::Clang22, "tests/scenarios/host/limits/log_calls.c");
    let logger = logger.without_openmp().shared("liblog_calls.so").compile()?;
    let runtime = Runtime::with_plugins(&["host"])?;
    let run = |build| runtime.run(compile(build)?).env("LD_PRELOAD", &logger).finish();
    let (first, second) = (run(pair.clone())?, run(pair.flags(["-DSECOND"]))?);
    first.stderr_has("call: __tgt_")?;
    second.check(calls(&first) == calls(&second), format_args!("the calls of\n{first}\nfrom"))?;
    Ok([first, second])
}

fn calls(outcome: &Outcome) -> Vec<&str> {
    outcome.stderr.lines().filter(|line| line.starts_with("call: ")).collect()
}

/// Checks that the calls that are right for the first program are the ones that fail the second.
pub fn check_cannot_be_told_apart(pair: Build) -> Result<()> {
    let [first, second] = run_with_same_calls(pair)?;
    first.succeeds()?;
    second.exits_with(1).map(drop)
}

fn check_with(compilers: &[Compiler], file: &str, flags: &[&str]) -> Result<()> {
    for &compiler in compilers {
        if compiler.install()? {
            check_cannot_be_told_apart(pair(compiler, file)?.flags(flags))?;
        }
    }
    Ok(())
}

#[test]
fn clang_before_23_drops_a_stride_that_is_a_variable() -> Result<()> {
    check_with(&[Compiler::Clang19, Compiler::Clang22], "variable_stride.c", &["-g"])
}

#[test]
fn clang_19_drops_the_only_stride() -> Result<()> {
    check_with(&[Compiler::Clang19], "only_stride.c", &[])
}

#[test]
fn clang_drops_an_inner_dimension_whose_bounds_are_variables() -> Result<()> {
    check_with(&Compiler::CLANGS, "inner_bounds.c", &["-g"])
}

#[test]
fn clang_before_23_does_not_pass_the_length_of_a_row() -> Result<()> {
    let old = [Compiler::Clang19, Compiler::Clang22];
    check_with(&old, "outer_stride.c", &["-DSTRIDE=CONSTANT"])?;
    check_with(&old, "outer_stride.c", &["-DSTRIDE=stride", "-g"])
}

#[test]
fn clang_drops_the_indices_before_a_section() -> Result<()> {
    check_with(&Compiler::CLANGS, "leading_index.c", &["-DPLANE=CONSTANT"])?;
    check_with(&Compiler::CLANGS, "leading_index.c", &["-DPLANE=plane", "-g"])
}

#[test]
fn a_leading_index_may_select_a_row_or_a_pointer() -> Result<()> {
    check_with(&[Compiler::Clang22, Compiler::Clang23], "index_of_pointer.c", &["-g"])
}

#[test]
fn clang_rounds_down_a_length_that_is_left_out() -> Result<()> {
    check_with(&Compiler::CLANGS, "open_length.c", &[])
}

#[test]
fn a_reference_member_can_look_like_a_section_of_the_first_member() -> Result<()> {
    check_with(&Compiler::CLANGS, "reference_member.cpp", &[])
}

#[test]
fn clang_before_23_does_not_say_that_an_object_has_virtual_functions() -> Result<()> {
    check_with(&[Compiler::Clang19, Compiler::Clang22], "virtual_call.cpp", &["-g"])
}

#[test]
fn clang_19_passes_a_pointer_to_pointers_like_an_array_of_them() -> Result<()> {
    let [array, pointer] = run_with_same_calls(pair(Compiler::Clang19, "pointer_to_pointers.c")?)?;
    array.succeeds()?;
    pointer.check(!pointer.status.success(), "a failure").map(drop)
}

#[test]
fn a_difference_in_the_calls_is_noticed() -> Result<()> {
    if Compiler::Clang23.install()? {
        let error = run_with_same_calls(pair(Compiler::Clang23, "variable_stride.c")?).err();
        assert!(error.is_some_and(|error| error.to_string().contains("expected the calls of")));
    }
    Ok(())
}

#[test]
fn flang_drops_the_gaps_of_a_section() -> Result<()> {
    check_cannot_be_told_apart(pair(Compiler::Flang22, "gaps.f90")?)
}

#[test]
fn flang_passes_another_file_s_declared_scalar_by_value() -> Result<()> {
    let module = pair(Compiler::Flang22, "module_variables.f90")?;
    check_cannot_be_told_apart(module.source("tests/scenarios/host/limits/module_user.f90"))
}

#[test]
fn flang_passes_too_little_about_some_data() -> Result<()> {
    let [first, second] = run_with_same_calls(
        pair(Compiler::Flang22, "fortran_data.f90")?.flags(["-O0", "-fopenmp-version=52"]),
    )?;
    let cases = [
        "bounds",
        "dummy",
        "element",
        "guess",
        "strings",
        "polymorphic",
        "included",
        "length",
        "square",
        "pointer",
        "character",
        "tail",
        "absent",
    ];
    for case in cases {
        first.stdout_has(&format!("{case}: right"))?;
        second.stdout_has(&format!("{case}: wrong"))?;
    }
    Ok(())
}
