//! Lets the recorder have the devices to itself, so that no other thread changes or frees the memory
//! that it is saving. It listens only while recording is on.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::{Event, Observer, Phase};
use crate::base::config::CONFIG;
use crate::base::sync;

pub static OBSERVER: Observer =
    Observer { start, handle, awaits_copies: false, needs_completion: |_| true };

/// The process that records, or zero. A child of `fork` inherits the state without its threads.
static RECORDER: AtomicU32 = AtomicU32::new(0);
/// Outside the lock order, since it is held only to change the state or to wait.
static STATE: Mutex<State> = Mutex::new(State { working: 0, paused: false });
static CHANGED: Condvar = Condvar::new();

struct State {
    /// Threads that are in a construct or a memory routine.
    working: u32,
    paused: bool,
}

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

fn start() {
    if CONFIG.records {
        enable();
    }
}

pub fn enable() {
    if RECORDER.compare_exchange(0, sync::process(), Ordering::AcqRel, Ordering::Acquire).is_ok() {
        OBSERVER.listen(true);
    }
}

#[inline(always)]
pub fn is_enabled() -> bool {
    RECORDER.load(Ordering::Relaxed) != 0
}

pub fn is_recording_process() -> bool {
    RECORDER.load(Ordering::Relaxed) == sync::process()
}

/// For a thread that works on behalf of kernels, which a pause must not stop.
pub fn exempt_this_thread() {
    DEPTH.set(1);
}

fn handle(_device: usize, phase: Phase, event: &Event) {
    // New memory is in no recording yet.
    if phase == Phase::Instant || matches!(event, Event::Allocate { .. }) {
        return;
    }
    let depth = DEPTH.get();
    DEPTH.set(if phase == Phase::Begin { depth + 1 } else { depth.saturating_sub(1) });
    match (phase, depth) {
        (Phase::Begin, 0) if is_recording_process() => when_not_paused(state()).working += 1,
        (Phase::End, 1) if is_recording_process() => {
            state().working -= 1;
            CHANGED.notify_all();
        }
        _ => {}
    }
}

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn when_not_paused(state: MutexGuard<'static, State>) -> MutexGuard<'static, State> {
    CHANGED.wait_while(state, |state| state.paused).unwrap_or_else(PoisonError::into_inner)
}

/// Other threads wait at their next construct or memory routine until this is dropped.
pub struct Pause(());

/// Waits for other threads to end what they have begun. `None` if they take longer than `patience`,
/// or if the caller is not in exactly one construct, and so may have a kernel of its own running.
pub fn others(patience: Duration) -> Option<Pause> {
    if DEPTH.get() != 1 {
        return None;
    }
    let mut state = state();
    // Two threads that both want a pause must not wait for each other.
    state.working -= 1;
    CHANGED.notify_all();
    state = when_not_paused(state);
    state.paused = true;
    let waited = CHANGED.wait_timeout_while(state, patience, |state| state.working > 0);
    let (mut state, waited) = waited.unwrap_or_else(PoisonError::into_inner);
    state.working += 1;
    drop(state);
    Some(Pause(())).filter(|_| !waited.timed_out())
}

impl Drop for Pause {
    fn drop(&mut self) {
        state().paused = false;
        CHANGED.notify_all();
    }
}
