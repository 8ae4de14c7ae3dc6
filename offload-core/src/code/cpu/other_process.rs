//! Has short loops in the checker's kernel process leave a processor to the program's thread.
//!
//! Taking turns with that thread costs about 30 µs at each launch, which is more than a short kernel
//! gains from one more processor. The checker must find the same in each run, so the evidence is the
//! trip counts so far, and never a clock. Only the default number of threads is lowered, so clauses and
//! settings are followed as usual.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Request, icvs, routines, teams, teams_of};
use crate::base::libomp;

/// The first loops, of which the checker examines most, have all their threads.
const FIRST_LOOPS: u64 = 200;
/// On average. A loop of this many simple iterations takes about as long as two such turns.
const FEW_TRIPS: u64 = 1 << 16;

thread_local! {
    /// The running kernel is leaving a processor free.
    static IS_SPARING: Cell<bool> = const { Cell::new(false) };
}

/// Counts a launch and decides on it, in the program's process. `trips` is zero unless the kernel is a
/// `teams distribute` loop.
pub fn spares_host(trips: u64) -> bool {
    static LOOPS: AtomicU64 = AtomicU64::new(0);
    static TRIPS: AtomicU64 = AtomicU64::new(0);
    let loops = LOOPS.fetch_add((trips > 0).into(), Relaxed);
    let all_trips = TRIPS.fetch_add(trips, Relaxed);
    trips > 0 && loops >= FIRST_LOOPS && all_trips / loops < FEW_TRIPS
}

/// In the kernel process. Returns whether the kernel has left a processor free.
pub fn run(request: Request, spares_host: bool, kernel: impl FnOnce()) -> bool {
    // The program's process has bound the images, and left no loop to a tool.
    teams::allow_lone_teams();
    let spares_host =
        spares_host && icvs::has_no_thread_count() && teams_of(request.device).are_unset();
    IS_SPARING.set(spares_host);
    super::run_here(request, || {
        if spares_host {
            routines::set_num_threads(Request { spares_host, ..request }.processors());
        }
        kernel();
    });
    IS_SPARING.take() || icvs::default_threads() < libomp::processors()
}

/// Notes the clauses of a `teams` construct, and returns the league's `thread_limit`, or zero. A limit
/// above the number of processors goes to the task instead, where it does not raise the default number of
/// threads. Other clauses may fill every processor, and the kernel then spares none.
pub fn begin_teams(teams: i32, limit: i32) -> i32 {
    if (teams, limit) == (1, 0) || !IS_SPARING.get() {
        return limit;
    }
    if teams == 1 && limit > libomp::processors() {
        libomp::limit_threads(limit.min(routines::thread_limit()));
        return 0;
    }
    IS_SPARING.set(teams.saturating_mul(limit) < libomp::processors() && limit > 0);
    limit
}
