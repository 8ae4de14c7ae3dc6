//! Keeps a GPU's driver alive until the program's exit handlers have run, without starting it early.
//!
//! Exit handlers run newest first. A driver adds some when its library is loaded, and more when it is
//! started, so a driver that first appears at a construct would end before every older handler.
//! Starting it before `main` would solve that, but the program could then neither fork nor set the
//! driver's variables before its first construct. So instead:
//!
//! 1. When a GPU's image is registered, the driver's library is loaded but not started.
//! 2. The runtime adds one exit handler, right after those that the library added as it was loaded.
//! 3. The library's later calls to add a handler are redirected to the list [`POSTPONED`].
//! 4. At exit, the runtime's handler runs that list. The order is then that of an early start.

use std::ffi::{c_int, c_void};
use std::sync::{Mutex, PoisonError};

use super::{Phase, STATUS, SeqCst, add_handler, advance};
use crate::base::loader;

struct Handler {
    function: unsafe extern "C" fn(usize),
    argument: usize,
    /// The library that added it.
    owner: usize,
}

/// Oldest first.
static POSTPONED: Mutex<Vec<Handler>> = Mutex::new(Vec::new());

/// Calls `load`, which returns whether it found the driver. If the program had loaded the driver
/// itself there is no telling which library it is, and `start` is called too.
pub fn load_driver(load: impl FnOnce() -> bool, start: impl FnOnce()) {
    let before = loader::objects();
    if !load() {
        return;
    }
    if loader::objects() == before {
        start();
    } else {
        // SAFETY: each has the signature and the effect of the function that it replaces.
        unsafe {
            loader::redirect(c"__cxa_finalize", finalize as _, &before);
            loader::redirect(c"__cxa_atexit", postpone as _, &before);
        }
    }
    extern "C" fn end_drivers(status: c_int, _: usize) {
        STATUS.store(status, SeqCst);
        advance(Phase::DriversEnd);
        run_postponed(None);
    }
    add_handler(end_drivers);
}

extern "C" fn postpone(
    function: unsafe extern "C" fn(usize),
    argument: usize,
    owner: usize,
) -> c_int {
    let mut handlers = POSTPONED.lock().unwrap_or_else(PoisonError::into_inner);
    handlers.push(Handler { function, argument, owner });
    0
}

/// Replaces `__cxa_finalize`, by which a library's destructor runs the handlers that the library has
/// left. If another library's constructor loaded the driver before `main`, this call comes before
/// the runtime's handler.
extern "C" fn finalize(owner: *const c_void) {
    unsafe extern "C" {
        fn __cxa_finalize(owner: *const c_void);
    }
    run_postponed(Some(owner.addr()));
    // SAFETY: this is the call that the library made.
    unsafe { __cxa_finalize(owner) };
}

fn run_postponed(owner: Option<usize>) {
    let newest = || {
        let mut handlers = POSTPONED.lock().unwrap_or_else(PoisonError::into_inner);
        let at = handlers.iter().rposition(|handler| owner.is_none_or(|it| it == handler.owner))?;
        Some(handlers.remove(at))
    };
    while let Some(Handler { function, argument, .. }) = newest() {
        // SAFETY: the library asked for this call, and is loaded until it has called `finalize`.
        unsafe { function(argument) };
    }
}
