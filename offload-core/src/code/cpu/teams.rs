//! Starts a C or C++ kernel's `teams` construct.
//!
//! Mostly there is one team with all the threads. libomp would fork a league for it, and then the
//! team, which doubles the cost of a small kernel. A *lone team* is instead just a call of the
//! construct's body on the kernel's initial thread, whose parallel regions are then ordinary ones:
//!
//! - `distribute` gives it every iteration ([`loops`](super::loops)).
//! - A `num_threads` clause gets no more than the team's threads.
//! - It has nobody to wait for at a barrier or a reduction. libomp is kept out of those, since it
//!   would wait there for the deferred tasks of the host thread.
//!
//! In a [short loop](short_loops), the parallel region is just a call too.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrayvec::ArrayVec;
use plugin_abi::Address;

use super::{Request, icvs, other_process, queries, short_loops, teams_of};
use crate::base::libomp::{self, Location, TaskIcvs};
use crate::base::processor::{ArgumentRegisters, forwarding_function};

/// A construct that captures more variables than this lists them on the heap.
const MOST_CAPTURES: usize = 128;

libomp::import! {
    fn __kmp_invoke_microtask(
        body: usize,
        thread: c_int,
        number: c_int,
        count: c_int,
        captures: *const usize,
        frame: &mut *mut c_void,
    ) -> c_int;
}

thread_local! {
    /// The `num_teams` and `thread_limit` clauses of the `teams` construct that comes next.
    static CLAUSES: Cell<(i32, i32)> = const { Cell::new((0, 0)) };
    static LEADS_LONE_TEAM: Cell<bool> = const { Cell::new(false) };
}

static MAY_BE_LONE: AtomicBool = AtomicBool::new(false);

pub fn replacement(import: &str) -> Option<Address> {
    let function = match import {
        "__kmpc_push_num_teams" => push_num_teams as *const (),
        "__kmpc_fork_teams" => fork_teams as _,
        _ if !MAY_BE_LONE.load(Relaxed) => return None,
        "__kmpc_fork_call" => fork_call as _,
        "__kmpc_barrier" => barrier as _,
        "__kmpc_reduce" => reduce as _,
        "__kmpc_end_reduce" => end_reduce as _,
        "__kmpc_reduce_nowait" => reduce_nowait as _,
        "__kmpc_end_reduce_nowait" => end_reduce_nowait as _,
        _ => return None,
    };
    Some(function as Address)
}

/// Called before an image is bound, if all images get the runtime's loops.
pub fn allow_lone_teams() {
    MAY_BE_LONE.store(true, Relaxed);
}

/// Whether the calling thread runs a lone team's body, outside its parallel regions.
pub fn is_in_lone_team() -> bool {
    LEADS_LONE_TEAM.get() && libomp::omp_get_level() == 0
}

/// The threads of each of `teams` teams, when their kernel shares the processors. `limit` may be zero.
fn reduced_team_size(teams: i32, limit: i32) -> i32 {
    let request = Request::current();
    let each = (request.processors() / teams).min(icvs::default_threads());
    (if limit > 0 { each.min(limit) } else { each } / request.sharers).max(1)
}

/// The thread limit of a kernel's only running team, if it has no clause. Zero if there is none.
pub fn default_team_size(device: usize) -> i32 {
    let limit = teams_of(device).thread_limit();
    if Request::current().gets_all_threads() { limit } else { reduced_team_size(1, limit) }
}

extern "C" fn push_num_teams(_: Location, _thread: i32, teams: i32, threads: i32) {
    CLAUSES.set((teams, threads));
}

forwarding_function! {
    /// Calls [`start_teams`], and then the function that it returns, with the same arguments. Their
    /// number varies, and all are integers or pointers.
    fork_teams, start_teams
}

/// Runs a lone team, or else prepares a league and returns libomp's routine, which runs that.
///
/// # Safety
/// These are the arguments of `__kmpc_fork_teams`: those in registers, and the rest.
unsafe extern "C" fn start_teams(
    registers: &ArgumentRegisters,
    stack: *const usize,
) -> *mut c_void {
    if queries::is_alone() {
        // SAFETY: the caller's promise.
        return unsafe { with_body(registers, stack, &|_, body| body(0, 0)) };
    }
    let request = Request::current();
    let ((teams, threads), device) = (CLAUSES.take(), teams_of(request.device));
    let teams = if teams > 0 { teams } else { device.count().max(1) };
    let threads = other_process::begin_teams(teams, threads);
    let (limit, gets_all) = (device.thread_limit(), request.gets_all_threads());
    let is_lone = (teams, threads, limit) == (1, 0, 0) && gets_all && icvs::team_has_all_threads();
    if is_lone && MAY_BE_LONE.load(Relaxed) {
        // SAFETY: the caller's promise.
        return unsafe { with_body(registers, stack, &|_, body| run_lone_team(body)) };
    }
    // libomp would take what the clauses leave open from the host's ICVs.
    let threads = if threads > 0 {
        threads.min(icvs::thread_limit())
    } else if gets_all && limit == libomp::omp_get_teams_thread_limit() {
        // libomp's choice is then the device's.
        0
    } else {
        reduced_team_size(teams, limit)
    };
    // SAFETY: the location is the compiler's, and the thread's number is libomp's.
    unsafe {
        libomp::__kmpc_push_num_teams(registers[0] as _, libomp::global_thread(), teams, threads)
    };
    libomp::FORK_TEAMS.address()
}

forwarding_function! {
    /// As [`fork_teams`], for a parallel region.
    fork_call, start_threads
}

/// # Safety
/// These are the arguments of `__kmpc_fork_call`.
unsafe extern "C" fn start_threads(
    registers: &ArgumentRegisters,
    stack: *const usize,
) -> *mut c_void {
    unsafe extern "C" fn run_thread(thread: *const i32, number: *const i32, body: *mut c_void) {
        // SAFETY: libomp passes its two numbers, and what the fork was given.
        unsafe { (*body.cast::<Body>())(*thread, *number) }
    }
    if !queries::is_alone() {
        return libomp::FORK_CALL.address();
    }
    // SAFETY: the caller's promise. The fork joins before it returns.
    unsafe {
        with_body(registers, stack, &|captures, body| match short_loops::is_the_loop(captures) {
            true => body(0, 0),
            false => short_loops::share(&|| {
                libomp::fork(registers[0] as _, run_thread, (&raw const body).cast());
            }),
        })
    }
}

/// A region's body, as a function of the thread's number in the process and in its team.
type Body<'a> = &'a dyn Fn(i32, i32);

/// Gives `run` a region's captures and its body, and then returns a function that does nothing more.
///
/// # Safety
/// These are the arguments of `__kmpc_fork_teams` or `__kmpc_fork_call`.
#[inline(never)]
unsafe fn with_body(
    registers: &ArgumentRegisters,
    stack: *const usize,
    run: &dyn Fn(&[usize], Body),
) -> *mut c_void {
    extern "C" fn nothing_more() {}
    let &[_location, count, body, ref first @ ..] = registers;
    let count = count as u32 as usize;
    // SAFETY: the captures that are not in registers are on the stack.
    let later = unsafe { std::slice::from_raw_parts(stack, count.saturating_sub(first.len())) };
    let mut few = ArrayVec::<usize, MOST_CAPTURES>::new();
    let fits = [first, later].into_iter().all(|part| few.try_extend_from_slice(part).is_ok());
    let many = if fits { Vec::new() } else { [first, later].concat() };
    let captures = if fits { &few[..count] } else { &many[..] };
    // SAFETY: this is how libomp calls a body. It stores its own frame's address for a tool.
    run(captures, &|thread, number| unsafe {
        __kmp_invoke_microtask(
            body,
            thread,
            number,
            count as _,
            captures.as_ptr(),
            &mut null_mut(),
        );
    });
    nothing_more as _
}

fn run_lone_team(body: Body) {
    let thread = libomp::global_thread();
    LEADS_LONE_TEAM.set(true);
    body(thread, 0);
    LEADS_LONE_TEAM.set(false);
    // The task may be the host's, which had these ICVs, and must not see what the body has set.
    let initial = TaskIcvs::initial();
    if TaskIcvs::current() != initial {
        initial.set();
        libomp::correct_team_size();
    }
}

/// Whether the calling thread has nobody to wait for at a barrier or a reduction.
fn is_only_thread() -> bool {
    queries::is_alone() || is_in_lone_team()
}

unsafe extern "C" fn barrier(location: Location, thread: i32) {
    if !is_only_thread() {
        // SAFETY: these are the compiler's arguments.
        unsafe { libomp::__kmpc_barrier(location, thread) }
    }
}

macro_rules! reductions {
    ($($start:ident: $libomp_start:ident, $end:ident: $libomp_end:ident;)*) => {$(
        unsafe extern "C" fn $start(
            location: Location,
            thread: i32,
            count: i32,
            size: usize,
            values: *mut c_void,
            combine: *const c_void,
            lock: *mut c_void,
        ) -> i32 {
            libomp::import! {
                fn $libomp_start(
                    location: Location,
                    thread: i32,
                    count: i32,
                    size: usize,
                    values: *mut c_void,
                    combine: *const c_void,
                    lock: *mut c_void,
                ) -> i32;
            }
            const COMBINE_YOUR_OWN: i32 = 1;
            if is_only_thread() {
                return COMBINE_YOUR_OWN;
            }
            // SAFETY: these are the compiler's arguments.
            unsafe { $libomp_start(location, thread, count, size, values, combine, lock) }
        }

        unsafe extern "C" fn $end(location: Location, thread: i32, lock: *mut c_void) {
            libomp::import! { fn $libomp_end(location: Location, thread: i32, lock: *mut c_void); }
            if !is_only_thread() {
                // SAFETY: these are the compiler's arguments.
                unsafe { $libomp_end(location, thread, lock) }
            }
        }
    )*};
}

reductions! {
    reduce: __kmpc_reduce, end_reduce: __kmpc_end_reduce;
    reduce_nowait: __kmpc_reduce_nowait, end_reduce_nowait: __kmpc_end_reduce_nowait;
}
