//! What the locks are made of. The model checker puts `model/primitives.rs` in this file's place.

pub use std::sync::{Mutex, MutexGuard};
pub(crate) use std::thread_local as per_thread;
#[cfg(not(test))]
pub use std::{hint::spin_loop, sync::atomic, thread::yield_now};

#[cfg(test)]
pub use super::weak::{atomic, yield_now, yield_now as spin_loop};

/// Unlike the standard library's this is no cancellation point, and a signal may cut it short.
pub fn sleep(time: std::time::Duration) {
    let _ = time.try_into().map(|time| rustix::thread::nanosleep(&time));
}

/// The waits, of `Backoff`'s longest, in one second.
pub const SLEEPS_PER_SECOND: u32 = 10_000;

/// Declares statics that the model checker makes anew for each run.
macro_rules! per_process {
    ($($static:item)*) => { $($static)* };
}
pub(crate) use per_process;
