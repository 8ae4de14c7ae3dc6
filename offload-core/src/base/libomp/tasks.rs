//! Tasks that the runtime makes, and questions about the running one.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::global_thread;
use crate::base::source::Ident;

/// libomp's `kmp_depend_info`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dependence {
    address: usize,
    size: usize,
    flags: u8,
}

impl Dependence {
    /// Whether this orders its task after an earlier one that has the other.
    pub(super) fn follows(&self, earlier: &Self) -> bool {
        const OUT: u8 = 0x2;
        self.address == earlier.address && (self.flags | earlier.flags) & OUT != 0
    }
}

/// libomp's `kmp_task_t`.
#[repr(C)]
pub(super) struct Task {
    pub shared: *mut c_void,
    pub entry: usize,
    _libomps: [usize; 3],
}

pub(super) type Entry = unsafe extern "C" fn(thread: i32, task: *mut Task) -> i32;

super::import! {
    pub fn __kmpc_omp_task_alloc(
        ident: Option<&Ident>,
        thread: i32,
        flags: i32,
        size: usize,
        shared_size: usize,
        entry: Option<Entry>,
    ) -> *mut Task;
    fn __kmpc_omp_task_begin_if0(ident: Option<&Ident>, thread: i32, task: *mut Task);
    fn __kmpc_omp_task_complete_if0(ident: Option<&Ident>, thread: i32, task: *mut Task);
    fn __kmpc_taskgroup(ident: Option<&Ident>, thread: i32);
    fn __kmpc_end_taskgroup(ident: Option<&Ident>, thread: i32);
    fn __kmpc_set_thread_limit(ident: Option<&Ident>, thread: i32, limit: i32);
    fn __kmpc_omp_has_task_team(thread: i32) -> bool;
    fn __kmpc_omp_get_target_async_handle_ptr(thread: i32) -> *const c_void;
}

/// Tells the calling thread's task from every other that exists.
pub fn current_task() -> *const c_void {
    // SAFETY: the thread's number is libomp's. The result lies in the task's own descriptor.
    unsafe { __kmpc_omp_get_target_async_handle_ptr(global_thread()) }
}

/// The calling thread's task until it is dropped, which waits for all the tasks made within it.
pub struct UndeferredTask {
    thread: i32,
    task: *mut Task,
}

impl UndeferredTask {
    const TIED: i32 = 1;

    pub fn begin() -> Self {
        Self::with_flags(Self::TIED)
    }

    fn with_flags(flags: i32) -> Self {
        let thread = global_thread();
        // SAFETY: these are the calls that a compiler makes for `task if(0)` and `taskgroup`.
        unsafe {
            let task = __kmpc_omp_task_alloc(None, thread, flags, size_of::<Task>(), 0, None);
            __kmpc_omp_task_begin_if0(None, thread, task);
            __kmpc_taskgroup(None, thread);
            Self { thread, task }
        }
    }

    /// Whether its team has had tasks that did not finish at once, such as `nowait` regions.
    pub fn has_deferred_company(&self) -> bool {
        // SAFETY: as above.
        unsafe { __kmpc_omp_has_task_team(self.thread) }
    }

    /// Called on a thread that has left a parallel region, which gives it back the queues of any
    /// such tasks. A libomp that was built with assertions then aborts at a barrier, unless a task
    /// that could be deferred has been made since the last one.
    pub fn prepare_for_barrier(&self) {
        const DETACHABLE: i32 = 0x40;
        if self.has_deferred_company() {
            drop(Self::with_flags(Self::TIED | DETACHABLE));
        }
    }
}

impl Drop for UndeferredTask {
    fn drop(&mut self) {
        // SAFETY: this is the thread that began them, as the type cannot be sent.
        unsafe {
            __kmpc_end_taskgroup(None, self.thread);
            __kmpc_omp_task_complete_if0(None, self.thread, self.task);
        }
    }
}

/// Acts on the current task as a `thread_limit` clause on `target` does.
pub fn limit_threads(limit: i32) {
    // SAFETY: the thread's number is libomp's.
    unsafe { __kmpc_set_thread_limit(None, super::global_thread(), limit) }
}

/// An OMPT tool's data for the task that generated the calling one, whose data is `own`.
///
/// libomp has no call for this. But each task's descriptor starts on a cache line, has the address of
/// its parent's descriptor as its fourth word, and holds the tool's data at an offset that depends on
/// the release. A new child's descriptor, which lies just below its `kmp_task_t`, gives that offset away.
///
/// # Safety
/// `own` is what `ompt_get_task_data` gives now.
pub unsafe fn parent_data(own: *mut u64) -> Option<*mut u64> {
    const CACHE_LINE: usize = 64;
    const PARENT: usize = 3 * size_of::<usize>();
    const LARGEST_DESCRIPTOR: usize = 1024;
    static OFFSET: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: it is given descriptors of libomp's, or lines that lie within one.
    let parent_of = |descriptor: usize| unsafe { *((descriptor + PARENT) as *const usize) };
    if OFFSET.load(Relaxed) == 0 {
        let child = UndeferredTask::begin();
        let lines = (CACHE_LINE..=LARGEST_DESCRIPTOR).step_by(CACHE_LINE);
        let offset = lines.into_iter().find_map(|size| {
            let parent = parent_of(child.task as usize - size);
            let offset = (own as usize).checked_sub(parent)?;
            (parent.is_multiple_of(CACHE_LINE) && (PARENT..size).contains(&offset))
                .then_some(offset)
        });
        OFFSET.store(offset?, Relaxed);
    }
    let offset = OFFSET.load(Relaxed);
    let parent = parent_of(own as usize - offset);
    (parent != 0).then(|| (parent + offset) as *mut u64)
}
