//! Target tasks, in which libomp's helper threads run `nowait` constructs.
//!
//! A task that only submits work to a device stays unfinished until that work is done:
//!
//! 1. A binary's calls that make target tasks are redirected here, and each task gets [`run`] as its
//!    code. So a construct can tell whether it is the whole body of such a task ([`TargetTask`]).
//! 2. The construct submits its work, and leaves a [`Pending`] in the task's handle.
//! 3. libomp queues a task that has a handle again. Each time that a helper takes it, libomp calls
//!    `__tgt_target_nowait_query`, which comes to [`query`].
//! 4. While there are more helpers than unfinished tasks, the query stays until the work is done,
//!    polling at growing intervals. Otherwise it polls once and returns, so that new tasks get their
//!    turn, and the helper rests after each round of the unfinished tasks.
//! 5. The query that finds the work done completes the construct and clears the handle. libomp then
//!    finishes the task, and releases those that depend on it.

mod last_wait;

use std::cell::Cell;
use std::ffi::c_void;
use std::time::Duration;

use anyhow::Result;

pub use self::last_wait::are_unfinished;
use self::last_wait::omp_get_cancellation;
use super::tasks::{__kmpc_omp_task_alloc, Dependence, Entry, Task, current_task};
use super::{chains, global_thread, helper_team, helpers, idle};
use crate::base::source::{Ident, Location};
use crate::base::sync::Once;
use crate::base::{loader, shutdown};

/// In a task's flags: it has private objects to destroy, which libomp would do after every query.
const HAS_DESTRUCTORS: i32 = 0x8;
/// libomp's `merged_if0`: the thread that finds the task's dependences met runs it, and does not queue it.
const AT_ONCE: i32 = 0x4;

/// A helper that holds an unfinished task rests this long at most.
const LONGEST_REST: Duration = Duration::from_millis(2);
/// A helper rests this much longer for each unfinished task, so that polling them all stays a small load.
const REST_PER_TASK: Duration = Duration::from_micros(30);

super::import! {
    fn __kmpc_omp_target_task_alloc(
        ident: Option<&Ident>,
        thread: i32,
        flags: i32,
        size: usize,
        shared_size: usize,
        entry: Entry,
        device: i64,
    ) -> *mut Task;
    fn __kmpc_omp_task_with_deps(
        ident: Option<&Ident>,
        thread: i32,
        task: *mut Task,
        count: i32,
        list: *mut Dependence,
        unaliased_count: i32,
        unaliased: *mut Dependence,
    ) -> i32;
}

/// What the runtime knows of a target task. It lies just below the task's shared variables.
#[repr(C)]
#[derive(Clone, Copy)]
struct Header {
    entry: Entry,
    has_destructors: bool,
    is_in_chain: bool,
    /// [`last_wait`] has counted it.
    is_counted: bool,
}

/// Says whether an observer needs each task to run as early as it can, and not on a helper.
pub static RUN_AT_ONCE: Once<fn() -> bool> = Once::new();

thread_local! {
    /// The task whose code this thread has started, until its construct takes it.
    static STARTED: Cell<Option<TargetTask>> = const { Cell::new(None) };
    /// Whether the task that this helper started last is in a chain.
    static IS_IN_CHAIN: Cell<bool> = const { Cell::new(false) };
    /// The queries in which this helper has found unfinished work since it last rested.
    static MISSES: Cell<u32> = const { Cell::new(0) };
}

/// Called for each binary that may make target tasks, with a static address in it.
pub fn watch(binary: usize) {
    // SAFETY: each ends by making the call that it replaces.
    unsafe {
        loader::redirect_in(binary, c"__kmpc_omp_target_task_alloc", allocate as _);
        loader::redirect_in(binary, c"__kmpc_omp_task_with_deps", submit as _);
    }
}

/// libomp looks the function up only once, which may have been before the runtime was loaded.
fn libomp_can_query() -> bool {
    unsafe extern "C" {
        fn __tgt_target_nowait_query(handle: &mut *mut c_void);
    }
    static HAS_FOUND_IT: Once<bool> = Once::new();
    let function = __tgt_target_nowait_query as *const () as usize;
    *HAS_FOUND_IT.get_or_load(|| loader::has_stored(super::address(), function))
}

/// # Safety
/// The task came from [`allocate`].
unsafe fn header_of(task: *mut Task) -> *mut Header {
    // SAFETY: the caller's promise.
    unsafe { (*task).shared.cast::<Header>().sub(1) }
}

unsafe extern "C" fn allocate(
    ident: Option<&Ident>,
    thread: i32,
    flags: i32,
    size: usize,
    shared_size: usize,
    entry: Entry,
    device: i64,
) -> *mut Task {
    // Helpers run the task, so this thread may never call the runtime.
    shutdown::note_thread();
    super::renew_helper_guard();
    let runs_at_once = RUN_AT_ONCE.get().is_some_and(|ask| ask());
    let (has_destructors, is_counted) = (flags & HAS_DESTRUCTORS != 0, last_wait::count_task());
    let header = Header { entry, has_destructors, is_in_chain: false, is_counted };
    let shared_size = shared_size + size_of::<Header>();
    // SAFETY: libomp returns a task with room of the sizes asked for, or ends the program. The caller
    // finds its own room through the field.
    unsafe {
        let task = match runs_at_once {
            true => {
                __kmpc_omp_task_alloc(ident, thread, flags | AT_ONCE, size, shared_size, Some(run))
            }
            false => {
                __kmpc_omp_target_task_alloc(ident, thread, flags, size, shared_size, run, device)
            }
        };
        (*task).shared = (*task).shared.byte_add(size_of::<Header>());
        header_of(task).write(header);
        task
    }
}

/// Any task that has dependences comes here.
unsafe extern "C" fn submit(
    ident: Option<&Ident>,
    thread: i32,
    task: *mut Task,
    count: i32,
    list: *mut Dependence,
    unaliased_count: i32,
    unaliased: *mut Dependence,
) -> i32 {
    // SAFETY: these are a compiler's arguments, and only `allocate` makes a task with that code.
    unsafe {
        if (*task).entry == run as Entry as usize && count > 0 {
            let is_in_chain = chains::continues(std::slice::from_raw_parts(list, count as usize));
            (&raw mut (*header_of(task)).is_in_chain).write(is_in_chain);
        }
        __kmpc_omp_task_with_deps(ident, thread, task, count, list, unaliased_count, unaliased)
    }
}

unsafe extern "C" fn run(thread: i32, task: *mut Task) -> i32 {
    // SAFETY: only `allocate` makes a task with this code.
    let Header { entry, has_destructors, is_in_chain, is_counted } =
        unsafe { header_of(task).read() };
    // SAFETY: this is the call that libomp would have made.
    let code = || unsafe { entry(thread, task) };
    if !helper_team::begin_task(thread) {
        is_counted.then(last_wait::end_task);
        return code();
    }
    let handle = current_task().cast_mut().cast();
    let outer = STARTED.replace(Some(TargetTask { handle, has_destructors, is_counted }));
    IS_IN_CHAIN.set(is_in_chain);
    let status = idle::in_task(code);
    idle::note_progress();
    // SAFETY: the handle lies in libomp's record of the running task.
    if unsafe { (*handle).is_null() } {
        helper_team::end_task();
        is_counted.then(last_wait::end_task);
    }
    STARTED.set(outer);
    status
}

/// For a `nowait` construct that is starting: whether its task depends on the one before it, as did the
/// tasks before that.
pub fn is_in_chain() -> bool {
    IS_IN_CHAIN.get()
}

/// Makes `work`, which must not panic, a deferred child of the calling task. libomp reorders and
/// merges the dependences.
pub fn spawn_target_task<F: FnOnce() + Send + 'static>(dependences: &mut [Dependence], work: F) {
    unsafe extern "C" fn call<F: FnOnce()>(_thread: i32, task: *mut Task) -> i32 {
        // SAFETY: the pointer was written below, and a task's code runs once.
        unsafe { Box::from_raw((*task).shared.cast::<*mut F>().read())() };
        0
    }
    // This comes first, since it starts libomp again after a hard pause.
    let thread = global_thread();
    helpers::keep_helpers();
    let (count, list) = (dependences.len() as i32, dependences.as_mut_ptr());
    // SAFETY: the task has room for one shared pointer.
    unsafe {
        let task = allocate(None, thread, 0, size_of::<Task>(), size_of::<*mut F>(), call::<F>, -1);
        (*task).shared.cast::<*mut F>().write(Box::into_raw(Box::new(work)));
        __kmpc_omp_task_with_deps(None, thread, task, count, list, 0, std::ptr::null_mut());
    }
}

/// The task that a helper is running, whose whole body is the calling construct or routine.
#[derive(Clone, Copy)]
pub struct TargetTask {
    handle: *mut *mut Pending,
    is_counted: bool,
    has_destructors: bool,
}

/// What is left to do of a target task whose code has returned.
struct Pending {
    location: Option<Location>,
    complete_if_done: Box<dyn FnMut() -> Result<bool> + Send>,
    is_counted: bool,
}

impl TargetTask {
    pub fn take() -> Option<Self> {
        STARTED.take().filter(|task| task.handle.cast_const().cast() == current_task())
    }

    /// Whether [`Self::leave`] may be called. libomp queues a cancelled task that has a handle for
    /// ever, and never queries it.
    pub fn can_stay_unfinished(&self) -> bool {
        !self.has_destructors && libomp_can_query() && omp_get_cancellation() == 0
    }

    /// `complete_if_done` completes the construct if its work is done, and returns whether it was.
    pub fn leave(
        self,
        location: Option<Location>,
        complete_if_done: Box<dyn FnMut() -> Result<bool> + Send>,
    ) {
        let pending = Pending { location, complete_if_done, is_counted: self.is_counted };
        // SAFETY: the task is still running, as this value cannot leave its thread.
        unsafe { *self.handle = Box::into_raw(Box::new(pending)) };
    }
}

/// The place of the construct that left this handle.
///
/// # Safety
/// libomp has passed the handle to `__tgt_target_nowait_query`.
pub unsafe fn location_of(handle: &*mut c_void) -> Option<Location> {
    // SAFETY: the caller's promise.
    unsafe { handle.cast::<Pending>().as_ref() }?.location
}

/// # Safety
/// As for [`location_of`].
pub unsafe fn query(handle: &mut *mut c_void) -> Result<()> {
    // SAFETY: `TargetTask::leave` stored a box there, and one thread at a time has the task.
    let Some(pending) = (unsafe { handle.cast::<Pending>().as_mut() }) else { return Ok(()) };
    shutdown::note_thread();
    idle::in_task(|| {
        while !(pending.complete_if_done)()? {
            if helper_team::are_all_taken() {
                rest_after_round();
                return Ok(());
            }
            idle::rest(LONGEST_REST);
        }
        pending.is_counted.then(last_wait::end_task);
        // SAFETY: as above, and libomp does not query a task again whose handle is null.
        drop(unsafe { Box::from_raw(pending) });
        *handle = std::ptr::null_mut();
        helper_team::end_task();
        idle::note_progress();
        Ok(())
    })
}

/// The helpers share a round between them, but not evenly, so each does half of one.
fn rest_after_round() {
    let (misses, tasks) = (MISSES.get() + 1, helper_team::unfinished_tasks());
    MISSES.set(if 2 * misses < tasks { misses } else { 0 });
    if MISSES.get() == 0 {
        idle::rest(LONGEST_REST + REST_PER_TASK * tasks);
    }
}
