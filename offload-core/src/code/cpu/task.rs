//! A kernel's initial task. To libomp it is an undeferred task: the ICVs that a kernel sets end with
//! it, and a `taskwait` sees only the kernel's own tasks.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null;

use super::Request;
use crate::base::libomp::{self, TaskIcvs, UndeferredTask};

thread_local! {
    static IDENTITY: Cell<*const c_void> = const { Cell::new(null()) };
}

/// The calling thread's task, until this is dropped.
pub struct InitialTask {
    task: UndeferredTask,
    /// libomp keeps this ICV with the thread.
    host_allocator: usize,
}

impl InitialTask {
    pub fn begin(request: Request) -> Self {
        libomp::correct_team_size();
        let task = UndeferredTask::begin();
        task.prepare_for_barrier();
        IDENTITY.set(libomp::current_task());
        let inherited = TaskIcvs::current();
        let initial = TaskIcvs::initial();
        if initial != inherited {
            initial.set();
            libomp::correct_team_size();
        }
        if request.thread_limit > 0 {
            libomp::limit_threads(request.thread_limit);
        }
        Self { task, host_allocator: inherited.allocator }
    }

    /// False if it inherits being final, or if a barrier in it could meet the host's deferred tasks.
    pub fn is_apart_from_host_tasks(&self) -> bool {
        libomp::omp_in_final() == 0 && !self.task.has_deferred_company()
    }

    pub fn is_current() -> bool {
        IDENTITY.get() == libomp::current_task()
    }
}

impl Drop for InitialTask {
    fn drop(&mut self) {
        IDENTITY.set(null());
        // SAFETY: libomp reported this allocator.
        unsafe { libomp::omp_set_default_allocator(self.host_allocator) };
    }
}
