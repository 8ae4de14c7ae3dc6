//! What the runtime asks of libomp, the host's OpenMP runtime.
//!
//! libomp's device queries call back into this library, so they are never used here.

mod chains;
mod early_start;
mod helper_team;
mod helpers;
mod icvs;
mod idle;
mod pause;
mod roots;
pub mod target_tasks;
mod tasks;
mod uncounted;

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::null;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

pub use self::early_start::start_helpers;
pub use self::helper_team::is_on_helper;
pub use self::helpers::{keep_helpers_if_used, renew_helper_guard};
pub use self::icvs::TaskIcvs;
pub use self::target_tasks::spawn_target_task;
pub use self::tasks::{Dependence, UndeferredTask, current_task, limit_threads, parent_data};
use crate::base::config;
use crate::base::loader::libomp::address;
pub(crate) use crate::base::loader::libomp::{dormant, import, is_loaded};
use crate::base::source::Ident;

/// The compiler's `ident_t`, which is only passed on. libomp accepts null.
pub type Location = *const c_void;

/// A parallel region's body. It takes two thread numbers and its one argument.
pub type Microtask = unsafe extern "C" fn(*const i32, *const i32, *mut c_void);

/// An `omp_sched_t` and a chunk size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Schedule {
    pub kind: c_uint,
    pub chunk: c_int,
}

import! {
    pub safe fn omp_get_default_device() -> c_int;
    pub safe fn omp_set_default_device(device: c_int);
    pub safe fn omp_get_thread_num() -> c_int;
    pub safe fn omp_get_max_threads() -> c_int;
    pub safe fn omp_get_num_threads() -> c_int;
    pub safe fn omp_set_num_threads(count: c_int);
    pub safe fn omp_get_thread_limit() -> c_int;
    pub safe fn omp_get_level() -> c_int;
    pub safe fn omp_get_team_size(level: c_int) -> c_int;
    pub safe fn omp_get_team_num() -> c_int;
    pub safe fn omp_get_num_teams() -> c_int;
    pub safe fn omp_get_dynamic() -> c_int;
    pub safe fn omp_set_dynamic(is_on: c_int);
    pub safe fn omp_get_max_active_levels() -> c_int;
    pub safe fn omp_set_max_active_levels(levels: c_int);
    pub safe fn omp_get_schedule(kind: &mut c_uint, chunk: &mut c_int);
    pub safe fn omp_set_schedule(kind: c_uint, chunk: c_int);
    pub safe fn omp_get_default_allocator() -> usize;
    pub fn omp_set_default_allocator(allocator: usize);
    pub safe fn omp_in_final() -> c_int;
    pub safe fn omp_in_explicit_task() -> c_int;
    pub safe fn kmp_get_stacksize_s() -> usize;
    safe fn omp_get_num_procs() -> c_int;
    pub safe fn omp_get_teams_thread_limit() -> c_int;
    fn kmp_set_defaults(settings: *const c_char);
    safe fn __kmpc_get_target_offload() -> c_int;
    pub fn __kmpc_global_thread_num(location: *const c_void) -> i32;
    fn __kmpc_in_parallel(location: Location) -> i32;
    pub fn __kmpc_push_num_teams(location: Location, thread: i32, teams: i32, threads: i32);
    pub fn __kmpc_push_num_threads(location: Location, thread: i32, count: i32);
    pub fn __kmpc_push_num_threads_strict(
        location: Location,
        thread: i32,
        count: i32,
        severity: i32,
        message: *const c_char,
    );
    pub static FORK_CALL = "__kmpc_fork_call";
    pub static FORK_TEAMS = "__kmpc_fork_teams";
    fn __kmpc_serialized_parallel(location: Location, thread: i32);
    fn __kmpc_end_serialized_parallel(location: Location, thread: i32);
    pub fn __kmpc_barrier(location: Location, thread: i32);
    pub fn __kmpc_omp_wait_deps(
        ident: *const Ident,
        thread: i32,
        count: i32,
        list: *mut Dependence,
        unaliased_count: i32,
        unaliased: *mut Dependence,
    );
}

/// The value of `OMP_TARGET_OFFLOAD`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OffloadPolicy {
    Disabled,
    Default,
    Mandatory,
}

#[inline(always)]
pub fn default_device() -> c_int {
    if dormant::is_dormant() { 0 } else { omp_get_default_device() }
}

/// Starts libomp if it is loaded and not [`dormant`], which takes the loader's lock.
pub fn offload_policy() -> OffloadPolicy {
    if !is_loaded() || dormant::is_dormant() {
        return match config::read::<String>("OMP_TARGET_OFFLOAD").as_deref() {
            Some("disabled") => OffloadPolicy::Disabled,
            Some("mandatory") => OffloadPolicy::Mandatory,
            _ => OffloadPolicy::Default,
        };
    }
    match __kmpc_get_target_offload() {
        0 => OffloadPolicy::Disabled,
        2 => OffloadPolicy::Mandatory,
        _ => OffloadPolicy::Default,
    }
}

/// Acts as if the environment had held those that are positive. Unlike `omp_set_num_threads`, this
/// reaches the threads of a `teams` construct; but it must come before the first parallel region.
pub fn set_defaults(variables: &[(&str, i32)]) {
    for (name, value) in variables.iter().filter(|(_, value)| *value > 0) {
        // SAFETY: the text ends in a NUL.
        unsafe { kmp_set_defaults(format!("{name}={value}\0").as_ptr().cast()) };
    }
}

/// libomp's number for the calling thread, among all those of the process.
pub fn global_thread() -> i32 {
    // SAFETY: the location is not read.
    unsafe { __kmpc_global_thread_num(null()) }
}

/// Whether the calling thread is in a parallel or `teams` region, even one of a single thread.
pub fn is_in_team() -> bool {
    // A `teams` region has no level of its own. If it has one team, that makes the thread active.
    // SAFETY: the location is not read.
    omp_get_level() > 0 || omp_get_num_teams() > 1 || unsafe { __kmpc_in_parallel(null()) } != 0
}

/// `omp_set_num_threads`, when it dismisses idle workers, leaves the calling thread with their new
/// number as the size of its own team. A loop outside any parallel region then skips iterations,
/// unless its schedule is static (releases 19 to 23). Leaving a parallel region sets the size right.
pub fn correct_team_size() {
    let thread = global_thread();
    // SAFETY: these are the calls that a compiler makes for `parallel if(0)`.
    unsafe {
        __kmpc_serialized_parallel(null(), thread);
        __kmpc_end_serialized_parallel(null(), thread);
    }
}

/// How many processors the process may use.
pub fn processors() -> i32 {
    static COUNT: AtomicI32 = AtomicI32::new(0);
    if COUNT.load(Relaxed) == 0 {
        COUNT.store(omp_get_num_procs(), Relaxed);
    }
    COUNT.load(Relaxed)
}

/// Runs a parallel region whose body takes one argument.
///
/// # Safety
/// The location is the compiler's or null, and `body` can be called with `argument`.
pub unsafe fn fork(location: Location, body: Microtask, argument: *const c_void) {
    type Fork = unsafe extern "C" fn(Location, i32, Microtask, ...);
    // SAFETY: that is the function's type, and the rest is the caller's promise.
    unsafe {
        std::mem::transmute::<*mut c_void, Fork>(FORK_CALL.address())(location, 1, body, argument);
    }
}
