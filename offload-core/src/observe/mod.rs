//! Tells observers what the runtime does. With none, an event costs one load and is never built.

mod info;

use anyhow::Result;
use plugin_abi::{Address, DeviceIdentity, Direction, Launch};

pub use self::info::set_info_level;
use crate::item::ItemList;
use crate::source::Name;
use crate::span::Span;
use crate::summary::Summary;
use crate::sync::{AtomicU32, Ordering};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Construct {
    Target,
    EnterData,
    ExitData,
    Update,
}

#[derive(Clone, Copy)]
pub enum Change {
    Created,
    Referenced { hold: bool },
    Released { hold: bool, reset: bool },
    Removed,
}

pub enum Event<'a> {
    ConstructBegins(Construct, &'a ItemList),
    /// Follows a construct, if [`wants_tables`].
    Table(&'a [Summary]),
    Mapping(Change, Summary),
    Copy {
        direction: Direction,
        host: Span,
        device: Address,
        name: Name,
    },
    Launch {
        kernel: &'a str,
        mode: &'a str,
        on: &'a DeviceIdentity,
        launch: &'a Launch<'a>,
    },
}

/// One bit for each observer that is listening.
static OBSERVERS: AtomicU32 = AtomicU32::new(0);
const INFO: u32 = 1;

/// Connects the observers that the environment asks for. Called before any device is used.
pub fn start() {
    info::start();
}

#[inline(always)]
pub fn is_active() -> bool {
    OBSERVERS.load(Ordering::Relaxed) != 0
}

#[inline(always)]
pub fn wants_tables() -> bool {
    is_active() && info::wants_tables()
}

/// Reports something that has no duration.
#[inline(always)]
pub fn note<'a>(device: usize, event: impl FnOnce() -> Event<'a>) {
    if is_active() {
        dispatch(device, &event());
    }
}

/// Reports `work`.
#[inline(always)]
pub fn during<'a>(
    device: usize,
    event: impl FnOnce() -> Event<'a>,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    note(device, event);
    work()
}

#[cold]
fn dispatch(device: usize, event: &Event) {
    info::show(device, event);
}
