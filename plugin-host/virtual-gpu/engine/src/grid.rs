//! Spreads a grid's blocks over the processor's cores.
//!
//! The launching thread is the first worker. Each worker starts up to two more while there are
//! blocks and cores left, and all of them end with the launch, so no thread is ever idle. A worker
//! takes blocks in order and finishes one before the next, unless its blocks only spin: then they
//! may be waiting for a later one, and it runs that beside them.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use plugin_abi::Launch;

use crate::block::{Block, Turn};
use crate::fiber::Stacks;
use crate::interface::Entry;
use crate::signals::Handlers;
use crate::{Kernel, Watcher, cores};

/// How long a worker's blocks may spin, or do only atomic operations, before it takes on another.
const SPIN_TIME: Duration = Duration::from_micros(500);
const WORK_TIME: Duration = Duration::from_millis(50);
/// The same for either, where the order of threads must not depend on time.
const REPEATABLE_TURNS: u32 = 64;
/// As on a GPU, only so many threads can be under way at once.
const MAX_RESIDENT_THREADS: usize = (crate::COMPUTE_UNITS * crate::THREADS_PER_UNIT) as usize;

pub struct Grid {
    pub kernel: Kernel,
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub dynamic_shared_bytes: u32,
    pub arguments: Vec<u64>,
    count: u64,
    next: AtomicU64,
    resident_threads: AtomicUsize,
    idle_cores: AtomicUsize,
    has_failed: AtomicBool,
    state: Mutex<State>,
    worker_left: Condvar,
}

#[derive(Default)]
struct State {
    /// Those that may be running device code. A thread that starts too late is never counted.
    workers: usize,
    failure: Option<String>,
}

/// # Safety
/// As for [`Kernel::run`].
pub unsafe fn run<W: Watcher>(kernel: &Kernel, launch: &Launch) -> Result<(), String> {
    let count = launch.blocks.iter().fold(1u64, |count, &size| count.saturating_mul(size.into()));
    let grid = Arc::new(Grid {
        kernel: *kernel,
        blocks: launch.blocks,
        threads: launch.threads,
        dynamic_shared_bytes: launch.dynamic_shared_bytes,
        arguments: launch.arguments.to_vec(),
        count,
        next: 0.into(),
        resident_threads: 0.into(),
        idle_cores: if count > 1 && !W::IS_REPEATABLE { cores::worker_count() - 1 } else { 0 }
            .into(),
        has_failed: false.into(),
        state: Mutex::default(),
        worker_left: Condvar::new(),
    });
    let _handlers = Handlers::install();
    grid.work::<W>();
    let state = grid.worker_left.wait_while(grid.state(), |state| state.workers > 0);
    state.unwrap_or_else(PoisonError::into_inner).failure.take().map_or(Ok(()), Err)
}

impl Grid {
    pub fn threads_per_block(&self) -> usize {
        self.threads.iter().product::<u32>() as usize
    }

    pub fn call(&self) -> (Entry, *const u64) {
        (self.kernel.entry, self.arguments.as_ptr())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_block(&self) -> Option<u64> {
        let number = self.next.fetch_add(1, Relaxed);
        (number < self.count && !self.has_failed.load(Relaxed)).then_some(number)
    }

    fn work<W: Watcher>(self: &Arc<Self>) {
        // Under the lock, so that the launch cannot end between taking a block and being counted.
        let mut state = self.state();
        let Some(first) = self.take_block() else { return };
        state.workers += 1;
        drop(state);
        self.start_workers::<W>();
        let result = with_default_rounding(|| {
            catch_unwind(AssertUnwindSafe(|| self.run_blocks::<W>(first)))
        });
        let mut state = self.state();
        if let Err(failure) = result.unwrap_or_else(|_| Err("the virtual GPU panicked".into())) {
            self.has_failed.store(true, Relaxed);
            state.failure.get_or_insert(failure);
        }
        state.workers -= 1;
        self.worker_left.notify_all();
    }

    fn run_blocks<W: Watcher>(&self, first: u64) -> Result<(), String> {
        let mut stacks = Stacks::borrow();
        let mut resident = vec![self.new_block::<W>(first)];
        let mut waiting = None;
        while !resident.is_empty() {
            let mut best = Turn::Spinning;
            for position in (0..resident.len()).rev() {
                // SAFETY: the launch does not end while this worker is counted.
                let turn = unsafe { resident[position].take_turn(self, &mut stacks) }?;
                best = best.max(turn);
                if turn != Turn::Finished {
                    continue;
                }
                if let Some(next) = (resident.len() == 1).then(|| self.take_block()).flatten() {
                    resident[position].start(self, next);
                } else {
                    W::record_dropped();
                    resident.swap_remove(position);
                    self.resident_threads.fetch_sub(self.threads_per_block(), Relaxed);
                }
            }
            if self.has_failed.load(Relaxed) {
                return Ok(());
            }
            let patience = match best {
                Turn::Spinning => SPIN_TIME,
                Turn::Working => WORK_TIME,
                Turn::Advanced | Turn::Finished => {
                    waiting = None;
                    continue;
                }
            };
            let (since, turns) = waiting.get_or_insert_with(|| (Instant::now(), 0));
            *turns += 1;
            let is_overdue = match W::IS_REPEATABLE {
                true => *turns >= REPEATABLE_TURNS,
                false => since.elapsed() >= patience,
            };
            if is_overdue {
                waiting = None;
                if self.resident_threads.load(Relaxed) < MAX_RESIDENT_THREADS {
                    resident.extend(self.take_block().map(|next| self.new_block(next)));
                }
                // What they wait for may be on a thread that has no core.
                std::thread::yield_now();
            }
        }
        stacks.give_back();
        Ok(())
    }

    fn new_block<W: Watcher>(&self, number: u64) -> Block<W> {
        self.resident_threads.fetch_add(self.threads_per_block(), Relaxed);
        let mut block = Block::new(self);
        block.start(self, number);
        block
    }

    /// Failing to start one is harmless.
    fn start_workers<W: Watcher>(self: &Arc<Self>) {
        extern "C" fn worker<W: Watcher>(grid: *mut c_void) -> *mut c_void {
            // SAFETY: the pointer is the reference that was made for this thread.
            let grid = unsafe { Arc::from_raw(grid.cast::<Grid>()) };
            grid.work::<W>();
            ptr::null_mut()
        }
        let take_core =
            || self.idle_cores.fetch_update(Relaxed, Relaxed, |idle| idle.checked_sub(1));
        for _ in (0..2).take_while(|_| self.next.load(Relaxed) < self.count && take_core().is_ok())
        {
            let grid = Arc::into_raw(Arc::clone(self)).cast_mut();
            if !cores::spawn(worker::<W>, grid.cast()) {
                // SAFETY: no thread has taken over the reference.
                drop(unsafe { Arc::from_raw(grid) });
            }
        }
    }
}

/// Device code must not see the program's rounding mode or traps, nor change its exception flags.
fn with_default_rounding<T>(work: impl FnOnce() -> T) -> T {
    unsafe extern "C" {
        fn fegetenv(environment: *mut [u64; 8]) -> c_int;
        fn fesetenv(environment: *const [u64; 8]) -> c_int;
    }
    const FE_DFL_ENV: *const [u64; 8] = usize::MAX as _;
    let mut saved = [0; 8];
    // SAFETY: `fenv_t` is smaller than this array, and Rust code expects the default environment.
    unsafe {
        fegetenv(&raw mut saved);
        fesetenv(FE_DFL_ENV);
        let result = work();
        fesetenv(&raw const saved);
        result
    }
}
