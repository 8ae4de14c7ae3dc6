//! Decides whether the teams in the checker's kernel process leave a processor to the program's thread.
//!
//! Taking turns with that thread costs about 30 µs at each launch, which is more than a short kernel
//! gains from one more processor. The checker must find the same in each run, so the evidence is the
//! trip counts so far, and never a clock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The first launches, of which the checker examines most, have all their threads.
const FIRST_LAUNCHES: u64 = 1000;
/// On average. A loop of this many simple iterations takes about as long as two such turns.
const FEW_TRIPS: u64 = 1 << 16;

static LAUNCHES: AtomicU64 = AtomicU64::new(0);
static TRIPS: AtomicU64 = AtomicU64::new(0);

#[cold]
pub fn count_launch(trips: u64) {
    LAUNCHES.fetch_add(1, Relaxed);
    TRIPS.fetch_add(trips, Relaxed);
}

pub fn spares_host() -> bool {
    let launches = LAUNCHES.load(Relaxed);
    launches > FIRST_LAUNCHES && TRIPS.load(Relaxed) / launches < FEW_TRIPS
}
