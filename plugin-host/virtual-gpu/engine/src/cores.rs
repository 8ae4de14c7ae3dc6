//! The cores that blocks run on, and the threads that use them.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use plugin_abi::processors;
use rustix::process::{Resource, getrlimit};

use crate::fiber::BYTES_PER_WORKER;

/// Call it before libomp binds the thread. Otherwise the first thread that launches a grid decides.
pub fn remember_cores() {
    processors::of_process();
}

/// How many threads may run a grid's blocks. Under `ulimit -v` their stacks get half of the limit.
pub fn worker_count() -> usize {
    // SAFETY: it only reads the set.
    let cores = unsafe { libc::CPU_COUNT(processors::of_process()) } as usize;
    let address_space = getrlimit(Resource::As).current.map_or(usize::MAX, |bytes| bytes as usize);
    cores.min(address_space / 2 / BYTES_PER_WORKER).max(1)
}

/// Starts a detached thread that may use every core, and says whether it could. `std::thread` would
/// take the dynamic loader's lock.
pub fn spawn(routine: extern "C" fn(*mut c_void) -> *mut c_void, argument: *mut c_void) -> bool {
    let (mut thread, mut attributes) = (0, MaybeUninit::uninit());
    let attributes = attributes.as_mut_ptr();
    // SAFETY: the attributes are used between their making, which glibc never fails, and their end.
    unsafe {
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
        let cores = processors::of_process();
        libc::pthread_attr_setaffinity_np(attributes, size_of_val(cores), cores);
        let status = libc::pthread_create(&raw mut thread, attributes, routine, argument);
        libc::pthread_attr_destroy(attributes);
        status == 0
    }
}
