//! The runtime with no plugin installed.

use std::path::PathBuf;

use anyhow::Result;
use offload_tests::{Build, Compiler, Runtime};

fn saxpy() -> Result<PathBuf> {
    Build::new(Compiler::Clang19, "docs/examples/saxpy.c").compile()
}

#[test]
fn regions_run_on_the_host() -> Result<()> {
    let (runtime, program) = (Runtime::with_plugins(&[])?, saxpy()?);
    runtime.check_serves(&program)?;
    for run in [runtime.run(&program), runtime.offload("run")?.arg(&program)] {
        let outcome = run.env_remove("OMP_TARGET_OFFLOAD").finish()?;
        outcome.stdout_has("ran on the host")?.stdout_has("which is right")?;
    }
    Ok(())
}

#[test]
fn mandatory_offload_fails_and_names_the_folder_that_has_no_plugin() -> Result<()> {
    let runtime = Runtime::with_plugins(&[])?;
    let outcome = runtime.run(saxpy()?).finish()?;
    outcome.aborts()?.stderr_has("no device can run this program")?;
    outcome.stderr_has(&format!("plugins in {}: none", runtime.folder().display())).map(drop)
}
