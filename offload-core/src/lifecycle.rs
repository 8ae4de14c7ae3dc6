//! Tells the end of the process from the closing of a library.
//!
//! Both unregister a binary, through the same handler. At exit nothing is unloaded or freed: other
//! threads may still be launching, later destructors may still offload, and a driver may be gone.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use crate::sync::{AtomicBool, Ordering};

static EXITING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static MOVING_HOOK: Cell<bool> = const { Cell::new(false) };
}

unsafe extern "C" {
    fn __cxa_atexit(
        hook: extern "C" fn(*mut c_void),
        argument: *mut c_void,
        owner: *const c_void,
    ) -> c_int;
    fn __cxa_finalize(owner: *const c_void);
}

pub fn is_exiting() -> bool {
    EXITING.load(Ordering::Acquire)
}

/// Moves a hook to the front of the exit handlers, ahead of every registered binary's and every
/// started driver's.
pub fn watch_for_exit() {
    extern "C" fn hook(_: *mut c_void) {
        if !MOVING_HOOK.get() {
            EXITING.store(true, Ordering::Release);
            crate::gpu::before_drivers_end();
        }
    }
    let owner = (&raw const EXITING).cast();
    MOVING_HOOK.set(true);
    // SAFETY: only this hook has this owner. Running it is the one way to take it off the list,
    // which would otherwise grow with every library that is opened.
    unsafe {
        __cxa_finalize(owner);
        __cxa_atexit(hook, std::ptr::null_mut(), owner);
    }
    MOVING_HOOK.set(false);
}

/// Whether a static address belongs to the executable.
pub fn is_in_executable(address: usize) -> bool {
    unsafe extern "C" fn look(
        object: *mut libc::dl_phdr_info,
        _: usize,
        address: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, with that many program headers.
        let (base, headers) = unsafe {
            let object = &*object;
            (
                object.dlpi_addr,
                std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()),
            )
        };
        let offset = (address as u64).wrapping_sub(base);
        let mut segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        // The executable comes first, and any answer but zero ends the walk.
        if segments.any(|segment| offset.wrapping_sub(segment.p_vaddr) < segment.p_memsz) {
            1
        } else {
            -1
        }
    }
    // SAFETY: the callback uses its data only as a number.
    unsafe { libc::dl_iterate_phdr(Some(look), address as *mut c_void) == 1 }
}
