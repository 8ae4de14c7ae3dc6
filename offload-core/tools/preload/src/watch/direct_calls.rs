//! Spares the signal for frequent system calls that use none of the program's memory, by taking the
//! place of their functions in the C library.

use std::ffi::{c_int, c_void};

use super::threads;

/// Threads call it while they spin, and so does the checker while a kernel runs.
#[unsafe(no_mangle)]
extern "C" fn sched_yield() -> c_int {
    // SAFETY: it has no precondition.
    directly(|| unsafe { libc::syscall(libc::SYS_sched_yield) as c_int })
}

/// The checker tests the addresses of a copy with it.
#[unsafe(no_mangle)]
unsafe extern "C" fn msync(start: *mut c_void, size: usize, flags: c_int) -> c_int {
    // SAFETY: it is the caller's own call.
    directly(|| unsafe { libc::syscall(libc::SYS_msync, start, size, flags) as c_int })
}

fn directly(call: impl FnOnce() -> c_int) -> c_int {
    match threads::current() {
        Some(thread) => thread.with_dispatch(false, call),
        None => call(),
    }
}
