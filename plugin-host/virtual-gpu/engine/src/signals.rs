//! Turns a crash in device code into an error of its kernel, as on a GPU.
//!
//! The handlers are installed only while some kernel runs, so the program's own stay as it set
//! them. A crash on any other thread goes to the program's handler.

use std::ffi::{CStr, c_int, c_void};
use std::io::Write;
use std::{mem, ptr};

use crate::fiber;
use crate::per_process::PerProcess;
use crate::processor::UNREACHABLE;

const SIGNALS: [c_int; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, UNREACHABLE];

static RUNNING_KERNELS: PerProcess<usize> = PerProcess::new();
/// The program's own actions. Written only while the lock is held and ours are not installed.
// SAFETY: an action is plain data.
static mut PREVIOUS: [libc::sigaction; 4] = unsafe { mem::zeroed() };

/// It belongs to the launching thread, from which the workers inherit their signal mask.
pub struct Handlers {
    mask_before: libc::sigset_t,
}

impl Handlers {
    pub fn install() -> Self {
        let mut running = RUNNING_KERNELS.lock();
        *running += 1;
        for (position, signal) in SIGNALS.into_iter().enumerate().filter(|_| *running == 1) {
            // SAFETY: an action is plain data, and the lock is held.
            unsafe {
                let mut action: libc::sigaction = mem::zeroed();
                action.sa_sigaction = handle as *const () as usize;
                // The handler leaves a failed thread without returning, so nothing may stay blocked.
                action.sa_flags = libc::SA_SIGINFO | libc::SA_NODEFER | libc::SA_ONSTACK;
                let mut previous = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &raw mut previous);
                // Ours is there already in a child that was forked while a kernel ran.
                if previous.sa_sigaction != action.sa_sigaction {
                    PREVIOUS[position] = previous;
                }
                libc::sigaction(signal, &raw const action, ptr::null_mut());
            }
        }
        // A crash whose signal is blocked would end the process without a word.
        // SAFETY: the sets are plain data, and empty when zeroed.
        unsafe {
            let (mut crashes, mut mask_before) = mem::zeroed();
            SIGNALS.into_iter().for_each(|signal| _ = libc::sigaddset(&raw mut crashes, signal));
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const crashes, &raw mut mask_before);
            Self { mask_before }
        }
    }
}

impl Drop for Handlers {
    fn drop(&mut self) {
        // SAFETY: it only reads the set.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask_before, ptr::null_mut()) };
        let mut running = RUNNING_KERNELS.lock();
        *running -= 1;
        for (position, signal) in SIGNALS.into_iter().enumerate().filter(|_| *running == 0) {
            // SAFETY: as in `install`.
            unsafe {
                let mut current: libc::sigaction = mem::zeroed();
                libc::sigaction(signal, &raw const PREVIOUS[position], &raw mut current);
                // The program has set a handler meanwhile, which stays.
                if current.sa_sigaction != handle as *const () as usize {
                    libc::sigaction(signal, &raw const current, ptr::null_mut());
                }
            }
        }
    }
}

unsafe extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid description. A code above zero means that it sent the signal.
    let (address, is_crash) = unsafe { ((*info).si_addr() as usize, (*info).si_code > 0) };
    if !is_crash || !fiber::is_running() {
        // SAFETY: these are the handler's own arguments.
        return unsafe { forward(signal, info, context) };
    }
    let mut text = [0; 80];
    let mut rest = &mut text[..];
    let _ = match signal {
        libc::SIGFPE => write!(rest, "divided an integer by zero"),
        UNREACHABLE => write!(rest, "reached code that the compiler took to be unreachable"),
        _ => write!(rest, "used the illegal address {address:#x}"),
    };
    // SAFETY: a GPU thread is running.
    unsafe { fiber::fail(CStr::from_bytes_until_nul(&text).unwrap_or_default()) }
}

unsafe fn forward(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    let position = SIGNALS.iter().position(|&ours| ours == signal).unwrap_or(0);
    // SAFETY: the action is the program's own. A handler of one parameter ignores the other two.
    unsafe {
        let previous = PREVIOUS[position];
        if [libc::SIG_DFL, libc::SIG_IGN].contains(&previous.sa_sigaction) {
            libc::sigaction(signal, &raw const previous, ptr::null_mut());
            libc::raise(signal);
        } else {
            mem::transmute::<usize, Handler>(previous.sa_sigaction)(signal, info, context);
        }
    }
}
