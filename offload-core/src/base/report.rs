//! Messages for the user, on standard error.

use std::fmt::{Display, Write as _};
use std::path::Path;

use offload_formats::findings::{FAILURE_EXTENSION, FAILURES_VARIABLE};

use crate::base::shutdown;
use crate::base::source::Location;
pub use crate::base::streams::{answer, flush_standard_output, print};
use crate::base::sync::{AtomicBool, Mutex, Once, Ordering, Rank};

/// Distinct warnings shown; a loop over changing addresses must not flood the terminal.
const MAX_WARNINGS: usize = 100;

/// Hears of the program's mistakes first. After a fatal one it may end the program in its own way.
pub static FAILURE_HOOK: Once<FailureHook> = Once::new();
type FailureHook = fn(construct: Location, error: &anyhow::Error, is_fatal: bool);

/// Shows a warning, unless the same one was shown before.
#[cold]
pub fn warn(message: impl Display) {
    static SHOWN: Mutex<Vec<String>> = Mutex::new(Rank::Leaf, Vec::new());
    let text = format!("offload-rs: warning: {message}\n");
    let mut shown = SHOWN.lock();
    if shown.len() < MAX_WARNINGS && !shown.contains(&text) {
        print(&text);
        shown.push(text);
        if shown.len() == MAX_WARNINGS {
            print("offload-rs: warning: further warnings are not shown\n");
        }
    }
}

/// Warns of a mistake in a construct that can go on.
#[cold]
pub fn warn_of_mistake(construct: Location, error: &anyhow::Error) {
    FAILURE_HOOK.get().inspect(|hook| hook(construct, error, false));
    warn(format_args!("{}{error}", construct.prefix()));
}

/// Ends the program with one message. `construct` is `None` outside a construct.
#[cold]
pub fn fatal(construct: Option<Location>, error: &anyhow::Error) -> ! {
    if shutdown::is_bystander() {
        let place = construct.unwrap_or_default().prefix();
        shutdown::stop_thread(|| {
            warn(format_args!("{place}a thread was stopped during exit: {error:#}"))
        });
    }
    abort(construct, error)
}

/// The same, even while another thread exits.
#[cold]
pub fn abort(construct: Option<Location>, error: &anyhow::Error) -> ! {
    static FAILING: AtomicBool = AtomicBool::new(false);
    let location = construct.unwrap_or_default();
    if FAILING.swap(true, Ordering::Relaxed) {
        // Another thread is about to abort, and its failure is probably the cause of this one.
        loop {
            std::thread::sleep(std::time::Duration::MAX);
        }
    }
    FAILURE_HOOK.get().inspect(|hook| hook(location, error, true));
    flush_standard_output();
    let mut text = format!("offload-rs: error: {}{error:#}\n", location.prefix());
    if construct.is_some_and(|location| location.place().is_none()) {
        let _ = writeln!(text, "  help: compile with -g to see source lines and variable names");
    }
    print(&text);
    // The checker may not have started, or this may be the process that runs its kernels.
    if let Some(folder) = std::env::var_os(FAILURES_VARIABLE) {
        let file = Path::new(&folder).join(format!("{}.{FAILURE_EXTENSION}", std::process::id()));
        let _ = std::fs::write(file, format!("{}{error:#}", location.prefix()));
    }
    shutdown::abort()
}
