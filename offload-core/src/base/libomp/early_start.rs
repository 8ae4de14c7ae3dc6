//! Starts libomp's helper threads while no other thread can be starting a team.
//!
//! libomp starts them at the first `nowait` construct. Meanwhile it takes any new worker of any team
//! for a helper, and then aborts or hangs (`__kmp_allocate_thread`, releases 19 to 23). So in a program
//! that has such constructs they are started just before its first thread, or the first that runs
//! kernels. Starting them before `main` would burden the programs that have only one initial thread.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering};

use super::{helper_team, helpers, spawn_target_task};
use crate::base::loader;

/// libstdc++ calls `pthread_create` for `std::thread`. libc++ has the program's own code do so.
const IN_LIBSTDCXX: &std::ffi::CStr = c"_ZNSt6thread4joinEv";

static STARTED: AtomicBool = AtomicBool::new(false);

/// Called before `main`, with a static address of a binary. The threads of other libraries, such as
/// MPI's, are taken not to use OpenMP. Takes the loader's lock.
pub fn watch_thread_creation(binary: usize) {
    // SAFETY: the first two only look up addresses, and `create` ends with the call that it replaces.
    unsafe {
        let executable = libc::getauxval(libc::AT_PHDR) as usize;
        let libstdcxx = libc::dlsym(libc::RTLD_DEFAULT, IN_LIBSTDCXX.as_ptr()).addr();
        for object in [binary, executable, libstdcxx] {
            loader::redirect_in(object, c"pthread_create", create as _);
        }
    }
}

unsafe extern "C" fn create(
    thread: *mut libc::pthread_t,
    attributes: *const libc::pthread_attr_t,
    routine: extern "C" fn(*mut c_void) -> *mut c_void,
    argument: *mut c_void,
) -> c_int {
    start_helpers();
    // SAFETY: these are the program's arguments.
    unsafe { libc::pthread_create(thread, attributes, routine, argument) }
}

/// Called before a thread that may start teams is created.
pub fn start_helpers() {
    // libomp binds the thread that does this to a place, which the caller's threads would inherit.
    extern "C" fn start(_: *mut c_void) -> *mut c_void {
        spawn_target_task(&mut [], || {});
        null_mut()
    }
    // If one has run a task they have started. They may all be busy, the caller among them, and the
    // new thread would then wait for its task for ever.
    let have_started = STARTED.load(Ordering::Acquire) || helper_team::workers().is_some();
    if have_started || !helpers::may_be_used() {
        return;
    }
    let mut thread = 0;
    // SAFETY: the thread is joined only if it was created.
    unsafe {
        if libc::pthread_create(&raw mut thread, null(), start, null_mut()) == 0 {
            libc::pthread_join(thread, null_mut());
        }
    }
    STARTED.store(true, Ordering::Release);
}
