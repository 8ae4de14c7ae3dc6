//! What one thread has seen of the construct or routine that it is in.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use plugin_abi::Direction;

use super::fingerprint::Fingerprint;
use super::{Nanoseconds, READERS_BEGUN, READERS_ENDED};
use crate::observe::{Construct, Event};
use crate::source::{Location, Name};
use crate::span::Span;
use crate::sync::Ordering;

/// A copy costs about as much again as moving this many bytes, whatever its size.
const COPY_OVERHEAD: usize = 4096;

#[derive(Clone, Copy)]
pub enum Action {
    Created,
    Removed,
    /// A strided copy is not `comparable`: its span has the right size, but other bytes.
    Copy {
        direction: Direction,
        comparable: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Step {
    pub action: Action,
    pub host: Span,
    pub name: Name,
    pub readers_begun: u64,
    pub readers_ended: u64,
    pub print: Option<Fingerprint>,
    /// A copy's share of its construct's time.
    pub start: Nanoseconds,
    pub duration: Nanoseconds,
}

impl Step {
    pub fn is_upload(&self) -> bool {
        matches!(self.action, Action::Copy { direction: Direction::ToDevice, .. })
    }
}

#[derive(Default)]
pub struct Frame {
    /// The frame of the CPU kernel in which this one runs.
    outer: Option<Box<Frame>>,
    pub device: usize,
    pub what: &'static str,
    pub location: Location,
    pub start: Nanoseconds,
    pub end: Nanoseconds,
    pub steps: Vec<Step>,
    /// Empty if there is none.
    pub kernel: String,
    pub kernel_start: Nanoseconds,
    pub kernel_end: Nanoseconds,
    steps_before_kernel: usize,
    in_kernel: bool,
    pub allocations: u64,
    frees: u64,
    memory_since: Nanoseconds,
    /// What the first allocation and the first release took. Reading the clock for each costs more.
    pub memory_time: Nanoseconds,
    /// What the profiler itself spent before the kernel.
    pub own_time: Nanoseconds,
}

impl Frame {
    pub fn begin_kernel(&mut self, name: &str, now: Nanoseconds) {
        self.kernel.push_str(name);
        (self.kernel_start, self.steps_before_kernel, self.in_kernel) =
            (now, self.steps.len(), true);
    }

    pub fn end_kernel(&mut self, now: Nanoseconds) {
        (self.kernel_end, self.in_kernel) = (now, false);
    }

    fn memory_calls(&mut self, event: &Event) -> &mut u64 {
        if matches!(event, Event::Allocate { .. }) {
            &mut self.allocations
        } else {
            &mut self.frees
        }
    }

    pub fn begin_memory_call(&mut self, event: &Event, now: impl FnOnce() -> Nanoseconds) {
        if *self.memory_calls(event) == 0 {
            self.memory_since = now();
        }
    }

    pub fn end_memory_call(&mut self, event: &Event, now: impl FnOnce() -> Nanoseconds) {
        if *self.memory_calls(event) == 0 {
            self.memory_time += now() - self.memory_since;
        }
        *self.memory_calls(event) += 1;
    }

    /// Lays the copies end to end in the time before the kernel and in the time after it.
    pub fn share_out_time(&mut self) {
        if self.kernel.is_empty() {
            (self.kernel_start, self.kernel_end) = (self.end, self.end);
            self.steps_before_kernel = self.steps.len();
        }
        let (before, after) = self.steps.split_at_mut(self.steps_before_kernel);
        share_out(before, self.start + self.own_time, self.kernel_start);
        share_out(after, self.kernel_end, self.end);
    }
}

fn share_out(steps: &mut [Step], mut start: Nanoseconds, end: Nanoseconds) {
    let weight = |step: &Step| match step.action {
        Action::Copy { .. } => (step.host.size() + COPY_OVERHEAD) as f64,
        _ => 0.0,
    };
    let rate = end.saturating_sub(start) as f64 / steps.iter().map(weight).sum::<f64>();
    for step in steps {
        (step.start, step.duration) = (start, (rate * weight(step)) as Nanoseconds);
        start += step.duration;
    }
}

thread_local! {
    /// Empty between calls, so it needs no destructor, which would take the loader's lock.
    static CURRENT: Cell<ManuallyDrop<Option<Box<Frame>>>> = const { Cell::new(ManuallyDrop::new(None)) };
}

fn swap(frame: Option<Box<Frame>>) -> Option<Box<Frame>> {
    ManuallyDrop::into_inner(CURRENT.replace(ManuallyDrop::new(frame)))
}

pub fn with(work: impl FnOnce(&mut Frame)) {
    if let Some(mut frame) = swap(None) {
        work(&mut frame);
        swap(Some(frame));
    }
}

/// Whether the thread is in a construct or routine, and not in a kernel.
pub fn is_mapping() -> bool {
    let mut answer = false;
    with(|frame| answer = !frame.in_kernel);
    answer
}

pub fn add(action: Action, host: Span, name: Name) {
    let [readers_begun, readers_ended] =
        [&READERS_BEGUN, &READERS_ENDED].map(|count| count.load(Ordering::Relaxed));
    let step = Step {
        action,
        host,
        name,
        readers_begun,
        readers_ended,
        print: None,
        start: 0,
        duration: 0,
    };
    with(|frame| frame.steps.push(step));
}

/// Makes `frame`, whose lists keep their capacity, the current one.
pub fn open(mut frame: Box<Frame>, device: usize, event: &Event, now: Nanoseconds) {
    let (what, location) = describe(event);
    let (mut steps, mut kernel) =
        (std::mem::take(&mut frame.steps), std::mem::take(&mut frame.kernel));
    steps.clear();
    kernel.clear();
    *frame = Frame {
        outer: swap(None),
        device,
        what,
        location,
        start: now,
        steps,
        kernel,
        ..Frame::default()
    };
    swap(Some(frame));
}

/// Returns the current frame, if this is the end of the event that opened it.
pub fn close(event: &Event) -> Option<Box<Frame>> {
    let mut frame = swap(None)?;
    if frame.what != describe(event).0 {
        return swap(Some(frame));
    }
    swap(frame.outer.take());
    Some(frame)
}

fn describe(event: &Event) -> (&'static str, Location) {
    let routine = match event {
        Event::Construct { kind, list, .. } => {
            let directive = match kind {
                Construct::Target => "target",
                Construct::EnterData => "enter data",
                Construct::ExitData => "exit data",
                Construct::Update => "update",
            };
            return (directive, list.location);
        }
        Event::Allocate { .. } => "omp_target_alloc",
        Event::Free { .. } => "omp_target_free",
        Event::Fill(_) => "omp_target_memset",
        Event::Launch { .. } => "llvmLaunchKernel",
        _ => "omp_target_memcpy",
    };
    (routine, Location::default())
}
