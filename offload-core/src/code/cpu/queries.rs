//! What device code calls to ask about its place among teams and threads.
//!
//! A kernel that asks nothing else of libomp is in no team or parallel region of its own, so the
//! answers are constants. Giving them here lets any thread run it, whatever team that thread is in.

use std::cell::Cell;

use plugin_abi::Address;

use crate::base::libomp;

thread_local! {
    static IS_ALONE: Cell<bool> = const { Cell::new(false) };
}

pub fn is_alone() -> bool {
    IS_ALONE.get()
}

/// Runs a kernel that starts no region, or one whose regions are to be plain calls on this thread.
#[inline(always)]
pub fn alone<R>(kernel: impl FnOnce() -> R) -> R {
    IS_ALONE.with(|is_alone| {
        is_alone.set(true);
        let result = kernel();
        is_alone.set(false);
        result
    })
}

/// Interrupts [`alone`].
pub fn in_company<R>(work: impl FnOnce() -> R) -> R {
    IS_ALONE.set(false);
    let result = work();
    IS_ALONE.set(true);
    result
}

macro_rules! queries {
    ($($name:ident => $answer:literal,)*) => {
        $(pub extern "C" fn $name() -> i32 {
            libomp::import! { safe fn $name() -> i32; }
            if IS_ALONE.get() { $answer } else { $name() }
        })*

        /// Fortran's name for one has an underscore at its end.
        pub fn replacement(import: &str) -> Option<Address> {
            match import.trim_end_matches('_') {
                $(stringify!($name) => Some($name as *const () as Address),)*
                _ => None,
            }
        }
    };
}

queries! {
    omp_get_thread_num => 0,
    omp_get_num_threads => 1,
    omp_in_parallel => 0,
    omp_get_team_num => 0,
    omp_get_num_teams => 1,
    omp_get_level => 0,
    omp_get_active_level => 0,
}
