//! The end of the process.
//!
//! At exit nothing is unloaded or freed: other threads may still be launching, later destructors
//! may still offload, and a driver may be gone. Those other threads must not change the status.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
// The model checker does not exit, so it need not see these.
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::sync::{Backoff, ThreadExit};
use crate::{libomp, registry, report};

/// How long a thread that fails during another's `exit` waits for the process to end.
const GRACE: Duration = Duration::from_secs(1);
/// How long exit handlers may take, when one of them may be waiting for a failed worker of libomp.
const HANDLER_SECONDS: u32 = 60;

static EXITING: AtomicBool = AtomicBool::new(false);
/// What was passed to `exit`, once that is known.
static STATUS: AtomicI32 = AtomicI32::new(libc::EXIT_FAILURE);
/// Only destructors that cannot offload are left to run.
static ENDING: AtomicBool = AtomicBool::new(false);
/// A thread was ended in the middle of a construct.
static ABANDONED: AtomicBool = AtomicBool::new(false);
/// Live threads that have offloaded, and that are the program's own and not libomp's workers.
static ROOTS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static RUNS_EXIT: Cell<bool> = const { Cell::new(false) };
    static IS_ROOT: Cell<Option<bool>> = const { Cell::new(None) };
}

pub fn is_exiting() -> bool {
    EXITING.load(Ordering::Acquire)
}

/// Called on the thread that runs `exit`.
pub fn begin_exit() {
    RUNS_EXIT.set(true);
    EXITING.store(true, Ordering::SeqCst);
    crate::pool::wait_for_janitors();
}

/// Called after a driver may have added an exit handler, so that ours runs before it.
pub fn watch_for_exit() {
    unsafe extern "C" {
        fn on_exit(hook: extern "C" fn(c_int, usize), argument: usize) -> c_int;
    }
    extern "C" fn hook(status: c_int, _: usize) {
        STATUS.store(status, Ordering::Release);
        begin_exit();
        crate::gpu::before_drivers_end();
    }
    // The model checker's processes do not exit.
    if !cfg!(test) {
        // SAFETY: the runtime is never unloaded, so the handler stays valid.
        unsafe { on_exit(hook, 0) };
    }
}

/// Called on a failure, of which another thread's `exit` may be the cause. Returns whether the
/// process is still exiting after a while.
pub fn give_way_to_exit() -> bool {
    let is_bystander = is_exiting() && !RUNS_EXIT.get();
    if is_bystander {
        std::thread::sleep(GRACE);
    }
    is_bystander
}

/// Ends a thread that cannot go on, so that an exit handler which joins it can.
pub fn abandon_thread() -> ! {
    ABANDONED.store(true, Ordering::Release);
    if IS_ROOT.get() == Some(false) {
        // libomp's destructor waits for the tasks of its helper threads, and would wait for ever.
        Backoff::default().wait_up_to(HANDLER_SECONDS, || ENDING.load(Ordering::Acquire));
        std::thread::sleep(2 * GRACE);
        // SAFETY: this is what `exit` does last.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(STATUS.load(Ordering::Acquire));
        }
    }
    loop {
        // SAFETY: nothing is unwound or freed. `pthread_exit` would unwind through the C interface.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    }
}

/// Called in a long wait, which may be for something that an abandoned thread held.
pub fn check_wait_can_end() {
    if ABANDONED.load(Ordering::Acquire) && RUNS_EXIT.get() {
        let error = anyhow::anyhow!("an exit handler needs data on which another thread failed");
        report::fatal(None, &error);
    }
}

/// Called on a thread's way to a device, when it has no lane that is up to date.
pub fn note_thread() {
    extern "C" fn forget(_: *mut c_void) {
        ROOTS.fetch_sub(1, Ordering::Relaxed);
    }
    static ROOT_EXIT: ThreadExit = ThreadExit::new(forget);
    if IS_ROOT.get().is_none() {
        let is_root = libomp::omp_get_thread_num() == 0;
        IS_ROOT.set(Some(is_root));
        if is_root {
            ROOTS.fetch_add(1, Ordering::Relaxed);
            ROOT_EXIT.arm();
        }
    }
    if ENDING.load(Ordering::Acquire) && own_roots() == 1 && !RUNS_EXIT.get() {
        // Not for good: it may hold a lock that one of the last destructors needs.
        std::thread::sleep(2 * GRACE);
    }
}

/// Called in the child of a fork.
pub fn forget_other_threads() {
    ROOTS.store(own_roots(), Ordering::Relaxed);
    EXITING.store(RUNS_EXIT.get(), Ordering::Relaxed);
}

fn own_roots() -> usize {
    (IS_ROOT.get() == Some(true)).into()
}

/// Runs after every binary's destructors, and before libomp's, which would free the tables that
/// any thread reads on its way into a construct, and break up the teams of running CPU kernels.
#[cfg_attr(not(test), used, unsafe(link_section = ".fini_array"))]
#[cfg_attr(test, allow(dead_code, reason = "unit tests are linked without libomp"))]
static PROTECT_OTHER_THREADS: extern "C" fn() = {
    extern "C" fn protect() {
        begin_exit();
        ENDING.store(true, Ordering::Release);
        if ROOTS.load(Ordering::Relaxed) > own_roots() {
            registry::begin_generation();
            let start = Instant::now();
            while start.elapsed() < GRACE && running_threads() > 1 {
                std::thread::sleep(Duration::from_millis(1));
            }
            libomp::prevent_shutdown();
        }
    }
    protect
};

/// The threads that are not asleep.
fn running_threads() -> usize {
    let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let states = threads.filter_map(|thread| std::fs::read(thread.path().join("stat")).ok());
    states.filter(|line| line.windows(4).any(|part| matches!(part, b") R " | b") D "))).count()
}
