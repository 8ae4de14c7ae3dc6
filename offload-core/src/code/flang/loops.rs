//! Loops shared among teams, threads or both. The compiler passes the body as a function of the
//! iteration's number, counted from zero.

use std::ffi::c_void;

use plugin_abi::Address;

use super::ordered;
use super::teams::Team;
use crate::base::libomp::{self, Location};
use crate::code::cpu::Worker;

fn this_team(chunk: u64) -> Worker {
    let (number, count) = Team::current().map_or((0, 1), |team| (team.number, team.count));
    Worker { number: number.into(), count: count.into(), chunk }
}

fn share(trips: u64, team: Worker, thread: Worker, body: impl FnMut(u64)) {
    team.parts(0..trips).flat_map(|part| thread.parts(part)).flatten().for_each(body);
}

/// flang leaves out the barrier that ends a loop, and does not pass on `nowait`.
fn end_loop(location: Location) {
    // SAFETY: every thread of the team comes to the loop.
    unsafe { libomp::__kmpc_barrier(location, libomp::global_thread()) };
}

/// The form of a loop among threads that allows `ordered` regions in its body.
pub fn ordered(import: &str) -> Option<Address> {
    let function = match import.strip_prefix("__kmpc_for_static_loop_")? {
        "4" => ordered_loop_4 as *const (),
        "4u" => ordered_loop_4u as _,
        "8" => ordered_loop_8 as _,
        "8u" => ordered_loop_8u as _,
        _ => return None,
    };
    Some(function as Address)
}

fn at_least_zero(value: impl TryInto<u64>) -> u64 {
    value.try_into().unwrap_or(0)
}

/// The three kinds of loop for one type of counter. flang 22 passes one more argument, a hint that
/// no thread has two iterations, which nothing here needs.
macro_rules! loops {
    ($counter:ty, $among_threads:ident, $in_order:ident, $among_teams:ident, $among_both:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $among_threads(
            location: Location,
            body: unsafe extern "C" fn($counter, *mut c_void),
            captures: *mut c_void,
            trips: $counter,
            _threads: $counter,
            chunk: $counter,
        ) {
            let thread = Worker::thread(at_least_zero(chunk));
            // SAFETY: the body gets its own captures and an iteration below the trip count.
            let body = |iteration| unsafe { body(iteration as $counter, captures) };
            share(at_least_zero(trips), Worker::ALONE, thread, body);
            end_loop(location);
        }

        unsafe extern "C" fn $in_order(
            location: Location,
            body: unsafe extern "C" fn($counter, *mut c_void),
            captures: *mut c_void,
            trips: $counter,
        ) {
            // SAFETY: as above.
            let body = |iteration| unsafe { body(iteration as $counter, captures) };
            let block = Worker::thread(0).parts(0..at_least_zero(trips));
            ordered::run_block(|| block.flatten().for_each(body));
            end_loop(location);
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $among_teams(
            _location: Location,
            body: unsafe extern "C" fn($counter, *mut c_void),
            captures: *mut c_void,
            trips: $counter,
            chunk: $counter,
        ) {
            // SAFETY: as above.
            let body = |iteration| unsafe { body(iteration as $counter, captures) };
            share(at_least_zero(trips), this_team(at_least_zero(chunk)), Worker::ALONE, body);
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $among_both(
            _location: Location,
            body: unsafe extern "C" fn($counter, *mut c_void),
            captures: *mut c_void,
            trips: $counter,
            _threads: $counter,
            team_chunk: $counter,
            thread_chunk: $counter,
        ) {
            let team = this_team(at_least_zero(team_chunk));
            let thread = Worker::thread(at_least_zero(thread_chunk));
            // SAFETY: as above.
            let body = |iteration| unsafe { body(iteration as $counter, captures) };
            share(at_least_zero(trips), team, thread, body);
        }
    };
}

loops!(
    i32,
    __kmpc_for_static_loop_4,
    ordered_loop_4,
    __kmpc_distribute_static_loop_4,
    __kmpc_distribute_for_static_loop_4
);
loops!(
    u32,
    __kmpc_for_static_loop_4u,
    ordered_loop_4u,
    __kmpc_distribute_static_loop_4u,
    __kmpc_distribute_for_static_loop_4u
);
loops!(
    i64,
    __kmpc_for_static_loop_8,
    ordered_loop_8,
    __kmpc_distribute_static_loop_8,
    __kmpc_distribute_for_static_loop_8
);
loops!(
    u64,
    __kmpc_for_static_loop_8u,
    ordered_loop_8u,
    __kmpc_distribute_static_loop_8u,
    __kmpc_distribute_for_static_loop_8u
);

#[cfg(test)]
mod tests {
    use super::*;

    fn workers(count: u64, chunk: u64) -> impl Iterator<Item = Worker> {
        (0..count).map(move |number| Worker { number, count, chunk })
    }

    #[test]
    fn every_iteration_runs_once() {
        for trips in [0, 1, 2, 11, 12, 100] {
            for (team_chunk, thread_chunk) in [(0, 0), (5, 0), (0, 2), (5, 2), (u64::MAX, 1)] {
                let mut seen = Vec::new();
                for team in workers(3, team_chunk) {
                    for thread in workers(4, thread_chunk) {
                        share(trips, team, thread, |iteration| seen.push(iteration));
                    }
                }
                seen.sort();
                assert_eq!(seen, Vec::from_iter(0..trips), "chunks {team_chunk}, {thread_chunk}");
            }
        }
    }

    #[test]
    fn blocks_are_even_and_chunks_go_round() {
        let parts = |chunk| Vec::from_iter(workers(3, chunk).flat_map(|one| one.parts(10..20)));
        assert_eq!(parts(0), [10..14, 14..17, 17..20]);
        assert_eq!(parts(3), [10..13, 19..20, 13..16, 16..19]);
    }
}
