//! Runs a program in a clean environment and an empty folder, with a time limit.

use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use offload_toolchain::{Target, emulator, workspace};
use wait_timeout::ChildExt;

use crate::Outcome;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The error of a run that passed its time limit.
#[derive(Debug)]
pub struct TimedOut(Duration);

impl fmt::Display for TimedOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it was still running after {:?}", self.0)
    }
}

pub struct Run {
    command: Command,
    library_path: Vec<PathBuf>,
    timeout: Duration,
}

impl Run {
    /// Of the caller's environment only `PATH` is passed on.
    pub fn new(program: impl AsRef<Path>) -> Self {
        let mut command = Command::new(program.as_ref());
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        Self { command, library_path: Vec::new(), timeout: DEFAULT_TIMEOUT }
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.envs([(name, value)])
    }

    pub fn envs(
        mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        self.command.envs(variables);
        self
    }

    pub fn env_remove(mut self, name: impl AsRef<OsStr>) -> Self {
        self.command.env_remove(name);
        self
    }

    /// Appends a folder to `LD_LIBRARY_PATH`.
    pub fn library_path(mut self, folder: impl AsRef<Path>) -> Self {
        self.library_path.push(folder.as_ref().into());
        self
    }

    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.command.current_dir(folder);
        self
    }

    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Runs it to its end, whatever its status. Passing the time limit is an error.
    pub fn finish(self) -> Result<Outcome> {
        self.run_until(None)
    }

    /// Checks that the program launches a kernel, and stops it there.
    pub fn check_launches(self) -> Result<()> {
        let line = "Launching kernel ";
        self.env("LIBOMPTARGET_INFO", "16").run_until(Some(line))?.stderr_has(line).map(drop)
    }

    fn run_until(mut self, stderr_fragment: Option<&str>) -> Result<Outcome> {
        let (logs, folder) = (workspace::scratch()?, workspace::scratch()?);
        // Files, unlike pipes, never fill up, and are not held open by a child that lingers.
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| logs.path().join(name));
        let read = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        self.command.env("LD_LIBRARY_PATH", std::env::join_paths(&self.library_path)?);
        self.command = emulator::adapt(self.command)?;
        let command = format!("{:?}", self.command);
        if self.command.get_current_dir().is_none() {
            self.command.current_dir(&folder);
        }
        self.command.stdin(Stdio::null());
        self.command.stdout(File::create(&stdout)?).stderr(File::create(&stderr)?);

        let mut child = self.command.spawn().with_context(|| format!("cannot start {command}"))?;
        let deadline =
            Instant::now() + self.timeout * if Target::current().is_emulated() { 5 } else { 1 };
        let (mut timed_out, mut is_killed) = (false, false);
        while child.wait_timeout(POLL_INTERVAL)?.is_none() {
            timed_out = Instant::now() > deadline;
            let seen = |fragment| read(&stderr).is_ok_and(|text| text.contains(fragment));
            if timed_out || stderr_fragment.is_some_and(seen) {
                child.kill()?;
                is_killed = true;
            }
        }
        let status = child.wait()?;
        if is_killed {
            // If libomp was just writing this file, it would stop a later process with the same id.
            let user = fs::metadata(&logs)?.uid();
            let _ = fs::remove_file(format!("/dev/shm/__KMP_REGISTERED_LIB_{}_{user}", child.id()));
        }
        let (stdout, stderr) = (read(&stdout)?, emulator::without_own_lines(&read(&stderr)?));
        let outcome = Outcome { command, status, stdout, stderr };
        if timed_out {
            return Err(anyhow!("{outcome}").context(TimedOut(self.timeout)));
        }
        Ok(outcome)
    }
}
