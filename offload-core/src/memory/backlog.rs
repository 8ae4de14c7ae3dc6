//! The work that a device has yet to do for constructs that have already returned.
//!
//! With run-ahead, a construct adds its work to the backlog instead of waiting for it:
//!
//! 1. Every construct that uses the device first orders its queue after the backlog. It does so while
//!    it holds its mappings, so it cannot miss the work of a construct that had them earlier.
//! 2. Only a construct that has followed the whole backlog may add to it. The backlog is therefore
//!    one sequence, and its last ticket stands for all of it.
//! 3. Memory that is released meanwhile stays in the backlog, since that work may still use it.
//! 4. A construct that has followed the whole backlog, and then waits, empties it.

use plugin_abi::Address;

use super::pool::Storage;
use super::transfer::Ticket;
use crate::base::source::Location;
use crate::base::sync::{AtomicBool, Mutex, Ordering, Rank};

/// A construct waits if the backlog has this many constructs, or would keep more bytes than this.
const MOST_CONSTRUCTS: usize = 1024;
const MOST_BYTES: usize = 16 << 20;

/// A kernel's id, and the construct that launched it.
pub type Launch = (Address, Location);

pub struct Backlog {
    is_empty: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each construct's work, and its kernel if it has one.
    constructs: Vec<(Ticket, Option<Launch>)>,
    end: End,
    released: Vec<Storage>,
    released_bytes: usize,
}

/// How many constructs have ever been added.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct End(u64);

impl Backlog {
    pub fn new() -> &'static Self {
        let state = Mutex::new(Rank::Leaf, State::default());
        Box::leak(Box::new(Self { is_empty: AtomicBool::new(true), state }))
    }

    pub fn is_empty(&self) -> bool {
        self.is_empty.load(Ordering::SeqCst)
    }

    /// [`super::direct_access`] relies on this ordering.
    fn set_empty(&self, is_empty: bool) {
        self.is_empty.store(is_empty, Ordering::SeqCst);
    }

    /// The ticket that stands for the whole backlog, and its present end. `None` if it is empty.
    pub(super) fn last(&self) -> Option<(Ticket, End)> {
        let state = (!self.is_empty()).then(|| self.state.lock())?;
        Some((state.constructs.last()?.0, state.end))
    }

    /// Returns whether the work was added.
    pub(super) fn add(&self, followed: Option<End>, work: Ticket, kernel: Option<Launch>) -> bool {
        let mut state = self.state.lock();
        let is_last = state.constructs.is_empty() || followed == Some(state.end);
        let is_added = is_last && state.constructs.len() < MOST_CONSTRUCTS;
        if is_added {
            state.constructs.push((work, kernel));
            state.end.0 += 1;
            self.set_empty(false);
        }
        is_added
    }

    /// Takes the memory, unless the backlog is empty. Returns false if that is too much for it.
    pub(super) fn keep(&self, released: &mut Vec<Storage>) -> bool {
        let bytes: usize = released.iter().map(|storage| storage.memory().size()).sum();
        let mut state = self.state.lock();
        if !state.constructs.is_empty() {
            if state.released_bytes + bytes > MOST_BYTES {
                return false;
            }
            state.released_bytes += bytes;
            state.released.append(released);
        }
        true
    }

    /// Called when the work up to `done` has been waited for. The memory that was kept goes to `free`.
    pub(super) fn clear(&self, done: End, free: &mut Vec<Storage>) {
        let mut state = self.state.lock();
        if state.end == done {
            state.constructs.drain(..).for_each(|(work, _)| work.note_done());
            state.released_bytes = 0;
            free.append(&mut state.released);
            self.set_empty(true);
        }
    }

    /// The backlog's kernels, oldest first.
    pub fn kernels(&self) -> Vec<Launch> {
        self.state.lock().constructs.iter().filter_map(|&(_, kernel)| kernel).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::sync::weak;
    use crate::memory::direct_access::{self, DirectAccess};

    #[test]
    fn work_that_runs_ahead_and_a_new_access_never_miss_each_other() {
        weak::check(|| {
            let backlog = Backlog::new();
            assert!(backlog.is_empty() && !direct_access::exists());
            let construct = weak::spawn(|| {
                backlog.set_empty(false);
                direct_access::exists()
            });
            let _access = DirectAccess::new();
            let access_waits = !backlog.is_empty();
            assert!(construct.join().unwrap() || access_waits);
        });
    }
}
