//! Mutexes whose order is checked in debug builds.

use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;

use super::gate::{Closure, Gate, Passage};
use super::primitives;

/// A thread takes a lock only if its rank comes later in this list than that of every lock that the
/// thread holds. Claims on mappings come between `Installation` and `Binary`, and have their own rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Numbering,
    Installation,
    Binary,
    Registry,
    Programs,
    /// Several may be held, in ascending order of position.
    Shard,
    /// No other lock is taken while one of these is held.
    Leaf,
}

const RANKS: usize = Rank::Leaf as usize + 1;

/// A thread passes its rank's gate to take a lock, so `fork` needs no list of the locks.
static GATES: [Gate; RANKS] = [const { Gate::new() }; RANKS];

impl Rank {
    pub const BEFORE_CLAIMS: [Self; 2] = [Self::Numbering, Self::Installation];
    pub const BEFORE_SHARDS: [Self; Self::Shard as usize - Self::BEFORE_CLAIMS.len()] =
        [Self::Binary, Self::Registry, Self::Programs];

    /// Shuts other threads out of the locks of this rank. Shards have no gate: it would make
    /// threads share a cache line.
    pub fn close(self, seconds: u32) -> Closure {
        GATES[self as usize].close(seconds)
    }
}

/// Ignores poisoning: a panic ends the process before anything could see a broken state.
pub struct Mutex<T> {
    rank: Rank,
    inner: primitives::Mutex<T>,
}

impl<T> Mutex<T> {
    pub const fn new(rank: Rank, value: T) -> Self {
        Self { rank, inner: primitives::Mutex::new(value) }
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        let _held = held::Held::new(self.rank);
        let _passage = (self.rank != Rank::Shard).then(|| GATES[self.rank as usize].enter());
        let inner = self.inner.lock().unwrap_or_else(PoisonError::into_inner);
        MutexGuard { inner, _passage, _held }
    }
}

pub struct MutexGuard<'a, T> {
    inner: primitives::MutexGuard<'a, T>,
    _passage: Option<Passage>,
    _held: held::Held,
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}

#[cfg(debug_assertions)]
mod held {
    use std::cell::Cell;

    use super::{RANKS, Rank};

    crate::base::sync::per_thread! {
        static COUNTS: [Cell<u32>; RANKS] = const { [const { Cell::new(0) }; RANKS] };
    }

    pub struct Held(Rank);

    impl Held {
        pub fn new(rank: Rank) -> Self {
            COUNTS.with(|counts| {
                let forbidden = &counts[rank as usize + usize::from(rank == Rank::Shard)..];
                assert!(
                    forbidden.iter().all(|held| held.get() == 0),
                    "{rank:?} taken out of order"
                );
                counts[rank as usize].update(|count| count + 1);
            });
            Self(rank)
        }
    }

    impl Drop for Held {
        fn drop(&mut self) {
            COUNTS.with(|counts| counts[self.0 as usize].update(|count| count - 1));
        }
    }
}

#[cfg(not(debug_assertions))]
mod held {
    pub struct Held;

    impl Held {
        pub fn new(_rank: super::Rank) -> Self {
            Self
        }
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "Registry taken out of order")]
    fn a_lock_taken_out_of_order_is_caught() {
        let (first, second) = (Mutex::new(Rank::Registry, ()), Mutex::new(Rank::Leaf, ()));
        let _second = second.lock();
        let _first = first.lock();
    }
}
