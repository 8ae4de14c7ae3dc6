//! Gives the child of a `fork` a checker of its own.
//!
//! The forking thread has the strict devices copy themselves, and then holds the checker's locks
//! over the fork, so that the child inherits nothing half done. The child starts a new log.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::MutexGuard;

use super::log::Log;
use super::{Checker, INSPECTOR, heap, lock, set_busy};

struct Locks {
    checker: MutexGuard<'static, Option<Checker>>,
    _mappings: heap::MappingsGuard,
}

thread_local! {
    /// It is empty except during a fork, so it needs no destructor.
    static HELD: Cell<ManuallyDrop<Option<Locks>>> = const { Cell::new(ManuallyDrop::new(None)) };
}

fn swap(locks: Option<Locks>) -> Option<Locks> {
    ManuallyDrop::into_inner(HELD.replace(ManuallyDrop::new(locks)))
}

pub fn before() {
    INSPECTOR.get().inspect(|inspector| inspector.before_fork());
    set_busy(true);
    swap(Some(Locks { checker: lock(), _mappings: heap::lock_mappings() }));
}

pub fn after(is_child: bool) {
    let Some(mut locks) = swap(None) else { return };
    INSPECTOR.get().inspect(|inspector| inspector.after_fork(is_child));
    if let Some(checker) = locks.checker.as_mut().filter(|_| is_child) {
        checker.log = Log::default();
        checker.buffers.mark_inherited();
    }
    drop(locks);
    set_busy(false);
}
