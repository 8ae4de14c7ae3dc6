//! Catches a kernel's faults.
//!
//! They are synchronous, and come from device code or from a string function that it called, so
//! the handler may lock and allocate.

use std::ffi::{CStr, c_int, c_void};
use std::{mem, ptr};

use offload_instruction::Registers;
use plugin_abi::Address;

use super::protection::PROTECTION;
use crate::{fail, lock};

pub fn install() {
    // SAFETY: both structures are plain data, and the handler has the signature for `SA_SIGINFO`.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigprocmask(libc::SIG_SETMASK, &raw const action.sa_mask, ptr::null_mut());
        action.sa_sigaction = handle as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
        for signal in [SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGTRAP] {
            libc::sigaction(signal, &raw const action, ptr::null_mut());
        }
    }
}

unsafe extern "C" fn handle(signal: c_int, info: &libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the system passes the interrupted thread's context, and an address with this signal.
    unsafe {
        if signal != libc::SIGSEGV || info.si_code <= 0 {
            let name = CStr::from_ptr(libc::strsignal(signal)).to_string_lossy();
            fail(format!("device code was stopped by a signal: {name}"));
        }
        let errno = *libc::__errno_location();
        let mut registers = Registers(&mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs);
        // A pointer that could not be an address gives none.
        let address = (info.si_code != libc::SI_KERNEL).then(|| info.si_addr() as Address);
        lock(&PROTECTION).fault(&mut registers, address);
        *libc::__errno_location() = errno;
    }
}
