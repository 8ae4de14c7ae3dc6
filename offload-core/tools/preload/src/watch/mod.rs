//! Tells the checker when the program touches certain bytes of host memory, without the program
//! noticing. [`Watcher`] is its interface.
//!
//! # From start to end
//!
//! 1. The library *installs* itself while the process has one thread: when the checker starts, or
//!    before a program that offloads makes its second thread. From then on it has the real signal
//!    handlers, and calls the program's from there (`signals`). Each thread takes its signals on a
//!    stack of ours, and has the system turn each of its system calls into a signal (`threads`).
//! 2. To watch some bytes, it *closes* their pages with `mprotect` (`pages`).
//! 3. An access to a closed page faults (`faults`). The instruction is decoded, and the checker is
//!    told if it uses watched bytes. Then it takes a *step*: the page is opened, the processor runs
//!    that one instruction and traps, and the page is closed again.
//! 4. A system call would fail on a closed page. So the pages that it may use are opened while it
//!    lasts (`system_calls`, `arguments`), and the checker is told of watched bytes that it transfers.
//! 5. A page whose other data is too busy is left open. A few of its words can still be watched, by
//!    the processor itself (`breakpoints`).
//!
//! The checker's own data would be such other data, so it has pages of its own (`own_heap`).
//!
//! # Rules
//!
//! Any of the program's memory may be closed, including its stack and the heap's bookkeeping. So
//! [`State`] is used only in our signal handlers, where the stack is ours and other signals are
//! blocked, and it has an allocator of its own. The checker's requests get there as system calls with
//! a number that Linux does not have. The program's memory is never touched under the lock.

mod arguments;
mod breakpoints;
mod faults;
mod memory_map;
pub mod own_heap;
mod pages;
mod peers;
mod requests;
mod signals;
mod system_calls;
mod threads;
mod x86_64;

use std::ffi::{c_int, c_void};
use std::ops::{Deref, DerefMut, Range};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock};

use offload_formats::findings::DEBUGGER_VARIABLE;
use offload_formats::host::{AccessListener, Watcher};
use plugin_abi::Address;

use crate::symbol;

type Bytes = Range<Address>;

#[unsafe(no_mangle)]
static OFFLOAD_WATCHER: Watcher = Watcher {
    start,
    watch: requests::watch,
    watch_start: requests::watch_start,
    threads: breakpoints::threads,
    unwatch: requests::unwatch,
    next_lapse: requests::next_lapse,
    allow_steps: faults::allow_steps,
    enter: requests::enter,
    leave: requests::leave,
    lend: requests::lend,
    read: requests::read,
};

struct Checker {
    listener: AccessListener,
    is_exact: bool,
}

static CHECKER: OnceLock<Checker> = OnceLock::new();

#[derive(Default)]
struct State {
    pages: pages::Pages,
    faults: faults::History,
    actions: signals::Actions,
    threads: threads::Threads,
}

/// The thread that holds the lock, or zero.
static HOLDER: AtomicUsize = AtomicUsize::new(0);

struct Locked(MutexGuard<'static, State>);

fn lock() -> Locked {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
    let locked = Locked(crate::lock(&STATE));
    HOLDER.store(threads::current_id(), Ordering::Relaxed);
    locked
}

pub fn is_locked_by_caller() -> bool {
    HOLDER.load(Ordering::Relaxed) == threads::current_id()
}

impl Drop for Locked {
    fn drop(&mut self) {
        HOLDER.store(0, Ordering::Relaxed);
    }
}

impl Deref for Locked {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.0
    }
}

extern "C" fn start(listener: AccessListener, is_exact: bool) -> bool {
    CHECKER.get_or_init(|| Checker { listener, is_exact });
    install()
}

/// Returns whether the library is installed.
fn install() -> bool {
    static IS_INSTALLED: OnceLock<bool> = OnceLock::new();
    *IS_INSTALLED.get_or_init(|| is_possible() && threads::install())
}

fn is_possible() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let has = |line| status.lines().any(|own| own == line);
    // A debugger would stop at each of our signals, unless `offload check --gdb` has set it up.
    has("Threads:\t1") && (has("TracerPid:\t0") || std::env::var_os(DEBUGGER_VARIABLE).is_some())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: *mut c_void,
    attributes: *const c_void,
    routine: *const c_void,
    argument: *mut c_void,
) -> c_int {
    type Create =
        unsafe extern "C" fn(*mut c_void, *const c_void, *const c_void, *mut c_void) -> c_int;
    static NEXT: LazyLock<Address> = LazyLock::new(|| {
        // A launcher or a shell, which is also given this library, is left alone.
        if symbol(libc::RTLD_DEFAULT, c"__tgt_register_lib") != 0 {
            install();
        }
        symbol(libc::RTLD_NEXT, c"pthread_create")
    });
    // SAFETY: that is the function's type, and these are the program's arguments.
    unsafe { std::mem::transmute::<Address, Create>(*NEXT)(thread, attributes, routine, argument) }
}
