//! Runs a short parallel loop on the launching thread alone, which ends it sooner than a team could be
//! woken. The evidence is the machine code and the trip count, and never a clock, so a program makes
//! the same choices in every run.
//!
//! 1. At a kernel's first launch, [`cost`](super::cost) bounds the instructions of an iteration.
//! 2. A launch whose trip count keeps the total within [`BUDGET`] runs [alone](queries::alone), and
//!    its regions are plain calls.
//! 3. To clang, `distribute parallel for` and a `distribute` loop with a parallel region inside are
//!    the same code, and the trip count says nothing of the second's work. Only the first passes its
//!    region the loop's bounds, and does so once. Any other region [gets its team](share) after all,
//!    and the kernel is never again taken for short.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::{Reach, queries, teams_of};
use crate::base::report;

/// One thread runs about this many instructions while a team of two is started and joined twice.
const BUDGET: u32 = 20_000;
/// LLVM may unroll a loop of up to eight iterations, and their own loops then look like the kernel's.
const FEWEST_TRIPS: u64 = 9;

/// When a kernel's loop is short.
#[derive(Default)]
pub struct ShortLoop {
    most_trips: AtomicU32,
}

#[derive(Clone, Copy)]
struct Launch {
    device: usize,
    /// Until the region has begun.
    bounds: Option<[usize; 2]>,
    has_shared: bool,
}

thread_local! {
    static LAUNCH: Cell<Launch> =
        const { Cell::new(Launch { device: 0, bounds: None, has_shared: false }) };
}

impl ShortLoop {
    pub(super) fn new(iteration_cost: Option<u32>) -> Self {
        Self { most_trips: iteration_cost.map_or(0, |cost| BUDGET / cost).into() }
    }

    /// The device's ICVs for teams count as clauses, which [`share`] would not follow.
    #[inline(always)]
    pub fn allows(&self, device: usize, trips: u64) -> bool {
        (FEWEST_TRIPS..=self.most_trips.load(Relaxed).into()).contains(&trips)
            && teams_of(device).are_unset()
    }

    #[inline(never)]
    pub fn run<R>(&self, device: usize, trips: u64, kernel: &mut dyn FnMut() -> R) -> R {
        LAUNCH.set(Launch { device, bounds: Some([0, trips as usize - 1]), has_shared: false });
        let result = queries::alone(kernel);
        if LAUNCH.get().has_shared {
            self.most_trips.store(0, Relaxed);
        }
        result
    }
}

/// Whether the parallel region that starts with these captures is the launch's short loop.
pub fn is_the_loop(captures: &[usize]) -> bool {
    let launch = LAUNCH.get();
    LAUNCH.set(Launch { bounds: None, ..launch });
    launch.bounds.is_some_and(|bounds| captures.starts_with(&bounds))
}

/// Calls `fork` as a kernel that starts parallel regions is called.
#[cold]
pub fn share(fork: &dyn Fn()) {
    let launch = Launch { has_shared: true, ..LAUNCH.get() };
    let kernel = || {
        fork();
        Ok(())
    };
    if let Err(error) = queries::in_company(|| super::run(Reach::Forks, launch.device, 0, kernel)) {
        report::fatal(None, &error);
    }
    LAUNCH.set(launch);
}
