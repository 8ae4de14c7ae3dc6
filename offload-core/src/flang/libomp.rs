//! What the Fortran device runtime needs from libomp.

use std::ffi::c_void;

pub use crate::libomp::__kmpc_global_thread_num;

/// The compiler's `ident_t`, which is only passed on. libomp accepts null.
pub type Location = *const c_void;

/// A parallel region's body. It takes two thread numbers and its one argument.
pub type Microtask = unsafe extern "C" fn(*const i32, *const i32, *mut c_void);

unsafe extern "C" {
    pub fn __kmpc_push_num_threads(location: Location, thread: i32, count: i32);
    pub fn __kmpc_fork_call(location: Location, arguments: i32, body: Microtask, ...);
    pub fn __kmpc_barrier(location: Location, thread: i32);
    pub fn __kmpc_serialized_parallel(location: Location, thread: i32);
    pub fn __kmpc_end_serialized_parallel(location: Location, thread: i32);
    pub safe fn omp_get_thread_num() -> i32;
    pub safe fn omp_get_num_threads() -> i32;
    pub safe fn omp_get_thread_limit() -> i32;
    pub safe fn omp_get_team_num() -> i32;
    pub safe fn omp_get_num_teams() -> i32;
}
