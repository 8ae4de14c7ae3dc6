//! Threads that help to copy host memory, since one core cannot keep a GPU's link or the memory
//! bus busy.
//!
//! They call no GPU driver and hold nothing while idle, so exit need not stop them. The thread that
//! asks for a copy does whatever part none of them has taken, and so never waits for one that has
//! yet to start.

use std::ffi::c_void;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use plugin_abi::{Address, Direction, Transfer};

use super::copy_on_host;
use crate::base::config::CONFIG;
use crate::base::span::Span;
use crate::base::sync::{AtomicBool, AtomicU32, AtomicUsize, Backoff, Ordering, process, spawn};

/// Threads for one copy, counting the one that asks. About this many cores saturate PCIe 5.
const USUAL_THREADS: usize = 8;
const MAX_THREADS: usize = 64;
/// The bytes that a thread copies at a time.
const GRAIN: usize = 64 << 10;
/// While a huge page is left for every thread, each copies a whole one at a time. A CPU device gives
/// new memory huge pages only where one copy fills them.
const HUGE_PAGE: usize = 2 << 20;
/// A copy thread stays awake this long, which covers the gaps within a construct.
const LINGER: Duration = Duration::from_micros(200);
/// The threads end after this long without work, or they would keep alive a process whose own threads
/// have all ended.
const LONGEST_IDLE: Duration = Duration::from_secs(1);

/// The process that has the copy threads. A child of `fork` has none, and must not touch their lock.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// Raised when copy threads are started and when they are told to end, so it is odd while there are any.
/// Each copy thread serves for as long as this keeps the value that it was started with.
static GENERATION: AtomicUsize = AtomicUsize::new(0);
static JOBS: Mutex<Vec<Arc<Job>>> = Mutex::new(Vec::new());
/// Counts the jobs that were ever added. It changes only under the lock.
static POSTED: AtomicUsize = AtomicUsize::new(0);
/// The number of copy threads, plus one for the thread that asks. Set when they are started.
static THREADS: AtomicUsize = AtomicUsize::new(1);
static WAKE: Condvar = Condvar::new();
static NEVER_SHARE: AtomicBool = AtomicBool::new(false);

/// Copies one part, given its offset and its size.
type CopyPart<'a> = dyn Fn(usize, usize) + Sync + 'a;

struct Job {
    /// Valid until `copied` reaches `size`.
    copy_part: &'static CopyPart<'static>,
    /// One side of the copy. It is split into parts at aligned addresses.
    span: Span,
    taken: AtomicUsize,
    copied: AtomicUsize,
}

impl Job {
    fn help(&self) {
        let mut size = 0;
        while let Ok(offset) =
            self.taken.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |taken| {
                size = self.part_at(taken);
                (size > 0).then_some(taken + size)
            })
        {
            (self.copy_part)(offset, size);
            self.copied.fetch_add(size, Ordering::Release);
        }
    }

    fn part_at(&self, offset: usize) -> usize {
        let left = self.span.size() - offset;
        let is_much = left > THREADS.load(Ordering::Relaxed) * HUGE_PAGE;
        let grain = if is_much { HUGE_PAGE } else { GRAIN };
        left.min(grain - (self.span.start + offset) % grain)
    }
}

fn jobs() -> MutexGuard<'static, Vec<Arc<Job>>> {
    JOBS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns when the bytes have been copied.
///
/// # Safety
/// Both sides are valid host memory.
pub unsafe fn copy(destination: Address, source: Address, size: usize) {
    share(Span::new(destination, size), &|offset, size| {
        let part = Transfer::linear(Direction::ToHost, destination + offset, source + offset, size);
        // SAFETY: the caller's promise.
        unsafe { copy_on_host(&part) };
    });
}

/// Returns when `copy_part`, which must not panic, has been called for every byte of `span`.
pub fn share(span: Span, copy_part: &CopyPart) {
    let size = span.size();
    if !are_started() {
        return copy_part(0, size);
    }
    // SAFETY: a copy thread calls it only for a part that is not yet counted as copied.
    let copy_part = unsafe { std::mem::transmute::<&CopyPart, &'static CopyPart>(copy_part) };
    let job = Arc::new(Job { copy_part, span, taken: 0.into(), copied: 0.into() });
    let mut list = jobs();
    list.push(job.clone());
    POSTED.fetch_add(1, Ordering::Relaxed);
    drop(list);
    WAKE.notify_all();
    job.help();
    jobs().retain(|other| !Arc::ptr_eq(other, &job));
    Backoff::default().wait_up_to(u32::MAX, || job.copied.load(Ordering::Acquire) >= size);
}

/// From now on, each copy is made whole by the thread that asks for it.
pub fn never_share_copies() {
    NEVER_SHARE.store(true, Ordering::Relaxed);
}

fn are_started() -> bool {
    if NEVER_SHARE.load(Ordering::Relaxed) {
        return false;
    }
    let process = process();
    let claimed = OWNER.compare_exchange(0, process, Ordering::Relaxed, Ordering::Relaxed);
    if claimed.is_err_and(|owner| owner != process) {
        return false;
    }
    let previous = GENERATION.fetch_or(1, Ordering::Relaxed);
    if previous & 1 == 0 {
        // If it fails, copies are only slower.
        spawn(start_all, ptr::without_provenance_mut(previous | 1));
    }
    true
}

/// Starts the copy threads, which inherit its name and processors, and ends.
extern "C" fn start_all(generation: *mut c_void) -> *mut c_void {
    settle_thread(c"offload-copy");
    let usual = || thread::available_parallelism().map_or(1, usize::from).min(USUAL_THREADS);
    let threads = CONFIG.copy_threads.map_or_else(usual, |threads| threads as usize);
    let threads = threads.clamp(1, MAX_THREADS);
    THREADS.store(threads, Ordering::Relaxed);
    (1..threads).for_each(|_| _ = spawn(serve, generation));
    ptr::null_mut()
}

/// Names a new thread of the runtime, and frees it from the one core that its maker may be bound to.
pub fn settle_thread(name: &std::ffi::CStr) {
    // SAFETY: both calls affect this thread alone, and read only what they are given.
    unsafe {
        libc::prctl(libc::PR_SET_NAME, name.as_ptr());
        let set = plugin_abi::processors::of_process();
        libc::sched_setaffinity(0, size_of_val(set), set);
    }
}

extern "C" fn serve(generation: *mut c_void) -> *mut c_void {
    let generation = generation.addr();
    while GENERATION.load(Ordering::Relaxed) == generation {
        let list = jobs();
        let seen = POSTED.load(Ordering::Relaxed);
        let open =
            list.iter().find(|job| job.taken.load(Ordering::Relaxed) < job.span.size()).cloned();
        drop(list);
        match open {
            Some(job) => job.help(),
            None if wait_for_a_job_after(seen) => {}
            None => {
                _ = GENERATION.compare_exchange(
                    generation,
                    generation + 1,
                    Ordering::Relaxed,
                    Ordering::Relaxed,
                )
            }
        }
    }
    ptr::null_mut()
}

/// Returns whether a job was added in time. `seen` is an earlier value of [`POSTED`].
fn wait_for_a_job_after(seen: usize) -> bool {
    let is_idle = || POSTED.load(Ordering::Relaxed) == seen;
    let start = Instant::now();
    while is_idle() && start.elapsed() < LINGER {
        thread::yield_now();
    }
    if is_idle() {
        drop(WAKE.wait_timeout_while(jobs(), LONGEST_IDLE, |_| is_idle()));
    }
    !is_idle()
}
