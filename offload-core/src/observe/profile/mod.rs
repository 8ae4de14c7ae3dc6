//! `LIBOMPTARGET_PROFILE`: a timeline, totals for each source line, and advice on wasted transfers.
//!
//! A thread notes what a construct does in a frame of its own, and hands that in at the end. Copies
//! are not waited for one by one, which would slow a GPU program down: they share out the time
//! that their construct spent before or after its kernel.

mod fingerprint;
mod frame;
mod ledger;
mod trace;
mod waste;

use std::path::PathBuf;
use std::time::Instant;

use plugin_abi::Direction;

use self::fingerprint::Fingerprint;
use self::frame::{Action, Frame};
use self::ledger::Ledger;
use super::{Change, Event, Observer, Phase};
use crate::sync::{self, AtomicU64, Lazy, Mutex, Ordering, Rank};
use crate::{config, report};

pub static OBSERVER: Observer =
    Observer { start: || OBSERVER.listen(SETTINGS.is_some()), handle, awaits_copies: false };

struct Settings {
    path: PathBuf,
    /// Shorter events are counted, but left out of the timeline.
    shortest_event: Nanoseconds,
    epoch: Instant,
}

type Nanoseconds = u64;

static SETTINGS: Lazy<Option<Settings>> = Lazy::new(|| {
    let microseconds = config::read::<u32>("LIBOMPTARGET_PROFILE_GRANULARITY").unwrap_or(0);
    Some(Settings {
        path: config::output_path("LIBOMPTARGET_PROFILE")?,
        shortest_event: Nanoseconds::from(microseconds) * 1000,
        epoch: Instant::now(),
    })
});

/// With the number of forks at which it was begun: a child keeps its own.
static LEDGER: Mutex<Option<(u32, Ledger)>> = Mutex::new(Rank::Leaf, None);

/// Work that may read device memory, on any device. Data that leaves with as much begun as had
/// ended when it came cannot have been used.
static READERS_BEGUN: AtomicU64 = AtomicU64::new(0);
static READERS_ENDED: AtomicU64 = AtomicU64::new(0);

impl Settings {
    fn now(&self) -> Nanoseconds {
        self.epoch.elapsed().as_nanos() as Nanoseconds
    }

    fn ledger<T>(&'static self, work: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut guard = LEDGER.lock();
        guard.take_if(|(forks, _)| *forks != sync::forks());
        let (_, ledger) = guard.get_or_insert_with(|| (sync::forks(), Ledger::new(self)));
        let (result, failure) = (work(ledger), ledger.trace.failure.take());
        drop(guard);
        if let Some(failure) = failure {
            report::warn(failure);
        }
        result
    }
}

fn handle(device: usize, phase: Phase, event: &Event) {
    let Some(settings) = &*SETTINGS else { return };
    let reads_device = match event {
        Event::Copy { direction, .. } => *direction == Direction::WithinDevice,
        event => {
            matches!(event, Event::Launch { .. } | Event::CopyFromPeer { .. } | Event::Fill(_))
        }
    };
    if reads_device {
        let counter = if phase == Phase::Begin { &READERS_BEGUN } else { &READERS_ENDED };
        counter.fetch_add(1, Ordering::Relaxed);
    }
    match (event, phase) {
        (Event::DeviceOpened(identity), _) => {
            settings.ledger(|ledger| ledger.trace.name_device(device, &identity.name));
        }
        (Event::ImageUnloaded { .. }, _) => settings.ledger(Ledger::forget_addresses),
        (Event::Exit, _) => settings.ledger(Ledger::finish),
        (Event::Mapping(Change::Created, mapping), _) => {
            frame::add(Action::Created, mapping.host, mapping.name);
        }
        (Event::Mapping(Change::Removed, mapping), _) => {
            frame::add(Action::Removed, mapping.host, mapping.name);
        }
        (_, Phase::Begin) => begin(settings, device, event),
        (_, Phase::End) => end(settings, event),
        _ => {}
    }
}

fn begin(settings: &'static Settings, device: usize, event: &Event) {
    // Anything outside a construct, or inside a CPU kernel, is a routine's doing.
    if matches!(event, Event::Construct { .. }) || !frame::is_mapping() {
        frame::open(settings.ledger(Ledger::spare_frame), device, event, settings.now());
    }
    match *event {
        Event::Launch { kernel, .. } => {
            frame::with(|frame| frame.begin_kernel(kernel, settings.now()))
        }
        Event::Allocate { .. } | Event::Free { .. } => {
            frame::with(|frame| frame.begin_memory_call(event, || settings.now()))
        }
        Event::Copy { direction, host, name, strided, .. } => {
            frame::add(Action::Copy { direction, comparable: !strided }, host, name);
            // Now, because the construct may copy other bytes back to the same place.
            if direction == Direction::ToDevice {
                frame::with(|frame| fingerprint(settings, frame, frame.steps.len() - 1));
            }
        }
        _ => {}
    }
}

fn end(settings: &'static Settings, event: &Event) {
    match *event {
        Event::Launch { .. } => frame::with(|frame| frame.end_kernel(settings.now())),
        Event::Allocate { .. } | Event::Free { .. } => {
            frame::with(|frame| frame.end_memory_call(event, || settings.now()))
        }
        _ => {}
    }
    let Some(mut frame) = frame::close(event) else { return };
    frame.end = settings.now();
    for step in 0..frame.steps.len() {
        if matches!(frame.steps[step].action, Action::Copy { direction: Direction::ToHost, .. }) {
            fingerprint(settings, &mut frame, step);
        }
    }
    settings.ledger(|ledger| ledger.enter(frame));
}

/// Reading a large buffer takes long, so that is done outside the lock, and left out of the times.
fn fingerprint(settings: &'static Settings, frame: &mut Frame, step: usize) {
    let frame::Step { action: Action::Copy { comparable: true, .. }, host, .. } = frame.steps[step]
    else {
        return;
    };
    let mut print = Fingerprint::sample(host);
    if !print.is_whole() {
        let wanted = |ledger: &mut Ledger| {
            ledger.waste.wants_whole(frame.device, &frame.steps[step], &print, frame.start)
        };
        if settings.ledger(wanted) {
            let start = settings.now();
            print.complete(host);
            let spent = settings.now() - start;
            settings.ledger(|ledger| ledger.waste.hashing_time += spent);
            if frame.end == 0 {
                frame.own_time += spent;
            }
        }
    }
    frame.steps[step].print = Some(print);
}
