//! Device tracing: records of each device's constructs, data operations and kernels.
//!
//! A record is a [`Pending`] until its operation has ended on the host and, if it was queued, the
//! device's times have come. It then joins its device's [`Trace`], which passes records to the tool
//! in batches. The record of a construct's end is held by those of its operations, so it comes after
//! them: tools free their data for the construct when they read it.

mod buffers;
mod routines;

use std::ffi::{c_int, c_uint};
use std::sync::Arc;

use offload_formats::clock;
use plugin_abi::Address;
use plugin_abi::extension::Interval;
use rustc_hash::FxHashMap;

pub use self::buffers::Trace;
pub use self::routines::{DOCUMENTATION, lookup};
use crate::base::sync::{Mutex, Rank};

/// `ompt_record_ompt_t`. Times are nanoseconds on the host's monotonic clock, or zero for none.
#[repr(C)]
#[derive(Clone, Copy)]
struct Record {
    kind: c_int,
    time: u64,
    thread: u64,
    target: u64,
    details: Details,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union Details {
    pub target: Target,
    pub data: DataOperation,
    pub kernel: Kernel,
}

/// `ompt_record_target_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Target {
    pub kind: c_int,
    pub endpoint: c_int,
    pub device: c_int,
    pub task: u64,
    pub target: u64,
    pub caller: Address,
}

/// `ompt_record_target_data_op_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DataOperation {
    pub id: u64,
    pub kind: c_int,
    pub source: Address,
    pub source_device: c_int,
    pub destination: Address,
    pub destination_device: c_int,
    pub bytes: usize,
    pub end_time: u64,
    pub caller: Address,
}

/// `ompt_record_target_kernel_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Kernel {
    pub id: u64,
    pub requested_teams: c_uint,
    pub granted_teams: c_uint,
    pub end_time: u64,
}

/// Which of the [`Details`] a record has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Target,
    Data,
    Kernel,
}

impl Subject {
    const ALL: [Self; 3] = [Self::Target, Self::Data, Self::Kernel];

    /// The ids of its plain callback and of its EMI callback, either of which is a record's type.
    fn kinds(self) -> [c_uint; 2] {
        [8, 33].map(|first| first + self as c_uint)
    }
}

/// A record that joins its trace when it is dropped.
pub struct Pending {
    trace: &'static Trace,
    subject: Subject,
    state: Mutex<PendingState>,
    _construct_end: Option<Arc<Pending>>,
}

struct PendingState {
    record: Record,
    interval: Interval,
    /// The device gives its times, and not the host.
    is_queued: bool,
}

/// The records of queued work, by the id under which their times will come.
static QUEUED: Mutex<Option<FxHashMap<u64, Arc<Pending>>>> = Mutex::new(Rank::Leaf, None);

impl Pending {
    /// `None` unless the tool is tracing this subject on this device.
    pub fn begin(
        device: c_int,
        subject: Subject,
        (target, details): (u64, Details),
        construct_end: Option<Arc<Pending>>,
    ) -> Option<Arc<Self>> {
        let trace = Trace::of(device)?;
        let kind = trace.kind_for(subject)? as c_int;
        let thread = rustix::thread::gettid().as_raw_nonzero().get() as u64;
        let (record, now) = (Record { kind, time: 0, thread, target, details }, clock::now());
        let interval = Interval { start: now, end: now };
        let state = Mutex::new(Rank::Leaf, PendingState { record, interval, is_queued: false });
        Some(Arc::new(Self { trace, subject, state, _construct_end: construct_end }))
    }

    /// Its operation has ended on the host.
    pub fn end(&self) {
        let mut state = self.state.lock();
        if !state.is_queued {
            state.interval.end = clock::now();
        }
    }

    pub fn revise(&self, (target, details): (u64, Details)) {
        let record = &mut self.state.lock().record;
        (record.target, record.details) = (target, details);
    }

    pub fn await_times(self: Arc<Self>, id: u64) {
        self.state.lock().is_queued = true;
        QUEUED.lock().get_or_insert_default().insert(id, self);
    }
}

pub fn add_times(id: u64, interval: Option<Interval>) {
    let pending = QUEUED.lock().as_mut().and_then(|queued| queued.remove(&id));
    pending.inspect(|pending| pending.state.lock().interval = interval.unwrap_or_default());
}

impl Drop for Pending {
    fn drop(&mut self) {
        let PendingState { mut record, interval, .. } = *self.state.lock();
        record.time = interval.start;
        match self.subject {
            Subject::Target => record.time = interval.end,
            Subject::Data => record.details.data.end_time = interval.end,
            Subject::Kernel => record.details.kernel.end_time = interval.end,
        }
        self.trace.add(record);
    }
}
