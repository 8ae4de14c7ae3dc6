//! The callbacks for data operations.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use plugin_abi::{Address, Direction};

use super::tool::Tool;
use super::trace::{DataOperation, Details, Pending, Subject, Trace};
use super::{caller, endpoint, new_id, region};
use crate::observe::{Event, Phase};

/// `ompt_target_data_op_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Alloc = 1,
    ToDevice = 2,
    FromDevice = 3,
    Delete = 4,
    Associate = 5,
    Disassociate = 6,
    Memset = 8,
}

/// An address, and the number of the device that it is on.
type Side = (Address, c_int);

pub struct Operation {
    kind: Kind,
    source: Side,
    destination: Side,
    bytes: usize,
}

thread_local! {
    // These belong to the running operation. Operations do not nest.
    static ID: Cell<u64> = const { Cell::new(0) };
    static CALLER: Cell<Address> = const { Cell::new(0) };
    /// Tools use the target's data even outside a region.
    static NO_REGION: Cell<u64> = const { Cell::new(0) };
    static RECORD: Cell<ManuallyDrop<Option<Arc<Pending>>>> =
        const { Cell::new(ManuallyDrop::new(None)) };
}

fn replace_record(record: Option<Arc<Pending>>) -> Option<Arc<Pending>> {
    ManuallyDrop::into_inner(RECORD.replace(ManuallyDrop::new(record)))
}

/// The running operation's record, if it is traced.
pub fn open_record() -> Option<Arc<Pending>> {
    let record = replace_record(None);
    replace_record(record.clone());
    record
}

impl Operation {
    pub fn of(number: c_int, event: &Event) -> Option<Self> {
        let on_host = |address| (address, super::HOST_NUMBER.load(Ordering::Relaxed));
        let (kind, source, destination, bytes) = match *event {
            Event::Allocate { host, device } => {
                (Kind::Alloc, on_host(host.start), (device, number), host.size())
            }
            Event::Free { device } => (Kind::Delete, (device, number), on_host(0), 0),
            Event::Copy { direction, host, device, .. } => {
                let (device, bytes) = ((device, number), host.size());
                match direction {
                    Direction::ToDevice => (Kind::ToDevice, on_host(host.start), device, bytes),
                    Direction::ToHost => (Kind::FromDevice, device, on_host(host.start), bytes),
                    Direction::WithinDevice => {
                        (Kind::FromDevice, (host.start, number), device, bytes)
                    }
                }
            }
            Event::CopyFromPeer { peer, source, destination } => {
                let peer = (source.start, peer as c_int);
                (Kind::FromDevice, peer, (destination, number), source.size())
            }
            Event::Fill(span) => (Kind::Memset, on_host(0), (span.start, number), span.size()),
            Event::Associated { host, device } => {
                (Kind::Associate, on_host(host.start), (device, number), host.size())
            }
            Event::Disassociated { host, device } => {
                (Kind::Disassociate, on_host(host), (device, number), 0)
            }
            _ => return None,
        };
        Some(Self { kind, source, destination, bytes })
    }

    pub fn report(self, tool: &Tool, phase: Phase, device: c_int) {
        let (emi, plain) = (tool.data_op_emi(), tool.data_op());
        let record = replace_record(None).inspect(|record| record.end());
        if emi.is_none() && plain.is_none() && Trace::of(device).is_none() {
            return;
        }
        let region = region::current();
        if phase != Phase::End {
            ID.set(if emi.is_some() { 0 } else { new_id() });
            CALLER.set(region.as_ref().map_or_else(caller::caller, |region| region.caller));
            NO_REGION.set(0);
        }
        let target = || region.as_ref().map_or(NO_REGION.get(), |region| region.data.get());
        let target_task = match &region {
            Some(region) => region.target_task,
            None if caller::is_deferred() => (tool.task_data)(),
            None => std::ptr::null_mut(),
        };
        let Self { kind, source: (source, from), destination: (destination, to), bytes } = self;
        // The one plain call comes while the device's address is valid.
        let silent = if kind == Kind::Delete { Phase::End } else { Phase::Begin };
        let (kind, caller) = (kind as c_int, CALLER.get());
        if let Some(callback) = emi {
            let data = region.as_ref().map_or(NO_REGION.with(Cell::as_ptr), |it| it.data.as_ptr());
            let (at, id) = (endpoint(phase), ID.with(Cell::as_ptr));
            callback(at, target_task, data, id, kind, source, from, destination, to, bytes, caller);
        } else if let Some(callback) = plain.filter(|_| phase != silent) {
            callback(target(), ID.get(), kind, source, from, destination, to, bytes, caller);
        }

        let data = DataOperation {
            id: ID.get(),
            kind,
            source,
            source_device: from,
            destination,
            destination_device: to,
            bytes,
            end_time: 0,
            caller,
        };
        let contents = (target(), Details { data });
        if phase == Phase::End {
            // An allocation has its address only now.
            record.inspect(|record| record.revise(contents));
        } else {
            let end = region.and_then(|region| region.end_record());
            let record = Pending::begin(device, Subject::Data, contents, end);
            replace_record(record.filter(|_| phase == Phase::Begin));
        }
    }
}
