//! One device's trace: whether it is on, and passing its records to the tool.
//!
//! Records gather here until they would fill one of the tool's buffers. The thread that adds the last
//! then requests a buffer, fills it and completes it. One thread at a time does that, so the tool
//! reads the records in order.

use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use plugin_abi::Address;
use rustix::thread::{Pid, gettid};

use super::{Record, Subject};
use crate::base::sync::{Backoff, Mutex, Rank};

pub type Request = unsafe extern "C" fn(device: c_int, buffer: &mut Address, bytes: &mut usize);
pub type Complete = unsafe extern "C" fn(
    device: c_int,
    buffer: Address,
    bytes: usize,
    first: Address,
    owned: c_int,
);

/// A tool's `ompt_device_t` is one of these.
pub struct Trace {
    device: c_int,
    pub processors: u32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For each [`Subject`], the type that the tool asked for.
    kinds: [Option<c_uint>; 3],
    /// Set between a start and a stop.
    callbacks: Option<(Request, Complete)>,
    is_paused: bool,
    records: Vec<Record>,
    /// How many records the tool's last buffer could hold.
    capacity: usize,
    /// The thread that is passing records to the tool.
    deliverer: Option<Pid>,
}

static TRACES: Mutex<Vec<&'static Trace>> = Mutex::new(Rank::Leaf, Vec::new());
/// Spares a tool that only has callbacks the locks.
static ANY_STARTED: AtomicBool = AtomicBool::new(false);

impl Trace {
    pub fn new(device: c_int, processors: u32) -> &'static Self {
        let state = Mutex::new(Rank::Leaf, State::default());
        let trace = Box::leak(Box::new(Self { device, processors, state }));
        TRACES.lock().push(trace);
        trace
    }

    pub fn all() -> Vec<&'static Self> {
        TRACES.lock().clone()
    }

    /// `None` also if no trace has ever been started.
    pub fn of(device: c_int) -> Option<&'static Self> {
        let find = || TRACES.lock().iter().copied().find(|trace| trace.device == device);
        ANY_STARTED.load(Relaxed).then(find)?
    }

    pub fn any_is_recording() -> bool {
        ANY_STARTED.load(Relaxed) && Self::all().into_iter().any(Self::is_recording)
    }

    pub fn is_recording(&self) -> bool {
        Subject::ALL.into_iter().any(|subject| self.kind_for(subject).is_some())
    }

    pub(super) fn kind_for(&self, subject: Subject) -> Option<c_uint> {
        let state = self.state.lock();
        state.kinds[subject as usize].filter(|_| state.callbacks.is_some() && !state.is_paused)
    }

    pub(super) fn select(&self, subject: Subject, kind: Option<c_uint>) {
        self.state.lock().kinds[subject as usize] = kind;
    }

    pub(super) fn start(&self, request: Request, complete: Complete) {
        ANY_STARTED.store(true, Relaxed);
        let mut state = self.state.lock();
        (state.callbacks, state.is_paused) = (Some((request, complete)), false);
    }

    /// Returns whether the trace has been started.
    pub(super) fn pause(&self, is_paused: bool) -> bool {
        let mut state = self.state.lock();
        state.is_paused = is_paused;
        state.callbacks.is_some()
    }

    pub fn stop(&self) {
        self.flush();
        let mut state = self.state.lock();
        state.callbacks = None;
        state.records.clear();
    }

    /// In the child of a `fork`, whose parent will deliver them.
    pub fn forget_records(&self) {
        let mut state = self.state.lock();
        state.records.clear();
        state.deliverer = None;
    }

    pub(super) fn add(&self, record: Record) {
        let mut state = self.state.lock();
        if state.callbacks.is_some() {
            state.records.push(record);
            let is_full = state.records.len() >= state.capacity;
            drop(state);
            if is_full {
                self.deliver(false);
            }
        }
    }

    /// Returns when the tool has had every record so far, unless it calls from its own callback.
    pub fn flush(&self) {
        let mut backoff = Backoff::default();
        while self.deliver(true).is_some_and(|busy| busy != gettid()) {
            backoff.pause();
        }
    }

    /// Passes on the records that fill buffers, or `all`. If a thread is already doing so, this does
    /// nothing and returns that thread.
    fn deliver(&self, all: bool) -> Option<Pid> {
        let mut state = self.state.lock();
        if state.deliverer.is_some() {
            return state.deliverer;
        }
        state.deliverer = Some(gettid());
        // Other threads may add records as fast as they are taken, and must not keep this one here.
        let mut due = state.records.len();
        while due >= if all { 1 } else { state.capacity.max(1) }
            && let Some((request, complete)) = state.callbacks
        {
            drop(state);
            let (mut buffer, mut size): (Address, usize) = (0, 0);
            // SAFETY: the tool gave the callback for this.
            unsafe { request(self.device, &mut buffer, &mut size) };
            let first = buffer.next_multiple_of(align_of::<Record>());
            let room = if buffer == 0 { 0 } else { size.saturating_sub(first - buffer) };

            state = self.state.lock();
            state.capacity = room / size_of::<Record>();
            if state.capacity == 0 {
                // As the specification asks, this ends the trace until it is started again.
                state.callbacks = None;
                state.records.clear();
            }
            let count = state.capacity.min(state.records.len());
            for (index, record) in state.records.drain(..count).enumerate() {
                // SAFETY: the tool's buffer has room for that many.
                unsafe { (first as *mut Record).add(index).write(record) };
            }
            due = due.saturating_sub(count.max(1));
            drop(state);
            if buffer != 0 {
                let end = first + count * size_of::<Record>();
                let (bytes, first) = if count == 0 { (0, 0) } else { (end - buffer, first) };
                // SAFETY: as above.
                unsafe { complete(self.device, buffer, bytes, first, 1) };
            }
            state = self.state.lock();
        }
        state.deliverer = None;
        None
    }
}
