//! Offloading libraries that come and go.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use offload_tests::{Build, Outcome, Run, Runtime};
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
    open("cycle", 1, 1, |run| run)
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
