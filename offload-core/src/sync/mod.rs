//! The runtime's locks, and the order in which they are taken.
//!
//! No lock is held over anything that may take the dynamic loader's lock: libraries register,
//! unregister and even offload while their thread holds that one.

mod claim;
mod rank;

pub use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};

pub use claim::{Attempt, Backoff, Claim, Claimable, Claimant};
pub use rank::{Mutex, MutexGuard, Rank};
