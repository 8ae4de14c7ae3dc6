//! Device code that uses another shared library's `declare target` variables and functions.

use std::path::{Path, PathBuf};

use anyhow::Result;
use offload_tests::{Build, Compiler, Runtime};
use offload_toolchain::workspace;

use crate::limits;

fn build(compiler: Compiler, file: &str) -> Build {
    Build::new(compiler, format!("tests/scenarios/host/linking/{file}")).flags(["-g"])
}

/// `user.cpp`, with the two libraries that it needs.
fn user(compiler: Compiler, level: u32) -> Result<Build> {
    let base = build(compiler, "base.cpp").flags([format!("-DLEVEL={level}")]).shared("libbase.so");
    let base = base.compile()?;
    let middle = build(compiler, "middle.cpp").source(&base).shared("libmiddle.so").compile()?;
    Ok(build(compiler, "user.cpp").source(middle).source(base))
}

/// Builds one file as a library, with `-DLIBRARY`, and as a program that is linked to it.
fn with_library(source: Build) -> Result<PathBuf> {
    let flags = ["-DLIBRARY", "-Xoffload-linker", "-z", "-Xoffload-linker", "undefs"];
    let library = source.clone().flags(flags).shared("libpart.so").compile()?;
    source.source(library).compile()
}

fn both_ways() -> Result<PathBuf> {
    with_library(build(Compiler::Clang22, "both_ways.c"))
}

fn check_passes(runtime: &Runtime, program: &Path, arguments: &[PathBuf]) -> Result<()> {
    runtime.run(program).args(arguments).finish()?.succeeds_quietly()?;
    let checked = runtime.offload("check")?.arg("--").arg(program).args(arguments).finish()?;
    checked.succeeds()?.stderr_lacks("error:").map(drop)
}

#[test]
fn a_program_uses_its_libraries() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    for compiler in Compiler::CLANGS {
        if compiler.install()? {
            check_passes(&runtime, &user(compiler, 1)?.compile()?, &[])?;
        }
    }
    // It then holds the host's copy of the variables, which are still the library's.
    let fixed = user(Compiler::Clang22, 1)?.flags(["-no-pie", "-Xarch_host", "-fno-pic"]);
    check_passes(&runtime, &fixed.compile()?, &[])
}

#[test]
fn opened_libraries_use_their_own_and_are_unloaded() -> Result<()> {
    let library = |level| user(Compiler::Clang22, level)?.shared("libuser.so").compile();
    let opener = build(Compiler::Clang22, "opener.c").compile()?;
    check_passes(&Runtime::with_plugins(&["host"])?, &opener, &[library(1)?, library(2)?])
}

#[test]
fn a_library_and_its_program_use_each_other() -> Result<()> {
    check_passes(&Runtime::with_plugins(&["host"])?, &both_ways()?, &[])
}

#[test]
fn a_recording_holds_the_libraries_images() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    for program in [user(Compiler::Clang22, 1)?.compile()?, both_ways()?] {
        let folder = workspace::scratch()?;
        let record = runtime.offload("record")?.arg("-o").arg(folder.path()).arg("--").arg(program);
        record.finish()?.succeeds()?.stderr_lacks("warning")?;
        let replayed = runtime.offload("replay")?.arg(folder.path()).finish()?;
        replayed.succeeds()?.stdout_has("2 of 2 recordings matched")?;
    }
    Ok(())
}

#[test]
fn a_function_without_a_device_version_is_refused() -> Result<()> {
    let program = with_library(build(Compiler::Clang22, "host_only.c"))?;
    let outcome = Runtime::with_plugins(&["host"])?.run(program).finish()?;
    outcome.aborts()?.stderr_has("uses `answer` from a file whose device image lacks it")?;
    Ok(())
}

#[test]
fn a_constructor_that_would_get_the_host_s_variable_is_refused() -> Result<()> {
    let program = with_library(build(Compiler::Clang22, "early_user.cpp"))?;
    let outcome = Runtime::with_plugins(&["host"])?.run(program).finish()?;
    outcome.aborts()?.stderr_has("can reach `of_program`, which is loaded after they run").map(drop)
}

#[test]
fn a_variable_that_two_files_define_has_one_value() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    for compiler in Compiler::CLANGS {
        if compiler.install()? {
            check_passes(&runtime, &with_library(build(compiler, "two_copies.cpp"))?, &[])?;
        }
    }
    Ok(())
}

#[test]
fn what_two_copies_cannot_serve_is_refused() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let source = build(Compiler::Clang22, "two_copies.cpp");
    let changed = "was changed while device code could use both copies";
    let by_pointer = runtime.run(with_library(source.clone())?).arg("pointer").finish()?;
    by_pointer.aborts()?.stderr_has(changed)?.stderr_has("help: define it in one library")?;
    for (flag, message) in [
        ("-DCALL", changed),
        ("-DDESTRUCTOR", "each would destroy it"),
        ("-DCONSTRUCTOR", "a device constructor changes the second copy"),
    ] {
        let program = with_library(source.clone().flags([flag]))?;
        runtime.run(program).finish()?.aborts()?.stderr_has(message)?;
    }
    Ok(())
}

#[test]
fn where_a_stored_pointer_leads_cannot_be_told_from_the_calls() -> Result<()> {
    let pair = limits::pair(Compiler::Clang22, "stored_pointer.cpp")?;
    let [to_another, to_the_variable] = limits::run_built_with_same_calls(pair, with_library)?;
    to_another.succeeds()?;
    to_the_variable.exits_with(1).map(drop)
}

#[test]
fn a_kernel_that_uses_the_second_copy_replays() -> Result<()> {
    let (runtime, folder) = (Runtime::with_plugins(&["host"])?, workspace::scratch()?);
    let program = with_library(build(Compiler::Clang22, "two_copies.cpp"))?;
    let record = runtime.offload("record")?.arg("--launch=1-3").arg("-o").arg(folder.path());
    record.arg("--").arg(program).finish()?.succeeds()?;
    let replayed = runtime.offload("replay")?.arg(folder.path()).finish()?;
    replayed.succeeds()?.stdout_has("3 of 3 recordings matched").map(drop)
}
