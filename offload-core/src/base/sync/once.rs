//! Values that are made at first use. If a `fork` comes while another thread is making one, the
//! child makes it again. With the standard library's types, the child would wait for ever.

use std::ops::Deref;

use once_cell::race::OnceBox;

use super::{AtomicU32, Backoff, Ordering};

static FORKS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
static DAMAGED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);

/// How many forks lie between this process and the one that loaded the runtime.
pub fn forks() -> u32 {
    FORKS.load(Ordering::Relaxed)
}

/// A number for this process that is never zero, and that differs in the child of a fork.
pub fn process() -> u32 {
    forks() + 1
}

/// Whether this process was forked while a thread of the parent still held a lock or a mapping.
pub fn is_damaged_by_fork() -> bool {
    DAMAGED.load(Ordering::Relaxed)
}

pub fn note_damaging_fork() {
    DAMAGED.store(true, Ordering::Relaxed);
}

pub fn count_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

pub struct Once<T> {
    value: OnceBox<T>,
    /// The [`process`] that last began to make the value.
    begun: AtomicU32,
}

impl<T> Once<T> {
    pub const fn new() -> Self {
        Self { value: OnceBox::new(), begun: AtomicU32::new(0) }
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// `make` must not use the dynamic loader: a thread that waits for the value may hold the
    /// loader's lock.
    #[inline]
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.initialise(u32::MAX, make))
    }

    /// `make` may use the dynamic loader. A thread that has waited a second may be holding the
    /// lock that the maker needs, so it makes a value too, and the first to finish is kept.
    pub fn get_or_load(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.initialise(1, make))
    }

    #[cold]
    fn initialise(&self, patience: u32, make: impl FnOnce() -> T) -> &T {
        let process = process();
        if self.begun.swap(process, Ordering::Relaxed) == process {
            Backoff::default().wait_up_to(patience, || self.get().is_some());
        }
        self.value.get_or_init(|| Box::new(make()))
    }
}

pub struct Lazy<T>(Once<T>, fn() -> T);

impl<T> Lazy<T> {
    pub const fn new(make: fn() -> T) -> Self {
        Self(Once::new(), make)
    }
}

impl<T> Deref for Lazy<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.get_or_init(self.1)
    }
}
