//! The runtime's locks, and the order in which they are taken.
//!
//! No lock is held over anything that may take the dynamic loader's lock: libraries register,
//! unregister and even offload while their thread holds that one.

mod backoff;
mod claim;
mod gate;
mod once;
#[cfg_attr(all(test, feature = "model-check"), path = "../../model/primitives.rs")]
mod primitives;
mod rank;
mod threads;
#[cfg(test)]
pub mod weak;

/// The atomics of protocols that the model checker need not see. Unit tests check them, with `weak`.
#[cfg(not(test))]
pub use std::sync::atomic as unmodelled;

pub use backoff::Backoff;
pub use claim::{Attempt, Claim, Claimable, Claimant};
pub use gate::{Closure, LOADING, while_loading};
pub use once::{Lazy, Once, count_fork, forks, is_damaged_by_fork, note_damaging_fork, process};
pub use primitives::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};
#[cfg(all(test, feature = "model-check"))]
pub use primitives::{PerProcess, begin_process};
pub(crate) use primitives::{per_process, per_thread};
pub use rank::{Mutex, MutexGuard, Rank};
pub use threads::{ThreadExit, spawn, spawn_with_stack};
#[cfg(test)]
pub use weak::atomic as unmodelled;
