//! The end of the process.
//!
//! At exit nothing is unloaded or freed: other threads may still be launching, later destructors
//! may still offload, and a driver may be gone. Those other threads must not change the status.

use std::ffi::c_void;
// The model checker does not exit, so it need not see these.
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::exit::{ENDING, EXITING, GRACE, IS_ROOT, RUNS_EXIT};
use crate::sync::ThreadExit;
use crate::{libomp, registry};

/// Live threads that have offloaded, and that are the program's own and not libomp's workers.
static ROOTS: AtomicUsize = AtomicUsize::new(0);

/// Called on the thread that runs `exit`.
pub fn begin_exit() {
    RUNS_EXIT.set(true);
    EXITING.store(true, Ordering::SeqCst);
    crate::pool::wait_for_janitors();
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
