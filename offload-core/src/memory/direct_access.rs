//! Counts the ways in which the program can reach a device without the runtime, such as an address that
//! it may give to MPI. No work may [run ahead](super::backlog) while there is one.
//!
//! A thread that gives the program access first counts it, and then waits for every backlog. A thread
//! that adds to a backlog then looks at the count, and waits if it is not zero. All four steps are
//! sequentially consistent, so at least one of the threads sees the other.

use crate::base::sync::unmodelled::AtomicUsize;
use crate::base::sync::unmodelled::Ordering::{Relaxed, SeqCst};

/// [`ONE`] for each access that will end, and [`FOR_GOOD`] if some other never will.
static ACCESSES: AtomicUsize = AtomicUsize::new(0);
const FOR_GOOD: usize = 1;
const ONE: usize = 2;

/// One access, which ends when this is dropped.
pub struct DirectAccess(());

impl DirectAccess {
    pub fn new() -> Self {
        begin();
        Self(())
    }
}

impl Drop for DirectAccess {
    fn drop(&mut self) {
        end();
    }
}

/// For an access that has nowhere to keep a [`DirectAccess`]. [`end`] must follow.
pub fn begin() {
    ACCESSES.fetch_add(ONE, SeqCst);
}

pub fn end() {
    ACCESSES.fetch_sub(ONE, SeqCst);
}

/// For an access whose end the runtime cannot see. Returns whether it is the first such.
pub fn begin_for_good() -> bool {
    ACCESSES.fetch_or(FOR_GOOD, SeqCst) & FOR_GOOD == 0
}

pub fn exists() -> bool {
    ACCESSES.load(SeqCst) != 0
}

pub fn is_for_good() -> bool {
    ACCESSES.load(Relaxed) & FOR_GOOD != 0
}
