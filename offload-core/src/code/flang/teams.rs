//! The league of teams that runs a kernel.
//!
//! Teams run one after another, each with all the threads. They cannot run side by side: flang
//! combines each team's reduction into the original variable without a lock.

use std::cell::Cell;

use crate::code::cpu::{self, queries};

#[derive(Clone, Copy)]
pub struct Team {
    pub number: u32,
    pub count: u32,
    thread_limit: i32,
}

thread_local! {
    /// None outside a Fortran kernel, where libomp knows the team.
    static CURRENT: Cell<Option<Team>> = const { Cell::new(None) };
}

impl Team {
    pub fn current() -> Option<Team> {
        CURRENT.get()
    }

    /// For a kernel that runs in another process.
    pub fn to_words(team: Option<Team>) -> [u64; 3] {
        team.map_or([0; 3], |team| {
            [team.number.into(), team.count.into(), team.thread_limit as u64]
        })
    }

    pub fn from_words(words: [u64; 3]) -> Option<Team> {
        let [number, count, thread_limit] = words.map(|word| word as u32);
        (count > 0).then_some(Team { number, count, thread_limit: thread_limit as i32 })
    }

    /// Lowers the current team's limit, unless `limit` is zero or less.
    pub fn limit_threads(limit: i32) {
        if let Some(team) = CURRENT.get().filter(|team| (1..team.thread_limit).contains(&limit)) {
            CURRENT.set(Some(Team { thread_limit: limit, ..team }));
        }
    }

    /// Makes this thread a member of `team` during `work`.
    pub fn within<R>(team: Option<Team>, work: impl FnOnce() -> R) -> R {
        let outer = CURRENT.replace(team);
        let result = work();
        CURRENT.set(outer);
        result
    }
}

/// Calls `kernel` once for each team. A request of zero or less means that there was no clause.
#[inline(never)]
pub fn run_teams<E>(
    device: usize,
    teams: i32,
    threads: i32,
    mut kernel: impl FnMut() -> Result<(), E>,
) -> Result<(), E> {
    let (mut count, mut threads) = (teams, threads);
    // The compiler asks for one team where there is no `teams` construct.
    if teams <= 0 {
        count = cpu::teams_of(device).count().max(1);
    }
    if teams != 1 && threads <= 0 {
        threads = cpu::default_team_size(device);
    }
    let count = count as u32;
    (0..count).try_for_each(|number| {
        Team::within(Some(Team { number, count, thread_limit: i32::MAX }), || {
            Team::limit_threads(threads);
            kernel()
        })
    })
}

/// What device code calls in place of libomp's routine of this name, which knows no such teams.
pub fn query(name: &str) -> Option<extern "C" fn() -> i32> {
    match name.trim_end_matches('_') {
        "omp_get_team_num" => Some(team_number),
        "omp_get_num_teams" => Some(team_count),
        "omp_get_thread_limit" => Some(thread_limit),
        _ => None,
    }
}

extern "C" fn team_number() -> i32 {
    Team::current().map_or_else(|| queries::omp_get_team_num(), |team| team.number as i32)
}

extern "C" fn team_count() -> i32 {
    Team::current().map_or_else(|| queries::omp_get_num_teams(), |team| team.count as i32)
}

pub extern "C" fn thread_limit() -> i32 {
    cpu::routines::thread_limit().min(Team::current().map_or(i32::MAX, |team| team.thread_limit))
}
