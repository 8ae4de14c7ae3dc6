//! Passes the roots of ended threads on to new threads. A *root* is what libomp keeps for each of the
//! program's own threads that has used OpenMP.
//!
//! A root, of about 19 KB, cannot be freed while the helper threads run. libomp would stop them
//! first ([`helpers`](super::helpers)), and with reason: they keep the memory of the thread's finished
//! tasks, to hand it back to the root later.
//!
//! 1. The first [`ABANDONED`] roots are simply left, so most programs pay for none of the rest.
//! 2. Then libomp is told to look up a thread's number with `pthread_getspecific`, which is slower
//!    than its thread-local variable, and those calls are sent to [`look_up`].
//! 3. From then on an ending thread gives its root the ICVs of a new one, and leaves it as a spare.
//! 4. A thread that has no root takes a spare at its first look-up. To libomp it is the ended
//!    thread, so roots are added only when more threads use OpenMP at once than ever before.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null;

use libc::pthread_key_t;

use super::helpers::libomps_key;
use super::{Location, TaskIcvs, UndeferredTask, global_thread};
use crate::base::loader;
use crate::base::sync::{self, Mutex, MutexGuard, Rank};

const ABANDONED: u32 = 32;

super::import! {
    fn __kmpc_omp_taskwait(location: Location, thread: i32) -> i32;
}

static ROOTS: Mutex<Roots> = Mutex::new(Rank::Leaf, Roots::new(0));

struct Roots {
    /// [`sync::forks`] in the process that has these.
    forks: u32,
    abandoned: u32,
    /// A new thread's ICVs and default device. Known once roots are passed on.
    initial: Option<(TaskIcvs, i32)>,
    /// Values of libomp's key.
    spares: Vec<usize>,
}

impl Roots {
    const fn new(forks: u32) -> Self {
        Self { forks, abandoned: 0, initial: None, spares: Vec::new() }
    }

    fn lock() -> MutexGuard<'static, Self> {
        let mut roots = ROOTS.lock();
        if roots.forks != sync::forks() {
            *roots = Self::new(sync::forks());
        }
        roots
    }
}

thread_local! {
    /// After a look-up that finds nothing, libomp may be making a root, and look again meanwhile.
    static MAY_TAKE_SPARE: Cell<bool> = const { Cell::new(true) };
}

/// Called on an ending thread of the program's. Waits for its tasks.
pub fn give_up() {
    // SAFETY: the thread's number is libomp's.
    unsafe { __kmpc_omp_taskwait(null(), global_thread()) };
    // Its workers go back to libomp's pool.
    super::omp_set_num_threads(1);
    let (initial, abandoned) = {
        let mut roots = Roots::lock();
        roots.abandoned += u32::from(roots.initial.is_none());
        (roots.initial, roots.abandoned)
    };
    match initial {
        // A thread that was cancelled may end in the middle of a region.
        Some(_) if super::is_in_team() => drop(detach()),
        Some((icvs, device)) => {
            super::correct_team_size();
            UndeferredTask::begin().prepare_for_barrier();
            icvs.set();
            super::omp_set_default_device(device);
            let root = detach();
            Roots::lock().spares.push(root);
        }
        None => {
            detach();
            if abandoned == ABANDONED {
                begin_passing_on();
            }
        }
    }
}

/// Returns the root that was the calling thread's. A later destructor may still ask for another.
fn detach() -> usize {
    MAY_TAKE_SPARE.set(true);
    // SAFETY: the key exists, and null is the value of a thread that libomp has not met.
    unsafe {
        let root = libc::pthread_getspecific(libomps_key());
        libc::pthread_setspecific(libomps_key(), null());
        root.addr()
    }
}

fn begin_passing_on() {
    const BY_KEY: i32 = 2;
    // SAFETY: it differs only for a thread that libomp has not met.
    unsafe { loader::redirect_in(super::address(), c"pthread_getspecific", look_up as _) };
    super::set_defaults(&[("KMP_GTID_MODE", BY_KEY)]);
    // libomp now takes this thread for a new one, and makes it a root.
    let initial = (TaskIcvs::current(), super::omp_get_default_device());
    // A libomp that still knows the thread has ignored the setting, and would never take a spare.
    if detach() != 0 {
        Roots::lock().initial = Some(initial);
    }
}

unsafe extern "C" fn look_up(key: pthread_key_t) -> *mut c_void {
    // SAFETY: this is the call that libomp made.
    let value = unsafe { libc::pthread_getspecific(key) };
    if value.is_null() && key == libomps_key() { take_spare(key) } else { value }
}

#[cold]
fn take_spare(key: pthread_key_t) -> *mut c_void {
    let spare = MAY_TAKE_SPARE.replace(false).then(|| Roots::lock().spares.pop());
    let value = spare.flatten().unwrap_or(0) as *mut c_void;
    // SAFETY: no other thread has this value.
    unsafe { libc::pthread_setspecific(key, value) };
    value
}
