//! Marks the threads that hold a lock of the checker's. What such a thread frees, and where it
//! faults, is the checker's doing and not the program's, and judging it would deadlock.
//!
//! The mark is a pthread key and not a `thread_local!`, because it is read inside `free`. A shared
//! library reaches its thread-locals through `__tls_get_addr`, which itself frees the storage of
//! libraries that have been closed, so that the two would call each other without end.

use std::ptr;

use once_cell::race::OnceBox;

use super::preloaded::watcher;

static KEY: OnceBox<libc::pthread_key_t> = OnceBox::new();

pub fn start() {
    KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: it only stores the key.
        let error = unsafe { libc::pthread_key_create(&raw mut key, None) };
        assert!(error == 0, "the program has left no pthread key for the checker");
        Box::new(key)
    });
}

pub fn is_busy() -> bool {
    // SAFETY: the key is never deleted.
    KEY.get().is_some_and(|&key| !unsafe { libc::pthread_getspecific(key) }.is_null())
}

/// Calls must come in pairs.
pub fn set_busy(is_busy: bool) {
    watcher().filter(|_| is_busy).inspect(|watcher| (watcher.enter)());
    let value = if is_busy { ptr::dangling() } else { ptr::null() };
    // SAFETY: the key is never deleted, and its value is only compared with null.
    KEY.get().map(|&key| unsafe { libc::pthread_setspecific(key, value) });
    watcher().filter(|_| !is_busy).inspect(|watcher| (watcher.leave)());
}
