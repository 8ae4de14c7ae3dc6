//! What a program did, and checks on it whose errors show the command and its output.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::{Result, ensure};

/// How many of a stream's last lines an error shows.
const SHOWN_LINES: usize = 60;

pub struct Outcome {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn check(&self, holds: bool, expected: impl fmt::Display) -> Result<&Self> {
        ensure!(holds, "expected {expected}\n{self}");
        Ok(self)
    }

    pub fn exits_with(&self, code: i32) -> Result<&Self> {
        self.check(self.status.code() == Some(code), format_args!("exit status {code}"))
    }

    pub fn succeeds(&self) -> Result<&Self> {
        self.exits_with(0)
    }

    /// It exited with status 0 and printed nothing.
    pub fn succeeds_quietly(&self) -> Result<&Self> {
        self.succeeds()?.check(self.stdout.is_empty() && self.stderr.is_empty(), "no output")
    }

    pub fn aborts(&self) -> Result<&Self> {
        self.check(self.status.signal() == Some(libc::SIGABRT), "an abort")
    }

    pub fn stdout_has(&self, fragment: &str) -> Result<&Self> {
        self.check(self.stdout.contains(fragment), format_args!("{fragment:?} in stdout"))
    }

    pub fn stderr_has(&self, fragment: &str) -> Result<&Self> {
        self.check(self.stderr.contains(fragment), format_args!("{fragment:?} in stderr"))
    }

    pub fn stderr_lacks(&self, fragment: &str) -> Result<&Self> {
        self.check(!self.stderr.contains(fragment), format_args!("no {fragment:?} in stderr"))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}", self.command, self.status)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let hidden = text.lines().count().saturating_sub(SHOWN_LINES);
            if hidden > 0 {
                writeln!(f, "{name}: ({hidden} earlier lines)")?;
            }
            text.lines().skip(hidden).try_for_each(|line| writeln!(f, "{name}: {line}"))?;
        }
        Ok(())
    }
}
