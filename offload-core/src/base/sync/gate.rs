//! Lets `fork` wait until no other thread holds some kind of lock, and keep them from taking one.
//!
//! A thread enters a *gate* before it takes such a lock, and leaves when it has released the lock.
//! The forking thread closes the gate, which makes newcomers wait, and then waits for it to empty.

use std::cell::Cell;
// The model checker does not fork, so it need not see these.
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Backoff, per_thread};

const CLOSED: u32 = 1 << 31;

thread_local! {
    /// How many gates this thread has closed. A thread that has closed one may pass any gate.
    static CLOSURES: Cell<u32> = const { Cell::new(0) };
}

/// The number of threads inside, and `CLOSED`.
#[repr(align(64))]
pub struct Gate(AtomicU32);

/// Counts a thread as inside the gate until it is dropped.
pub struct Passage(&'static Gate);

/// Keeps a gate closed until it is dropped.
pub struct Closure {
    gate: &'static Gate,
    /// Whether every thread that was inside left in time.
    pub is_empty: bool,
}

impl Gate {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    #[inline]
    pub fn enter(&'static self) -> Passage {
        let admit = |word| (word & CLOSED == 0 || CLOSURES.get() > 0).then_some(word + 1);
        let mut backoff = Backoff::default();
        while self.0.fetch_update(Ordering::Acquire, Ordering::Relaxed, admit).is_err() {
            backoff.pause();
        }
        Passage(self)
    }

    /// One thread at a time may close gates. It waits up to `seconds` for those inside to leave.
    pub fn close(&'static self, seconds: u32) -> Closure {
        CLOSURES.set(CLOSURES.get() + 1);
        self.0.fetch_or(CLOSED, Ordering::Relaxed);
        let is_empty = || self.0.load(Ordering::Acquire) == CLOSED;
        Closure { gate: self, is_empty: Backoff::default().wait_up_to(seconds, is_empty) }
    }
}

impl Drop for Passage {
    #[inline]
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Release);
    }
}

impl Drop for Closure {
    fn drop(&mut self) {
        self.gate.0.fetch_and(!CLOSED, Ordering::Release);
        CLOSURES.set(CLOSURES.get() - 1);
    }
}

/// A child that is forked while another thread is in `dlopen` cannot use the loader.
pub static LOADING: Loading = Loading(Gate::new());

pub struct Loading(Gate);

per_thread! {
    static IS_LOADING: Cell<bool> = const { Cell::new(false) };
}

impl Loading {
    /// `None` if the calling thread is itself loading code. A driver may fork while it is loaded, to
    /// run another program.
    pub fn close(&'static self, seconds: u32) -> Option<Closure> {
        (!IS_LOADING.with(Cell::get)).then(|| self.0.close(seconds))
    }
}

/// Runs `work`, which uses the dynamic loader, inside the [`LOADING`] gate. Calls may nest, since a
/// library's constructor can call the runtime.
pub fn while_loading<T>(work: impl FnOnce() -> T) -> T {
    let nested = IS_LOADING.with(|loading| loading.replace(true));
    let _passage = (!nested).then(|| LOADING.0.enter());
    let result = work();
    IS_LOADING.with(|loading| loading.set(nested));
    result
}
