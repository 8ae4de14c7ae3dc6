//! The device runtime for Fortran on the CPU device.
//!
//! flang compiles CPU device code much as it does GPU code: a kernel is the work of one team, and
//! it calls functions that otherwise only the GPU runtime defines. They are built on libomp here.

mod loops;
mod ordered;
mod parallel;
mod teams;

use std::ffi::c_void;

use plugin_abi::Address;

pub use self::teams::{Team, run_teams};

/// What an image with these imports calls in place of some of them.
pub fn replacements(imports: &[&str]) -> impl Fn(&str) -> Option<Address> + use<> {
    // Only flang's CPU code imports these.
    let is_flangs = |name: &&str| *name == "__kmpc_target_init" || name.contains("_static_loop_");
    let has_fortran = imports.iter().any(is_flangs);
    let has_ordered = imports.contains(&"__kmpc_ordered");
    move |name| {
        let ordered =
            || has_ordered.then(|| ordered::replacement(name).or(loops::ordered(name)))?;
        has_fortran.then(|| teams::query(name).map(|query| query as Address).or_else(ordered))?
    }
}

/// The start of a kernel's `_kernel_environment` symbol.
#[repr(C)]
struct KernelEnvironment {
    _modes: [u8; 4],
    _min_threads: i32,
    /// flang 22 puts a constant `thread_limit` here and nowhere else.
    max_threads: i32,
}

/// Returns -1, which tells the calling thread to run the region rather than to wait for work.
#[unsafe(no_mangle)]
extern "C" fn __kmpc_target_init(kernel: &KernelEnvironment, _launch: *const c_void) -> i32 {
    teams::Team::limit_threads(kernel.max_threads);
    -1
}

/// On a GPU this releases the waiting threads. Here each parallel region has joined its own.
#[unsafe(no_mangle)]
extern "C" fn __kmpc_target_deinit() {}

/// Memory for a variable that a team's threads share.
#[unsafe(no_mangle)]
extern "C" fn __kmpc_alloc_shared(size: usize) -> *mut c_void {
    // SAFETY: any size may be asked for.
    unsafe { libc::malloc(size) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __kmpc_free_shared(memory: *mut c_void, _size: usize) {
    // SAFETY: compiled code passes what `__kmpc_alloc_shared` gave it.
    unsafe { libc::free(memory) }
}
