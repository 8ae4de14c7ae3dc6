//! The profile's file: events, and then an ending that holds the latest summary.
//!
//! Each write ends the file properly and the next overwrites that end, so the file is whole even if
//! the process is killed. Once events do not fit, only the ending is rewritten. If that fails too,
//! the file is removed.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use offload_formats::job;

pub struct ProfileFile {
    /// The name that was asked for, until the file has been created.
    path: PathBuf,
    is_created: bool,
    /// Where the events end.
    events_end: u64,
    pub state: State,
    /// A message that the profiler shows once it has released its lock.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Growing,
    Full,
    Lost,
}

impl ProfileFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, is_created: false, events_end: 0, state: State::Growing, failure: None }
    }

    pub fn append(&mut self, events: &str, ending: &str) {
        if self.state == State::Growing {
            let Err(error) = self.write(events, ending) else { return };
            self.failure =
                Some(format!("cannot write the profile {}: {error}", self.path.display()));
            self.state = State::Full;
        }
        if self.state == State::Full && (self.events_end == 0 || self.write("", ending).is_err()) {
            self.state = State::Lost;
            if self.is_created {
                let _ = fs::remove_file(&self.path);
            }
        }
    }

    /// The file is not kept open: the program may close descriptors that it does not know.
    fn write(&mut self, events: &str, ending: &str) -> io::Result<()> {
        let events_end = self.events_end + events.len() as u64;
        let size = events_end + ending.len() as u64;
        // Writing past the limit would kill the program.
        if size > size_limit() {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        }
        let file = match self.is_created {
            true => OpenOptions::new().write(true).open(&self.path)?,
            false => {
                let (path, file) = job::create_output(&self.path, |path| File::create_new(path))?;
                (self.path, self.is_created) = (path, true);
                file
            }
        };
        file.write_all_at([events, ending].concat().as_bytes(), self.events_end)?;
        file.set_len(size)?;
        self.events_end = events_end;
        Ok(())
    }
}

fn size_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: it only stores the limit.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) };
    limit.rlim_cur
}
