//! Signals, and the host's waits, which are what sets work going.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use stand_in::log;

use crate::engine::{self, CHANGED, Engine};
use crate::profiling::Timed;
use crate::queue;
use crate::status::*;

/// A signal that is loaded this often is being polled. Fewer loads only look.
const POLLING_LOADS: u32 = 3;

pub struct Signal {
    pub value: i64,
    loads: u32,
    /// The start and end of the timed work that completed it.
    pub times: Option<(Timed, [u64; 2])>,
}

impl Signal {
    pub fn set(&mut self, value: i64) {
        *self = Self { value, loads: 0, times: None };
    }

    pub fn is_polled(&self) -> bool {
        self.loads >= POLLING_LOADS
    }
}

type Callback = unsafe extern "C" fn(i64, usize) -> bool;

pub struct Handler {
    pub signal: u64,
    condition: u32,
    value: i64,
    callback: Callback,
    data: usize,
}

impl Handler {
    pub fn is_due(&self, signals: &BTreeMap<u64, Signal>) -> bool {
        holds(signals[&self.signal].value, self.condition, self.value)
    }

    pub fn call(self, value: i64) {
        // SAFETY: the callback was registered with its data.
        insist(
            !unsafe { (self.callback)(value, self.data) },
            "repeating handlers are not modelled",
        );
    }
}

fn holds(value: i64, condition: u32, compared: i64) -> bool {
    [value == compared, value != compared, value < compared, value >= compared][condition as usize]
}

impl Engine {
    pub fn signal(&mut self, handle: u64) -> &mut Signal {
        let signal = self.signals.get_mut(&handle);
        signal.unwrap_or_else(|| log::fatal(format_args!("{handle:#x} is no live signal")))
    }
}

fn create(value: i64, consumers: u32) -> Outcome<u64> {
    static NEXT: AtomicU64 = AtomicU64::new(0x51_0000_0000);
    require(consumers == 0, INVALID_ARGUMENT, "lists of consumers are not modelled")?;
    let handle = NEXT.fetch_add(64, Ordering::Relaxed);
    engine::with(|engine| engine.signals.insert(handle, Signal { value, loads: 0, times: None }));
    Ok(handle)
}

fn store(handle: u64, value: i64) {
    if let Some(queue) = queue::of_doorbell(handle) {
        queue::ring(queue, value as u64);
    } else {
        engine::with(|engine| {
            let in_use = engine.uses(handle) || engine.awaited.contains(&handle);
            insist(!in_use, "a signal was reused while work or a thread depended on it");
            engine.signal(handle).set(value);
        });
    }
    CHANGED.notify_all();
}

/// The timeout is only a hint. It is honoured when nothing is under way, so that the number of
/// calls does not depend on the machine's speed.
fn wait(handle: u64, condition: u32, compared: i64, timeout: Duration) -> i64 {
    let started = Instant::now();
    let mut guard = engine::lock();
    guard.get_or_insert_default().awaited.push(handle);
    CHANGED.notify_all();
    loop {
        let engine = guard.get_or_insert_default();
        let value = engine.signal(handle).value;
        if holds(value, condition, compared) || (started.elapsed() >= timeout && engine.is_idle()) {
            let mine = engine.awaited.iter().position(|&awaited| awaited == handle);
            engine.awaited.remove(mine.expect("this thread's wait"));
            return value;
        }
        guard = CHANGED.wait_timeout(guard, Duration::from_millis(20)).unwrap().0;
    }
}

api! {
    fn hsa_signal_create(value: i64, consumers: u32, _agents: usize, signal: *mut u64) {
        *signal = create(value, consumers)?;
    }

    fn hsa_amd_signal_create(value: i64, consumers: u32, _agents: usize, _flags: u64, signal: *mut u64) {
        *signal = create(value, consumers)?;
    }

    fn hsa_signal_destroy(signal: u64) {
        engine::with(|engine| {
            insist(!engine.uses(signal), "a signal was destroyed while work depended on it");
            insist(engine.signals.remove(&signal).is_some(), "a signal was destroyed twice");
        });
    }

    fn hsa_amd_signal_async_handler(signal: u64, condition: u32, value: i64, callback: Callback, data: usize) {
        engine::with(|engine| engine.handlers.push(Handler { signal, condition, value, callback, data }));
        CHANGED.notify_all();
    }
}

infallible_api! {
    fn hsa_signal_load_scacquire(handle: u64) -> i64 {
        engine::with(|engine| {
            let signal = engine.signal(handle);
            signal.loads += u32::from(!stand_in::is_held());
            if signal.loads == POLLING_LOADS {
                CHANGED.notify_all();
            }
            signal.value
        })
    }

    fn hsa_signal_store_relaxed(signal: u64, value: i64) {
        store(signal, value);
    }

    fn hsa_signal_store_screlease(signal: u64, value: i64) {
        store(signal, value);
    }

    fn hsa_signal_subtract_screlease(signal: u64, value: i64) {
        engine::with(|engine| engine.signal(signal).value -= value);
        CHANGED.notify_all();
    }

    fn hsa_signal_wait_scacquire(signal: u64, condition: u32, value: i64, ticks: u64, state: u32) -> i64 {
        insist(state <= 1, "a wait is neither blocked nor active");
        const _: () = assert!(crate::system::TICKS_PER_SECOND == 1_000_000_000);
        wait(signal, condition, value, Duration::from_nanos(ticks))
    }
}
