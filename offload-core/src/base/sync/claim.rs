//! A *claim* is a lock of which one claimant may hold many, taken in any order. Each mapping has one.
//!
//! Deadlock is prevented by age, as in a database's wait-die rule:
//!
//! 1. A claimant takes a free lock by writing its own number in the lock word. Beside that it writes
//!    a `tag`, which is any number that lets it find the claim in its own list.
//! 2. If it finds its own number there, it gets that `tag` back. So two list items can share a
//!    mapping.
//! 3. If a younger claimant has the lock, it waits, and keeps its other claims meanwhile.
//! 4. If an older claimant has the lock, it must release all its claims, wait, and start again.
//! 5. Dropping the [`Claim`] releases the lock. Waiters poll, so that is a plain store.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};

use super::{AtomicU32, AtomicU64, Backoff, Ordering};

const FREE: u64 = 0;

/// The identity under which claims are taken. Of two, the one that was made first is the older, and
/// compares less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claimant(u32);

impl Claimant {
    /// Older than every other claimant. Only one thread at a time may use it.
    pub const OLDEST: Self = Self(1);

    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(2);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// Aligned so that threads working on different values share no cache line.
#[repr(C, align(64))]
pub struct Claimable<T> {
    /// [`FREE`], or else the holder in the upper half and the holder's `tag` in the lower.
    word: AtomicU64,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a `Claim`, and the word admits one at a time.
unsafe impl<T: Send> Sync for Claimable<T> {}

pub enum Attempt<T: 'static> {
    Claimed(Claim<T>),
    /// The claimant holds the lock already. This is the `tag` that it gave then.
    Mine(u32),
    HeldBy(Claimant),
}

impl<T> Claimable<T> {
    pub fn new(value: T) -> Self {
        Self { word: AtomicU64::new(FREE), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn try_claim(&'static self, claimant: Claimant, tag: u32) -> Attempt<T> {
        let word = u64::from(claimant.0) << 32 | u64::from(tag);
        match self.word.compare_exchange(FREE, word, Ordering::Acquire, Ordering::Relaxed) {
            Ok(_) => Attempt::Claimed(Claim(self)),
            Err(seen) if seen >> 32 == word >> 32 => Attempt::Mine(seen as u32),
            Err(seen) => Attempt::HeldBy(Claimant((seen >> 32) as u32)),
        }
    }

    /// Takes the lock, and waits if a younger claimant has it. After `HeldBy`, the caller must
    /// release all of its claims before it waits for the holder.
    #[inline]
    pub fn claim(&'static self, claimant: Claimant, tag: u32) -> Attempt<T> {
        let mut backoff = Backoff::default();
        loop {
            match self.try_claim(claimant, tag) {
                Attempt::HeldBy(holder) if claimant < holder => backoff.pause(),
                attempt => return attempt,
            }
        }
    }

    pub fn is_free(&self) -> bool {
        self.word.load(Ordering::Relaxed) == FREE
    }
}

pub struct Claim<T: 'static>(&'static Claimable<T>);

impl<T> Deref for Claim<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the only claim on the value.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Claim<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only claim on the value.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Claim<T> {
    #[inline]
    fn drop(&mut self) {
        self.0.word.store(FREE, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::sync::weak::{self, Guarded};

    #[test]
    fn a_claim_shows_what_the_last_holder_wrote() {
        weak::check(|| {
            let mapping: &Claimable<_> = Box::leak(Box::new(Claimable::new(Guarded::new())));
            assert!(mapping.is_free());
            let write = move |claimant| {
                if let Attempt::Claimed(claim) = mapping.claim(claimant, 0) {
                    claim.write();
                }
            };
            let (older, younger) = (Claimant::new(), Claimant::new());
            let other = weak::spawn(move || write(younger));
            write(older);
            other.join().unwrap();
        });
    }
}
