//! What device code calls in place of those routines of libomp's that would use the host's values,
//! or let a kernel pass the device's thread limit.

use std::ffi::c_char;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::anyhow;
use plugin_abi::Address;

use super::task::InitialTask;
use super::{Request, icvs, loops, queries, teams, teams_of};
use crate::base::libomp::{self, Location};
use crate::base::report;

static HAS_TOOL: AtomicBool = AtomicBool::new(false);

/// Leaves every region and loop to libomp, which tells an OMPT tool of them. Called before any image
/// is loaded.
pub fn keep_visible_to_tool() {
    HAS_TOOL.store(true, Relaxed);
}

pub fn has_tool() -> bool {
    HAS_TOOL.load(Relaxed)
}

/// The replacement for an import, if it has one that serves every device.
pub fn replacement(name: &str) -> Option<Address> {
    if !has_tool() {
        teams::allow_lone_teams();
    }
    if let Some(function) = loops::replacement(name, has_tool()) {
        return Some(function);
    }
    let function = match name {
        "__kmpc_push_num_threads" => push_num_threads as *const (),
        "__kmpc_push_num_threads_strict" => push_num_threads_strict as _,
        "omp_set_num_threads" => set_num_threads as _,
        "omp_set_num_teams" => set_num_teams as _,
        "omp_set_teams_thread_limit" => set_teams_thread_limit as _,
        "omp_get_thread_limit" | "omp_get_thread_limit_" => thread_limit as _,
        "omp_in_explicit_task" | "omp_in_explicit_task_" => in_explicit_task as _,
        _ => return teams::replacement(name).or_else(|| queries::replacement(name)),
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

unsafe extern "C" fn push_num_threads(location: Location, thread: i32, count: i32) {
    let count = count.min(match teams::is_in_lone_team() {
        true => icvs::default_threads(),
        false => available_threads(icvs::thread_limit()),
    });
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

pub(super) extern "C" fn set_num_threads(count: i32) {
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
