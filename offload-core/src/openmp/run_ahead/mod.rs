//! Decides which constructs may return before their work is done, which the user has to ask for.
//!
//! A program must not be able to tell. It reads results through copies, which wait, or through
//! [direct access](direct_access) to a device, of which the runtime sees nothing. Any kernel might reach
//! the same memory, through a pointer stored anywhere. So run-ahead *pauses* while the program has such
//! access, and *ends* if the runtime cannot know how long that is.
//!
//! A kernel may also be waiting for a construct that another thread has yet to reach, which must then not
//! be ordered after it. So a construct waits if OpenMP has other work that could run beside it.
//!
//! [`crate::memory::backlog`] keeps the order of the work that does run ahead.

pub mod foreign;
mod obstacle;

use std::fmt::Display;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use anyhow::{Context, Error, Result, anyhow};
use plugin_abi::Address;

pub use self::obstacle::Obstacle;
use crate::base::config::CONFIG;
use crate::base::item::{Item, MapType};
use crate::base::libomp::target_tasks::{self, TargetTask};
use crate::base::{libomp, report, shutdown};
use crate::device::open::{Device, Kernel, KernelId, Lease, MAX_DEVICES, ThreadContext};
use crate::device::platform;
use crate::memory::direct_access::{self, DirectAccess};
use crate::observe::{self, info};

/// The program's own threads that take turns on a device would have their kernels put in one order. So
/// after another thread's construct, a thread waits for this many of its own.
const TURNS_ALONE: u32 = 16;
const MOST_KERNELS_NAMED: usize = 20;

static HAS_RUN_AHEAD: AtomicBool = AtomicBool::new(false);

/// For each device: the context that used it last, and how many more of its constructs are to wait.
static TURNS: [(AtomicUsize, AtomicU32); MAX_DEVICES] =
    [const { (AtomicUsize::new(0), AtomicU32::new(0)) }; MAX_DEVICES];

/// Pauses run-ahead until [`resume`], before the program gets memory that a device reaches.
#[inline(always)]
pub fn pause(device: &Device, obstacle: Obstacle) {
    if device.backlog.is_some() {
        direct_access::begin();
        paused(obstacle);
    }
}

#[inline(always)]
pub fn resume(device: &Device) {
    if device.backlog.is_some() {
        direct_access::end();
    }
}

/// Pauses run-ahead for as long as the result lives.
pub fn pause_for(device: &Device, obstacle: Obstacle) -> Option<DirectAccess> {
    device.backlog.map(|_| DirectAccess::new()).inspect(|_| paused(obstacle))
}

#[cold]
fn paused(obstacle: Obstacle) {
    if !direct_access::is_for_good() {
        obstacle.tell();
    }
    wait_for_all();
}

/// Called before the program gets the device addresses of mapped data. The mappings have counted that.
#[inline(always)]
pub fn before_showing(context: &mut ThreadContext) {
    if context.device.backlog.is_some() {
        tell_of_lasting_address(context);
        if direct_access::exists() {
            paused(Obstacle::MappedAddress);
        }
    }
}

fn tell_of_lasting_address(context: &mut ThreadContext) {
    if context.data.take_lasting_exposure() {
        end_because(Obstacle::LastingAddress);
    }
}

/// Called before a routine uses an address on a device.
#[inline(always)]
pub fn before_using(device: &Device, address: Address, if_unknown: Obstacle) {
    if device.backlog.is_some() {
        match foreign::is_runtimes(device, address) {
            true => wait_for_all(),
            false => end_because(if_unknown),
        }
    }
}

/// Ends run-ahead for the rest of the process.
#[cold]
pub fn end_because(obstacle: Obstacle) {
    end_and_tell(|| obstacle.tell());
}

fn end(why: impl Display) {
    end_and_tell(|| info::explain_run_ahead(&format_args!("has ended: {why}")));
}

fn end_and_tell(tell: impl FnOnce()) {
    if CONFIG.runs_ahead {
        direct_access::begin_for_good().then(tell);
        wait_for_all();
    }
}

/// Returns when all work that has run ahead is done. A failure ends the program, as it would have at
/// the construct.
#[inline(never)]
pub fn wait_for_all() {
    let is_behind = |device: &&Device| device.backlog.is_some_and(|backlog| !backlog.is_empty());
    let devices = HAS_RUN_AHEAD.load(SeqCst).then(platform::open_devices).into_iter().flatten();
    for device in devices.filter(is_behind) {
        let waited = Lease::without_loading(device).and_then(|mut lease| {
            let ThreadContext { work, data, .. } = &mut *lease;
            work.wait_for_backlog(&mut data.memory)
        });
        if let Err(error) = waited.with_context(|| format!("a kernel failed on {}", device.listing))
        {
            report::fatal(None, &with_suspects(error, device));
        }
    }
}

/// Called in the child of a fork, which has no use of its parent's drivers.
pub fn forget() {
    direct_access::begin_for_good();
    HAS_RUN_AHEAD.store(false, SeqCst);
}

/// Whether the construct that is about to start is one to try. Each construct on a device asks once.
pub fn is_worth_trying(context: &ThreadContext, task: Option<TargetTask>, nowait: bool) -> bool {
    if context.device.backlog.is_none() || direct_access::exists() {
        return false;
    }
    let obstacle = if context.data.rules.unified {
        Obstacle::UnifiedMemory
    } else if observe::needs_completion(false) {
        Obstacle::Tool
    } else if nowait {
        // Other `nowait` constructs are meant to overlap, and keep no thread waiting as it is.
        return task.is_some() && target_tasks::is_in_chain();
    } else if libomp::is_in_team() {
        Obstacle::Team
    } else if target_tasks::are_unfinished() {
        Obstacle::UnfinishedTasks
    } else {
        return has_device_to_itself(context);
    };
    obstacle.tell();
    false
}

fn has_device_to_itself(context: &ThreadContext) -> bool {
    let (last_user, turns_left) = &TURNS[context.device.listing.number];
    let user = std::ptr::from_ref(context).addr();
    let last = last_user.load(Relaxed);
    if last != user {
        last_user.store(user, Relaxed);
        turns_left.store(if last != 0 { TURNS_ALONE } else { 0 }, Relaxed);
    }
    turns_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err()
}

/// Leaves the work of the construct that has just been submitted to the backlog, if it qualifies.
pub fn try_to(context: &mut ThreadContext, id: Option<&KernelId>) -> Result<()> {
    let kernel = id.map(|id| context.kernel(id)).transpose()?;
    let is_silent =
        |kernel: &Kernel| kernel.server.is_none() && kernel.gpu.is_some_and(|gpu| !gpu.prints);
    // With unified memory in the hardware, a kernel can follow a pointer to data that is not mapped.
    let points_to_host = |item: &Item| {
        item.kind.contains(MapType::LOOKUP | MapType::PARAMETER)
            && !item.is_mapped()
            && !item.base.is_null()
    };
    if !kernel.is_none_or(is_silent) {
        Obstacle::CallsToHost.tell();
        return Ok(());
    }
    foreign::watch_libraries();
    if context.data.rules.reaches_host_memory && context.list.items.iter().any(points_to_host)
        || direct_access::is_for_good()
        || shutdown::is_exiting()
    {
        return Ok(());
    }
    if !HAS_RUN_AHEAD.load(SeqCst) && !HAS_RUN_AHEAD.swap(true, SeqCst) {
        extern "C" fn at_exit() {
            end_and_tell(|| ());
        }
        // SAFETY: the runtime is never unloaded. The handler is newer than the driver's, so it runs first.
        unsafe { libc::atexit(at_exit) };
    }
    context.work.queue.flush()?;
    let launch = id.map(|id| (id.get(), context.list.location));
    if context.work.run_ahead(launch) && direct_access::exists() {
        context.work.follow_backlog()?;
    }
    Ok(())
}

/// Ends run-ahead if the construct that has just been submitted has passed on an address.
pub fn watch_submission(context: &mut ThreadContext) -> Result<()> {
    if context.device.backlog.is_none() {
        return Ok(());
    }
    match context.list.has(MapType::RETURNED) {
        true => before_showing(context),
        false => tell_of_lasting_address(context),
    }
    foreign::watch_inputs(context)
}

/// Adds to a construct's error that the cause may lie in earlier ones, if their work has failed.
#[cold]
pub fn explain(error: Error, context: &mut ThreadContext) -> Error {
    let ThreadContext { work, data, device, .. } = context;
    let is_behind = device.backlog.is_some_and(|backlog| !backlog.is_empty());
    match is_behind && work.wait_for_backlog(&mut data.memory).is_err() {
        true => with_suspects(error, device),
        false => error,
    }
}

fn with_suspects(error: Error, device: &'static Device) -> Error {
    let mut suspects = Vec::new();
    for launch in device.backlog.map(|backlog| backlog.kernels()).unwrap_or_default() {
        suspects.extend((!suspects.contains(&launch)).then_some(launch));
    }
    let names = suspects.iter().take(MOST_KERNELS_NAMED).filter_map(|&(id, location)| {
        let place = location.place().map(|place| format!("{place}, in {}", place.function));
        place.or_else(|| device.kernel_name(id))
    });
    let mut list: String = names.map(|name| format!("\n    {name}")).collect();
    if suspects.len() > MOST_KERNELS_NAMED {
        list += &format!("\n    and {} more", suspects.len() - MOST_KERNELS_NAMED);
    }
    let kernels = if suspects.is_empty() { "" } else { ", with these kernels:" };
    anyhow!(
        "{error:#}\n  note: the cause may be an earlier construct that ran ahead{kernels}{list}\n  \
         help: run the program again without run-ahead, and it stops at the construct that fails"
    )
}
