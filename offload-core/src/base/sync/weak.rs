//! Lets a unit test run a lock-free protocol under loom, where a load may see the stale values that Arm
//! allows. Neither x86-64, an emulator on it, nor the model checker ever shows one.
//!
//! In unit tests these atomics take the place of the standard library's. They behave as those do, except
//! inside [`check`], where each is represented by one of loom's.

use std::any::Any;
use std::cell::RefCell;
use std::collections::HashMap;

pub use loom::thread::spawn;

thread_local! {
    /// loom's atomics, by the addresses of ours. All of a run's threads take turns on one of the system's.
    static RUN: RefCell<Option<HashMap<usize, &'static dyn Any>>> = const { RefCell::new(None) };
}

/// Runs the case in each possible way. It must use each atomic once before it starts a thread, and no two
/// of its threads may want a mutex at once.
pub fn check(case: fn()) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        RUN.set(Some(HashMap::new()));
        case();
    });
    RUN.set(None);
}

fn is_checking() -> bool {
    RUN.with_borrow(Option::is_some)
}

/// Data that a protocol guards. loom fails if two uses of it are not ordered.
pub struct Guarded(loom::cell::UnsafeCell<()>);

// SAFETY: it holds nothing.
unsafe impl Sync for Guarded {}

impl Guarded {
    pub fn new() -> &'static Self {
        Box::leak(Box::new(Self(loom::cell::UnsafeCell::new(()))))
    }

    pub fn write(&self) {
        self.0.with_mut(|_| ());
    }
}

#[cfg(not(feature = "model-check"))]
pub fn yield_now() {
    if is_checking() { loom::thread::yield_now() } else { std::thread::yield_now() }
}

#[allow(dead_code, reason = "each type has the same operations")]
pub mod atomic {
    use std::sync::atomic as real;
    pub use std::sync::atomic::Ordering;

    use loom::sync::atomic as checked;

    use super::{RUN, is_checking};

    pub fn fence(order: Ordering) {
        if is_checking() { checked::fence(order) } else { real::fence(order) }
    }

    /// loom orders `SeqCst` accesses only as `AcqRel` ones, but does model such a fence.
    fn in_order<T>(order: Ordering, access: impl FnOnce() -> T) -> T {
        let separate = || (order == Ordering::SeqCst).then(|| fence(order));
        separate();
        let result = access();
        separate();
        result
    }

    macro_rules! access {
        ($atomic:ident.$operation:ident($($argument:ident),*), $order:ident) => {
            match $atomic.checked() {
                Some(checked) => in_order($order, || checked.$operation($($argument),*)),
                None => $atomic.0.$operation($($argument),*),
            }
        };
    }

    macro_rules! atomic {
        ($name:ident, $value:ty $(, $update:ident)*) => {
            #[derive(Default)]
            pub struct $name(real::$name);

            impl From<$value> for $name {
                fn from(value: $value) -> Self {
                    Self::new(value)
                }
            }

            impl $name {
                pub const fn new(value: $value) -> Self {
                    Self(real::$name::new(value))
                }

                fn checked(&self) -> Option<&'static checked::$name> {
                    RUN.with_borrow_mut(|run| {
                        let known = run.as_mut()?.entry(std::ptr::from_ref(self).addr());
                        let make = || checked::$name::new(self.0.load(Ordering::Relaxed));
                        known.or_insert_with(|| Box::leak(Box::new(make()))).downcast_ref()
                    })
                }

                pub fn load(&self, order: Ordering) -> $value {
                    access!(self.load(order), order)
                }

                pub fn store(&self, value: $value, order: Ordering) {
                    access!(self.store(value, order), order)
                }

                pub fn compare_exchange(
                    &self,
                    old: $value,
                    new: $value,
                    order: Ordering,
                    otherwise: Ordering,
                ) -> Result<$value, $value> {
                    access!(self.compare_exchange(old, new, order, otherwise), order)
                }

                pub fn fetch_update(
                    &self,
                    order: Ordering,
                    otherwise: Ordering,
                    change: impl FnMut($value) -> Option<$value>,
                ) -> Result<$value, $value> {
                    access!(self.fetch_update(order, otherwise, change), order)
                }

                $(pub fn $update(&self, value: $value, order: Ordering) -> $value {
                    access!(self.$update(value, order), order)
                })*
            }
        };
    }

    macro_rules! numbers {
        ($($name:ident: $value:ty),*) => {$(
            atomic!($name, $value, swap, fetch_or, fetch_and, fetch_add, fetch_sub, fetch_max, fetch_min);
        )*};
    }

    atomic!(AtomicBool, bool, swap, fetch_or, fetch_and);
    numbers!(AtomicU8: u8, AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize);
}
