//! What a thread has seen of the *call* that it is in: one execution of a construct or a routine.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering;

use offload_formats::observer::{Directive, Event, Location, Mapping, Name, Span};
use plugin_abi::Direction;
use plugin_abi::extension::Interval;
use rustc_hash::FxHashMap;

use super::fingerprint::Fingerprint;
use super::totals::NameId;
use super::{Nanoseconds, USES_BEGUN, USES_ENDED};

#[derive(Clone, Copy)]
pub enum Action {
    Mapped,
    Unmapped,
    /// A strided copy or an attachment is not comparable: its span holds other bytes than it moves.
    Copy {
        direction: Direction,
        is_comparable: bool,
    },
    Fill,
    CopyFromPeer,
}

/// One thing that a call did to one list item.
#[derive(Clone, Copy)]
pub struct Operation {
    pub action: Action,
    pub host: Span,
    pub name: Name,
    /// Set when its call has ended.
    pub name_id: NameId,
    /// [`USES_BEGUN`] and [`USES_ENDED`] at that moment.
    pub uses_begun: u64,
    pub uses_ended: u64,
    pub fingerprint: Option<Fingerprint>,
    /// When the device worked on it, if that is known.
    pub interval: Option<Interval>,
    /// What the program would save without it.
    pub cost: Nanoseconds,
}

impl Operation {
    pub fn is_copy(&self, way: Direction) -> bool {
        matches!(self.action, Action::Copy { direction, .. } if direction == way)
    }
}

/// The directive or routine that a call executes.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum CallKind {
    Construct(Directive),
    Allocate,
    Free,
    Fill,
    Launch,
    #[default]
    Copy,
}

impl CallKind {
    /// The kind of a call that begins with this event.
    fn of(event: &Event) -> Self {
        match *event {
            Event::Construct { directive, .. } => Self::Construct(directive),
            Event::Allocate { .. } => Self::Allocate,
            Event::Free { .. } => Self::Free,
            Event::Fill(_) => Self::Fill,
            Event::Launch { .. } => Self::Launch,
            _ => Self::Copy,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Construct(Directive::Target) => "target",
            Self::Construct(Directive::EnterData) => "enter data",
            Self::Construct(Directive::ExitData) => "exit data",
            Self::Construct(Directive::Update) => "update",
            Self::Allocate => "omp_target_alloc",
            Self::Free => "omp_target_free",
            Self::Fill => "omp_target_memset",
            Self::Launch => "llvmLaunchKernel",
            Self::Copy => "omp_target_memcpy",
        }
    }
}

/// The time that one thread spends in a call.
#[derive(Clone, Copy, Default)]
pub struct Part {
    pub thread: i32,
    pub start: Nanoseconds,
    /// Zero until it has ended.
    pub end: Nanoseconds,
}

#[derive(Default)]
pub struct Call {
    /// The call whose CPU kernel made this one.
    pub outer: Option<Box<Call>>,
    pub device: usize,
    pub kind: CallKind,
    pub location: Location,
    pub is_nowait: bool,
    /// See [`Event::InSequence`].
    pub is_in_sequence: bool,
    /// Its device has no queues, so the host's clock times the work.
    pub is_immediate: bool,
    /// An index into the totals, set when it has ended.
    pub site: usize,
    pub part: Part,
    /// A construct that stays in flight is submitted in one part, and completed in another.
    pub earlier_parts: Vec<Part>,
    pub operations: Vec<Operation>,
    /// The index of the copy or fill that has begun.
    open_transfer: Option<usize>,
    transfer_start: Nanoseconds,
    /// The ids of the times that have yet to come, each with its operation or else for the kernel.
    awaited: Vec<(u64, Option<usize>)>,
    /// Its kernel's name, which is empty if it has none.
    pub kernel: String,
    /// By the device's clock, or failing that from its launch to the end of the call.
    pub kernel_interval: Interval,
    pub is_in_kernel: bool,
    pub allocations: u64,
    frees: u64,
    memory_call_start: Nanoseconds,
    /// What its first allocation and its first free took. The others are not timed, since reading
    /// the clock would cost more than they do.
    pub memory_time: Nanoseconds,
    /// What the profiler itself spent on fingerprints before the call ended.
    pub profiler_time: Nanoseconds,
}

impl Call {
    /// Reuses this record, and the capacity of its lists, for a call that begins with `event`.
    pub fn restart(&mut self, outer: Option<Box<Call>>, device: usize, event: &Event) {
        let (location, is_nowait) = match *event {
            Event::Construct { location, nowait, .. } => (location, nowait),
            _ => (Location::default(), false),
        };
        let Self { mut operations, mut kernel, mut awaited, .. } = std::mem::take(self);
        operations.clear();
        kernel.clear();
        awaited.clear();
        (self.operations, self.kernel, self.awaited) = (operations, kernel, awaited);
        (self.outer, self.device, self.kind) = (outer, device, CallKind::of(event));
        (self.location, self.is_nowait) = (location, is_nowait);
    }

    /// Whether the end of this event is the end of the call.
    pub fn began_with(&self, event: &Event) -> bool {
        self.kind == CallKind::of(event)
    }

    pub fn add(&mut self, action: Action, host: Span, name: Name) {
        self.operations.push(Operation {
            action,
            host,
            name,
            uses_begun: USES_BEGUN.load(Ordering::Relaxed),
            uses_ended: USES_ENDED.load(Ordering::Relaxed),
            fingerprint: None,
            name_id: NameId::default(),
            interval: None,
            cost: 0,
        });
    }

    /// The last operation is a copy or a fill, which begins now.
    pub fn begin_transfer(&mut self, now: Nanoseconds) {
        (self.open_transfer, self.transfer_start) = (Some(self.operations.len() - 1), now);
    }

    pub fn end_transfer(&mut self, now: Nanoseconds) {
        let Some(index) = self.open_transfer.take() else { return };
        // On a queue it has only been asked for.
        if self.is_immediate {
            self.operations[index].interval =
                Some(Interval { start: self.transfer_start, end: now });
        }
    }

    pub fn begin_kernel(&mut self, name: &str, now: Nanoseconds) {
        self.kernel.push_str(name);
        (self.kernel_interval.start, self.is_in_kernel) = (now, true);
    }

    pub fn end_kernel(&mut self, now: Nanoseconds) {
        (self.kernel_interval.end, self.is_in_kernel) = (now, false);
    }

    /// How many allocations, or else how many frees, it has made.
    fn memory_calls(&mut self, event: &Event) -> &mut u64 {
        if matches!(event, Event::Allocate { .. }) {
            &mut self.allocations
        } else {
            &mut self.frees
        }
    }

    pub fn begin_memory_call(&mut self, event: &Event, now: impl FnOnce() -> Nanoseconds) {
        if *self.memory_calls(event) == 0 {
            self.memory_call_start = now();
        }
    }

    pub fn end_memory_call(&mut self, event: &Event, now: impl FnOnce() -> Nanoseconds) {
        if *self.memory_calls(event) == 0 {
            self.memory_time += now() - self.memory_call_start;
        }
        *self.memory_calls(event) += 1;
    }

    /// The kernel or copy that has begun is on a queue, and its time will come under this id.
    pub fn await_time(&mut self, id: u64) {
        self.awaited.push((id, self.open_transfer));
    }

    /// Takes its own from the times that have come. Returns whether it has them all.
    pub fn take_times(&mut self, times: &mut FxHashMap<u64, Option<Interval>>) -> bool {
        while let Some(&(id, transfer)) = self.awaited.last() {
            let Some(interval) = times.remove(&id) else { return false };
            match transfer {
                Some(index) => self.operations[index].interval = interval,
                None => {
                    self.kernel_interval =
                        interval.unwrap_or(Interval { end: self.part.end, ..self.kernel_interval })
                }
            }
            self.awaited.pop();
        }
        true
    }
}

thread_local! {
    /// It is empty between calls, so it needs no destructor, which would take the loader's lock.
    static CURRENT: Cell<ManuallyDrop<Option<Box<Call>>>> = const { Cell::new(ManuallyDrop::new(None)) };
}

/// Lets `work` use or replace the innermost call that this thread is in.
#[inline]
pub fn with_current(work: impl FnOnce(&mut Option<Box<Call>>)) {
    CURRENT.with(|cell| {
        let mut current = cell.take();
        work(&mut current);
        cell.set(current);
    });
}

/// Adds the making or the end of a mapping to this thread's call.
pub fn note(action: Action, mapping: &Mapping) {
    with_current(|call| {
        call.iter_mut().for_each(|call| call.add(action, mapping.host, mapping.name));
    });
}
