//! Runs the model checks in `offload-core/src/model`, which need a build of their own.

use anyhow::{Result, ensure};
use offload_toolchain::process::Tool;
use offload_toolchain::workspace;

#[test]
fn the_table_and_the_loader_pass_the_model_checker() -> Result<()> {
    let mut cargo = workspace::cargo();
    cargo.args(["test", "--package=offload-core", "--features=model-check", "--lib", "model::"]);
    let report = cargo.read()?;
    ensure!(!report.contains("running 0 tests"), "there are no model checks\n{report}");
    Ok(())
}
