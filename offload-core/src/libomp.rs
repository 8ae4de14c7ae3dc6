//! What the runtime asks of libomp, the host's OpenMP runtime.
//!
//! libomp's device queries call back into this library, so they are never used here.

use std::ffi::c_int;

unsafe extern "C" {
    pub safe fn omp_get_default_device() -> c_int;
    safe fn __kmpc_get_target_offload() -> c_int;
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
