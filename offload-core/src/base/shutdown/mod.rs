//! The end of the process.
//!
//! Nothing is unloaded or freed at exit, because other threads may still be launching and any exit
//! handler may offload. The thread that called `exit` moves the process through the phases below,
//! always forward. Every other thread is a *bystander*, and must not change the exit status.
//!
//! 1. `Running`.
//! 2. `Handlers`: exit handlers and static destructors are running, in C's order, and every device
//!    works. The phase begins when one of the runtime's own handlers runs ([`watch`]), or when a
//!    binary is unregistered at exit. The exiting thread then waits up to a second for the pool's
//!    background threads to finish their calls to drivers. They make no more ([`unless_exiting`]).
//! 3. `DriversEnd`: a GPU's driver shuts down. Its exit handlers come after all of the program's, as
//!    [`drivers`] arranges. From now on a GPU's memory can only be released.
//! 4. `Last`: the loader has run the destructors of every library that uses the runtime, and runs
//!    the runtime's own. That waits for the `nowait` constructs that handlers have left, and tells the
//!    observers. libomp's destructor comes next. That frees what every construct reads and breaks up
//!    the teams of running kernels, so it is skipped if a bystander or a task may still need libomp.
//!
//! A bystander whose construct fails cannot return, for a construct has no way to report an error,
//! and must not abort, for that would change the exit status. So it calls [`stop_thread`]:
//!
//! 1. From `DriversEnd` on, such a failure is to be expected, so the thread first gives the process a
//!    second to end in silence.
//! 2. It prints a warning.
//! 3. If the exit would wait for it for ever, as for one of libomp's workers, it ends the process
//!    with the status that was given to `exit`.
//! 4. Otherwise the thread alone ends, so that an exit handler can join it.

mod drivers;
mod libomp;

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;
// The model checker does not exit, so it need not see these. Where two threads each write one of
// them and then read the other's, one must see the other's write: hence `SeqCst` throughout.
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::thread::futex;

pub use self::drivers::load_driver;
use crate::base::streams;

/// How long a bystander waits for the process to end, and `exit` for a background thread.
const GRACE: Duration = Duration::from_secs(1);
/// How long a failed worker of libomp's lets the exit handlers run. After that it assumes that one
/// of them is waiting for it, and ends the process.
const HANDLER_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
#[repr(u32)]
enum Phase {
    Running,
    Handlers,
    DriversEnd,
    Last,
}

static PHASE: AtomicU32 = AtomicU32::new(Phase::Running as u32);
/// What was passed to `exit`, once that is known.
static STATUS: AtomicI32 = AtomicI32::new(libc::EXIT_FAILURE);
/// Background threads that are in a driver.
static IN_DRIVERS: AtomicU32 = AtomicU32::new(0);
/// Live threads that have offloaded, and that are the program's own and not libomp's workers.
static PROGRAM_THREADS: AtomicU32 = AtomicU32::new(0);
/// A bystander was ended in the middle of a construct.
static STOPPED: AtomicBool = AtomicBool::new(false);
static LIBOMP_CANNOT_END: AtomicBool = AtomicBool::new(false);
static LAST_ACTION: OnceLock<fn()> = OnceLock::new();
static FINISH_TASKS: OnceLock<fn() -> bool> = OnceLock::new();

thread_local! {
    static RUNS_EXIT: Cell<bool> = const { Cell::new(false) };
    /// Known once the thread has offloaded.
    static IS_PROGRAM_THREAD: Cell<Option<bool>> = const { Cell::new(None) };
    static COUNTED: Counted = Counted::new();
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
}

fn has_reached(phase: Phase) -> bool {
    PHASE.load(SeqCst) >= phase as u32
}

/// Moves the process on to `phase`, unless it is further already. Called on the thread in `exit`.
fn advance(phase: Phase) {
    RUNS_EXIT.set(true);
    let before = PHASE.fetch_max(phase as u32, SeqCst);
    wake(&PHASE);
    if before == Phase::Running as u32 {
        wait_for(&IN_DRIVERS, 0, GRACE);
    }
}

pub fn is_exiting() -> bool {
    has_reached(Phase::Handlers)
}

/// Notes that the process is exiting. Called from an exit handler.
pub fn begin() {
    advance(Phase::Handlers);
}

/// Adds an exit handler that calls [`begin`]. Handlers run newest first, so it comes before all
/// that exist by now, such as a driver's.
pub fn watch() {
    extern "C" fn handler(status: c_int, _: usize) {
        STATUS.store(status, SeqCst);
        begin();
    }
    add_handler(handler);
}

fn add_handler(handler: extern "C" fn(c_int, usize)) {
    // The model checker's processes do not exit.
    if !cfg!(test) {
        // SAFETY: the runtime is never unloaded, so the handler stays valid.
        unsafe { on_exit(handler, 0) };
    }
}

/// Sets the function that the phase `Last` calls. Only the first call has an effect.
pub fn at_last(action: fn()) {
    let _ = LAST_ACTION.set(action);
}

/// Sets the function with which the phase `Last` waits for tasks. It returns whether none is left.
pub fn finish_tasks_with(finish: fn() -> bool) {
    let _ = FINISH_TASKS.set(finish);
}

#[cfg_attr(not(test), used, unsafe(link_section = ".fini_array"))]
#[cfg_attr(test, allow(dead_code, reason = "unit tests have no destructor"))]
static LAST: extern "C" fn() = {
    extern "C" fn last() {
        advance(Phase::Last);
        // The task of a thread that was stopped never ends.
        let has_tasks = STOPPED.load(SeqCst) || FINISH_TASKS.get().is_some_and(|finish| !finish());
        LAST_ACTION.get().inspect(|action| action());
        let threads = PROGRAM_THREADS.load(SeqCst);
        let has_team = || threads > 0 && libomp::is_in_parallel();
        let is_needed = STOPPED.load(SeqCst) || threads > own_count() || has_team();
        libomp::end_unless(is_needed || has_tasks || LIBOMP_CANNOT_END.load(SeqCst));
    }
    last
};

/// Called when libomp's destructor would hang.
pub fn skip_libomps_destructor() {
    LIBOMP_CANNOT_END.store(true, SeqCst);
}

/// Runs a background thread's calls to a driver, unless the process is exiting.
pub fn unless_exiting<T>(work: impl FnOnce() -> T) -> Option<T> {
    IN_DRIVERS.fetch_add(1, SeqCst);
    let result = (!is_exiting()).then(work);
    IN_DRIVERS.fetch_sub(1, SeqCst);
    if is_exiting() {
        wake(&IN_DRIVERS);
    }
    result
}

/// Counts its thread in [`PROGRAM_THREADS`] until the thread ends.
struct Counted;

impl Counted {
    fn new() -> Self {
        PROGRAM_THREADS.fetch_add(1, SeqCst);
        Self
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        PROGRAM_THREADS.fetch_sub(1, SeqCst);
        IS_PROGRAM_THREAD.set(Some(false));
    }
}

/// Counts the calling thread in [`PROGRAM_THREADS`], once, unless it is a worker of libomp's. Called
/// when a thread asks how many devices there are, as its first construct does, or makes a target task.
pub fn note_thread() {
    if IS_PROGRAM_THREAD.get().is_none() {
        let is_programs = !libomp::is_worker();
        IS_PROGRAM_THREAD.set(Some(is_programs));
        if is_programs {
            COUNTED.with(|_| ());
        }
    }
}

fn own_count() -> u32 {
    (IS_PROGRAM_THREAD.get() == Some(true)).into()
}

/// Called in the child of a fork, which has only the calling thread.
pub fn forget_other_threads() {
    PROGRAM_THREADS.store(own_count(), SeqCst);
    IN_DRIVERS.store(0, SeqCst);
    if !RUNS_EXIT.get() {
        PHASE.store(Phase::Running as u32, SeqCst);
    }
}

pub fn is_bystander() -> bool {
    is_exiting() && !RUNS_EXIT.get()
}

/// Makes a bystander wait a second for the process to end. Called before a failure is reported, since
/// the exit may have caused it.
pub fn give_way_to_exit() {
    if is_bystander() {
        std::thread::sleep(GRACE);
    }
}

/// Ends a bystander that cannot go on.
pub fn stop_thread(warn: impl FnOnce()) -> ! {
    STOPPED.store(true, SeqCst);
    let is_too_late_to_skip_libomp = has_reached(Phase::Last);
    if has_reached(Phase::DriversEnd) {
        give_way_to_exit();
    }
    warn();
    // libomp's destructor, or a handler's `taskwait`, would wait for a thread of libomp's for ever.
    let is_worker = IS_PROGRAM_THREAD.get() == Some(false);
    let holds_up_exit = match is_too_late_to_skip_libomp {
        true => is_worker || libomp::is_in_parallel(),
        false => is_worker && !wait_for(&PHASE, Phase::Last as u32, HANDLER_TIME),
    };
    if holds_up_exit {
        libomp::remove_file();
        // SAFETY: this is what `exit` does last.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(STATUS.load(SeqCst));
        }
    }
    loop {
        // SAFETY: nothing is unwound or freed. `pthread_exit` would unwind through the C interface.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    }
}

/// Called during a long wait. Aborts if the thread in `exit` is the one that waits and a bystander
/// has been stopped, since what the bystander held will never be released.
pub fn check_wait_can_end() {
    if STOPPED.load(SeqCst) && RUNS_EXIT.get() {
        streams::flush_standard_output();
        streams::print(
            "offload-rs: error: an exit handler needs data on which another thread failed\n",
        );
        abort();
    }
}

/// Ends the process with `SIGABRT`.
pub fn abort() -> ! {
    libomp::remove_file();
    std::process::abort()
}

/// Ends the process with a status, and runs no exit handler or destructor.
pub fn quick_exit(status: c_int) -> ! {
    unsafe extern "C" {
        safe fn quick_exit(status: c_int) -> !;
    }
    libomp::remove_file();
    quick_exit(status)
}

/// Returns whether the word got that value in time.
fn wait_for(word: &AtomicU32, value: u32, limit: Duration) -> bool {
    let start = Instant::now();
    loop {
        let (seen, left) = (word.load(SeqCst), limit.saturating_sub(start.elapsed()));
        if seen == value || left.is_zero() {
            return seen == value;
        }
        let _ = futex::wait(word, futex::Flags::PRIVATE, seen, left.try_into().ok().as_ref());
    }
}

fn wake(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::PRIVATE, i32::MAX as u32);
}
