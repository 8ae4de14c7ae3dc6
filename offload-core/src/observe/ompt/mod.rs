//! OMPT: passes events to a tool's callbacks. Where it has both forms of one, the EMI form is used.

mod caller;
mod data;
mod devices;
mod region;
mod tool;
mod trace;

use std::ffi::c_int;

use plugin_abi::{Address, DeviceClass};

pub use self::caller::on_behalf_of;
use self::data::Operation;
use self::tool::TOOL;
pub use self::tool::{Client, admit};
use self::trace::Trace;
use super::{Change, Event, Observer, Phase};
use crate::base::sync::{AtomicU64, Ordering};

pub static OBSERVER: Observer =
    Observer { start: tool::connect, handle, awaits_copies: true, needs_completion };

/// Where the program called the runtime, for [`on_behalf_of`]. Zero without a tool.
pub fn caller() -> Address {
    TOOL.get().map_or(0, |_| caller::caller())
}

/// Whether the tool is collecting records of this device's work.
pub fn is_tracing(device: usize) -> bool {
    Trace::of(device as c_int).is_some_and(Trace::is_recording)
}

/// Without a trace, only a callback's time tells when work was done. And tools keep a stack for each
/// thread, so the target callback must come on the same one at both ends of a construct.
fn needs_completion(nowait: bool) -> bool {
    let has_callback = |tool: &tool::Tool| tool.target_emi().is_some() || tool.target().is_some();
    !Trace::any_is_recording() || nowait && TOOL.get().is_some_and(has_callback)
}

fn handle(device: usize, phase: Phase, event: &Event) {
    let Some(tool) = TOOL.get() else { return };
    let device = device as c_int;
    match (event, region::current()) {
        (&Event::Construct { kind, nowait, list }, _) => match phase {
            Phase::Begin => region::begin(tool, device, kind, nowait),
            _ => region::end(tool, device, nowait, list),
        },
        (Event::Mapping(Change::Used | Change::Removed, _), _) => {}
        (&Event::Mapping(_, mapping), Some(region)) => region.remember(mapping),
        (Event::Entered { list, .. }, Some(region)) => region.report_maps(tool, list),
        (&Event::Launch { teams, on, launch, .. }, Some(region)) => {
            // On a CPU device libomp forms the teams, inside the kernel.
            let granted = match on.class {
                DeviceClass::Gpu => launch.blocks.into_iter().fold(1, u32::saturating_mul),
                DeviceClass::Cpu => (teams as i32).max(1) as u32,
            };
            region.report_submission(tool, phase, device, [teams, granted]);
        }
        (&Event::Queued { id }, region) => {
            if let Some(record) = data::open_record().or_else(|| region?.open_record()) {
                record.await_times(id);
            }
        }
        (&Event::Suspended { token }, Some(region)) => region::suspend(region, token),
        (&Event::Resumed { token }, _) => region::resume(token),
        (&Event::Timed { id, interval }, _) => trace::add_times(id, interval),
        (Event::AfterFork { is_child: true }, _) => {
            Trace::all().into_iter().for_each(Trace::forget_records);
        }
        (Event::DeviceOpened(identity, facts), _) => devices::opened(tool, device, identity, facts),
        (&Event::ImageLoaded { id, bytes, .. }, _) => {
            devices::loaded(tool, device, id as u64, bytes);
        }
        (&Event::ImageUnloaded { id }, _) => devices::unloaded(tool, device, id as u64),
        (Event::Exit, _) => {
            OBSERVER.listen(false);
            devices::finalise_all(tool);
        }
        _ => {
            if let Some(operation) = Operation::of(device, event) {
                operation.report(tool, phase, device);
            }
        }
    }
}

/// `ompt_scope_endpoint_t`.
fn endpoint(phase: Phase) -> c_int {
    match phase {
        Phase::Begin => 1,
        Phase::End => 2,
        Phase::Instant => 3,
    }
}

/// Differs from every other id of a region or an operation.
fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

static HOST_NUMBER: std::sync::atomic::AtomicI32 = std::sync::atomic::AtomicI32::new(0);

/// Called whenever devices have been numbered.
pub fn set_host_number(number: usize) {
    HOST_NUMBER.store(number as i32, std::sync::atomic::Ordering::Relaxed);
}
