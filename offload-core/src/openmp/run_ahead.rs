//! Decides which constructs may return before their work is done, which the user has to ask for.
//!
//! A program must not be able to tell. It reads results through copies, which wait, or through a
//! device's addresses, of which the runtime sees nothing. So run-ahead stops for good when the program
//! first has such an address: any later kernel might reach that memory, through a pointer stored
//! anywhere. [`crate::memory::backlog`] keeps the order of the work that does run ahead.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use anyhow::{Context, Error, Result, anyhow};

use crate::base::address::{HostAddress, POINTER_SIZE};
use crate::base::config::CONFIG;
use crate::base::item::{Item, MapType};
use crate::base::libomp::target_tasks::TargetTask;
use crate::base::span::Span;
use crate::base::{libomp, report, shutdown};
use crate::device::open::{Device, Kernel, KernelId, Lease, MAX_DEVICES, ThreadContext};
use crate::device::platform;

/// Threads that take turns on a device would have their kernels put in one order. So after another
/// thread's construct, a thread waits for this many of its own.
const TURNS_ALONE: u32 = 16;
/// Copies up to this size are searched for a device's addresses.
const LARGEST_SEARCHED: usize = 4 << 10;
/// Any memory that a driver hands out lies here.
const ADDRESSES: std::ops::Range<usize> = 1 << 32..1 << 57;
const MOST_KERNELS_NAMED: usize = 20;

static IS_STOPPED: AtomicBool = AtomicBool::new(false);
static HAS_RUN_AHEAD: AtomicBool = AtomicBool::new(false);

/// For each device: the context that used it last, and how many more of its constructs are to wait.
static TURNS: [(AtomicUsize, AtomicU32); MAX_DEVICES] =
    [const { (AtomicUsize::new(0), AtomicU32::new(0)) }; MAX_DEVICES];

/// Called before the program gets or uses an address or a queue of any device, and before it exits.
#[inline(always)]
pub fn stop() {
    if CONFIG.runs_ahead {
        IS_STOPPED.store(true, SeqCst);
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
    IS_STOPPED.store(true, SeqCst);
    HAS_RUN_AHEAD.store(false, SeqCst);
}

/// Whether the construct that is about to start is one to try. Each construct on a device asks once.
pub fn is_worth_trying(context: &ThreadContext, task: Option<TargetTask>, nowait: bool) -> bool {
    if context.device.backlog.is_none() || context.data.rules.unified || IS_STOPPED.load(SeqCst) {
        return false;
    }
    // Other `nowait` constructs are meant to overlap, and keep no thread waiting as it is.
    if nowait { task.is_some_and(|task| task.is_in_chain) } else { has_device_to_itself(context) }
}

fn has_device_to_itself(context: &ThreadContext) -> bool {
    let (last_user, turns_left) = &TURNS[context.device.listing.number];
    let user = std::ptr::from_ref(context).addr();
    let last = last_user.load(Relaxed);
    if last != user {
        last_user.store(user, Relaxed);
        turns_left.store(if last != 0 || libomp::is_in_team() { TURNS_ALONE } else { 0 }, Relaxed);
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
    if !kernel.is_none_or(is_silent)
        || context.data.rules.reaches_host_memory && context.list.items.iter().any(points_to_host)
        || IS_STOPPED.load(SeqCst)
        || shutdown::is_exiting()
    {
        return Ok(());
    }
    if !HAS_RUN_AHEAD.load(SeqCst) && !HAS_RUN_AHEAD.swap(true, SeqCst) {
        extern "C" fn at_exit() {
            stop();
        }
        // SAFETY: the runtime is never unloaded. The handler is newer than the driver's, so it runs first.
        unsafe { libc::atexit(at_exit) };
    }
    context.work.queue.flush()?;
    // Either a thread that stops run-ahead finds this work in the backlog, or this finds it stopped.
    if context.work.run_ahead(id.map(KernelId::get)) && IS_STOPPED.load(SeqCst) {
        context.work.follow_backlog()?;
    }
    Ok(())
}

/// Stops run-ahead if one of these items has passed an address that the driver knows, either way. The
/// program has it from another library or from a kernel, and may use it at any time.
pub fn watch_for_addresses(
    context: &ThreadContext,
    is_looked_at: fn(&&Item) -> bool,
) -> Result<()> {
    if context.device.backlog.is_none() || IS_STOPPED.load(Relaxed) {
        return Ok(());
    }
    let check = |word: usize| {
        if ADDRESSES.contains(&word) && context.device.driver_reaches(Span::new(word, 1))? {
            stop();
        }
        anyhow::Ok(())
    };
    for item in context.list.items.iter().filter(is_looked_at) {
        if item.is(MapType::LITERAL | MapType::LOOKUP) {
            if !item.is_mapped() {
                check(item.base.0)?;
            }
        } else if item.host.size() <= LARGEST_SEARCHED && context.data.has_copied(item) {
            let words = item.host.start.0.div_ceil(POINTER_SIZE)..item.host.end.0 / POINTER_SIZE;
            for word in words {
                check(item.host.read_pointer(HostAddress(word * POINTER_SIZE)).0)?;
            }
        }
    }
    Ok(())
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
    let mut ids = Vec::new();
    for id in device.backlog.map(|backlog| backlog.kernels()).unwrap_or_default() {
        ids.extend((!ids.contains(&id)).then_some(id));
    }
    let names = ids.iter().take(MOST_KERNELS_NAMED).filter_map(|&id| device.kernel_name(id));
    let mut list: String = names.map(|name| format!("\n    {name}")).collect();
    if ids.len() > MOST_KERNELS_NAMED {
        list += &format!("\n    and {} more", ids.len() - MOST_KERNELS_NAMED);
    }
    let kernels = if ids.is_empty() { "" } else { ", with these kernels:" };
    anyhow!(
        "{error:#}\n  note: the cause may be an earlier construct that ran ahead{kernels}{list}\n  \
         help: run the program again without run-ahead, and it stops at the construct that fails"
    )
}
