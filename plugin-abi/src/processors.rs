//! Where the threads of the runtime and of its plugins may run.
//!
//! Under `OMP_PROC_BIND`, libomp binds each of the program's threads to one core, and a new thread
//! inherits that. So each library asks once, early, while its caller still has the whole set.

use std::sync::OnceLock;

/// The processors that the first caller in this library could use. Empty if the system will not say.
pub fn of_process() -> &'static libc::cpu_set_t {
    static SET: OnceLock<libc::cpu_set_t> = OnceLock::new();
    // SAFETY: the set is plain data of the stated size.
    SET.get_or_init(|| unsafe {
        let mut set = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &raw mut set);
        set
    })
}
