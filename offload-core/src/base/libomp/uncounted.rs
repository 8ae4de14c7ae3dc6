//! Keeps libomp's threads from holding up the end of a process whose own threads have all ended.
//!
//! glibc counts the threads of a process, and calls `exit(0)` when the last one ends. libomp's threads
//! end only in that `exit`, so with them it never comes. Each is therefore taken off the count when it
//! is created, and put back just before glibc counts its end. POSIX has no call for that, but glibc
//! publishes the count for debuggers.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::base::loader;

type Routine = extern "C" fn(*mut c_void) -> *mut c_void;

static THREADS: OnceLock<&AtomicU32> = OnceLock::new();

/// Applies to the threads that libomp creates from now on. Takes the loader's lock.
pub fn leave_out_new_threads() {
    // SAFETY: the symbol is an `unsigned int` that glibc changes atomically, and `create` has the
    // signature and the effect of the function that it replaces.
    unsafe {
        let count = libc::dlsym(libc::RTLD_DEFAULT, c"__nptl_nthreads".as_ptr());
        if let Some(count) = count.cast::<AtomicU32>().as_ref() {
            THREADS.get_or_init(|| count);
            loader::redirect_in(super::address(), c"pthread_create", create as _);
        }
    }
}

unsafe extern "C" fn create(
    thread: *mut libc::pthread_t,
    attributes: *const libc::pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    extern "C" fn run(start: *mut c_void) -> *mut c_void {
        // SAFETY: `create` gave this thread the box.
        let (routine, argument) = *unsafe { Box::from_raw(start.cast::<(Routine, *mut c_void)>()) };
        let result = routine(argument);
        THREADS.wait().fetch_add(1, SeqCst);
        result
    }
    let start = Box::into_raw(Box::new((routine, argument)));
    // SAFETY: these are libomp's arguments, and the box goes to the new thread or is taken back.
    unsafe {
        let status = libc::pthread_create(thread, attributes, run, start.cast());
        match status {
            0 => drop(THREADS.wait().fetch_sub(1, SeqCst)),
            _ => drop(Box::from_raw(start)),
        }
        status
    }
}
