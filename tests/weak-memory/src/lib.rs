//! Runs the runtime's lock-free protocols under loom, which lets a load see the stale values that Arm
//! allows. Neither x86-64, an emulator on it, nor the runtime's own model checker ever shows one.
//!
//! The files under test are the runtime's own, compiled here against another `base::sync`.

#![cfg(test)]
#![allow(dead_code, reason = "only the protocols are used")]

#[path = "../../../offload-core/src/base/sync/claim.rs"]
mod claim;
#[path = "../../../offload-core/src/code/image/indirect.rs"]
mod indirect;
#[path = "../../../offload-core/src/memory/transfer/running.rs"]
mod running;
mod sync;

mod base {
    pub(crate) use crate::sync;
}

use std::sync::atomic::{AtomicU32, Ordering};

use loom::cell::UnsafeCell;
use loom::thread;

use self::claim::{Attempt, Claimable, Claimant};
use self::running::RunningKernels;
use self::sync::Backoff;
use self::sync::unmodelled::AtomicU64;

/// Data that a protocol guards. loom fails if two uses of it are not ordered.
struct Guarded(UnsafeCell<()>);

// SAFETY: it holds nothing.
unsafe impl Sync for Guarded {}

impl Guarded {
    fn new() -> Self {
        Self(UnsafeCell::new(()))
    }

    fn write(&self) {
        self.0.with_mut(|_| ());
    }
}

fn model(case: fn()) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        sync::begin_run();
        case();
    });
}

#[test]
fn a_claim_shows_what_the_last_holder_wrote() {
    model(|| {
        let mapping: &Claimable<_> = Box::leak(Box::new(Claimable::new(Guarded::new())));
        assert!(mapping.is_free());
        let write = move |claimant| {
            if let Attempt::Claimed(claim) = mapping.claim(claimant, 0) {
                claim.write();
            }
        };
        let (older, younger) = (Claimant::new(), Claimant::new());
        let other = thread::spawn(move || write(younger));
        write(older);
        other.join().unwrap();
    });
}

#[test]
fn a_look_up_never_mixes_two_versions_of_the_table() {
    model(|| {
        // This leaves wrong rows where the writer will put the right ones.
        let stale = [[400, 9], [500, 9]];
        indirect::add(0, &stale);
        indirect::remove(0, &stale);
        indirect::add(0, &[[500, 1]]);
        let writer = thread::spawn(|| indirect::add(0, &[[100, 2]]));
        assert_eq!(indirect::look_up(500, 0), 1);
        writer.join().unwrap();
        indirect::remove(0, &[[100, 2], [500, 1]]);
    });
}

#[test]
fn no_kernel_runs_during_a_pause() {
    model(|| {
        let (kernels, device) = (RunningKernels::new(), &*Box::leak(Box::new(Guarded::new())));
        let flag = kernels.add_flag();
        let launch = move || {
            flag.raise();
            device.write();
            flag.lower();
        };
        launch();
        let launcher = thread::spawn(launch);
        if let Some(_pause) = kernels.pause_if_none() {
            device.write();
        }
        launcher.join().unwrap();
    });
}
