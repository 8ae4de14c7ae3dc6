//! Takes the place of the runtime's `base::sync`.

use std::cell::{Cell, RefCell};

thread_local! {
    /// All of a run's threads take turns on one of the system's.
    static RUN: Cell<u64> = const { Cell::new(0) };
}

/// Gives every atomic its first value again. A case must use each one before it starts a thread.
pub fn begin_run() {
    RUN.set(RUN.get() + 1);
}

#[derive(Default)]
pub struct Backoff {}

impl Backoff {
    pub fn pause(&mut self) {
        loom::thread::yield_now();
    }
}

pub enum Rank {
    Leaf,
}

/// No case has two threads want one at once.
pub struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(_: Rank, value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> std::sync::MutexGuard<'_, T> {
        self.0.try_lock().expect("the lock is free")
    }
}

macro_rules! per_process {
    ($($static:item)*) => { $($static)* };
}
pub(crate) use per_process;

pub mod unmodelled {
    pub use loom::sync::atomic::{Ordering, fence};

    use super::*;

    /// loom orders `SeqCst` accesses only as `AcqRel` ones, but does model such a fence.
    fn in_order<T>(order: Ordering, access: impl FnOnce() -> T) -> T {
        let separate = || (order == Ordering::SeqCst).then(|| fence(order));
        separate();
        let result = access();
        separate();
        result
    }

    /// loom's atomics cannot be statics, so each of these makes one at its first use in a run.
    macro_rules! atomic {
        ($name:ident, $value:ty $(, $update:ident)*) => {
            #[derive(Default)]
            pub struct $name($value, RefCell<Option<(u64, &'static loom::sync::atomic::$name)>>);

            // SAFETY: each is used by one case, and so on one of the system's threads.
            unsafe impl Sync for $name {}

            impl From<$value> for $name {
                fn from(value: $value) -> Self {
                    Self::new(value)
                }
            }

            impl $name {
                pub const fn new(value: $value) -> Self {
                    Self(value, RefCell::new(None))
                }

                fn get(&self) -> &'static loom::sync::atomic::$name {
                    let mut made = self.1.borrow_mut();
                    made.take_if(|(run, _)| *run != RUN.get());
                    made.get_or_insert_with(|| (RUN.get(), Box::leak(Box::new(self.0.into())))).1
                }

                pub fn load(&self, order: Ordering) -> $value {
                    in_order(order, || self.get().load(order))
                }

                pub fn store(&self, value: $value, order: Ordering) {
                    in_order(order, || self.get().store(value, order))
                }

                pub fn compare_exchange(
                    &self,
                    old: $value,
                    new: $value,
                    order: Ordering,
                    otherwise: Ordering,
                ) -> Result<$value, $value> {
                    in_order(order, || self.get().compare_exchange(old, new, order, otherwise))
                }

                $(pub fn $update(&self, value: $value, order: Ordering) -> $value {
                    in_order(order, || self.get().$update(value, order))
                })*
            }
        };
    }

    atomic!(AtomicBool, bool);
    atomic!(AtomicU32, u32, fetch_add, fetch_sub);
    atomic!(AtomicU64, u64);
    atomic!(AtomicUsize, usize, fetch_add);
}
