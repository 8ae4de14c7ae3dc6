//! Lets libomp's helper threads sleep while they have nothing to do, and wakes them cheaply.
//!
//! libomp posts a semaphore for each task that it hands to the helpers. They wait for it only while no
//! such task is unfinished. At other times they spin, so one long kernel would keep seven cores busy.
//! Three of libomp's calls are redirected to change that:
//!
//! - `sched_yield`, which a spinning helper calls. It gets a short time to search for a task, and then
//!   sleeps. Some tasks come without a post, so that sleep has a limit.
//! - `sem_wait`. One helper at a time first spins briefly, since a program mostly makes tasks in runs.
//! - `sem_post`. If a helper is searching or spinning, the task is left to it, which saves a system
//!   call. Otherwise one helper is woken. Posts beyond one for each helper are dropped.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use rustix::thread::futex;

use super::helper_team::{self, Helper};
use crate::base::loader;
use crate::base::sync::unmodelled::AtomicU8;

/// How long an idle helper looks for a task before it sleeps.
const SEARCH: Duration = Duration::from_micros(20);
/// A helper sleeps for this part of the time since it last had work, which bounds the delay it causes.
const SLEEP_SHARE: u32 = 8;
const LONGEST_IDLE_SLEEP: Duration = Duration::from_millis(10);

/// The states of [`SEARCHER`].
const NOBODY: u8 = 0;
const SEARCHING: u8 = 1;
const POSTED: u8 = 2;

/// The one helper to which the next post is left.
static SEARCHER: AtomicU8 = AtomicU8::new(NOBODY);
/// The helpers that sleep without a task, and those that sleep with an unfinished one.
static IDLE: Sleepers = Sleepers::new();
static RESTING: Sleepers = Sleepers::new();
/// libomp is shutting the helpers down.
static IS_ENDING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_IN_TASK: Cell<bool> = const { Cell::new(false) };
    /// When this helper was first seen without work since it last had some.
    static IDLE_SINCE: Cell<Option<Instant>> = const { Cell::new(None) };
    static OWN_SEARCH: Cell<Option<Search>> = const { Cell::new(None) };
}

struct Sleepers {
    count: AtomicU32,
    /// Changes when they are to wake.
    calls: AtomicU32,
}

impl Sleepers {
    const fn new() -> Self {
        Self { count: AtomicU32::new(0), calls: AtomicU32::new(0) }
    }

    /// Returns at once if there has been a call since `calls` had that value.
    fn sleep(&self, calls: u32, length: Duration) {
        self.count.fetch_add(1, SeqCst);
        let _ =
            futex::wait(&self.calls, futex::Flags::PRIVATE, calls, length.try_into().ok().as_ref());
        self.count.fetch_sub(1, SeqCst);
    }

    /// Returns whether any woke.
    fn wake(&self, most: u32) -> bool {
        self.calls.fetch_add(1, SeqCst);
        self.count.load(SeqCst) > 0
            && futex::wake(&self.calls, futex::Flags::PRIVATE, most).is_ok_and(|woken| woken > 0)
    }
}

#[derive(Clone, Copy)]
struct Search {
    start: Instant,
    calls: u32,
    /// This helper is the [`SEARCHER`].
    takes_posts: bool,
}

impl Search {
    fn begin() -> Self {
        let takes_posts = SEARCHER.compare_exchange(NOBODY, SEARCHING, SeqCst, SeqCst).is_ok();
        Self { start: Instant::now(), calls: IDLE.calls.load(SeqCst), takes_posts }
    }

    /// Returns whether a helper is searching, and so will find the task.
    fn leave_post() -> bool {
        SEARCHER.compare_exchange(SEARCHING, POSTED, SeqCst, SeqCst).is_ok()
    }

    /// Returns whether a post was left to this helper.
    fn end(self) -> bool {
        self.takes_posts && SEARCHER.swap(NOBODY, SeqCst) == POSTED
    }
}

pub fn let_helpers_sleep() {
    // SAFETY: each has the signature of the function that it replaces. libomp has no other semaphore,
    // and looks for tasks again after each wait.
    unsafe {
        loader::redirect_in(super::address(), c"sem_post", post as _);
        loader::redirect_in(super::address(), c"sem_wait", wait as _);
        loader::redirect_in(super::address(), c"sched_yield", give_way as _);
    }
}

/// Runs a task's code, in which a spinning thread is not an idle one.
pub fn in_task<T>(code: impl FnOnce() -> T) -> T {
    OWN_SEARCH.take().map(Search::end);
    let was_in_task = IS_IN_TASK.replace(true);
    let result = code();
    IS_IN_TASK.set(was_in_task);
    result
}

/// Called when the calling helper has started or finished a task.
pub fn note_progress() {
    IDLE_SINCE.set(None);
}

fn sleep_length(longest: Duration) -> Duration {
    let now = Instant::now();
    let since = IDLE_SINCE.get().unwrap_or(now);
    IDLE_SINCE.set(Some(since));
    ((now - since) / SLEEP_SHARE).min(longest)
}

/// Pauses a helper that holds a task and has found it unfinished.
pub fn rest(longest: Duration) {
    match sleep_length(longest) {
        length if length < SEARCH => std::thread::yield_now(),
        length => RESTING.sleep(RESTING.calls.load(SeqCst), length),
    }
}

unsafe extern "C" fn post(semaphore: *mut libc::sem_t) -> c_int {
    const ALL: u32 = i32::MAX as u32;
    match helper_team::current() {
        // It posts only to end the others, and each of them needs its post.
        Some(Helper::First) => {
            IS_ENDING.store(true, SeqCst);
            IDLE.wake(ALL);
            // SAFETY: this is the call that libomp made.
            return unsafe { libc::sem_post(semaphore) };
        }
        // No helper is free, so the new task has to be found by one that holds another.
        None if helper_team::are_all_taken() => drop(RESTING.wake(ALL)),
        _ => {}
    }
    if Search::leave_post() || IDLE.wake(1) {
        return 0;
    }
    let mut posts = 0;
    // SAFETY: the semaphore is libomp's.
    unsafe {
        libc::sem_getvalue(semaphore, &raw mut posts);
        if helper_team::workers().is_none_or(|workers| posts < workers as c_int) {
            libc::sem_post(semaphore)
        } else {
            0
        }
    }
}

unsafe extern "C" fn wait(semaphore: *mut libc::sem_t) -> c_int {
    let search = OWN_SEARCH.take().unwrap_or_else(Search::begin);
    while search.takes_posts && SEARCHER.load(SeqCst) != POSTED && search.start.elapsed() < SEARCH {
        std::hint::spin_loop();
    }
    // SAFETY: this is the call that libomp made.
    if search.end() { 0 } else { unsafe { libc::sem_wait(semaphore) } }
}

extern "C" fn give_way() -> c_int {
    if IS_IN_TASK.get() || IS_ENDING.load(SeqCst) || !helper_team::is_on_helper() {
        std::thread::yield_now();
        return 0;
    }
    let search = OWN_SEARCH.take().unwrap_or_else(Search::begin);
    if search.start.elapsed() < SEARCH {
        OWN_SEARCH.set(Some(search));
    } else if !search.end() {
        IDLE.sleep(search.calls, sleep_length(LONGEST_IDLE_SLEEP));
    }
    0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::sync::weak::{self, Guarded};

    #[test]
    fn a_post_that_is_left_to_a_helper_reaches_it_with_the_task() {
        weak::check(|| {
            let (search, task) = (Search::begin(), Guarded::new());
            let poster = weak::spawn(|| {
                task.write();
                Search::leave_post()
            });
            let is_posted = search.end();
            if is_posted {
                task.write();
            }
            assert_eq!(poster.join().unwrap(), is_posted);
        });
    }
}
