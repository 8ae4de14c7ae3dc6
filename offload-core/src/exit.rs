//! Whether the process is ending, and what a thread does if it fails meanwhile: it must not change
//! the status. Everything may ask, so this uses nothing else of the runtime's.

use std::cell::Cell;
// The model checker does not exit, so it need not see these.
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::{Duration, Instant};

use crate::streams;

/// How long a thread that fails during another's `exit` waits for the process to end.
pub const GRACE: Duration = Duration::from_secs(1);
/// How long exit handlers may take, when one of them may be waiting for a failed worker of libomp.
const HANDLER_TIME: Duration = Duration::from_secs(60);

pub static EXITING: AtomicBool = AtomicBool::new(false);
/// What was passed to `exit`, once that is known.
pub static STATUS: AtomicI32 = AtomicI32::new(libc::EXIT_FAILURE);
/// Only destructors that cannot offload are left to run.
pub static ENDING: AtomicBool = AtomicBool::new(false);
/// A thread was ended in the middle of a construct.
static ABANDONED: AtomicBool = AtomicBool::new(false);

thread_local! {
    pub static RUNS_EXIT: Cell<bool> = const { Cell::new(false) };
    /// Once it has offloaded: whether it is one of the program's own, and not a worker of libomp's.
    pub static IS_ROOT: Cell<Option<bool>> = const { Cell::new(None) };
}

pub fn is_exiting() -> bool {
    EXITING.load(Ordering::Acquire)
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
        let start = Instant::now();
        while !ENDING.load(Ordering::Acquire) && start.elapsed() < HANDLER_TIME {
            std::thread::sleep(Duration::from_millis(1));
        }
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
        streams::flush_standard_output();
        streams::print(
            "offload-rs: error: an exit handler needs data on which another thread failed\n",
        );
        std::process::abort();
    }
}
