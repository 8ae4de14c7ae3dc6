//! Makes a call safe for any thread of the program, whatever its stack and whoever cancels it.
//!
//! A cancellation inside the runtime, a driver or a CPU kernel would unwind through Rust and abort,
//! so it is put off until the call has returned. A thread that is short of stack borrows a larger
//! one. Most threads need neither, and pay for one comparison.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::MaybeUninit;

use corosensei::stack::DefaultStack;

use crate::base::processor::stack_pointer;
use crate::base::{loader, report, sync};
use crate::openmp::fork;

/// The stack that a call may need: the first one loads plugins and starts drivers.
const NEEDED_BYTES: usize = 256 << 10;
/// The usual size of a thread's stack, since CPU kernels run on it too.
const SPARE_BYTES: usize = 8 << 20;
const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
}

thread_local! {
    /// A call that is made below this stack address needs care. At first every call does.
    static CARE_BELOW: Cell<usize> = const { Cell::new(usize::MAX) };
    /// Below this the stack is too short. Unknown until the thread's first call.
    static SHORT_BELOW: Cell<Option<usize>> = const { Cell::new(None) };
    static SPARE: Cell<Option<DefaultStack>> = const { Cell::new(None) };
}

/// Starts a function, and is given a call of that same function. If care is needed, it takes that
/// care and returns the result of the call.
macro_rules! enter {
    ($again:expr) => {
        if $crate::api::entry::needs_care() {
            return $crate::api::entry::with_care(move || $again);
        }
    };
}
pub(super) use enter;

#[inline(always)]
pub fn needs_care() -> bool {
    // The model checker's threads are not the system's.
    !cfg!(test) && stack_pointer() < CARE_BELOW.get()
}

#[cold]
#[inline(never)]
pub fn with_care<T>(call: impl FnOnce() -> T) -> T {
    let (mut call, mut result) = (Some(call), None);
    run(&mut || result = call.take().map(|call| call()));
    result.expect("the call was made")
}

fn run(call: &mut dyn FnMut()) {
    let mut cancel_state = 0;
    // SAFETY: the state is valid, and the output is an integer.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut cancel_state) };
    let short_below = SHORT_BELOW.get().unwrap_or_else(examine_thread);
    let care_below = CARE_BELOW.replace(0);
    if stack_pointer() < short_below {
        on_spare_stack(call)
    } else {
        call()
    }
    CARE_BELOW.set(care_below);
    // SAFETY: as above. This is no cancellation point, so nothing unwinds from here.
    unsafe { pthread_setcancelstate(cancel_state, &raw mut cancel_state) };
}

/// Putting off cancellation adds 10 ns to a call, so it is done only in a program that cancels.
fn examine_thread() -> usize {
    // The process's first call comes this way too.
    fork::watch();
    let short_below = stack_bottom().map_or(0, |bottom| bottom + NEEDED_BYTES);
    SHORT_BELOW.set(Some(short_below));
    if !sync::while_loading(loader::program_cancels_threads) {
        CARE_BELOW.set(short_below);
    }
    short_below
}

/// `None` on the main thread, whose stack grows.
fn stack_bottom() -> Option<usize> {
    let (mut attributes, mut bottom, mut size) = (MaybeUninit::uninit(), std::ptr::null_mut(), 0);
    // SAFETY: the attributes are used only once they have been filled in.
    unsafe {
        if rustix::thread::gettid() == rustix::process::getpid()
            || libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0
        {
            return None;
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &raw mut bottom, &raw mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    Some(bottom.addr())
}

/// The thread keeps the stack for its next call, unless it is ending.
fn on_spare_stack(call: &mut dyn FnMut()) {
    let kept = SPARE.try_with(Cell::take).ok().flatten();
    let mut stack =
        kept.map_or_else(|| DefaultStack::new(SPARE_BYTES), Ok).unwrap_or_else(|error| {
            report::fatal(
                None,
                &anyhow::anyhow!("cannot extend this thread's small stack: {error}"),
            )
        });
    corosensei::on_stack(&mut stack, call);
    let _ = SPARE.try_with(|spare| spare.set(Some(stack)));
}
