//! What device code calls in place of those routines of libomp's that would use the host's values,
//! or let a kernel pass the device's thread limit.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::sync::atomic::Ordering::Relaxed;

use anyhow::anyhow;
use plugin_abi::Address;

use super::task::InitialTask;
use super::{Request, icvs, teams_of};
use crate::base::libomp::{self, Location};
use crate::base::report;

thread_local! {
    /// The `num_teams` and `thread_limit` clauses of the `teams` construct that comes next.
    static CLAUSES: Cell<(i32, i32)> = const { Cell::new((0, 0)) };
}

/// The replacement for an import, if it has one that serves every device.
pub fn replacement(name: &str) -> Option<Address> {
    let function = match name {
        "__kmpc_push_num_threads" => push_num_threads as *const (),
        "__kmpc_push_num_threads_strict" => push_num_threads_strict as _,
        "__kmpc_push_num_teams" => push_num_teams as _,
        "__kmpc_fork_teams" => fork_teams as _,
        "omp_set_num_threads" => set_num_threads as _,
        "omp_set_num_teams" => set_num_teams as _,
        "omp_set_teams_thread_limit" => set_teams_thread_limit as _,
        "omp_get_thread_limit" | "omp_get_thread_limit_" => thread_limit as _,
        "omp_in_explicit_task" | "omp_in_explicit_task_" => in_explicit_task as _,
        _ => return None,
    };
    Some(function as Address)
}

pub extern "C" fn thread_limit() -> i32 {
    libomp::omp_get_thread_limit().min(icvs::thread_limit())
}

/// The most threads for a parallel region, if each thread of the enclosing ones may start its own
/// and `limit` holds for all together.
pub fn available_threads(limit: i32) -> i32 {
    let enclosing = (1..=libomp::omp_get_level()).map(libomp::omp_get_team_size);
    enclosing.fold(limit, |left, size| left / size.max(1)).max(1)
}

/// A team's part of `threads`, when its kernel shares the processors with others.
fn share_of(threads: i32) -> i32 {
    (threads / Request::current().sharers).max(1)
}

/// The thread limit of a team that has the device to itself and no clause. Zero if there is none.
pub fn default_team_size(device: usize) -> i32 {
    let limit = teams_of(device).thread_limit();
    match Request::current().sharers {
        1 => limit,
        _ if limit > 0 => share_of(icvs::default_threads().min(limit)),
        _ => share_of(icvs::default_threads()),
    }
}

unsafe extern "C" fn push_num_threads(location: Location, thread: i32, count: i32) {
    let count = count.min(available_threads(icvs::thread_limit()));
    // SAFETY: these are the compiler's arguments.
    unsafe { libomp::__kmpc_push_num_threads(location, thread, count) }
}

unsafe extern "C" fn push_num_threads_strict(
    location: Location,
    thread: i32,
    count: i32,
    severity: i32,
    message: *const c_char,
) {
    const WARNING: i32 = 1;
    let available = available_threads(icvs::thread_limit());
    if count > available {
        let error = anyhow!(
            "a kernel asks for exactly {count} threads, and the device has {available}\n  \
             help: leave out `strict`, or raise OMP_THREAD_LIMIT"
        );
        match severity {
            WARNING => report::warn(format_args!("{error}")),
            _ => report::fatal(None, &error),
        }
    }
    let count = count.min(available);
    // SAFETY: these are the compiler's arguments.
    unsafe { libomp::__kmpc_push_num_threads_strict(location, thread, count, severity, message) }
}

extern "C" fn set_num_threads(count: i32) {
    libomp::omp_set_num_threads(count.min(available_threads(icvs::thread_limit())));
    if libomp::omp_get_level() == 0 {
        libomp::correct_team_size();
    }
}

extern "C" fn in_explicit_task() -> i32 {
    (libomp::omp_in_explicit_task() != 0 && !InitialTask::is_current()).into()
}

// OpenMP allows these two only outside parallel regions, so they run on the initial thread.
extern "C" fn set_num_teams(count: i32) {
    if count > 0 {
        teams_of(Request::current().device).count.store(count, Relaxed);
    }
}

extern "C" fn set_teams_thread_limit(limit: i32) {
    if limit > 0 {
        teams_of(Request::current().device).thread_limit.store(limit, Relaxed);
    }
}

/// `omp_get_max_teams` on a device.
pub extern "C" fn max_teams(device: u32) -> i32 {
    teams_of(device as usize).count()
}

/// `omp_get_teams_thread_limit` on a device.
pub extern "C" fn teams_thread_limit(device: u32) -> i32 {
    teams_of(device as usize).thread_limit()
}

extern "C" fn push_num_teams(_: Location, _thread: i32, teams: i32, threads: i32) {
    CLAUSES.set((teams, threads));
}

/// Calls [`size_teams`], and then libomp's routine with the same arguments. Their number varies, and
/// all are integers or pointers.
#[unsafe(naked)]
unsafe extern "C" fn fork_teams() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "endbr64",
        ".irp register, rax, rdi, rsi, rdx, rcx, r8, r9",
        "push %\\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "call {size_teams}",
        "mov %rax, %r11",
        ".irp register, r9, r8, rcx, rdx, rsi, rdi, rax",
        "pop %\\register",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "jmp *%r11",
        ".cfi_endproc",
        size_teams = sym size_teams,
        options(att_syntax),
    )
}

/// Fills in from the device's ICVs what the clauses leave open, and libomp would take from the host's.
/// Returns libomp's routine.
unsafe extern "C" fn size_teams(location: Location) -> *mut c_void {
    let Request { device, sharers, .. } = Request::current();
    let ((teams, threads), device) = (CLAUSES.take(), teams_of(device));
    let teams = if teams > 0 { teams } else { device.count().max(1) };
    let limit = device.thread_limit();
    let threads = if threads > 0 {
        threads.min(icvs::thread_limit())
    } else if sharers == 1 && limit == libomp::omp_get_teams_thread_limit() {
        // libomp's choice is then the device's.
        0
    } else {
        let each = (libomp::processors() / teams).min(icvs::default_threads());
        share_of(if limit > 0 { each.min(limit) } else { each })
    };
    // SAFETY: the location is the compiler's, and the thread's number is libomp's.
    unsafe { libomp::__kmpc_push_num_teams(location, libomp::global_thread(), teams, threads) };
    libomp::FORK_TEAMS.address()
}
