//! The life of the thread that serves a kernel's calls to the host.

use anyhow::Result;
use offload_tests::Runtime;

use crate::fixtures::build;

fn run_case(case: &str) -> Result<()> {
    let library = build("calling_library").shared("libcalling.so").compile()?;
    let runtime = Runtime::with_plugins(&["host"])?;
    let run = runtime.run(build("server_life").compile()?).arg(case).arg(library);
    run.finish()?.succeeds_quietly().map(drop)
}

#[test]
fn it_comes_with_a_client_sleeps_between_kernels_and_goes_with_the_library() -> Result<()> {
    run_case("life")
}

#[test]
fn the_child_of_a_fork_gets_its_own() -> Result<()> {
    run_case("fork")
}
