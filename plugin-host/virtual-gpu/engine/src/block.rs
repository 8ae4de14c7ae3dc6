//! Runs the warps of one block in turn, and opens its barriers.
//!
//! Threads run from the last to the first. LLVM's device runtime has places where every thread reads
//! a variable that the first one then changes, with no barrier between. On a GPU the readers win.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ops::Range;
use std::{mem, ptr};

use crate::fiber::{self, Fiber, Stacks};
use crate::grid::Grid;
use crate::interface::{self, PATH_LENGTH, Request, Thread};
use crate::warp::{Warp, lanes_in};
use crate::watcher::Watcher;

/// After this many turns in which threads only slept on their own shared memory, none will wake.
const HOPELESS_TURNS: u32 = 10_000;

/// A loop with a barrier in it may be a way of waiting for another block.
const BARRIERS_PER_TURN: u32 = 1000;

/// The alignment that shared variables can count on.
#[derive(Clone, Copy)]
#[repr(align(1024))]
struct SharedUnit(#[expect(dead_code, reason = "only device code reads it")] [u8; 1024]);

/// How a block's turn ended, from least to most progress.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    /// Its threads wait for something that happens elsewhere.
    Spinning,
    /// It is doing atomic operations or barriers, which may or may not be a way of waiting.
    Working,
    /// One of its threads has ended.
    Advanced,
    Finished,
}

/// Room for one block at a time. Device code holds pointers to its parts, so they are on the heap.
pub struct Block<W> {
    fibers: Vec<Fiber>,
    threads: Vec<Thread>,
    warps: Vec<Warp>,
    /// Always one element.
    common: Vec<interface::Block>,
    _shared: Vec<SharedUnit>,
    lanes: usize,
    has_partial_teams: bool,
    hopeless_turns: u32,
    watcher: PhantomData<W>,
}

/// The kinds of request that were made in one pass over the warps, one bit each.
#[derive(Default, PartialEq)]
struct Seen(u32);

impl Seen {
    const END: Option<Request> = None;

    fn bit(request: Option<Request>) -> u32 {
        request.map_or(1, |request| 2 << request as u32)
    }

    fn has(&self, request: impl Into<Option<Request>>) -> bool {
        self.0 & Self::bit(request.into()) != 0
    }
}

impl<W: Watcher> Block<W> {
    pub fn new(grid: &Grid) -> Self {
        let shared_bytes = grid.kernel.facts.shared_bytes.saturating_add(grid.dynamic_shared_bytes);
        // As on a GPU it starts with no particular value, and so costs nothing until it is used.
        let mut shared = Vec::<SharedUnit>::with_capacity(shared_bytes.div_ceil(1024) as usize + 1);
        let mut common = vec![interface::Block {
            suspend: fiber::suspend,
            shared: shared.as_mut_ptr().cast(),
            shared_bytes,
            dynamic_shared_bytes: grid.dynamic_shared_bytes,
            index: [0; 3],
            size: grid.threads,
            grid: grid.blocks,
            scratch: [0; _],
        }];
        let lanes = grid.kernel.facts.lanes as usize;
        let count = grid.threads_per_block();
        let mut warps = Vec::from_iter((0..count.div_ceil(lanes)).map(|_| Warp::new(lanes)));
        let thread = |number: usize| Thread {
            block: common.as_mut_ptr(),
            yielder: ptr::null(),
            index: coordinates(number as u64, grid.threads),
            number: number as u32,
            request: Request::Pause,
            subject: 0,
            value: 0,
            // SAFETY: the warp exists, and no reference to it is made.
            offers: unsafe { &raw const (*warps.as_mut_ptr().add(number / lanes)).offers }.cast(),
            last_read: [0; 2],
            has_slept: 0,
            polls: 0,
            depth: 0,
            path: [0; PATH_LENGTH],
        };
        let threads = (0..count).map(thread).collect();
        let fibers = (0..count).map(|_| Fiber::default()).collect();
        Self {
            fibers,
            threads,
            warps,
            common,
            _shared: shared,
            lanes,
            has_partial_teams: grid.kernel.facts.has_partial_teams != 0,
            hopeless_turns: 0,
            watcher: PhantomData,
        }
    }

    /// Makes this the grid's block `number`. Any earlier one has finished.
    pub fn start(&mut self, grid: &Grid, number: u64) {
        self.common[0].index = coordinates(number, self.common[0].grid);
        for warp in 0..self.warps.len() {
            self.warps[warp] = Warp::new(self.threads_of(warp).len());
        }
        self.threads.iter_mut().for_each(|thread| (thread.last_read, thread.polls) = ([0; 2], 0));
        W::block_starts(&self.common[0], number, &grid.arguments);
    }

    fn threads_of(&self, warp: usize) -> Range<usize> {
        warp * self.lanes..self.threads.len().min((warp + 1) * self.lanes)
    }

    /// Runs until the block ends, or some thread wants others to have a turn.
    ///
    /// # Safety
    /// `grid` is the one that it was made for, and is still running.
    pub unsafe fn take_turn(&mut self, grid: &Grid, stacks: &mut Stacks) -> Result<Turn, String> {
        W::turn(&self.common[0]);
        let mut seen = Seen::default();
        for barriers in 0.. {
            for warp in (0..self.warps.len()).rev() {
                // SAFETY: the caller's promise.
                unsafe { self.run_warp(warp, grid, stacks, &mut seen) }?;
            }
            if self.warps.iter().all(|warp| warp.live == 0) {
                return Ok(Turn::Finished);
            }
            let has_opened = self.open_barrier()?;
            if self.warps.iter().any(|warp| warp.paused != 0) {
                break;
            }
            if !has_opened {
                return Err(self.deadlock());
            }
            if barriers == BARRIERS_PER_TURN {
                return Ok(Turn::Working);
            }
        }
        let is_hopeless = seen == Seen(Seen::bit(Some(Request::SleepOnShared)));
        self.hopeless_turns = if is_hopeless { self.hopeless_turns + 1 } else { 0 };
        if self.hopeless_turns > HOPELESS_TURNS {
            return Err(self.deadlock());
        }
        Ok(match (seen.has(Seen::END), seen.has(Request::Pause)) {
            (true, _) => Turn::Advanced,
            (_, true) => Turn::Working,
            _ => Turn::Spinning,
        })
    }

    unsafe fn run_warp(
        &mut self,
        warp: usize,
        grid: &Grid,
        stacks: &mut Stacks,
        seen: &mut Seen,
    ) -> Result<(), String> {
        let threads = self.threads_of(warp);
        self.warps[warp].ready |= mem::take(&mut self.warps[warp].paused);
        loop {
            for lane in lanes_in(mem::take(&mut self.warps[warp].ready)) {
                let number = threads.start + lane;
                W::thread_runs(number);
                // SAFETY: the thread exists and outlives its fiber, and the caller answers for the grid.
                let request = unsafe {
                    let thread = self.threads.as_mut_ptr().add(number);
                    self.fibers[number].resume(thread, grid.call(), stacks)?
                };
                if request == Some(Request::Fail) {
                    return Err(self.failure(number));
                }
                seen.0 |= Seen::bit(request);
                self.warps[warp].note(lane, request);
            }
            let Warp { live, at_barrier, .. } = self.warps[warp];
            let expected = if self.has_partial_teams { live & !at_barrier } else { live };
            if !self.warps[warp].complete_exchanges(&mut self.threads[threads.clone()], expected) {
                return Ok(());
            }
            W::exchange(warp, self.warps[warp].ready);
        }
    }

    /// The barrier at which every live lane of a warp waits. The hardware counts only whole warps.
    fn barrier_of(&self, warp: usize) -> Option<u64> {
        let Warp { live, at_barrier, .. } = self.warps[warp];
        let threads = &self.threads[self.threads_of(warp)];
        let mut barriers = lanes_in(live).map(|lane| threads[lane].subject);
        let first = barriers.next().filter(|_| at_barrier == live)?;
        barriers.all(|barrier| barrier == first).then_some(first)
    }

    /// Opens one barrier that enough warps have reached, if there is one.
    fn open_barrier(&mut self) -> Result<bool, String> {
        const MAX_WARPS: usize = crate::MAX_THREADS_PER_BLOCK as usize / 32;
        let mut barriers = [None; MAX_WARPS];
        let barriers = &mut barriers[..self.warps.len()];
        barriers.iter_mut().enumerate().for_each(|(warp, found)| *found = self.barrier_of(warp));
        for &barrier in barriers.iter().flatten() {
            let needed = match (barrier >> 32) as usize {
                0 => self.warps.iter().filter(|warp| warp.live != 0).count(),
                threads => threads.div_ceil(self.lanes),
            };
            let arrived = (0..barriers.len()).filter(|&warp| barriers[warp] == Some(barrier));
            if arrived.clone().count() < needed {
                continue;
            }
            let passing =
                if barrier >> 32 == 0 { self.check_aligned()? } else { self.threads.len() };
            for index in arrived.take(needed) {
                let lanes = passing.saturating_sub(index * self.lanes).min(64) as u32;
                let warp = &mut self.warps[index];
                let released = warp.at_barrier & !u64::MAX.unbounded_shl(lanes);
                warp.at_barrier ^= released;
                warp.ready |= released;
                W::barrier(index, released);
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// For a barrier that all live threads have reached: counts their votes, and returns how many of
    /// the block's threads, from the first on, it is for.
    fn check_aligned(&mut self) -> Result<usize, String> {
        let all = self.threads.len();
        let is_aligned = |thread: &&Thread| thread.request == Request::AlignedBarrier;
        let Some(first) = self.live_threads().find(is_aligned) else { return Ok(all) };
        let (mut present, mut end, mut votes) = (0, 0, 0);
        for thread in self.live_threads().filter(|it| it.position().iter().eq(first.position())) {
            (present, end) = (present + 1, thread.number as usize + 1);
            votes += u64::from(thread.value != 0);
        }
        if present < all && !(self.has_partial_teams && present == end) {
            return Err(self.divergence(format!(
                "divergent barrier: only {present} of the {all} threads of block {} reached it\n  \
                 help: every thread of a team must reach the same barriers, in the same order",
                self.name()
            )));
        }
        self.threads[..present].iter_mut().for_each(|thread| thread.value = votes);
        Ok(present)
    }

    /// In order.
    fn live_threads(&self) -> impl Iterator<Item = &Thread> {
        let warps = self.warps.iter().zip(self.threads.chunks(self.lanes));
        warps.flat_map(|(warp, threads)| {
            (0..)
                .zip(threads)
                .filter_map(|(lane, thread)| (warp.live >> lane & 1 == 1).then_some(thread))
        })
    }

    #[cold]
    fn deadlock(&self) -> String {
        let waiting =
            |request| self.live_threads().filter(|thread| thread.request == request).count();
        let (what, rule) = match waiting(Request::Exchange) {
            0 => ("barrier", "every thread of a team must reach the same barriers"),
            _ => ("shuffle or vote", "every lane in its mask must reach it, with the same mask"),
        };
        self.divergence(format!(
            "divergent {what}: {} of the {} threads of block {} wait for others that never come\n  \
             help: {rule}",
            self.live_threads().count(),
            self.threads.len(),
            self.name()
        ))
    }

    #[cold]
    fn divergence(&self, explanation: String) -> String {
        W::divergence(&explanation, &mut self.live_threads().map(|thread| thread.number as usize));
        explanation
    }

    #[cold]
    fn failure(&self, number: usize) -> String {
        let thread = &self.threads[number];
        // SAFETY: a failing thread's subject is a C string, and its stack is still there.
        let what = unsafe { CStr::from_ptr(thread.subject as *const _) }.to_string_lossy();
        let name = coordinates_text(thread.index, self.common[0].size);
        format!("thread {name} of block {} {what}", self.name())
    }

    fn name(&self) -> String {
        coordinates_text(self.common[0].index, self.common[0].grid)
    }
}

fn coordinates(number: u64, size: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = size.map(u64::from);
    [number % x, number / x % y, number / x / y].map(|index| index as u32)
}

fn coordinates_text([x, y, z]: [u32; 3], size: [u32; 3]) -> String {
    if size[1..] == [1, 1] { x.to_string() } else { format!("({x}, {y}, {z})") }
}
