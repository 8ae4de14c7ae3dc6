//! The CPU devices' internal control variables (ICVs).
//!
//! They start from the same environment variables as the host's. libomp cannot be asked, since it
//! reports only the values that the program has set since.

// The model checker runs no kernel, so it need not see these.
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use crate::base::config::{self, Setting};
use crate::base::libomp::{self, Schedule, TaskIcvs};
use crate::base::sync::Lazy;

/// How many device numbers have ICVs.
pub const DEVICES: usize = 256;
/// The most threads that a kernel gets, as on a GPU, unless the machine has more processors.
const THREAD_LIMIT: i32 = 1024;
/// `omp_default_mem_alloc`.
const DEFAULT_ALLOCATOR: usize = 1;

struct Initial {
    /// Zero for one thread on each processor.
    threads: AtomicI32,
    thread_limit: Option<i32>,
    /// libomp's limit on the threads of a league.
    league_limit: Option<i32>,
    dynamic: bool,
    active_levels: i32,
    schedule: Schedule,
    teams: [TeamsIcvs; DEVICES],
}

static INITIAL: Lazy<Initial> = Lazy::new(|| {
    let count = |name| config::read::<u32>(name).map(|value| value.min(i32::MAX as u32) as i32);
    let threads = config::read::<List>("OMP_NUM_THREADS").map_or(Vec::new(), |list| list.0);
    let binds_levels =
        config::read::<String>("OMP_PROC_BIND").is_some_and(|list| list.contains(','));
    let is_nested = config::read("OMP_NESTED").unwrap_or(threads.len() > 1 || binds_levels);
    let [teams, teams_threads] =
        ["OMP_NUM_TEAMS", "OMP_TEAMS_THREAD_LIMIT"].map(|name| count(name).unwrap_or(0));
    Initial {
        threads: threads.first().copied().unwrap_or(0).into(),
        thread_limit: count("OMP_THREAD_LIMIT").filter(|&limit| limit > 0),
        league_limit: count("KMP_TEAMS_THREAD_LIMIT"),
        dynamic: config::read("OMP_DYNAMIC").unwrap_or(false),
        active_levels: count("OMP_MAX_ACTIVE_LEVELS").unwrap_or(if is_nested {
            i32::MAX
        } else {
            1
        }),
        schedule: config::read("OMP_SCHEDULE").unwrap_or(Schedule { kind: 1, chunk: 0 }),
        teams: std::array::from_fn(|_| TeamsIcvs {
            count: teams.into(),
            thread_limit: teams_threads.into(),
        }),
    }
});

/// The most threads that one kernel may use at once.
pub fn thread_limit() -> i32 {
    INITIAL.thread_limit.unwrap_or_else(|| THREAD_LIMIT.max(libomp::processors()))
}

/// How many threads a kernel's parallel region gets if it does not say.
pub fn default_threads() -> i32 {
    match INITIAL.threads.load(Relaxed) {
        0 => libomp::processors(),
        threads => threads,
    }
    .min(thread_limit())
}

/// Whether the user has left that to the runtime.
pub fn has_no_thread_count() -> bool {
    INITIAL.threads.load(Relaxed) == 0
}

/// Whether a league of one team may have that many.
pub fn team_has_all_threads() -> bool {
    default_threads() <= libomp::processors().min(INITIAL.league_limit.unwrap_or(i32::MAX))
}

/// Acts as if the environment had held those that are positive.
pub fn replace_initial_values(device: usize, threads: i32, teams: i32, teams_thread_limit: i32) {
    let TeamsIcvs { count, thread_limit } = teams_of(device);
    [(&INITIAL.threads, threads), (count, teams), (thread_limit, teams_thread_limit)]
        .into_iter()
        .filter(|&(_, value)| value > 0)
        .for_each(|(icv, value)| icv.store(value, Relaxed));
}

/// The ICVs that belong to a whole device, and so outlive a kernel. Zero leaves the choice open.
pub struct TeamsIcvs {
    pub(super) count: AtomicI32,
    pub(super) thread_limit: AtomicI32,
}

impl TeamsIcvs {
    pub fn count(&self) -> i32 {
        self.count.load(Relaxed)
    }

    pub fn thread_limit(&self) -> i32 {
        self.thread_limit.load(Relaxed)
    }

    pub fn are_unset(&self) -> bool {
        self.count() <= 0 && self.thread_limit() <= 0
    }
}

pub fn teams_of(device: usize) -> &'static TeamsIcvs {
    &INITIAL.teams[device]
}

impl TaskIcvs {
    /// Those with which a kernel starts.
    pub fn initial() -> Self {
        let Initial { dynamic, active_levels, schedule, .. } = *INITIAL;
        let threads = default_threads();
        Self { threads, dynamic, active_levels, schedule, allocator: DEFAULT_ALLOCATOR }
    }
}

/// One number for each level of nesting.
struct List(Vec<i32>);

impl Setting for List {
    const EXPECTED: &'static str = "positive numbers, with commas between them";

    fn parse(text: &str) -> Option<Self> {
        let number = |item: &str| item.trim().parse().ok().filter(|&number| number > 0);
        text.trim_end_matches(',').split(',').map(number).collect::<Option<_>>().map(Self)
    }
}

impl Setting for Schedule {
    const EXPECTED: &'static str = "[MODIFIER:]static, dynamic, guided or auto[,CHUNK]";

    fn parse(text: &str) -> Option<Self> {
        let (modifier, rest) = text.split_once(':').unwrap_or(("nonmonotonic", text));
        let (kind, chunk) = rest.split_once(',').unwrap_or((rest, "0"));
        let modifier = match modifier.trim() {
            "monotonic" => 1 << 31,
            "nonmonotonic" => 0,
            _ => return None,
        };
        // The last two are libomp's own.
        let (kind, least_chunk) = match kind.trim() {
            "static" => (1, 0),
            "dynamic" => (2, 1),
            "guided" => (3, 1),
            "auto" => (4, 1),
            "trapezoidal" => (101, 1),
            "static_steal" => (102, 1),
            _ => return None,
        };
        Some(Self { kind: kind | modifier, chunk: least_chunk.max(chunk.trim().parse().ok()?) })
    }
}
