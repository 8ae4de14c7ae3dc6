//! Stands in for `watch` on the processors that it is not written for. Nothing is watched there, so the
//! library needs no memory apart from the program's.

pub fn is_locked_by_caller() -> bool {
    false
}

pub mod own_heap {
    use std::ffi::c_void;

    pub use self::allocate as allocate_in_checker;

    pub fn allocate(_size: usize) -> Option<*mut c_void> {
        None
    }

    pub fn size_of(_block: *mut c_void) -> Option<usize> {
        None
    }

    pub unsafe fn free(_block: *mut c_void) -> bool {
        false
    }
}
