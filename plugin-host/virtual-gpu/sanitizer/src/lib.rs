//! Checks each memory access of the virtual GPU's threads, for `offload check --virtual-gpu`.
//!
//! `offload-retarget --check` makes an image that calls this crate before every load, store and
//! fence (`interface`, `hooks`). The engine runs one thread at a time, always in the same order, and
//! says when threads meet at a barrier. An access then goes through three steps (`access`):
//!
//! 1. Find the *region* that holds it: an allocation, a variable or an array (`regions`, `memory`).
//! 2. See whether it reads bytes that are *watched*, because they are unwritten or stale.
//! 3. Compare it with the last accesses to the same bytes (`shadow`). If one of the two writes, and
//!    nothing puts one before the other (`order`, `releases`), they race.
//!
//! This crate words no finding. It tells the checker what it saw, through a [`Link`].

mod access;
mod hazards;
mod hooks;
pub mod interface;
mod memory;
mod order;
mod regions;
mod releases;
mod shadow;

use std::ffi::CStr;
use std::ops::Range;

use plugin_abi::strict::{Access, Plan, Tally, Verdict};
use plugin_abi::threads::{Concurrency, Hazard};
use plugin_abi::{Address, Error, Global, Launch, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use virtual_gpu_engine::Kernel;

use self::hazards::Reports;
use self::hooks::{HOOKS, Hooked, sanitizer};
use self::interface::{HOOKS_SYMBOL, Hooks, Site, VARIABLES_SYMBOL, Variable};
use self::memory::{Memory, TeamMemory};
use self::order::{Order, TeamClocks};
use self::shadow::Conflict;

/// The way to the checker.
#[derive(Clone, Copy)]
pub struct Link {
    /// Takes an access to the strict device's monitor.
    pub ask: fn(Access) -> Verdict,
    pub report: fn(Hazard),
    /// The file that holds some code, and the code's address in it.
    pub locate: fn(Address) -> Option<(String, Address)>,
    /// Ends the process, after an access that cannot be made.
    pub refuse: fn(Access) -> !,
}

/// What the checker says of one launch.
pub struct Briefing<'a> {
    pub plan: &'a Plan,
    pub concurrency: &'a Concurrency,
    /// The allocations that have been freed since the last launch.
    pub freed: &'a [Address],
}

struct Sanitizer {
    link: Link,
    memory: Memory,
    order: Order,
    /// A copy of each site that has run, by its number.
    sites: Vec<Site>,
    /// The block whose turn it is, and the others that are under way, by their engine's records.
    team: Team,
    other_teams: FxHashMap<Address, Team>,
    /// The running thread's number in its block.
    thread: usize,
    /// What the current access may race with.
    conflicts: Vec<Conflict>,
    reports: Reports,
    /// The addresses that have been found to be device code.
    functions: FxHashSet<Address>,
}

#[derive(Default)]
struct Team {
    record: Address,
    clocks: TeamClocks,
    memory: TeamMemory,
    /// By thread, the site of the barrier at which it waits, or zero.
    barriers: Vec<u32>,
}

/// Prepares a started image, whose symbols `symbol` finds. `module` tells it from the others.
///
/// # Safety
/// One thread makes all calls of this crate, and calls [`unload`] before it closes the image.
pub unsafe fn load(
    link: Link,
    module: u64,
    symbol: impl Fn(&CStr) -> Option<Global>,
) -> Result<()> {
    let (hooks, table) = symbol(HOOKS_SYMBOL)
        .zip(symbol(VARIABLES_SYMBOL))
        .ok_or_else(|| Error::failed("the image was not compiled to be checked"))?;
    // SAFETY: an image that has these symbols gives them these types, and the caller's promise.
    unsafe {
        *(hooks.address as *mut Hooks) = HOOKS;
        let count = table.size / size_of::<Variable>();
        let variables = std::slice::from_raw_parts(table.address as *const Variable, count);
        hooks::start(link).memory.add_image(module, variables);
    }
    Ok(())
}

/// # Safety
/// The module was given to [`load`], on this thread.
pub unsafe fn unload(module: u64) {
    // SAFETY: the caller's promise.
    let sanitizer = unsafe { sanitizer() };
    sanitizer.memory.remove_image(module);
    sanitizer.functions.clear();
}

/// Runs a kernel of that module.
///
/// # Safety
/// As for [`unload`] and [`Kernel::run`]. Whatever the monitor grants can be read and written.
pub unsafe fn run(
    module: u64,
    kernel: &Kernel,
    launch: &Launch,
    briefing: &Briefing,
) -> Result<Tally> {
    // SAFETY: the caller's promise. No reference to the sanitizer is held while the kernel runs.
    unsafe {
        sanitizer().begin(module, kernel, briefing);
        let result = kernel.run_watched::<Hooked>(launch);
        let tally = sanitizer().end();
        result.map(|()| tally)
    }
}

impl Sanitizer {
    fn new(link: Link) -> Self {
        Self {
            link,
            memory: Memory::default(),
            order: Order::default(),
            sites: vec![Site::default()],
            team: Team::default(),
            other_teams: FxHashMap::default(),
            thread: 0,
            conflicts: Vec::new(),
            reports: Reports::default(),
            functions: FxHashSet::default(),
        }
    }

    fn begin(&mut self, module: u64, kernel: &Kernel, briefing: &Briefing) {
        self.reports = Reports::default();
        self.order.begin_launch(&kernel.facts, briefing.concurrency);
        let watched = briefing.plan.watched_variables.iter().map(|extent| extent.range());
        self.memory.begin_launch(module, &kernel.facts, briefing.freed, watched);
    }

    fn end(&mut self) -> Tally {
        let teams = self.other_teams.drain().map(|(_, team)| team);
        for team in teams.chain([std::mem::take(&mut self.team)]) {
            self.memory.remove_team(team.memory);
        }
        let written = self.memory.end_launch().into_iter().map(Range::into).collect();
        Tally { written, ..Tally::default() }
    }

    fn switch_to(&mut self, record: Address) {
        if self.team.record != record {
            let next = self.other_teams.remove(&record).unwrap_or_default();
            let last = std::mem::replace(&mut self.team, Team { record, ..next });
            self.other_teams.insert(last.record, last);
        }
    }
}
