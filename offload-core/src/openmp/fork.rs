//! Keeps the CPU devices usable in the child of a `fork`, which has only the thread that forked.
//!
//! Before the fork that thread shuts the others out of every lock, in rank order, and claims every
//! mapping, so that the child inherits nothing half done. Each wait has a limit, since the thread
//! itself may be inside the runtime, as a crash handler is. If a wait for a lock or a mapping runs
//! out, the child gets no devices.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use super::run_ahead;
use crate::base::shutdown;
use crate::base::sync::{self, Backoff, Closure, LOADING, Rank};
use crate::code::registry;
use crate::device::platform;
use crate::mapping::ForkGuard;
use crate::observe::{self, Event};

const PATIENCE_SECONDS: u32 = 5;
/// The loading thread may be waiting for the loader's lock, which the forking one may hold.
const LOADING_PATIENCE_SECONDS: u32 = 1;

static FORKING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static STANDSTILL: Cell<Option<&'static mut Standstill>> = const { Cell::new(None) };
}

pub fn watch() {
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.swap(true, Ordering::Relaxed) {
        // SAFETY: the runtime is never unloaded, so the handlers stay valid.
        unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
    }
}

/// All that the forking thread holds to keep the other threads out of the runtime.
#[derive(Default)]
struct Standstill {
    _loading: Option<Closure>,
    tables: Vec<(usize, ForkGuard)>,
    gates: Vec<Closure>,
    is_complete: bool,
}

impl Standstill {
    fn reach() -> Self {
        let mut this =
            Self { _loading: LOADING.close(LOADING_PATIENCE_SECONDS), ..Self::default() };
        this.close(&Rank::BEFORE_CLAIMS);
        // Until the last lock is shut, other threads can open devices and add slots.
        loop {
            let claimed = this.claim_mappings();
            this.close(&Rank::BEFORE_SHARDS);
            this.tables.iter_mut().for_each(|(_, table)| table.lock_shards());
            this.close(&[Rank::Leaf]);
            this.is_complete = claimed && this.gates.iter().all(|gate| gate.is_empty);
            if !this.is_complete || this.has_every_mapping() {
                return this;
            }
            this.gates.truncate(Rank::BEFORE_CLAIMS.len());
            this.tables.iter_mut().for_each(|(_, table)| table.unlock_shards());
        }
    }

    fn close(&mut self, ranks: &[Rank]) {
        self.gates.extend(ranks.iter().map(|rank| rank.close(PATIENCE_SECONDS)));
    }

    fn claim_mappings(&mut self) -> bool {
        for device in inherited_devices() {
            if !self.tables.iter().any(|(number, _)| *number == device.listing.number) {
                self.tables.push((device.listing.number, device.freeze()));
            }
        }
        self.tables.iter_mut().all(|(_, table)| table.claim_all(PATIENCE_SECONDS))
    }

    fn has_every_mapping(&self) -> bool {
        self.tables.len() == inherited_devices().count()
            && self.tables.iter().all(|(_, table)| table.has_every_slot())
    }
}

fn inherited_devices() -> impl Iterator<Item = &'static crate::device::open::Device> {
    platform::open_devices().filter(|device| device.survives_fork())
}

extern "C" fn prepare() {
    run_ahead::wait_for_all();
    Backoff::default().wait_up_to(u32::MAX, || !FORKING.swap(true, Ordering::Acquire));
    STANDSTILL.set(Some(Box::leak(Box::new(Standstill::reach()))));
    observe::note(0, || Event::BeforeFork);
}

extern "C" fn in_parent() {
    observe::note(0, || Event::AfterFork { is_child: false });
    resume(|_| {});
}

extern "C" fn in_child() {
    observe::note(0, || Event::AfterFork { is_child: true });
    sync::count_fork();
    shutdown::forget_other_threads();
    run_ahead::forget();
    registry::begin_generation();
    resume(|standstill| {
        if !standstill.is_complete {
            sync::note_damaging_fork();
        }
        standstill.tables.iter_mut().for_each(|(_, table)| table.forget_readers());
    });
}

fn resume(first: impl FnOnce(&mut Standstill)) {
    let Some(standstill) = STANDSTILL.take() else { return };
    first(standstill);
    // SAFETY: `prepare` leaked it from a box.
    drop(unsafe { Box::from_raw(standstill) });
    FORKING.store(false, Ordering::Release);
}
