//! Offloading libraries that come and go.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use goblin::elf::Elf;
use offload_tests::{Build, Compiler, Outcome, Run, Runtime};
use offload_toolchain::workspace;

use crate::build;

const WHEN_OPENED: (&str, &str) = ("OFFLOAD_WHEN_OPENED", "1");
const WHEN_CLOSED: (&str, &str) = ("OFFLOAD_WHEN_CLOSED", "1");

fn library() -> Result<PathBuf> {
    build("library").flags(["-Wl,-Bsymbolic"]).shared("liblibrary.so").compile()
}

/// A program that knows nothing of OpenMP, as Python does not.
fn plain_opener() -> Build {
    build("opener").without_openmp()
}

/// Passes `copies` libraries to each kind of program, `repeats` times.
fn open(case: &str, copies: usize, repeats: usize, prepare: impl Fn(Run) -> Run) -> Result<()> {
    let (runtime, folder) = (Runtime::with_plugins(&["host"])?, workspace::scratch()?);
    let paths: Vec<_> = (0..copies).map(|copy| folder.path().join(format!("{copy}.so"))).collect();
    for path in &paths {
        fs::copy(library()?, path)?;
    }
    for opener in [plain_opener().compile()?, build("opener").compile()?] {
        for _ in 0..repeats {
            check(&prepare(runtime.run(&opener).arg(case).args(&paths)).finish()?)?;
        }
    }
    Ok(())
}

fn check(outcome: &Outcome) -> Result<()> {
    print!("{}", outcome.stdout);
    outcome.succeeds()?.check(outcome.stderr.is_empty(), "an empty stderr").map(drop)
}

#[test]
fn a_reopened_library_starts_afresh_and_leaks_nothing() -> Result<()> {
    // glibc counts the free blocks in a thread's cache as used, which would blur the measurement.
    open("cycle", 1, 1, |run| run.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0"))
}

#[test]
fn threads_open_and_close_libraries_while_another_launches() -> Result<()> {
    open("race", 5, 2, |run| run)
}

#[test]
fn threads_offload_from_inside_dlopen_and_dlclose() -> Result<()> {
    open("race", 5, 2, |run| run.envs([WHEN_OPENED, WHEN_CLOSED]))
}

#[test]
fn a_kernel_makes_virtual_calls_while_its_library_is_being_opened() -> Result<()> {
    if !Compiler::Clang23.install()? {
        return Ok(());
    }
    let source = "tests/scenarios/reliability/c/virtual_call_when_opened.cpp";
    let library = Build::new(Compiler::Clang23, source).shared("libshapes.so");
    let library = library.runtime(Runtime::built()?).compile()?;
    let runtime = Runtime::with_plugins(&["host"])?;
    let run = runtime.run(plain_opener().compile()?).arg("leave-open").arg(library);
    run.finish()?.succeeds()?.stdout_has("counted").map(drop)
}

#[test]
fn a_kernel_moves_to_another_thread_while_its_library_is_being_opened() -> Result<()> {
    let source = "tests/scenarios/reliability/c/team_when_opened.c";
    let library = Build::new(Compiler::Clang22, source).shared("libteam.so").compile()?;
    let runtime = Runtime::with_plugins(&["host"])?;
    let run = runtime.run(plain_opener().compile()?).arg("leave-open").arg(library);
    run.finish()?.succeeds()?.stdout_has("counted").map(drop)
}

/// glibc takes the loader's lock to note the destructor of a thread-local, whichever crate has one.
#[test]
fn no_thread_local_of_ours_can_take_the_loaders_lock() -> Result<()> {
    let mut checked = 0;
    for file in Runtime::built()?.read_dir()? {
        let file = file?;
        let name = file.file_name().to_string_lossy().into_owned();
        // The audit library only answers the loader.
        if file.file_type()?.is_file() && name.contains(".so") && !name.contains("redirect") {
            let bytes = fs::read(file.path())?;
            let elf = Elf::parse(&bytes)?;
            let mut symbols = elf.dynsyms.iter().map(|symbol| &elf.dynstrtab[symbol.st_name]);
            assert_eq!(symbols.find(|symbol| symbol.contains("thread_atexit")), None, "{name}");
            checked += 1;
        }
    }
    assert!(checked >= 4, "only {checked} libraries were found");
    Ok(())
}

#[test]
fn exit_leaves_a_library_to_the_thread_that_is_using_it() -> Result<()> {
    open("exit", 1, 10, |run| run)
}

#[test]
fn an_exit_handler_can_close_and_open_libraries() -> Result<()> {
    open("close-at-exit", 2, 1, |run| run)
}

#[test]
fn a_library_first_offloads_in_its_destructor_at_exit() -> Result<()> {
    open("leave-open", 1, 1, |run| run.envs([WHEN_CLOSED]))
}

#[test]
fn a_linked_library_offloads_before_main_and_during_exit() -> Result<()> {
    let (runtime, library) = (Runtime::with_plugins(&["host"])?, library()?);
    let program = plain_opener().source(&library).compile()?;
    (0..10).try_for_each(|_| {
        let run = runtime.run(&program).arg("exit").arg(&library);
        check(&run.envs([WHEN_OPENED, WHEN_CLOSED]).finish()?)
    })
}
