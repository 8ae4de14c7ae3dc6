//! The calls to libomp that the end of the process needs. They are not in `base::libomp`, because that
//! module reports errors and so depends on `shutdown`.

use std::ffi::c_int;

use crate::base::loader::libomp::{dormant, import, is_loaded, known_address, release};

import! {
    safe fn omp_get_thread_num() -> c_int;
    safe fn omp_in_parallel() -> c_int;
}

pub fn is_worker() -> bool {
    is_loaded() && omp_get_thread_num() != 0
}

pub fn is_in_parallel() -> bool {
    known_address().is_some() && dormant::has_started() && omp_in_parallel() != 0
}

/// Lets libomp's destructor run, unless libomp and its threads must stay until the process is gone.
pub fn end_unless(must_stay: bool) {
    release(!must_stay);
    if must_stay {
        remove_file();
    }
}

/// Removes the file by which libomp detects a second copy of itself, as its destructor would.
pub fn remove_file() {
    // `shm_unlink` would do the same, but every process would then have to load librt.
    // SAFETY: the name ends in a NUL.
    unsafe {
        let name = format!("/dev/shm/__KMP_REGISTERED_LIB_{}_{}\0", libc::getpid(), libc::getuid());
        libc::unlink(name.as_ptr().cast());
    }
}
