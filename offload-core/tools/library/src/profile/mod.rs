//! The profiler: a timeline, totals for each source line, and advice on wasted transfers.
//!
//! While a thread is in a construct or a routine, it notes the events in a [`Call`] of its own, under
//! no lock. When that ends, the thread adds it to the process's [`Profile`], which updates the
//! totals, looks for waste, and extends the timeline. The file is saved twice a second, and at exit.
//!
//! Times come from the device's own clock, and nothing waits for them. Those of queued work can
//! arrive after their call has ended, so the profile keeps ended calls in line until they have.

mod advice;
mod call;
mod estimates;
mod file;
mod fingerprint;
mod timeline;
mod totals;
mod transfers;
mod waste;

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use offload_formats::clock;
use offload_formats::observer::{Event, Name, PROFILE_VARIABLE, Phase, Span};
use offload_formats::profile::SOCKET_VARIABLE;
use once_cell::race::OnceBox;
use plugin_abi::Direction;
use plugin_abi::extension::Interval;

use self::call::{Action, Call, Operation, Part};
use self::fingerprint::Fingerprint;
use self::totals::Profile;
use crate::runtime;

type Nanoseconds = u64;

struct Profiler {
    path: PathBuf,
    /// Where the summary goes if the file cannot be written.
    socket: Option<SocketAddr>,
    /// Shorter events are counted, but left out of the timeline.
    shortest_event: Nanoseconds,
    runs_ahead: bool,
    /// The monotonic clock when profiling began.
    epoch: Nanoseconds,
    /// Never null, and never freed. The child of a fork gets a new one, because it writes a file of
    /// its own, and because a thread that it does not have may hold the old one's lock.
    profile: AtomicPtr<Mutex<Option<Profile>>>,
}

/// Set if the profiler is on.
static PROFILER: OnceBox<Profiler> = OnceBox::new();

/// How many operations that may use device memory have begun and ended, on any device: kernels,
/// fills, and copies that do not involve the host. If no more have begun when data leaves the device
/// than had ended when it arrived, nothing can have used that data.
static USES_BEGUN: AtomicU64 = AtomicU64::new(0);
static USES_ENDED: AtomicU64 = AtomicU64::new(0);

/// Starts the profiler, if the environment asks for it, and says whether it does.
pub fn start() -> bool {
    let Some(path) = runtime::read_path(PROFILE_VARIABLE) else { return false };
    let runs_ahead = runtime::read("OFFLOAD_RUN_AHEAD").unwrap_or(false);
    let microseconds = runtime::read::<u32>("LIBOMPTARGET_PROFILE_GRANULARITY").unwrap_or(0);
    PROFILER.get_or_init(|| {
        Box::new(Profiler {
            path,
            socket: std::env::var(SOCKET_VARIABLE)
                .ok()
                .and_then(|name| SocketAddr::from_abstract_name(name).ok()),
            shortest_event: Nanoseconds::from(microseconds) * 1000,
            runs_ahead,
            epoch: clock::now(),
            profile: AtomicPtr::new(Box::into_raw(Box::default())),
        })
    });
    true
}

#[inline]
pub fn observe(device: usize, phase: Phase, event: &Event) {
    let Some(profiler) = PROFILER.get() else { return };
    match (phase, event) {
        (_, Event::Setup) => {}
        (Phase::Begin, _) => call::with_current(|current| profiler.begin(current, device, event)),
        (Phase::End, _) => call::with_current(|current| profiler.end(current, event)),
        (_, Event::Mapped(mapping)) => call::note(Action::Mapped, mapping),
        (_, Event::Unmapped(mapping)) => call::note(Action::Unmapped, mapping),
        (_, &Event::DeviceOpened { name, is_immediate }) => {
            let is_pointless = profiler.runs_ahead || runtime::requires_unified_memory();
            profiler.with_profile(|profile| {
                profile.timeline.name_device(device, &name);
                profile.queued_devices.extend((!is_immediate).then_some(device));
                profile.run_ahead.is_pointless |= is_pointless;
            });
        }
        (_, Event::DeviceAddressAsked) => {
            profiler.with_profile(|profile| profile.run_ahead.has_device_address = true);
        }
        (_, Event::InSequence) => {
            call::with_current(|call| call.iter_mut().for_each(|call| call.is_in_sequence = true));
        }
        (_, &Event::Suspended { token }) => {
            call::with_current(|current| profiler.suspend(current, token));
        }
        (_, &Event::Resumed { token }) => {
            call::with_current(|current| profiler.resume(current, token));
        }
        (_, &Event::Queued { id }) => {
            call::with_current(|call| call.iter_mut().for_each(|call| call.await_time(id)));
        }
        (_, &Event::Timed { id, interval }) => {
            let interval = interval.into_option().map(|Interval { start, end }| {
                let [start, end] = [start, end].map(|time| time.saturating_sub(profiler.epoch));
                Interval { start, end }
            });
            profiler.with_profile(|profile| profile.add_time(id, interval));
        }
        (_, Event::ImageUnloaded) => profiler.with_profile(Profile::forget_addresses),
        (_, Event::AfterFork { is_child: true }) => {
            profiler.profile.store(Box::into_raw(Box::default()), Ordering::Release);
        }
        (_, Event::Exit) => profiler.with_profile(Profile::finish),
        _ => {}
    }
}

fn uses_device_memory(event: &Event) -> bool {
    matches!(
        event,
        Event::Launch { .. }
            | Event::CopyFromPeer
            | Event::Fill(_)
            | Event::Copy { direction: Direction::WithinDevice, .. }
    )
}

impl Profiler {
    fn now(&self) -> Nanoseconds {
        clock::now() - self.epoch
    }

    /// Runs `work` under the profile's lock.
    fn with_profile<T>(&'static self, work: impl FnOnce(&mut Profile) -> T) -> T {
        // SAFETY: it points to a box that is never freed.
        let mutex = unsafe { &*self.profile.load(Ordering::Acquire) };
        let mut guard = mutex.lock().unwrap_or_else(PoisonError::into_inner);
        let profile = guard.get_or_insert_with(|| Profile::new(self));
        let (result, failure) = (work(profile), profile.timeline.file.failure.take());
        drop(guard);
        if let Some(failure) = failure {
            runtime::warn(&failure);
        }
        result
    }

    fn begin(&'static self, current: &mut Option<Box<Call>>, device: usize, event: &Event) {
        if uses_device_memory(event) {
            USES_BEGUN.fetch_add(1, Ordering::Relaxed);
        }
        // An event outside a construct, or inside a CPU kernel, is the start of a routine's call.
        let call = match current {
            Some(call) if !call.is_in_kernel && !matches!(event, Event::Construct { .. }) => call,
            _ => {
                let outer = current.take();
                let mut call = self.with_profile(|profile| profile.new_call(outer, device, event));
                call.part.start = self.now();
                current.insert(call)
            }
        };
        match *event {
            Event::Launch { kernel } => call.begin_kernel(&kernel, self.now()),
            Event::Allocate { .. } | Event::Free { .. } => {
                call.begin_memory_call(event, || self.now());
            }
            Event::Copy { direction, host, name, is_strided, attaches, .. } => {
                let is_comparable = !is_strided && !attaches;
                call.add(Action::Copy { direction, is_comparable }, host, name);
                // This cannot wait, because the construct may copy other bytes back to the same place.
                if direction == Direction::ToDevice {
                    self.fingerprint(call, call.operations.len() - 1);
                }
                call.begin_transfer(self.now());
            }
            Event::Fill(span) => {
                call.add(Action::Fill, span, Name::default());
                call.begin_transfer(self.now());
            }
            Event::CopyFromPeer => {
                call.add(Action::CopyFromPeer, Span { start: 0, size: 0 }, Name::default());
                call.begin_transfer(self.now());
            }
            _ => {}
        }
    }

    fn end(&'static self, current: &mut Option<Box<Call>>, event: &Event) {
        if uses_device_memory(event) {
            USES_ENDED.fetch_add(1, Ordering::Relaxed);
        }
        let Some(call) = current else { return };
        match *event {
            Event::Launch { .. } => call.end_kernel(self.now()),
            Event::Copy { .. } | Event::Fill(_) | Event::CopyFromPeer => {
                call.end_transfer(self.now())
            }
            Event::Allocate { .. } | Event::Free { .. } => {
                call.end_memory_call(event, || self.now());
            }
            _ => {}
        }
        let Some(mut call) = current.take_if(|call| call.began_with(event)) else { return };
        *current = call.outer.take();
        call.part.end = self.now();
        for index in 0..call.operations.len() {
            if call.operations[index].is_copy(Direction::ToHost) {
                self.fingerprint(&mut call, index);
            }
        }
        self.with_profile(|profile| profile.add(call));
    }

    fn suspend(&'static self, current: &mut Option<Box<Call>>, token: usize) {
        let Some(mut call) = current.take() else { return };
        *current = call.outer.take();
        call.earlier_parts.push(Part { end: self.now(), ..call.part });
        self.with_profile(|profile| profile.suspended.insert(token, call));
    }

    fn resume(&'static self, current: &mut Option<Box<Call>>, token: usize) {
        let find = |profile: &mut Profile| {
            Some((profile.suspended.remove(&token)?, profile.timeline.this_thread()))
        };
        let Some((mut call, thread)) = self.with_profile(find) else { return };
        (call.outer, call.part) = (current.take(), Part { thread, start: self.now(), end: 0 });
        *current = Some(call);
    }

    /// Takes the fingerprint of the host's side of a copy. Reading a large buffer takes long, so
    /// that is done outside the lock, and left out of the construct's time.
    fn fingerprint(&'static self, call: &mut Call, index: usize) {
        let operation = &call.operations[index];
        let &Operation { action: Action::Copy { is_comparable: true, .. }, host, .. } = operation
        else {
            return;
        };
        let mut fingerprint = Fingerprint::sample(host);
        let is_wanted = |profile: &mut Profile| {
            profile.waste.wants_whole(call.device, operation, &fingerprint, call.part.start)
        };
        if !fingerprint.is_whole() && self.with_profile(is_wanted) {
            let start = self.now();
            fingerprint.complete(host);
            let spent = self.now() - start;
            self.with_profile(|profile| profile.waste.count_hashing(host.size, spent));
            if call.part.end == 0 {
                call.profiler_time += spent;
            }
        }
        call.operations[index].fingerprint = Some(fingerprint);
    }
}
