//! Which threads are libomp's helpers, and how many tasks they have on hand.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::helpers::{libomps_key, may_be_used};

/// libomp numbers the helpers from here.
const FIRST: u32 = 1;

/// The helpers that run tasks. Zero until one has.
static WORKERS: AtomicU32 = AtomicU32::new(0);
/// Tasks that a helper has started and that are not finished.
static UNFINISHED: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Helper {
    /// The first helper starts the others, and then sleeps until it has to end them.
    First,
    Worker,
}

/// What the calling thread is, if it is a helper. This never makes libomp start or add a thread.
pub fn current() -> Option<Helper> {
    // SAFETY: any key may be asked for.
    let thread = (unsafe { libc::pthread_getspecific(libomps_key()) } as u32).wrapping_sub(1);
    match thread.wrapping_sub(FIRST) {
        _ if !may_be_used() => None,
        0 => Some(Helper::First),
        worker => (worker <= WORKERS.load(Relaxed)).then_some(Helper::Worker),
    }
}

/// Whether the calling thread runs deferred constructs, and not the program's own code.
pub fn is_on_helper() -> bool {
    current() == Some(Helper::Worker)
}

pub fn workers() -> Option<u32> {
    Some(WORKERS.load(Relaxed)).filter(|&workers| workers > 0)
}

/// Counts a task that starts on the thread with this number of libomp's, if that is a helper.
pub fn begin_task(thread: i32) -> bool {
    if workers().is_none() && may_be_used() && super::omp_get_thread_num() + FIRST as i32 == thread
    {
        WORKERS.store(super::omp_get_num_threads() as u32 - 1, Relaxed);
    }
    let is_helper = is_on_helper();
    if is_helper {
        UNFINISHED.fetch_add(1, Relaxed);
    }
    is_helper
}

pub fn end_task() {
    UNFINISHED.fetch_sub(1, Relaxed);
}

pub fn unfinished_tasks() -> u32 {
    UNFINISHED.load(Relaxed)
}

/// Whether no helper would be free if each unfinished task kept one.
pub fn are_all_taken() -> bool {
    unfinished_tasks() >= WORKERS.load(Relaxed)
}
