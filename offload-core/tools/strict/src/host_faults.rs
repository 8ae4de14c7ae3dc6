//! Shows the monitor each segmentation fault of the program, which may be a use of device memory. If
//! the monitor returns, the signal goes on to whatever would have got it otherwise.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use plugin_abi::Address;
use plugin_abi::strict::MonitorBox;

struct Chain {
    monitor: &'static MonitorBox,
    previous: libc::sigaction,
}

/// A signal handler is given no state.
static CHAIN: OnceLock<Chain> = OnceLock::new();

pub fn watch(monitor: &'static MonitorBox) {
    // SAFETY: `sigaction` is plain data, and the handler has the signature for `SA_SIGINFO`.
    CHAIN.get_or_init(|| unsafe {
        let mut previous: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGSEGV, ptr::null(), &raw mut previous);
        let mut ours = previous;
        ours.sa_sigaction = handle as *const () as usize;
        ours.sa_flags |= libc::SA_SIGINFO;
        libc::sigaction(libc::SIGSEGV, &raw const ours, ptr::null_mut());
        Chain { monitor, previous }
    });
}

type Handler = unsafe extern "C" fn(c_int, &libc::siginfo_t, *mut c_void);

unsafe extern "C" fn handle(signal: c_int, info: &libc::siginfo_t, context: *mut c_void) {
    let Chain { monitor, previous } = CHAIN.wait();
    let was_sent = info.si_code <= 0;
    // SAFETY: the system passes the interrupted thread's context. A handler that takes only the
    // signal's number ignores the other two arguments.
    unsafe {
        if !was_sent {
            let (writes, code) = describe(&(*context.cast::<libc::ucontext_t>()).uc_mcontext);
            monitor.host_fault(info.si_addr() as Address, writes, code);
        }
        match previous.sa_sigaction {
            libc::SIG_IGN if was_sent => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            handler => mem::transmute::<usize, Handler>(handler)(signal, info, context),
        }
    }
}

/// Whether the instruction that faulted writes, and where it is.
#[cfg(target_arch = "x86_64")]
fn describe(context: &libc::mcontext_t) -> (bool, Address) {
    let register = |number: c_int| context.gregs[number as usize] as Address;
    (register(libc::REG_ERR) & 2 != 0, register(libc::REG_RIP))
}

/// Linux puts records after the registers, each starting with its kind and size. One describes the fault.
#[cfg(target_arch = "aarch64")]
fn describe(context: &libc::mcontext_t) -> (bool, Address) {
    const ESR_MAGIC: u32 = 0x4553_5201;
    const WRITE_NOT_READ: u32 = 1 << 6;
    let end = ptr::from_ref(context).addr() + size_of_val(context);
    let mut at = ((&raw const context.pstate).addr() + size_of::<u64>()).next_multiple_of(16);
    while at + size_of::<[u32; 3]>() <= end {
        // SAFETY: the words lie in the context.
        match unsafe { *ptr::from_ref(context).with_addr(at).cast::<[u32; 3]>() } {
            [ESR_MAGIC, _, syndrome] => {
                return (syndrome & WRITE_NOT_READ != 0, context.pc as Address);
            }
            [_, 0, _] => break,
            [_, size, _] => at += size as usize,
        }
    }
    (false, context.pc as Address)
}
