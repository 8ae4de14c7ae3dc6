//! Follows how the program waits for its `nowait` constructs, as an OMPT tool of libomp's.
//!
//! Under the checker such a construct runs as early as it may. It then gets an id, which stays
//! *unfinished* until the program's own synchronisation says that the construct is over:
//!
//! 1. A task *knows* the ids that are ordered before it: its own, those that its parent knew when it
//!    was made, and those that the tasks on which it depends knew at their end.
//! 2. At its end, a task adds what it knows to each [`Join`] through which it can be waited for: its
//!    parent's children, its task group, its team's next barrier, and its dependences.
//! 3. A wait on a join *finishes* those ids, for all threads. The waiting task may tell others by
//!    means that cannot be seen here, such as an atomic flag. So may a task that runs host code, which
//!    therefore finishes the ids on which it depends.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::mem::{take, transmute};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use offload_formats::observer::ROption;
use rangemap::RangeSet;

use crate::{call_next, listeners, lock};

type Ids = RangeSet<u64>;
/// What the tasks that one wait covers have known at their ends.
type Join = Arc<Mutex<Ids>>;

/// How many separate runs of ids a task or a join keeps.
const MOST_RUNS: usize = 32;

static UNFINISHED: LazyLock<Mutex<Ids>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Task {
    known: Ids,
    /// The joins to which it adds at its end.
    joins: Vec<Join>,
    /// The dependences for which it is to wait: before it starts, or in a `taskwait`.
    awaited: Vec<Join>,
    children: Option<Join>,
    /// The task groups that it is in, innermost last.
    groups: Vec<Join>,
    /// Its team's next barrier, and the one after that, at which a quicker thread may already be.
    barriers: [Join; 2],
    /// For each address in its children's `depend` clauses: those that only read it, and the others.
    /// `omp_all_memory` is at zero.
    dependences: BTreeMap<usize, [Join; 2]>,
    /// The program asked for it to be run at once.
    is_included: bool,
    /// It runs a `nowait` construct or an `_async` routine, and none of the program's host code.
    is_target: bool,
}

impl Task {
    fn child(&self) -> Self {
        Self { known: self.known.clone(), barriers: self.barriers.clone(), ..Self::default() }
    }
}

/// Adds ids to a set. Two chains of tasks take ids in turn, so that each task would have to copy a run
/// for every task before it. The oldest gaps are filled instead, which can only hide a race.
fn add(ids: &mut Ids, more: &Ids) {
    ids.extend(more.iter().cloned());
    let joined = ids.len().checked_sub(MOST_RUNS).and_then(|extra| ids.iter().nth(extra));
    if let Some((first, last)) = ids.first().zip(joined) {
        ids.insert(first.start..last.end);
    }
}

fn finish(join: &Join) {
    let mut finished = Vec::new();
    // Both locks are held, so that a second thread at a barrier cannot go on too early.
    let mut ids = lock(join);
    if !ids.is_empty() {
        let mut unfinished = lock(&UNFINISHED);
        for run in take(&mut *ids) {
            let parts = unfinished.overlapping(&run);
            finished.extend(parts.map(|it| it.start.max(run.start)..it.end.min(run.end)));
        }
        finished.iter().for_each(|ids| unfinished.remove(ids.clone()));
    }
    drop(ids);
    for ids in finished {
        listeners().inspect(|listeners| (listeners.finished)(ids.start, ids.end));
    }
}

pub extern "C" fn begin_deferred() -> ROption<u64> {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let begin = |task: &mut Task| {
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        lock(&UNFINISHED).insert(id..id + 1);
        task.known.insert(id..id + 1);
        id
    };
    let task = explicit(current_data()).filter(|task| !task.is_included);
    LIBOMP.get().map(|_| task.map_or(0, begin)).into()
}

pub extern "C" fn is_in_target_task() -> bool {
    explicit(current_data()).is_some_and(|task| task.is_target)
}

pub extern "C" fn next_unordered(from: u64) -> u64 {
    // It may be called in a signal handler, on a thread that libomp does not know.
    let task = explicit(current_data()).or_else(|| implicit_tasks()?.last_mut());
    let (unfinished, nothing, later) = (lock(&UNFINISHED), Ids::new(), from..u64::MAX);
    let known = task.map_or(&nothing, |task| &task.known);
    let first_unknown =
        |ids: &std::ops::Range<u64>| known.gaps(&(ids.start.max(from)..ids.end)).next();
    unfinished.overlapping(&later).find_map(first_unknown).map_or(0, |ids| ids.start)
}

/// An `ompt_data_t`. That of an explicit task holds a boxed [`Task`].
type Data = *mut *mut Task;

struct Libomp {
    get_task_info: unsafe extern "C" fn(c_int, usize, *mut Data, usize, usize, usize) -> c_int,
    /// Holds the thread's implicit tasks, innermost last. libomp aborts at a `taskwait` with
    /// dependences if it finds a tool's data in a worker's implicit task.
    key: libc::pthread_key_t,
}

static LIBOMP: OnceLock<Libomp> = OnceLock::new();

fn current_data() -> Data {
    let mut data = null_mut();
    // SAFETY: it stores only the pointer.
    LIBOMP.get().map(|libomp| unsafe { (libomp.get_task_info)(0, 0, &raw mut data, 0, 0, 0) });
    data
}

fn explicit(data: Data) -> Option<&'static mut Task> {
    // SAFETY: libomp passes null or valid data, and one thread at a time has a task.
    unsafe { data.as_ref()?.as_mut() }
}

fn take_explicit(data: Data) -> Option<Box<Task>> {
    // SAFETY: the data holds a box, and then no longer.
    explicit(data).map(|_| unsafe { Box::from_raw(data.replace(null_mut())) })
}

fn implicit_tasks() -> Option<&'static mut Vec<Task>> {
    // SAFETY: the value is null, or this thread's own list.
    unsafe { libc::pthread_getspecific(LIBOMP.get()?.key).cast::<Vec<Task>>().as_mut() }
}

/// The calling thread's list, which always has the thread's initial task.
fn own_implicit_tasks() -> &'static mut Vec<Task> {
    implicit_tasks().unwrap_or_else(|| {
        let tasks = Box::into_raw(Box::new(vec![Task::default()]));
        // SAFETY: the list lives until `end_thread`.
        unsafe {
            libc::pthread_setspecific(LIBOMP.wait().key, tasks.cast());
            &mut *tasks
        }
    })
}

fn task(data: Data) -> &'static mut Task {
    explicit(data).unwrap_or_else(|| own_implicit_tasks().last_mut().expect("the initial task"))
}

unsafe extern "C" fn end_thread(tasks: *mut c_void) {
    // SAFETY: glibc passes the key's value.
    let tasks = unsafe { Box::from_raw(tasks.cast::<Vec<Task>>()) };
    tasks.iter().flat_map(|task| &task.barriers).for_each(finish);
}

/// The main thread's tasks are complete before the first exit handler runs. So is the destructor of a
/// thread-local, which this registers without having one.
#[used]
#[unsafe(link_section = ".init_array")]
static FINISH_AT_EXIT: extern "C" fn() = {
    unsafe extern "C" {
        fn __cxa_thread_atexit_impl(call: extern "C" fn(usize), argument: usize, owner: *const ());
    }
    extern "C" fn at_exit(_: usize) {
        let initial = implicit_tasks().and_then(|tasks| tasks.first());
        initial.iter().flat_map(|task| &task.barriers).for_each(finish);
    }
    extern "C" fn register() {
        // SAFETY: the last argument is any address in this library.
        unsafe { __cxa_thread_atexit_impl(at_exit, 0, at_exit as _) };
    }
    register
};

const BEGIN: c_int = 1;

/// The parallel regions that are running, each with the number of implicit tasks that its encountering
/// thread had. A region's data holds only its key: around `teams`, libomp passes copies of data that
/// are out of date, and its beginnings and ends do not pair up.
static TEAMS: Mutex<BTreeMap<u64, (Task, usize)>> = Mutex::new(BTreeMap::new());

extern "C" fn parallel_begin(encountering: Data, _frame: usize, parallel: &mut u64) {
    let team = Task { known: task(encountering).known.clone(), ..Task::default() };
    static NEXT: AtomicU64 = AtomicU64::new(1);
    *parallel = NEXT.fetch_add(1, Ordering::Relaxed);
    lock(&TEAMS).insert(*parallel, (team, own_implicit_tasks().len()));
}

extern "C" fn parallel_end(parallel: Option<&u64>) {
    if let Some((team, depth)) = parallel.and_then(|key| lock(&TEAMS).remove(key)) {
        team.barriers.iter().for_each(finish);
        own_implicit_tasks().truncate(depth);
    }
}

extern "C" fn implicit_task(endpoint: c_int, parallel: Option<&u64>) {
    let tasks = own_implicit_tasks();
    if endpoint == BEGIN {
        tasks.extend(parallel.and_then(|key| Some(lock(&TEAMS).get(key)?.0.child())));
    } else if tasks.len() > 1 {
        tasks.pop();
    }
}

unsafe extern "C" fn task_create(encountering: Data, _frame: usize, new: Data, flags: c_int) {
    const EXPLICIT: c_int = 0x4;
    const FINAL: c_int = 0x2000_0000;
    /// Under the checker the runtime marks target tasks so, to have libomp run them at once.
    const MERGEABLE: c_int = 0x4000_0000;
    // The other kind stands for a `taskwait` with dependences.
    if flags & EXPLICIT != 0 {
        let parent = task(encountering);
        let mut child = parent.child();
        child.is_included = flags & FINAL != 0;
        child.is_target = flags & MERGEABLE != 0;
        child.groups.extend(parent.groups.last().cloned());
        child.joins =
            vec![parent.children.get_or_insert_default().clone(), child.barriers[0].clone()];
        child.joins.extend(parent.groups.last().cloned());
        // SAFETY: libomp passes the new task's data.
        unsafe { *new = Box::into_raw(Box::new(child)) };
    }
}

unsafe extern "C" fn dependences(new: Data, list: *const (usize, c_int), count: c_int) {
    const IN: c_int = 1;
    const OF_LOOPS: [c_int; 2] = [5, 6];
    const ALL_MEMORY: [c_int; 2] = [34, 35];
    let (parent, mut awaited, mut joins) = (task(current_data()), Vec::new(), Vec::new());
    for index in 0..count as usize {
        // SAFETY: libomp passes that many of `ompt_dependence_t`: an address and a kind.
        let (address, kind) = unsafe {
            let entry = list.add(index).cast::<usize>();
            (*entry, *entry.add(1).cast::<c_int>())
        };
        if OF_LOOPS.contains(&kind) {
            return;
        }
        let address = if ALL_MEMORY.contains(&kind) { 0 } else { address };
        // Sets of tasks that exclude each other count as writers, which orders too much but never
        // too little.
        let [readers, writers] = parent.dependences.entry(address).or_default().clone();
        joins.push(if kind == IN { readers.clone() } else { writers.clone() });
        awaited.extend([Some(writers), (kind != IN).then_some(readers)].into_iter().flatten());
        let others = parent.dependences.range(..=if address == 0 { usize::MAX } else { 0 });
        awaited.extend(others.flat_map(|(_, joins)| joins.clone()));
    }
    match explicit(new) {
        Some(child) => {
            child.awaited.extend(awaited);
            child.joins.extend(joins);
        }
        None => parent.awaited.extend(awaited),
    }
}

extern "C" fn task_schedule(prior: Data, status: c_int, next: Data) {
    const ENDS: [c_int; 3] = [1, 3, 4];
    const SWITCHES: [c_int; 2] = [2, 7];
    const TASKWAIT_COMPLETE: c_int = 8;
    if status == TASKWAIT_COMPLETE {
        take(&mut task(current_data()).awaited).iter().for_each(finish);
    } else if ENDS.contains(&status)
        && let Some(ended) = take_explicit(prior).filter(|ended| !ended.known.is_empty())
    {
        let known = {
            let unfinished = lock(&UNFINISHED);
            ended.known.into_iter().filter(|run| unfinished.overlaps(run)).collect()
        };
        ended.joins.iter().for_each(|join| add(&mut lock(join), &known));
    } else if SWITCHES.contains(&status)
        && let Some(started) = explicit(next)
    {
        for join in take(&mut started.awaited) {
            match started.is_target {
                true => add(&mut started.known, &lock(&join)),
                false => finish(&join),
            }
        }
    }
}

extern "C" fn sync_region(kind: c_int, endpoint: c_int, _parallel: Data, data: Data) {
    const TASKWAIT: c_int = 5;
    const TASKGROUP: c_int = 6;
    const REDUCTION: c_int = 7;
    let task = task(data);
    match (kind, endpoint) {
        (TASKGROUP, BEGIN) => task.groups.push(Join::default()),
        (REDUCTION, _) | (_, BEGIN) => {}
        (TASKGROUP, _) => task.groups.pop().iter().for_each(finish),
        (TASKWAIT, _) => {
            task.children.iter().for_each(finish);
            task.dependences.clear();
        }
        _ => {
            finish(&task.barriers[0]);
            task.barriers.swap(0, 1);
            task.dependences.clear();
        }
    }
}

type Lookup = unsafe extern "C" fn(name: *const c_char) -> *const c_void;

unsafe extern "C" fn initialise(lookup: Lookup) -> c_int {
    let callbacks = [
        (3, parallel_begin as *const ()),
        (4, parallel_end as _),
        (5, task_create as _),
        (6, task_schedule as _),
        (7, implicit_task as _),
        (18, dependences as _),
        (23, sync_region as _),
    ];
    // SAFETY: `omp-tools.h` gives these ids and types. Each callback leaves out its last parameters.
    unsafe {
        let find = |name: &CStr| lookup(name.as_ptr());
        let set: unsafe extern "C" fn(c_int, *const ()) = transmute(find(c"ompt_set_callback"));
        let mut key = 0;
        if libc::pthread_key_create(&raw mut key, Some(end_thread)) != 0 {
            return 0;
        }
        #[expect(clippy::missing_transmute_annotations)]
        LIBOMP
            .get_or_init(|| Libomp { get_task_info: transmute(find(c"ompt_get_task_info")), key });
        callbacks.into_iter().for_each(|(id, callback)| set(id, callback));
    }
    1
}

/// `ompt_start_tool_result_t`.
#[repr(C)]
struct Tool(unsafe extern "C" fn(Lookup) -> c_int, extern "C" fn(), AtomicU64);

/// libomp takes only one tool, so this gives way to any that the program has.
#[unsafe(no_mangle)]
unsafe extern "C" fn ompt_start_tool(version: c_uint, name: *const c_char) -> *const Tool {
    extern "C" fn finalise() {}
    static TOOL: Tool = Tool(initialise, finalise, AtomicU64::new(0));
    let other =
        call_next!(c"ompt_start_tool", fn(c_uint, *const c_char) -> *const Tool, version, name);
    let is_named = std::env::var_os("OMP_TOOL_LIBRARIES").is_some_and(|list| !list.is_empty());
    other.filter(|tool| !tool.is_null()).unwrap_or(if is_named { std::ptr::null() } else { &TOOL })
}
