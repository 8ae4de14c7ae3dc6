//! Completes the main thread's target tasks when it exits, as OpenMP requires.
//!
//! libomp waits for them only in its destructor, when static objects and the GPUs' drivers have gone. The
//! destructor of a thread-local comes before all of those. A `taskwait` there would miss the tasks that
//! other tasks have made, so they are counted. Other threads wait as they [end](libomp::roots).
//!
//! libomp's destructor can hang or crash on an unfinished task. So the wait is repeated just before it,
//! for the tasks of exit handlers, and the destructor is skipped if some must stay unfinished.

use std::ffi::{c_int, c_void};
use std::ptr::null;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::base::libomp::{self, Location, global_thread, helpers};
use crate::base::sync::{self, unmodelled::AtomicU32};
use crate::base::{loader, shutdown};

libomp::import! {
    pub safe fn omp_get_cancellation() -> i32;
    fn __kmpc_omp_taskwait(location: Location, thread: i32) -> i32;
}

static UNFINISHED: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static WAITS_AT_EXIT: bool = {
        shutdown::finish_tasks_with(finish);
        is_main_thread() && sync::while_loading(add_destructor)
    };
}

fn is_main_thread() -> bool {
    rustix::thread::gettid() == rustix::process::getpid()
}

/// The runtime's own thread-locals are not destroyed at `exit`, and this function is hidden from its
/// linker to keep them so. Takes the loader's lock.
fn add_destructor() -> bool {
    type Add = unsafe extern "C" fn(extern "C" fn(usize), usize, *const c_void) -> c_int;
    // SAFETY: that is the type of glibc's function. Its last argument is any address in this library.
    unsafe {
        let add = libc::dlsym(libc::RTLD_DEFAULT, c"__cxa_thread_atexit_impl".as_ptr());
        let add = std::mem::transmute::<*mut c_void, Option<Add>>(add);
        add.is_some_and(|add| add(wait, 0, wait as _) == 0)
    }
}

/// Called for each new target task. If it returns true, [`end_task`] must follow the task's end.
pub fn count_task() -> bool {
    let is_counted = WAITS_AT_EXIT.with(|&waits| waits);
    if is_counted {
        UNFINISHED.fetch_add(1, Relaxed);
    }
    is_counted
}

pub fn end_task() {
    UNFINISHED.fetch_sub(1, Release);
}

/// Whether any of the main thread's target tasks is. If none is, the caller sees all that they did.
pub fn are_unfinished() -> bool {
    UNFINISHED.load(Acquire) != 0
}

extern "C" fn wait(_: usize) {
    finish();
}

/// Waits for the exiting thread's tasks. Returns whether no target task is left.
fn finish() -> bool {
    // Without helpers, as in the child of a fork, a task runs when it is made.
    if !helpers::may_be_used() {
        return true;
    }
    // The tasks may be waiting for the region or task that has called `exit` to end.
    if libomp::is_in_team() || libomp::omp_in_explicit_task() != 0 {
        return false;
    }
    // A cancelled task never runs, and so stays counted.
    let may_cancel =
        || omp_get_cancellation() != 0 && loader::any_libomp_user_names(c"__kmpc_cancel");
    loop {
        // Even if none is unfinished, a host task that has yet to run may make one.
        // SAFETY: the thread's number is libomp's.
        unsafe { __kmpc_omp_taskwait(null(), global_thread()) };
        if !are_unfinished() || !is_main_thread() || may_cancel() {
            return !are_unfinished();
        }
        // The rest may depend on host tasks. Outside a team, this thread runs those only while it waits
        // for a child of its own.
        super::spawn_target_task(&mut [], || std::thread::sleep(Duration::from_millis(1)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::sync::weak::{self, Guarded};

    #[test]
    fn the_last_wait_shows_the_results_of_every_task() {
        weak::check(|| {
            let results = [Guarded::new(), Guarded::new()];
            UNFINISHED.store(2, Relaxed);
            let tasks = results.map(|result| {
                weak::spawn(|| {
                    result.write();
                    end_task();
                })
            });
            if !are_unfinished() {
                results.into_iter().for_each(Guarded::write);
            }
            tasks.into_iter().for_each(|task| task.join().unwrap());
        });
    }
}
