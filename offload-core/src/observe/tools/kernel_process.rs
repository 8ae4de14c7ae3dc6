//! Carries the runtime's state to the separate process in which a strict device runs its kernels.
//!
//! That process loads a copy of the runtime to serve the calls that device code makes. The copy has
//! seen no construct, so each launch brings a *context*: a list of words with the device's number,
//! its limits on threads, the Fortran team, the processors that the program may use, and the table for
//! virtual calls.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::Once;

use offload_formats::observer::RVec;
use plugin_abi::{Address, RSlice};

use crate::code::cpu::{Request, other_process};
use crate::code::flang::Team;
use crate::code::groupprivate;
use crate::code::image::indirect;

type Processors = [u64; 16];

thread_local! {
    /// Has no destructor, because registering one takes the loader's lock.
    static SAVED: Cell<ManuallyDrop<Vec<u64>>> = const { Cell::new(ManuallyDrop::new(Vec::new())) };
}

fn swap_saved(context: Vec<u64>) -> Vec<u64> {
    ManuallyDrop::into_inner(SAVED.replace(ManuallyDrop::new(context)))
}

/// Runs in the program's process, just before the plugin is called. It takes locks that a `fork` takes
/// before those of the plugin, so it cannot wait until the plugin asks.
#[cold]
pub fn save_context(device: usize, trips: u64) {
    let mut context = Vec::with_capacity(32);
    context.extend([device as u64, groupprivate::current_word()]);
    context
        .extend([Request::current().thread_limit as u64, other_process::spares_host(trips).into()]);
    context.extend(Team::to_words(Team::current()));
    // SAFETY: a set of processors is plain data of this size.
    let words = |&set| unsafe { std::mem::transmute::<libc::cpu_set_t, Processors>(set) };
    let processors = words(plugin_abi::processors::of_process());
    let used = processors.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1);
    context.extend([used as u64].iter().chain(&processors[..used]));
    context.extend(indirect::pairs_of(device).iter().flatten().map(|&address| address as u64));
    swap_saved(context);
}

pub extern "C" fn take_context() -> RVec<u64> {
    swap_saved(Vec::new()).into()
}

/// Runs in the kernel process.
pub unsafe extern "C" fn run_in_context(
    context: RSlice<'_, u64>,
    kernel: unsafe extern "C" fn(*mut c_void),
    data: *mut c_void,
) -> bool {
    let &[device, memory, clause, spares_host, number, count, thread_limit, used, ref rest @ ..] =
        context.as_slice()
    else {
        return false;
    };
    let Some((processors, pairs)) = rest.split_at_checked(used as usize) else { return false };
    widen_affinity(processors);
    let pairs: Vec<_> =
        pairs.as_chunks().0.iter().map(|pair| pair.map(|word| word as Address)).collect();
    let old = indirect::pairs_of(device as usize);
    // Both are mostly empty, and `memcmp` is slow on the dangling pointers of empty vectors.
    if !old.iter().eq(&pairs) {
        indirect::remove(device as usize, &old);
        indirect::add(device as usize, &pairs);
    }
    // SAFETY: the plugin passes a function and its argument.
    let run = || groupprivate::on_cpu_by_word(memory, || unsafe { kernel(data) });
    let request = Request::new(device as usize, clause as i32);
    let team = Team::from_words([number, count, thread_limit]);
    other_process::run(request, spares_host != 0, || Team::within(team, run))
}

/// The thread that started this process may have been bound to one processor, by `OMP_PROC_BIND`.
fn widen_affinity(processors: &[u64]) {
    static BEFORE_LIBOMP_STARTS: Once = Once::new();
    BEFORE_LIBOMP_STARTS.call_once(|| {
        // SAFETY: it reads only the set, and refuses an empty one.
        unsafe { libc::sched_setaffinity(0, size_of_val(processors), processors.as_ptr().cast()) };
    });
}
