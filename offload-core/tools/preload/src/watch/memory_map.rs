//! Which addresses hold *plain* data: private to the process, readable, writable and not executable.
//! Only those are closed, so opening a page always gives it back the rights that it had.

use std::io::Read;

use rangemap::RangeMap;
use rustix::fs::{Mode, OFlags};

use super::Bytes;

/// Whether each known range is plain. A closed page stays known, since the system no longer says
/// what it was.
#[derive(Default)]
pub struct MemoryMap(RangeMap<usize, bool>);

impl MemoryMap {
    /// Asks the system about any part that is not known.
    pub fn is_plain(&mut self, bytes: &Bytes) -> bool {
        if self.0.gaps(bytes).next().is_some() {
            for (area, rights) in areas() {
                let unknown: Vec<_> = self.0.gaps(&area).collect();
                unknown.into_iter().for_each(|part| self.0.insert(part, rights == *b"rw-p"));
            }
        }
        self.0.gaps(bytes).next().is_none() && self.0.overlapping(bytes).all(|(_, &is)| is)
    }

    pub fn is_known_plain(&self, address: usize) -> bool {
        self.0.get(&address) == Some(&true)
    }

    pub fn add_plain(&mut self, pages: Bytes) {
        self.0.insert(pages, true);
    }

    pub fn forget(&mut self, pages: Bytes) {
        self.0.remove(pages);
    }
}

/// The process's memory mappings, each with its rights.
pub fn areas() -> Vec<(Bytes, [u8; 4])> {
    /// glibc's `read` would act on a request to cancel the thread.
    struct Uncancellable(rustix::fd::OwnedFd);
    impl Read for Uncancellable {
        fn read(&mut self, bytes: &mut [u8]) -> std::io::Result<usize> {
            Ok(rustix::io::read(&self.0, bytes)?)
        }
    }
    let mut text = Vec::new();
    if let Ok(file) = rustix::fs::open(c"/proc/thread-self/maps", OFlags::CLOEXEC, Mode::empty()) {
        let _ = Uncancellable(file).read_to_end(&mut text);
    }
    let area = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        let (end, rest) = rest.split_once(' ')?;
        let [start, end] = [start, end].map(|number| usize::from_str_radix(number, 16).ok());
        Some((start?..end?, *rest.as_bytes().first_chunk()?))
    };
    String::from_utf8_lossy(&text).lines().filter_map(area).collect()
}
