//! A hard pause of the host stops libomp's helper threads for good, and the next `nowait` construct
//! crashes (releases 19 to 23). OpenMP only allows a hard pause to lose state, so a soft one serves.

use std::ffi::c_int;

use super::helpers;
use crate::base::loader;

const SOFT: c_int = 1;
const HARD: c_int = 2;

super::import! {
    safe fn omp_pause_resource(kind: c_int, device: c_int) -> c_int;
    safe fn omp_pause_resource_all(kind: c_int) -> c_int;
}

/// Softens the pauses of the binary that holds a static address.
pub fn soften_in(binary: usize) {
    extern "C" fn one(kind: c_int, device: c_int) -> c_int {
        omp_pause_resource(softened(kind), device)
    }
    extern "C" fn all(kind: c_int) -> c_int {
        omp_pause_resource_all(softened(kind))
    }
    // SAFETY: each ends by making the call that it replaces.
    unsafe {
        loader::redirect_in(binary, c"omp_pause_resource", one as _);
        loader::redirect_in(binary, c"omp_pause_resource_all", all as _);
    }
}

fn softened(kind: c_int) -> c_int {
    if kind == HARD && helpers::may_be_used() { SOFT } else { kind }
}
