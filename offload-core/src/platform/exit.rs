//! Lets a program use its GPUs until it ends.
//!
//! A driver shuts down in an exit handler that it registers when it starts, which is at the first
//! construct. So it would be gone before any older handler runs: the program's own, the destructors
//! of its static objects, and the unregistration that runs its device destructors.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering;

use plugin_abi::Address;

use crate::{exit, lifecycle, platform, registry};

unsafe extern "C" {
    fn __cxa_finalize(owner: *const c_void);
}

/// Called after a driver may have added an exit handler, so that ours runs before it.
pub fn watch_for_exit() {
    unsafe extern "C" {
        fn on_exit(hook: extern "C" fn(c_int, usize), argument: usize) -> c_int;
    }
    extern "C" fn hook(status: c_int, _: usize) {
        exit::STATUS.store(status, Ordering::Release);
        lifecycle::begin_exit();
        before_drivers_end();
    }
    // The model checker's processes do not exit.
    if !cfg!(test) {
        // SAFETY: the runtime is never unloaded, so the handler stays valid.
        unsafe { on_exit(hook, 0) };
    }
}

/// Called at exit, ahead of the drivers' handlers.
fn before_drivers_end() {
    if !platform::has_gpu() {
        return;
    }
    // Only the executable's handlers are moved up. Other objects may depend on a library's.
    for owner in executable_owners() {
        // SAFETY: this runs the handlers of one owner, in order, as `exit` was about to.
        unsafe { __cxa_finalize(owner as _) };
    }
    for binary in registry::snapshot().1.iter().rev() {
        // The program's status must stand.
        platform::open_devices().for_each(|device| drop(device.finalise(binary)));
    }
}

/// The words of the executable's initialised data that hold their own address. One of them is the
/// hidden `__dso_handle`, under which its handlers are registered; the others own none.
fn executable_owners() -> Vec<Address> {
    unsafe extern "C" fn scan(
        object: *mut libc::dl_phdr_info,
        _: usize,
        found: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes mapped segments, and `found` is the vector below.
        unsafe {
            let (object, found) = (&*object, &mut *found.cast::<Vec<Address>>());
            let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
            for header in
                headers.iter().filter(|h| h.p_type == libc::PT_LOAD && h.p_flags & libc::PF_W != 0)
            {
                let start = (object.dlpi_addr + header.p_vaddr) as Address;
                let words = start.next_multiple_of(8)..(start + header.p_filesz as usize) & !7;
                found.extend(
                    words
                        .step_by(8)
                        .filter(|&word| (word as *const Address).read_volatile() == word),
                );
            }
        }
        // The executable comes first, and this ends the walk.
        1
    }
    let mut found = Vec::new();
    // SAFETY: the callback is given the vector that it expects.
    unsafe { libc::dl_iterate_phdr(Some(scan), (&raw mut found).cast()) };
    found
}
