//! Spares a program that makes no use of libomp its start, which takes as long as all the rest of a
//! short process.
//!
//! The runtime would start libomp before `main`, to ask it for the offload policy, the default device
//! and an OMPT tool. While libomp is *dormant* the answers are known without it:
//!
//! 1. [`allow`] checks, before `main`, that the environment leaves those three alone, and that no
//!    object has a tool or [a reason to start libomp early](needs_early_start).
//! 2. libomp is dormant until the program starts it or has a second thread. From then on it has
//!    started, and the runtime asks it.

use std::ffi::{c_char, c_void};
use std::ops::ControlFlow;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::{for_each_object, forget_error};
use crate::base::span::Span;

/// glibc's flag that the process has only ever had one thread. Null unless libomp may be dormant.
static IS_SINGLE_THREADED: AtomicPtr<c_char> = AtomicPtr::new(null_mut());

super::import! {
    /// How many threads libomp knows. This does not start it.
    safe fn __kmpc_global_num_threads(location: *const c_void) -> i32;
    safe fn __kmpc_get_target_offload() -> i32;
}

/// Called before `main`, when libomp has been found.
pub fn allow() {
    if is_dormant() || has_started() {
        return;
    }
    let mut may_sleep = std::env::vars_os()
        .all(|(name, value)| is_harmless(name.as_encoded_bytes(), value.as_encoded_bytes()));
    let runtimes = [super::address(), allow as *const () as usize];
    for_each_object(&mut |object| {
        // The executable has no path, and may have libomp built in.
        let is_runtime = !object.path.is_empty()
            && runtimes.iter().any(|&at| object.span().contains(Span::new(at, 1)));
        may_sleep = may_sleep
            && (is_runtime
                || !object.imports().any(|(name, _)| needs_early_start(name.to_bytes()))
                    && !object.mentions(c"ompt_start_tool"));
        if may_sleep { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    if may_sleep {
        // SAFETY: it only looks the name up. Before glibc 2.32 there is no such flag.
        let flag = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__libc_single_threaded".as_ptr()) };
        forget_error();
        IS_SINGLE_THREADED.store(flag.cast(), Relaxed);
    }
}

/// Whether a program with this import needs libomp started before `main`.
fn needs_early_start(import: &[u8]) -> bool {
    match import {
        // libomp takes the loader's lock while it starts, so a late start could deadlock with a
        // library that offloads from its constructor.
        b"dlopen" | b"dlmopen" => true,
        // libomp must read the environment with which the program began.
        b"setenv" | b"putenv" | b"unsetenv" | b"clearenv" => true,
        // A child that was forked while another thread started libomp would wait for its lock for ever.
        b"fork" | b"forkpty" | b"daemon" => true,
        // These fail if libomp has not started.
        b"omp_pause_resource" | b"omp_pause_resource_all" => true,
        // A construct would start it anyway, and take that much longer.
        _ => import.starts_with(b"__kmpc_"),
    }
}

/// Whether libomp need not see this environment variable at once.
fn is_harmless(name: &[u8], value: &[u8]) -> bool {
    match name {
        b"OMP_NUM_THREADS" => true,
        // libomp has its own way with any other spelling.
        b"OMP_TARGET_OFFLOAD" => {
            [&b"mandatory"[..], b"default"].iter().any(|it| value.eq_ignore_ascii_case(it))
        }
        _ => ![&b"OMP_"[..], b"KMP_", b"GOMP_", b"LIBOMP_"].iter().any(|it| name.starts_with(it)),
    }
}

pub fn has_started() -> bool {
    __kmpc_global_num_threads(null()) > 0
}

/// Starts libomp if it is dormant, which takes the loader's lock.
pub fn end() {
    if !IS_SINGLE_THREADED.load(Relaxed).is_null() {
        __kmpc_get_target_offload();
        IS_SINGLE_THREADED.store(null_mut(), Relaxed);
    }
}

/// May [`end`] that state.
#[inline(always)]
pub fn is_dormant() -> bool {
    #[inline(never)]
    extern "C" fn is_still(flag: *const c_char) -> bool {
        // SAFETY: the flag is glibc's, which any thread may read.
        let is_still = unsafe { *flag } != 0 && !has_started();
        if !is_still {
            end();
        }
        is_still
    }
    let flag = IS_SINGLE_THREADED.load(Relaxed);
    !flag.is_null() && is_still(flag)
}
