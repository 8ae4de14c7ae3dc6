//! Decides whether an earlier access *happens before* what the running thread does now.
//!
//! Threads run one at a time, so one clock serves all. It ticks whenever threads synchronise. A
//! vector clock for each of a grid's 400,000 threads would not fit, so a thread keeps only when it
//! last met its team and its warp. That settles nearly every case ([`View::follows`]). What it has
//! learnt through locks and atomics is searched only for the rest ([`Order::relation`]).
//!
//! Where this is not exact, it takes accesses to be ordered, and so raises no false alarm. For
//! example, a barrier orders what every thread of the team did before it, even one that took no part.

use std::collections::VecDeque;

use plugin_abi::threads::{Concurrency, Guard};
use rustc_hash::FxHashSet;
use virtual_gpu_engine::interface::KernelFacts;
use virtual_gpu_engine::{MAX_THREADS_PER_BLOCK, lanes_in};

use crate::releases::{Acquired, Group, Place, Releases};
use crate::shadow::Stamp;

pub type Time = u64;

/// A launch is not compared with one that came more than this many launches before it.
const REMEMBERED_LAUNCHES: usize = 1 << 14;

/// The running thread's place in time.
#[derive(Default)]
pub struct View {
    /// Its block's number times [`MAX_THREADS_PER_BLOCK`], plus its own.
    pub thread: u32,
    pub launch_start: Time,
    team_met: Time,
    warp_met: Time,
    pub lanes: u32,
    /// It is the first of a team in which all threads run the sequential code.
    writes_for_team: bool,
}

impl View {
    /// Whether the access came before, by the order of this thread, its team or its warp.
    #[inline(always)]
    pub fn follows(&self, earlier: Stamp) -> bool {
        let (time, distance) = (earlier.time(), earlier.thread ^ self.thread);
        distance < MAX_THREADS_PER_BLOCK
            && time >= self.launch_start
            && (distance == 0
                || time < self.team_met
                || distance < self.lanes && time < self.warp_met)
    }

    /// In a `Generic-SPMD` kernel, LLVM has all threads of a team run its sequential code, and only
    /// the first make that code's writes. So `x++` there is a read by all, and then a write by one.
    /// This says whether the two reads, of another thread and this one, look like that.
    #[inline]
    pub fn is_sequential_write(&self, other: Stamp, own: Stamp) -> bool {
        self.writes_for_team
            && own.thread == self.thread
            && own.site() == other.site()
            && self.is_in_team(other)
    }

    #[inline]
    pub fn is_in_team(&self, other: Stamp) -> bool {
        other.thread ^ self.thread < MAX_THREADS_PER_BLOCK && other.time() >= self.launch_start
    }
}

#[derive(Default)]
pub struct TeamClocks {
    pub start: Time,
    first_thread: u32,
    threads: Vec<ThreadClocks>,
    /// What the threads had acquired when they last met, in each warp and in the whole team.
    warps: Vec<Acquired>,
    team: Acquired,
}

#[derive(Default)]
struct ThreadClocks {
    team_met: Time,
    warp_met: Time,
    /// Its last fence for the whole device, and its last of any kind.
    device_fence: Time,
    fence: Time,
    acquired: Acquired,
    /// What its relaxed reads will have acquired at its next fence.
    pending: Acquired,
}

struct Launch {
    number: u64,
    start: Time,
    /// The running launch could overlap it.
    is_unordered: bool,
}

#[derive(Default)]
pub struct Order {
    pub now: Time,
    pub view: View,
    /// Every access before this belongs to a launch for which the program has waited.
    pub horizon: Time,
    /// The last is the running one.
    launches: VecDeque<Launch>,
    pub has_partial_teams: bool,
    releases: Releases,
    /// The last thread that a search found to come before the running one, and up to what time.
    last_found: (u32, Time),
}

impl Order {
    fn tick(&mut self) -> Time {
        self.now += 1;
        self.now
    }

    pub fn begin_launch(&mut self, facts: &KernelFacts, concurrency: &Concurrency) {
        let unordered = FxHashSet::from_iter(&concurrency.unordered);
        let (start, last_horizon) = (self.tick(), self.horizon);
        self.horizon = start;
        for launch in self.launches.iter_mut().rev() {
            if unordered.is_empty() && launch.start < last_horizon {
                break;
            }
            launch.is_unordered = unordered.contains(&launch.number);
            if launch.is_unordered {
                self.horizon = launch.start;
            }
        }
        if self.launches.len() == REMEMBERED_LAUNCHES {
            self.launches.pop_front();
        }
        self.launches.push_back(Launch { number: concurrency.launch, start, is_unordered: true });
        if self.horizon == start {
            self.releases = Releases::default();
        }
        self.has_partial_teams = facts.has_partial_teams != 0;
        self.view = View { launch_start: start, lanes: facts.lanes, ..View::default() };
    }

    fn launch_at(&self, time: Time) -> Option<&Launch> {
        let later = self.launches.partition_point(|launch| launch.start <= time);
        self.launches.get(later.checked_sub(1)?)
    }

    /// The checker's number for the launch that ran at this time.
    pub fn launch_number(&self, time: Time) -> u64 {
        self.launch_at(time).map_or(0, |launch| launch.number)
    }

    pub fn begin_team(&mut self, clocks: &mut TeamClocks, number: u64, threads: usize) {
        clocks.start = self.tick();
        clocks.first_thread = (number as u32).wrapping_mul(MAX_THREADS_PER_BLOCK);
        clocks.threads.clear();
        clocks.threads.resize_with(threads, ThreadClocks::default);
        clocks.warps.clear();
        clocks.warps.resize_with(threads.div_ceil(self.view.lanes as usize), Acquired::default);
        clocks.team = Acquired::default();
    }

    #[inline]
    pub fn switch_to(&mut self, clocks: &TeamClocks, number: usize) {
        let own = &clocks.threads[number];
        self.view.thread = clocks.first_thread + number as u32;
        (self.view.team_met, self.view.warp_met) = (own.team_met, own.warp_met);
        self.view.writes_for_team = self.has_partial_teams && number == 0;
        self.last_found.1 = 0;
    }

    /// The running thread's number in its block.
    fn number(&self) -> usize {
        (self.view.thread % MAX_THREADS_PER_BLOCK) as usize
    }

    fn acquired<'a>(&self, clocks: &'a TeamClocks) -> [&'a Acquired; 3] {
        let warp = self.number() / self.view.lanes as usize;
        [&clocks.threads[self.number()].acquired, &clocks.warps[warp], &clocks.team]
    }

    /// A barrier is a fence too.
    pub fn barrier(&mut self, clocks: &mut TeamClocks, warp: usize, lanes: u64) {
        let now = self.tick();
        clocks.team.take_from(&mut clocks.warps[warp]);
        for lane in lanes_in(lanes) {
            let thread = &mut clocks.threads[warp * self.view.lanes as usize + lane];
            thread.team_met = now;
            clocks.team.take_from(&mut thread.acquired);
            clocks.team.take_from(&mut thread.pending);
        }
    }

    pub fn exchange(&mut self, clocks: &mut TeamClocks, warp: usize, lanes: u64) {
        let now = self.tick();
        for lane in lanes_in(lanes) {
            let thread = &mut clocks.threads[warp * self.view.lanes as usize + lane];
            thread.warp_met = now;
            clocks.warps[warp].take_from(&mut thread.acquired);
        }
    }

    /// Every fence both acquires and releases. AMD's barrier for generic kernels needs that, since it
    /// has the two kinds the wrong way round.
    pub fn fence(&mut self, clocks: &mut TeamClocks, is_for_team: bool) {
        let thread = &mut clocks.threads[self.number()];
        thread.fence = self.tick();
        if !is_for_team {
            thread.device_fence = thread.fence;
        }
        thread.acquired.take_from(&mut thread.pending);
    }

    /// An atomic read. Unless it is `immediate`, it acquires only at the thread's next fence.
    #[inline]
    pub fn acquire(&mut self, clocks: &mut TeamClocks, place: Place, is_immediate: bool) {
        if self.releases.has(place) {
            let thread = &mut clocks.threads[self.number()];
            let list = if is_immediate { &mut thread.acquired } else { &mut thread.pending };
            list.add(place, self.tick());
        }
    }

    /// An atomic write. Unless it is `immediate`, it releases only what came before the last fence.
    #[inline]
    pub fn release(&mut self, clocks: &TeamClocks, place: Place, is_immediate: bool) {
        let thread = &clocks.threads[self.number()];
        let time = match (is_immediate, place.team) {
            (true, _) => self.tick(),
            (false, 0) => thread.device_fence,
            (false, _) => thread.fence,
        };
        if time != 0 {
            let times = [time, thread.warp_met, thread.team_met];
            let groups = Group::all_of(self.view.thread, self.view.lanes).into_iter().zip(times);
            self.releases.add(place, groups, self.acquired(clocks), self.now);
        }
    }

    /// For an access that the view does not follow: `None` if it happens before all the same.
    pub fn relation(&mut self, clocks: &TeamClocks, earlier: Stamp) -> Option<Guard> {
        let (thread, time) = (earlier.thread, earlier.time());
        if time < self.view.launch_start && self.launch_at(time).is_none_or(|it| !it.is_unordered) {
            return None;
        }
        if self.last_found == (thread, time) {
            return None;
        }
        let acquired = self.acquired(clocks);
        if acquired.iter().all(|list| list.is_empty()) {
            return Some(Guard::Nothing);
        }
        let groups = Group::all_of(thread, self.view.lanes);
        let is_in_team = self.view.is_in_team(earlier);
        let mut leads_to =
            |counts: &dyn Fn(Place) -> bool| self.releases.lead_to(groups, time, acquired, counts);
        // OpenMP confines a `critical` construct to one team, though LLVM gives all teams one lock.
        if leads_to(&|place| is_in_team || !place.is_critical) {
            self.last_found = (thread, time);
            None
        } else if !is_in_team && leads_to(&|place| place.is_critical) {
            Some(Guard::CriticalAcrossTeams)
        } else {
            Some(if acquired[0].is_empty() { Guard::Nothing } else { Guard::OtherLock })
        }
    }
}
