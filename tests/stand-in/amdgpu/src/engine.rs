//! The GPUs' side: threads that run submitted work, and only what a waiting host depends on.
//!
//! Work is ordered by its signals and by the barriers of its queue, and by nothing else. So what
//! is not ordered runs too late, or in the wrong order, every time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Condvar, Mutex, MutexGuard};

use crate::profiling::Timed;
use crate::queue::Queue;
use crate::signal::{Handler, Signal};
use crate::status::insist;

/// How much work can be under way at once.
const THREADS: usize = 4;

pub type WorkId = u64;
pub type Run = Box<dyn FnOnce() -> Ending + Send>;

pub enum Ending {
    Done,
    /// The signal goes negative.
    Failed,
    /// The GPUs stop, the signal stays as it is, and then this reports the fault.
    Fault(Box<dyn FnOnce() + Send>),
}

pub struct Work {
    /// Signals that must be zero first.
    pub after: Vec<u64>,
    /// Work that must be finished first.
    pub behind: Vec<WorkId>,
    /// Zero for none.
    pub completion: u64,
    pub timed: Option<Timed>,
    /// Taken when it starts.
    pub run: Option<Run>,
}

#[derive(Default)]
pub struct Engine {
    pub signals: BTreeMap<u64, Signal>,
    pub handlers: Vec<Handler>,
    pub queues: BTreeMap<usize, Queue>,
    /// Unfinished work, oldest first.
    pub work: BTreeMap<WorkId, Work>,
    /// Signals that the host waits for.
    pub awaited: Vec<u64>,
    /// Work whose packets a producer needs out of the way.
    pub urged: BTreeSet<WorkId>,
    next_id: WorkId,
    busy: [bool; THREADS],
    in_handler: bool,
    halted: bool,
}

static ENGINE: Mutex<Option<Engine>> = Mutex::new(None);
/// Notified by each change that may let work start or a wait end.
pub static CHANGED: Condvar = Condvar::new();

pub type Guard = MutexGuard<'static, Option<Engine>>;

pub fn lock() -> Guard {
    ENGINE.lock().unwrap()
}

pub fn with<T>(change: impl FnOnce(&mut Engine) -> T) -> T {
    change(lock().get_or_insert_default())
}

pub fn start() {
    for worker in 0..THREADS {
        std::thread::spawn(move || {
            loop {
                let (id, run) = wait_for(|engine| engine.take_work(worker));
                let start = stand_in::clock();
                let value = match run() {
                    Ending::Done => Some(0),
                    Ending::Failed => Some(-1),
                    Ending::Fault(report) => {
                        with(|engine| engine.halted = true);
                        report();
                        None
                    }
                };
                with(|engine| {
                    engine.busy[worker] = false;
                    value.map(|value| engine.finish(id, value, start))
                });
                CHANGED.notify_all();
            }
        });
    }
    std::thread::spawn(|| {
        loop {
            let (handler, value) = wait_for(Engine::take_handler);
            handler.call(value);
            with(|engine| engine.in_handler = false);
            CHANGED.notify_all();
        }
    });
}

fn wait_for<T>(take: impl Fn(&mut Engine) -> Option<T>) -> T {
    let mut guard = lock();
    loop {
        if let Some(taken) = take(guard.get_or_insert_default()) {
            // The next thread in line may find more.
            CHANGED.notify_all();
            return taken;
        }
        guard = CHANGED.wait(guard).unwrap();
    }
}

impl Engine {
    pub fn submit(&mut self, work: Work) -> WorkId {
        work.after.iter().for_each(|&signal| _ = self.signal(signal));
        if work.completion != 0 {
            let taken = self.work.values().any(|other| other.completion == work.completion);
            insist(!taken, "a signal is to be completed twice, which copy engines get wrong");
            insist(self.signal(work.completion).value == 1, "a completion signal is not 1");
        }
        self.next_id += 1;
        self.work.insert(self.next_id, work);
        self.next_id
    }

    pub fn uses(&self, signal: u64) -> bool {
        self.work.values().any(|work| work.completion == signal || work.after.contains(&signal))
    }

    /// Whether nothing happens until the host does something.
    pub fn is_idle(&self) -> bool {
        let busy = self.in_handler || self.busy.contains(&true);
        !busy && self.ready_handler().is_none() && self.ready_work().is_none()
    }

    fn ready_handler(&self) -> Option<usize> {
        let ready = |handler: &Handler| handler.is_due(&self.signals);
        self.handlers.iter().position(ready)
    }

    /// Searches back from what the host needs for work that can start.
    fn ready_work(&self) -> Option<WorkId> {
        if self.halted {
            return None;
        }
        let producers: BTreeMap<_, _> =
            self.work.iter().map(|(&id, work)| (work.completion, id)).collect();
        let is_pending = |signal: &&u64| self.signals[signal].value != 0;
        // A signal that no work completes is the host's, and may hang on any of its handlers.
        let sources = |signal: &u64| match producers.get(signal) {
            Some(&id) => vec![id],
            None => {
                let watched = self.handlers.iter().map(|handler| handler.signal);
                watched.filter_map(|signal| producers.get(&signal).copied()).collect()
            }
        };
        let polled = self.signals.iter().filter(|(_, signal)| signal.is_polled());
        let wanted = self.awaited.iter().chain(polled.map(|(handle, _)| handle));
        let mut needed: Vec<_> = wanted.filter(is_pending).flat_map(sources).collect();
        needed.extend(&self.urged);
        let mut seen = BTreeSet::new();
        while let Some(id) = needed.pop() {
            let Some(work) = self.work.get(&id).filter(|_| seen.insert(id)) else { continue };
            let signals: Vec<_> = work.after.iter().filter(is_pending).collect();
            let earlier: Vec<_> =
                work.behind.iter().filter(|id| self.work.contains_key(id)).collect();
            if signals.is_empty() && earlier.is_empty() && work.run.is_some() {
                return Some(id);
            }
            needed.extend(signals.into_iter().flat_map(sources));
            needed.extend(earlier);
        }
        None
    }

    fn take_handler(&mut self) -> Option<(Handler, i64)> {
        let handler = self.handlers.remove(self.ready_handler()?);
        let value = self.signals[&handler.signal].value;
        self.in_handler = true;
        Some((handler, value))
    }

    /// Work goes to the first idle thread, since each that runs a twin costs a root in libomp.
    fn take_work(&mut self, worker: usize) -> Option<(WorkId, Run)> {
        if self.busy[..worker].contains(&false) {
            return None;
        }
        let id = self.ready_work()?;
        self.busy[worker] = true;
        Some((id, self.work.get_mut(&id)?.run.take()?))
    }

    fn finish(&mut self, id: WorkId, value: i64, start: u64) {
        let work = self.work.remove(&id).expect("unfinished work");
        self.urged.remove(&id);
        self.queues.values_mut().for_each(|queue| queue.release_slots(&self.work));
        if work.completion != 0 {
            let signal = self.signal(work.completion);
            signal.set(value);
            signal.times = work.timed.map(|kind| (kind, [start, stand_in::clock()]));
        }
    }
}
