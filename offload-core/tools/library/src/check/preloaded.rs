//! Connects the checker to the library that `offload check` preloads. `offload_formats::host`
//! describes it.

use std::ffi::CStr;

use offload_formats::host::{HOOKS_SYMBOL, Hooks, Listeners, WATCHER_SYMBOL, Watcher};
use once_cell::race::OnceRef;

use super::{heap, messages, originals, settings, unfinished};

static HOOKS: OnceRef<Hooks> = OnceRef::new();
static WATCHER: OnceRef<Watcher> = OnceRef::new();

static LISTENERS: Listeners = Listeners {
    free: heap::on_free,
    finished: unfinished::on_finished,
    message: messages::on_message,
    message_ended: messages::on_message_ended,
};

/// # Safety
/// The name belongs to a table of this type.
unsafe fn table<T>(name: &CStr) -> Option<&'static T> {
    // SAFETY: the caller's promise. The message of a failed lookup is cleared, since the program must
    // not find it.
    unsafe {
        let table = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()).cast::<T>().as_ref();
        libc::dlerror();
        table
    }
}

pub fn connect_hooks() {
    // SAFETY: that is the symbol's type.
    if let Some(hooks) = unsafe { table::<Hooks>(HOOKS_SYMBOL) } {
        (HOOKS.get_or_init(|| hooks).listen)(&LISTENERS);
    }
}

/// Returns whether host memory can be watched in this process.
pub fn connect_watcher() -> bool {
    // SAFETY: that is the symbol's type.
    let watcher = unsafe { table::<Watcher>(WATCHER_SYMBOL) };
    let started = watcher.filter(|it| (it.start)(originals::on_access, settings().is_all_exact()));
    started.map(|watcher| WATCHER.get_or_init(|| watcher)).is_some()
}

pub fn hooks() -> Option<&'static Hooks> {
    HOOKS.get()
}

pub fn watcher() -> Option<&'static Watcher> {
    WATCHER.get()
}
