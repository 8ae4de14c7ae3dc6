//! Runs tools, with errors that name the command.

use std::process::Command;

use anyhow::{Context, Result, ensure};

pub trait Tool {
    /// Runs it with its output shown.
    fn run(&mut self) -> Result<()>;

    /// Runs it quietly and returns its standard output. An error holds all that it printed.
    fn read(&mut self) -> Result<String>;
}

impl Tool for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot start {self:?}"))?;
        ensure!(status.success(), "{self:?} failed ({status})");
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| format!("cannot start {self:?}"))?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{self:?} failed ({})\n{stdout}{stderr}", output.status);
        Ok(stdout.into_owned())
    }
}
