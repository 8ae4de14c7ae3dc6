//! Tells the checker what host memory a program frees. `offload check` preloads it.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

/// Returns whether it cares about the memory. Without `is_freed`, it is only being asked that.
type Listener = extern "C" fn(start: usize, size: usize, is_freed: bool) -> bool;
type Free = unsafe extern "C" fn(*mut c_void);
type Realloc = unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void;

static LISTENER: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

#[unsafe(no_mangle)]
extern "C" fn offload_heap_listen(listener: Listener) {
    LISTENER.store(listener as *mut _, Ordering::Release);
}

fn listener() -> Option<Listener> {
    // SAFETY: it is null or a listener.
    unsafe { std::mem::transmute(LISTENER.load(Ordering::Acquire)) }
}

/// The function that the program would have called. Null while `dlsym` itself frees something.
fn next(cache: &AtomicPtr<c_void>, name: &CStr) -> *mut c_void {
    thread_local! {
        static SEARCHING: Cell<bool> = const { Cell::new(false) };
    }
    if cache.load(Ordering::Relaxed).is_null() && !SEARCHING.replace(true) {
        // SAFETY: it only looks the name up.
        cache.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }, Ordering::Relaxed);
        SEARCHING.set(false);
    }
    cache.load(Ordering::Relaxed)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(memory: *mut c_void) {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    // SAFETY: the caller passes what `free` takes, and that is the function found.
    unsafe {
        if let Some(listener) = listener().filter(|_| !memory.is_null()) {
            listener(memory as usize, libc::malloc_usable_size(memory), true);
        }
        if let Some(free) = std::mem::transmute::<*mut c_void, Option<Free>>(next(&NEXT, c"free")) {
            free(memory);
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(memory: *mut c_void, size: usize) -> *mut c_void {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    // SAFETY: the caller passes what `realloc` takes, and that is the function found.
    unsafe {
        let realloc = std::mem::transmute::<*mut c_void, Option<Realloc>>(next(&NEXT, c"realloc"));
        let Some(realloc) = realloc else { return null_mut() };
        let Some(listener) = listener().filter(|_| !memory.is_null()) else {
            return realloc(memory, size);
        };
        let old_size = libc::malloc_usable_size(memory);
        // Afterwards, another thread may have mapped something else there.
        let is_mapped = listener(memory as usize, old_size, false);
        let moved = realloc(memory, size);
        if is_mapped && moved != memory && (size == 0 || !moved.is_null()) {
            listener(memory as usize, old_size, true);
        }
        moved
    }
}
