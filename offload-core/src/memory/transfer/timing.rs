//! Times queued work on the device's own clock, without waiting for it.
//!
//! An *operation* is a copy, fill or launch as observers know it. It may share a transfer with
//! others, or take several.
//!
//! 1. While somebody wants times, each operation is announced with [`open`] and [`close`].
//! 2. A work queue that is given a part of it makes an [`Operation`], which reports
//!    [`Report::Queued`]. An immediate device's never does: the host's clock times such work.
//! 3. The plugin times each transfer or kernel, and its [`Timing`] holds the operations in it.
//! 4. After a wait that would have happened anyway, the finished timings are taken from the plugin,
//!    moved onto the host's clock, and added to their operations.
//! 5. When nothing holds an operation any more, it reports [`Report::Timed`], on whichever thread
//!    that happens. A failure to time is never the program's: it only leaves the time out.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use offload_formats::clock;
use plugin_abi::client;
use plugin_abi::extension::Interval;

use crate::base::sync::{self, Mutex, Rank};

/// Each timing ties up some of the driver's events or signals, so a queue with this many looks for
/// finished ones without being waited for.
const LONG_BACKLOG: usize = 64;
/// A queue that has run ahead may never be waited for, so waits look at all queues this often.
const SWEEP_NANOSECONDS: u64 = 10_000_000;

#[derive(Clone, Copy)]
pub enum Report {
    /// The operation that is open on this thread has this id.
    Queued(u64),
    /// When it ran, on the host's clock, if the plugin could tell.
    Timed(u64, Option<Interval>),
}

/// Takes a device's number. Until it is set, timing costs one load.
static LISTENER: OnceLock<fn(usize, Report)> = OnceLock::new();
static TIMINGS: Mutex<Timings> =
    Mutex::new(Rank::Leaf, Timings { backlogs: Vec::new(), offsets: Vec::new(), next_sweep: 0 });

#[derive(Default)]
enum Open {
    #[default]
    Nothing,
    Announced {
        device: usize,
    },
    Queued(Arc<Operation>),
}

thread_local! {
    /// It is empty between operations, so it needs no destructor.
    static OPEN: Cell<ManuallyDrop<Open>> = const { Cell::new(ManuallyDrop::new(Open::Nothing)) };
}

fn replace_open(new: Open) -> Open {
    ManuallyDrop::into_inner(OPEN.replace(ManuallyDrop::new(new)))
}

pub fn open(device: usize, listener: fn(usize, Report)) {
    LISTENER.get_or_init(|| listener);
    replace_open(Open::Announced { device });
}

pub fn close() {
    if is_used() {
        replace_open(Open::Nothing);
    }
}

#[inline(always)]
fn is_used() -> bool {
    LISTENER.get().is_some()
}

fn report(device: usize, report: Report) {
    LISTENER.get().inspect(|listener| listener(device, report));
}

pub struct Operation {
    /// Zero for a transfer that no observer has heard of.
    id: u64,
    device: usize,
    start: AtomicU64,
    end: AtomicU64,
}

impl Operation {
    fn new(id: u64, device: usize) -> Arc<Self> {
        Arc::new(Self { id, device, start: u64::MAX.into(), end: 0.into() })
    }

    /// The one that is open on this thread, if it is to be timed.
    #[inline(always)]
    pub fn current() -> Option<Arc<Self>> {
        if is_used() { Self::find_current() } else { None }
    }

    #[cold]
    fn find_current() -> Option<Arc<Self>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let operation = match replace_open(Open::Nothing) {
            Open::Nothing => return None,
            Open::Queued(operation) => operation,
            Open::Announced { device } => {
                let operation = Self::new(NEXT_ID.fetch_add(1, Relaxed), device);
                report(device, Report::Queued(operation.id));
                operation
            }
        };
        replace_open(Open::Queued(operation.clone()));
        Some(operation)
    }

    /// Counts the time of `earlier` as this one's, which is a copy of what that has fetched.
    pub fn inherit(&self, earlier: &Self) {
        earlier.interval().inspect(|&interval| self.add(interval));
    }

    fn add(&self, interval: Interval) {
        self.start.fetch_min(interval.start, Relaxed);
        self.end.fetch_max(interval.end, Relaxed);
    }

    fn interval(&self) -> Option<Interval> {
        let (start, end) = (self.start.load(Relaxed), self.end.load(Relaxed));
        (start <= end).then_some(Interval { start, end })
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        if self.id != 0 {
            report(self.device, Report::Timed(self.id, self.interval()));
        }
    }
}

/// Names the operation of a copy that has yet to be sent. The default names none.
#[derive(Clone, Copy, Default)]
pub struct Label(u32);

/// A work queue's part in this.
pub struct Stopwatch {
    driver: client::Device,
    queue: &'static client::Queue,
    labelled: Vec<Arc<Operation>>,
    /// The device's number, if the last kernel was timed.
    timed_kernel: Option<usize>,
}

impl Stopwatch {
    pub fn new(driver: client::Device, queue: &'static client::Queue) -> Self {
        Self { driver, queue, labelled: Vec::new(), timed_kernel: None }
    }

    /// For a part of the open operation. It holds until [`Self::forget_labels`].
    #[inline(always)]
    pub fn label(&mut self) -> Label {
        Operation::current().map_or(Label(0), |operation| {
            self.labelled.push(operation);
            Label(self.labelled.len() as u32)
        })
    }

    pub fn forget_labels(&mut self) {
        self.labelled.clear();
    }

    /// An operation for results that are fetched behind a timed kernel, before anyone asks for them.
    pub fn prefetch(&self) -> Option<Arc<Operation>> {
        self.timed_kernel.map(|device| Operation::new(0, device))
    }

    /// Times what `send` queues, as a part of these operations.
    #[inline(always)]
    pub fn time_copy<T>(
        &self,
        labels: impl Iterator<Item = Label>,
        prefetch: Option<Arc<Operation>>,
        send: impl FnOnce() -> T,
    ) -> T {
        let operation =
            |Label(number)| self.labelled.get((number as usize).checked_sub(1)?).cloned();
        let timing = (prefetch.is_some() || !self.labelled.is_empty())
            .then(|| self.begin(labels.filter_map(operation).chain(prefetch).collect()));
        self.around(timing.flatten(), send)
    }

    /// Times what `send` queues, as the open operation.
    #[inline(always)]
    pub fn time_open<T>(&mut self, send: impl FnOnce() -> T) -> T {
        let operation = Operation::current();
        self.timed_kernel = operation.as_ref().map(|operation| operation.device);
        self.around(operation.and_then(|operation| self.begin(vec![operation])), send)
    }

    #[inline(always)]
    fn around<T>(&self, timing: Option<Timing>, send: impl FnOnce() -> T) -> T {
        let result = send();
        if let Some(timing) = timing {
            self.end(timing);
        }
        result
    }

    #[cold]
    fn begin(&self, operations: Vec<Arc<Operation>>) -> Option<Timing> {
        let timing =
            Timing { device: operations.first()?.device, queued: clock::now(), operations };
        self.queue.begin_timing().is_ok().then_some(timing)
    }

    #[cold]
    fn end(&self, timing: Timing) {
        if self.queue.end_timing().is_err() {
            return;
        }
        let mut all = TIMINGS.lock();
        let known = all.backlogs.iter().position(|one| std::ptr::eq(one.queue, self.queue));
        let position = known.unwrap_or_else(|| {
            let Self { driver, queue, .. } = *self;
            let (process, timings) = (sync::process(), VecDeque::new());
            all.backlogs.push(Backlog { process, driver, queue, timings });
            all.backlogs.len() - 1
        });
        all.backlogs[position].timings.push_back(timing);
        let is_long = all.backlogs[position].timings.len() >= LONG_BACKLOG;
        drop(all);
        if is_long {
            self.collect();
        }
    }

    /// Called when the queue has been waited for.
    #[inline(always)]
    pub fn collect(&self) {
        if is_used() {
            collect(Some(self.queue));
        }
    }
}

/// Reports the times of all work that has finished, on every device.
pub fn collect_all() {
    if is_used() {
        collect(None);
    }
}

/// Waits for all the work that is being timed. An event does that without disturbing its queue's user.
pub fn wait_for_all() {
    let ours = |backlog: &&Backlog| backlog.process == sync::process();
    let queues: Vec<_> =
        TIMINGS.lock().backlogs.iter().filter(ours).map(|it| (it.driver, it.queue)).collect();
    for (driver, queue) in queues {
        let Ok(previous) = driver.bind_thread() else { continue };
        // The construct that next waits for this work reports any failure.
        let _ = driver
            .create_event()
            .and_then(|event| queue.record(&event).and_then(|()| event.wait()));
        let _ = driver.unbind_thread(previous);
    }
}

#[cold]
fn collect(only: Option<&client::Queue>) {
    let mut finished = Vec::new();
    let mut all = TIMINGS.lock();
    let Timings { backlogs, offsets, next_sweep } = &mut *all;
    let now = clock::now();
    let only = only.filter(|_| now < *next_sweep);
    if only.is_none() {
        *next_sweep = now + SWEEP_NANOSECONDS;
    }
    backlogs.retain_mut(|backlog| {
        // The child of a `fork` must leave its parent's drivers alone.
        if only.is_none_or(|queue| std::ptr::eq(queue, backlog.queue))
            && backlog.process == sync::process()
        {
            backlog.take_finished(offsets, &mut finished);
        }
        !backlog.timings.is_empty()
    });
    // Operations report as they are dropped, which must be under no lock.
    drop(all);
    drop(finished);
}

/// One transfer or kernel that the plugin is timing.
struct Timing {
    device: usize,
    /// The host's clock just before it was queued.
    queued: u64,
    operations: Vec<Arc<Operation>>,
}

/// A queue's timings that the plugin still has, oldest first.
struct Backlog {
    process: u32,
    driver: client::Device,
    queue: &'static client::Queue,
    timings: VecDeque<Timing>,
}

struct Timings {
    backlogs: Vec<Backlog>,
    /// For each device, what turns its clock into the host's.
    offsets: Vec<i64>,
    next_sweep: u64,
}

impl Backlog {
    fn take_finished(&mut self, offsets: &mut Vec<i64>, finished: &mut Vec<Timing>) {
        let (device, binding) = (self.timings[0].device, self.driver.bind_thread());
        let mut intervals = Vec::new();
        while intervals.len() < self.timings.len() {
            match binding.as_ref().map(|_| self.queue.take_timing()) {
                Ok(Ok(None)) => break,
                taken => intervals.push(taken.ok().and_then(|taken| taken.ok()?)),
            }
        }
        let _ = binding.map(|previous| self.driver.unbind_thread(previous));

        offsets.resize(offsets.len().max(device + 1), i64::MIN);
        let timed = self.timings.iter().zip(&intervals);
        let timed = timed.filter_map(|(timing, interval)| Some((timing, (*interval)?)));
        let bounds = timed.clone().map(|(timing, interval)| (timing.queued, interval));
        let offset = align(offsets[device], bounds, clock::now());
        offsets[device] = offset;
        for (timing, interval) in timed {
            let [start, end] =
                [interval.start, interval.end].map(|at| at.wrapping_add_signed(offset));
            timing.operations.iter().for_each(|operation| operation.add(Interval { start, end }));
        }
        finished.extend(self.timings.drain(..intervals.len()));
    }
}

/// Corrects the offset from a device's clock to the host's, given when work was queued and when it
/// ran. Asking the device for its time would be a wait. But work starts after it is queued, and on
/// an idle device hardly any later, so the least offset that allows that is close. Work has also
/// ended by `now`, which keeps a clock that runs fast from drifting away.
fn align(offset: i64, work: impl Iterator<Item = (u64, Interval)> + Clone, now: u64) -> i64 {
    let least = work.clone().map(|(queued, ran)| queued.wrapping_sub(ran.start) as i64);
    let most = work.map(|(_, ran)| now.wrapping_sub(ran.end) as i64);
    most.fold(least.fold(offset, i64::max), i64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_placed_between_its_queueing_and_the_present() {
        let aligned = |offset, queued, start, now| {
            align(offset, [(queued, Interval { start, end: start + 10 })].into_iter(), now)
        };
        assert_eq!(aligned(i64::MIN, 100, 5000, 150), -4900);
        // Work that waited behind other work says nothing new.
        assert_eq!(aligned(-4900, 200, 5400, 600), -4900);
        // The device's clock has lost 50, and then gained 50.
        assert_eq!(aligned(-4900, 1000, 5850, 1020), -4850);
        assert_eq!(aligned(-4900, 1000, 5950, 1020), -4940);
    }
}
