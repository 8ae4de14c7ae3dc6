//! Runs a CPU kernel as OpenMP requires: on an initial thread, with the device's own ICVs.
//!
//! A kernel's code calls the host's libomp, which ties all its state to the calling thread. Called
//! as it is, a kernel would join the team, the task and the settings of whoever launched it. So it
//! runs in the cheapest of these ways that it cannot tell from a new thread:
//!
//! 1. A kernel that cannot reach libomp ([`Reach`]) is simply called, and so is one that only asks
//!    about its teams and threads (`queries`), or whose loop is too short to share (`short_loops`).
//!    If the launching thread is in no team or parallel region, and has the device's ICVs, so is any
//!    that starts them.
//! 2. Otherwise a thread that is in neither runs it in a task of its own, which has its own ICVs and
//!    children (`task`).
//! 3. Any other thread hands it to one of the devices' threads (`threads`), and waits.
//!
//! What libomp keeps for the whole process is kept apart by replacing the routines that use it
//! (`routines`). A few more are replaced for speed (`loops`, `teams`).

mod cost;
mod icvs;
mod loops;
pub mod other_process;
pub mod queries;
mod reach;
pub mod routines;
mod short_loops;
mod task;
mod teams;
mod threads;

use std::cell::Cell;

pub use self::icvs::{DEVICES, default_threads, replace_initial_values, teams_of};
pub use self::loops::Worker;
pub use self::reach::{Code, Reach};
pub use self::short_loops::ShortLoop;
use self::task::InitialTask;
pub use self::teams::default_team_size;
use crate::base::libomp::{self, TaskIcvs};

/// What a kernel's initial thread must know of its launch.
#[derive(Clone, Copy)]
pub struct Request {
    pub device: usize,
    /// From a `thread_limit` clause on `target`; zero if there is none.
    pub thread_limit: i32,
    /// How many kernels share the processors, this one included.
    pub sharers: i32,
    /// It leaves a processor to the host thread, which goes on beside a `nowait` construct.
    pub spares_host: bool,
}

thread_local! {
    static REQUEST: Cell<Request> = const { Cell::new(Request::new(0, 0)) };
}

impl Request {
    pub const fn new(device: usize, thread_limit: i32) -> Self {
        Self { device, thread_limit, sharers: 1, spares_host: false }
    }

    /// That of the kernel that this thread runs, or last launched.
    pub fn current() -> Self {
        REQUEST.get()
    }

    /// How many processors its teams may use. libomp keeps a host thread busy even in `taskwait`,
    /// and a team that shared a processor with that thread would lose a time slice at each barrier.
    fn processors(self) -> i32 {
        (libomp::processors() - i32::from(self.spares_host)).max(1)
    }

    /// Whether its teams get as many threads as they would with nothing else running.
    fn gets_all_threads(self) -> bool {
        self.sharers == 1 && (!self.spares_host || default_threads() <= self.processors())
    }
}

/// Runs `kernel`. `threads` is the most that the compiler expects it to use, or zero.
#[inline(always)]
pub fn run(
    reach: Reach,
    device: usize,
    threads: i32,
    mut kernel: impl FnMut() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    match reach {
        Reach::Nowhere => kernel(),
        Reach::Queries => queries::alone(kernel),
        _ => run_with_icvs(reach, device, threads, &mut kernel),
    }
}

#[inline(never)]
fn run_with_icvs(
    reach: Reach,
    device: usize,
    threads: i32,
    kernel: &mut dyn FnMut() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    // clang gives a `thread_limit` clause to the launching task. `threads` is no greater, but may
    // come from `num_threads`. A limit below `threads` belongs to a `teams` region on the host.
    let (own, inherited) = (icvs::thread_limit(), libomp::omp_get_thread_limit());
    let wanted = if threads > 0 { threads.max(inherited).min(own) } else { own };
    let request = Request::new(device, if wanted < own { wanted } else { 0 });
    REQUEST.set(request);
    // The model checker's threads take turns on one of the system's, which libomp would take for one.
    if reach == Reach::OtherProcess || cfg!(test) {
        return kernel();
    }
    if inherited >= wanted && !libomp::is_in_team() {
        if reach == Reach::Forks && TaskIcvs::current() == TaskIcvs::initial() {
            return kernel();
        }
        let task = InitialTask::begin(request);
        if reach == Reach::Forks || task.is_apart_from_host_tasks() {
            return kernel();
        }
    }
    // It tells a kernel's threads which `dyn_groupprivate` memory is theirs.
    let default_device = libomp::omp_get_default_device();
    // A clause that names a number of threads is followed.
    let spares_host = threads <= 0 && libomp::is_on_helper();
    threads::run(&mut |sharers| {
        libomp::omp_set_default_device(default_device);
        run_here(Request { sharers, spares_host, ..request }, &mut *kernel)
    })
}

/// Runs `kernel` on a thread that does nothing but run kernels.
fn run_here<R>(request: Request, kernel: impl FnOnce() -> R) -> R {
    REQUEST.set(request);
    let _task = InitialTask::begin(request);
    kernel()
}
