//! `cargo xtask check-workflow`: GitHub's workflow is valid, and runs what `.ci/run` runs.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use offload_toolchain::process::Tool;
use offload_toolchain::setup::Conda;
use offload_toolchain::workspace;

const SCRIPT: &str = ".ci/run";
const WORKFLOW: &str = ".github/workflows/ci.yml";

const ACTIONLINT: Conda = Conda {
    name: "actionlint",
    packages: &["--no-deps", "actionlint=1"],
    links: &[],
    needed_by: "the check of GitHub's workflow",
};

pub fn check() -> Result<()> {
    let (script, workflow) = (cargo_commands(SCRIPT)?, cargo_commands(WORKFLOW)?);
    ensure!(script == workflow, "{SCRIPT} runs {script:#?}\nbut {WORKFLOW} runs {workflow:#?}");
    let Some(tools) = ACTIONLINT.get()? else { return Ok(()) };
    Command::new(tools.join("bin/actionlint")).arg(WORKFLOW).current_dir(workspace::root()).run()
}

fn cargo_commands(file: &str) -> Result<Vec<String>> {
    let text = fs::read_to_string(workspace::root().join(file))?;
    let lines = text.lines().map(|line| line.trim_start_matches([' ', '-']).trim_end());
    Ok(lines.filter(|line| line.starts_with("cargo ")).map(String::from).collect())
}
