//! Tells observers what the runtime does. With none, an event costs one load and is never built.
//!
//! To add one, give it a module with a `static OBSERVER`, and list that in [`OBSERVERS`]. It is
//! called while mappings are claimed, so it must not use a device.

mod entries;
mod event;
pub mod info;
pub mod ompt;
pub mod pause;
mod times;
pub mod tools;

use std::num::NonZeroU32;

use anyhow::Result;
use plugin_abi::Address;

pub use self::event::{Change, Construct, Event, Phase};
use crate::base::span::Span;
use crate::base::sync::{AtomicBool, AtomicU32, Ordering};
use crate::memory::transfer::{WorkQueue, timing};

static OBSERVERS: &[&Observer] =
    &[&pause::OBSERVER, &info::OBSERVER, &entries::OBSERVER, &ompt::OBSERVER, &tools::OBSERVER];

/// One bit for each observer that is listening.
static LISTENING: AtomicU32 = AtomicU32::new(0);

pub struct Observer {
    /// Calls [`Self::listen`] if the observer is wanted. Runs before each device is opened, under
    /// no lock, and perhaps on several threads at once.
    pub start: fn(),
    pub handle: fn(device: usize, Phase, &Event),
    /// A copy is to be done at its `End`, and not merely queued. That costs a wait for each.
    pub awaits_copies: bool,
    /// A construct is to be complete at its `End`, and not suspended before that. This keeps `nowait`
    /// constructs on their threads, and turns run-ahead off.
    pub needs_completion: fn(nowait: bool) -> bool,
}

impl Observer {
    pub fn listen(&self, wanted: bool) {
        let position = OBSERVERS.iter().position(|&other| std::ptr::eq(other, self));
        let bit = 1 << position.expect("every observer is listed");
        match wanted {
            true => LISTENING.fetch_or(bit, Ordering::Release),
            false => LISTENING.fetch_and(!bit, Ordering::Release),
        };
    }
}

fn listeners() -> impl Iterator<Item = &'static Observer> {
    let mut bits = LISTENING.load(Ordering::Acquire);
    std::iter::from_fn(move || {
        let lowest = NonZeroU32::new(bits)?.trailing_zeros();
        bits &= bits - 1;
        Some(OBSERVERS[lowest as usize])
    })
}

pub fn start() {
    crate::base::shutdown::at_last(|| {
        finish();
        note(0, || Event::Finished);
    });
    OBSERVERS.iter().for_each(|observer| (observer.start)());
}

/// Reports [`Event::Exit`], unless that has been done.
pub fn finish() {
    static FINISHED: AtomicBool = AtomicBool::new(false);
    if !FINISHED.swap(true, Ordering::Relaxed) {
        timing::collect_all();
        note(0, || Event::Exit);
    }
}

#[inline(always)]
pub fn is_active() -> bool {
    LISTENING.load(Ordering::Relaxed) != 0
}

#[inline(always)]
pub fn wants_tables() -> bool {
    is_active() && info::wants_tables()
}

pub fn needs_completion(nowait: bool) -> bool {
    listeners().any(|observer| (observer.needs_completion)(nowait))
}

/// Reports something that has no duration.
#[inline(always)]
pub fn note<'a>(device: usize, event: impl FnOnce() -> Event<'a>) {
    if is_active() {
        dispatch(device, Phase::Instant, &event());
    }
}

/// Reports `work`.
#[inline(always)]
pub fn during<'a>(
    device: usize,
    event: impl FnOnce() -> Event<'a>,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let begun = is_active().then(event);
    if let Some(event) = &begun {
        dispatch(device, Phase::Begin, event);
    }
    let result = work();
    if let Some(event) = &begun {
        dispatch(device, Phase::End, event);
    }
    result
}

/// Reports the copy that `work` adds to the queue.
#[inline(always)]
pub fn copying<'a>(
    device: usize,
    queue: &mut WorkQueue,
    event: impl FnOnce() -> Event<'a>,
    work: impl FnOnce(&mut WorkQueue) -> Result<()>,
) -> Result<()> {
    during(
        device,
        event,
        #[inline(always)]
        || {
            work(queue)?;
            if is_active() { await_copy(device, queue) } else { Ok(()) }
        },
    )
}

#[cold]
fn await_copy(device: usize, queue: &mut WorkQueue) -> Result<()> {
    let is_awaited = tools::needs().synchronous_copies
        // On an immediate device that is no wait, and the host's clock then times the copy.
        || queue.is_immediate() && times::are_wanted(device)
        // A trace says when each copy was done.
        || listeners().any(|observer| observer.awaits_copies) && !ompt::is_tracing(device);
    if is_awaited { queue.finish_early() } else { Ok(()) }
}

/// Reports the allocation of device memory for `host`.
#[inline(always)]
pub fn allocating<T>(
    device: usize,
    host: Span,
    work: impl FnOnce() -> Result<T>,
    address: impl FnOnce(&T) -> Address,
) -> Result<T> {
    let active = is_active();
    if active {
        dispatch(device, Phase::Begin, &Event::Allocate { host, device: 0 });
    }
    let result = work();
    if active {
        let event = Event::Allocate { host, device: result.as_ref().map_or(0, address) };
        dispatch(device, Phase::End, &event);
    }
    result
}

#[cold]
#[inline(never)]
pub fn dispatch(device: usize, phase: Phase, event: &Event) {
    listeners().for_each(|observer| (observer.handle)(device, phase, event));
    times::follow(device, phase, event);
}
