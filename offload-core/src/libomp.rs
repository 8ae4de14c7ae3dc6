//! What the runtime asks of libomp, the host's OpenMP runtime.
//!
//! libomp's device queries call back into this library, so they are never used here.

use std::ffi::c_int;

use crate::source::Ident;

/// libomp's `kmp_depend_info`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dependence {
    address: usize,
    size: usize,
    flags: u8,
}

unsafe extern "C" {
    pub safe fn omp_get_default_device() -> c_int;
    safe fn __kmpc_get_target_offload() -> c_int;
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

/// Starts libomp if need be, which takes the loader's lock.
pub fn offload_policy() -> OffloadPolicy {
    match __kmpc_get_target_offload() {
        0 => OffloadPolicy::Disabled,
        2 => OffloadPolicy::Mandatory,
        _ => OffloadPolicy::Default,
    }
}
