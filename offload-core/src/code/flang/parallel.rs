//! Parallel regions.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use super::teams::{self, Team};
use crate::base::libomp::{self, Location, Microtask};
use crate::code::cpu;

struct Region {
    body: Microtask,
    captures: *mut c_void,
    team: Option<Team>,
}

/// flang gathers all that a region captures into one argument, and passes none if there is nothing.
/// It pushes a `proc_bind` clause to libomp itself.
#[unsafe(no_mangle)]
unsafe extern "C" fn __kmpc_parallel_51(
    location: Location,
    thread: i32,
    condition: i32,
    requested_threads: i32,
    _binding: i32,
    body: Microtask,
    _wrapper: *const c_void,
    arguments: *const *mut c_void,
    argument_count: i64,
) {
    // SAFETY: compiled code passes `argument_count` arguments.
    let captures = if argument_count > 0 { unsafe { *arguments } } else { null_mut() };
    if cpu::queries::is_alone() {
        // SAFETY: these are the arguments that the compiler made the body for.
        return unsafe { body(&thread, &0, captures) };
    }
    let threads = match (condition, requested_threads) {
        (0, _) => 1,
        (_, ..=0) => libomp::omp_get_max_threads(),
        _ => requested_threads,
    };
    let threads = threads.min(cpu::routines::available_threads(teams::thread_limit()));
    // SAFETY: compiled code passes its location and its own thread's number. The region outlives the
    // fork, which joins before it returns.
    unsafe {
        let region = Region { body, captures, team: Team::current() };
        libomp::__kmpc_push_num_threads(location, thread, threads);
        libomp::fork(location, run_thread, (&raw const region).cast());
    }
}

/// Adds the `strict` modifier of `num_threads`, which flang does not accept and so never sets.
#[unsafe(no_mangle)]
unsafe extern "C" fn __kmpc_parallel_60(
    location: Location,
    thread: i32,
    condition: i32,
    requested_threads: i32,
    binding: i32,
    body: Microtask,
    wrapper: *const c_void,
    arguments: *const *mut c_void,
    argument_count: i64,
    _strict: i32,
) {
    // SAFETY: the two functions have the same contract.
    unsafe {
        __kmpc_parallel_51(
            location,
            thread,
            condition,
            requested_threads,
            binding,
            body,
            wrapper,
            arguments,
            argument_count,
        )
    }
}

unsafe extern "C" fn run_thread(global: *const i32, local: *const i32, region: *mut c_void) {
    // SAFETY: libomp passes on the region that the fork was given.
    let region = unsafe { &*region.cast::<Region>() };
    // SAFETY: these are the arguments that the compiler made the body for.
    Team::within(region.team, || unsafe {
        (region.body)(global, local, region.captures);
        // Tasks that were left for libomp's own barrier would not know their team.
        if region.team.is_some_and(|team| team.count > 1) {
            libomp::__kmpc_barrier(null(), *global);
        }
    });
}
