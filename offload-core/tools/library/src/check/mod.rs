//! The checker behind `offload check`.
//!
//! The command runs the program with [`CHECK_VARIABLE`] set. The checker then has the runtime use
//! *strict* devices, whose kernels run in another process and can reach only what the checker allows.
//! It keeps a [`buffer::Buffer`] for each piece of device memory, and learns what happens from three sides:
//! - the runtime reports constructs, allocations and mappings (`events`);
//! - the strict devices report copies and memory accesses (`monitor`, `transfers`, `accesses`);
//! - a library that the command preloads reports the host's own accesses (`originals`, `unfinished`),
//!   and its calls of `free` and MPI (`heap`, `messages`).
//!
//! All three work under one lock, through [`with`]. Findings go to a log, which the command shows.

mod accesses;
mod advice;
mod budget;
mod buffer;
mod buffers;
mod busy;
mod choice;
mod construct;
mod contents;
mod events;
mod failures;
mod footprints;
mod fork;
mod heap;
mod host;
mod leaks;
mod log;
mod messages;
mod monitor;
mod newer;
mod originals;
mod pending;
mod preloaded;
mod scratch;
mod settings;
mod spelling;
mod threads;
mod transfers;
mod unfinished;
mod unordered;
mod wild_accesses;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use offload_formats::findings::{Limit, Site, VIRTUAL_GPU, is_for_virtual_gpu};
use offload_formats::observer::{CHECK_VARIABLE, Event, Location, Needs, Phase, ROption};
use once_cell::race::OnceBox;
use plugin_abi::strict::InspectorBox;
use rustc_hash::FxHashMap;

use self::budget::Budget;
use self::buffer::BufferKey;
use self::buffers::Buffers;
use self::busy::{is_busy, set_busy};
use self::choice::Kernel;
use self::construct::Construct;
pub use self::failures::failed;
use self::log::{FindingBuilder, Log};
use self::originals::Originals;
use self::pending::Copy;
use self::scratch::Scratch;
use self::settings::Settings;
use self::threads::Threads;
use self::unfinished::Unfinished;
use crate::runtime;

/// Set if the checker is on.
static SETTINGS: OnceBox<Settings> = OnceBox::new();
static CHECKER: Mutex<Option<Checker>> = Mutex::new(None);
/// Reads and writes the memory of all strict devices. It is not set if the program uses none.
static INSPECTOR: OnceLock<InspectorBox> = OnceLock::new();

#[derive(Default)]
struct Checker {
    buffers: Buffers,
    /// By thread, the construct that it is running.
    constructs: FxHashMap<libc::pthread_t, Box<Construct>>,
    /// Where each construct is, until a library is closed.
    sites: FxHashMap<Location, Arc<Site>>,
    /// By thread, the buffer to which it is copying.
    copy_targets: FxHashMap<libc::pthread_t, BufferKey>,
    /// By thread, what it is copying for an `_async` routine.
    routine_copies: FxHashMap<libc::pthread_t, Copy>,
    originals: Originals,
    unfinished: Unfinished,
    /// By name.
    kernels: FxHashMap<Arc<str>, Box<Kernel>>,
    budget: Budget,
    unexamined_launches: u64,
    /// How often the host has been found to have changed mapped data.
    host_changes: u64,
    /// Mappings that the host has freed, since the program last mapped anything.
    freed_originals: Vec<FindingBuilder>,
    scratch: Scratch,
    threads: Threads,
    /// The device of the last construct.
    last_device: usize,
    log: Log,
}

/// Starts the checker, if the environment asks for it.
pub fn start() -> Needs {
    let Some(folder) = runtime::read_path(CHECK_VARIABLE) else { return Needs::default() };
    SETTINGS.get_or_init(|| Box::new(Settings::read(folder)));
    busy::start();
    // A strict device cannot reach host memory, and such a program has few mappings to get wrong.
    let plugin = if runtime::requires_unified_memory() {
        with(|checker| checker.log.note_limit(Limit::UnifiedMemory));
        if is_for_virtual_gpu() { VIRTUAL_GPU } else { "host" }
    } else {
        if !preloaded::connect_watcher() {
            with(|checker| checker.log.note_limit(Limit::HostNotWatched));
        }
        "strict"
    };
    preloaded::connect_hooks();
    Needs {
        plugin: ROption::RSome(plugin.into()),
        separate_allocations: true,
        synchronous_copies: true,
        tasks_at_once: true,
        mapping_details: true,
        monitor: ROption::RSome(monitor::MONITORING),
        ..Needs::default()
    }
}

#[inline]
pub fn observe(device: usize, phase: Phase, event: &Event) {
    if SETTINGS.get().is_some() {
        events::handle(device, phase, event);
    }
}

fn settings() -> &'static Settings {
    SETTINGS.get().expect("the checker has started")
}

/// Runs `work` under the checker's lock.
fn with<T>(work: impl FnOnce(&mut Checker) -> T) -> T {
    set_busy(true);
    let result = work(lock().get_or_insert_default());
    set_busy(false);
    result
}

/// The thread must be marked as busy.
fn lock() -> MutexGuard<'static, Option<Checker>> {
    CHECKER.lock().unwrap_or_else(PoisonError::into_inner)
}
