//! Starts the process afresh with other settings for the loader, if one of its libraries needs them.
//! That is done as the loader opens the libraries, before any code of theirs has run.
//!
//! A replay meets the program's libraries only when it loads the image. It has done nothing by then
//! that it could not do again, so it may be restarted at any time.

use std::convert::Infallible;
use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_uint};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{env, fs, io};

use crate::{foreign, thread_storage};

/// What `offload check` preloads.
const PRELOADED: &str = "offload-preload.so";
/// They refuse to start, or report false leaks, if another library's `malloc` comes before theirs.
const SANITIZERS: [&str; 3] = ["libasan.", "liblsan.", "libclang_rt.asan"];

/// These cannot be opened once a process has started.
const SANITIZERS_AT_START: [&str; 4] =
    ["libasan.", "libtsan.", "libclang_rt.asan", "libclang_rt.tsan"];
/// Set by `offload replay`.
const REPLAY_VARIABLE: &str = "OFFLOAD_REPLAYING";

/// A variable, and its new value.
pub type Setting = (&'static str, OsString);

static HAS_OPENED: AtomicBool = AtomicBool::new(false);
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// The start of glibc's `link_map`.
#[repr(C)]
struct Object {
    base: usize,
    path: *const c_char,
    dynamic: *const foreign::Entry,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn la_objopen(object: &Object, namespace: libc::Lmid_t, _: *mut usize) -> c_uint {
    // SAFETY: the loader passes a C string.
    let file = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(object.path) }.to_bytes()));
    if namespace == libc::LM_ID_BASE
        && (!HAS_STARTED.load(Relaxed) || env::var_os(REPLAY_VARIABLE).is_some())
    {
        HAS_OPENED.store(true, Relaxed);
        if let Some(setting) = for_sanitizer(file).or_else(|| thread_storage::setting_for(file)) {
            let Err(error) = restart(setting);
            eprintln!("offload: warning: cannot start again for {}: {error}", file.display());
        }
    }
    // SAFETY: the loader has mapped the file.
    unsafe { foreign::warn_of(file, object.dynamic, object.base) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn la_activity(_: *mut usize, activity: c_uint) {
    const LA_ACT_CONSISTENT: c_uint = 0;
    if activity == LA_ACT_CONSISTENT && HAS_OPENED.load(Relaxed) {
        HAS_STARTED.store(true, Relaxed);
    }
}

fn for_sanitizer(file: &Path) -> Option<Setting> {
    let name = file.file_name()?.to_str()?;
    let is_among = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    if HAS_STARTED.load(Relaxed) {
        // If it is named there already, the loader has refused it, and would do so again.
        let is_new = || without("LD_PRELOAD", name).is_none();
        return (is_among(&SANITIZERS_AT_START) && is_new()).then(|| ("LD_PRELOAD", file.into()));
    }
    let preloaded = is_among(&SANITIZERS).then(|| without("LD_PRELOAD", PRELOADED)).flatten();
    preloaded.or_else(|| is_among(&["libasan."]).then(for_gccs_address_sanitizer)?)
}

/// It guesses the bounds of a library's thread-local data from the heap's layout. With an auditor
/// the guess can be wrong, and its search for leaks then crashes. The user's own setting stands.
fn for_gccs_address_sanitizer() -> Option<Setting> {
    const OPTION: &str = "intercept_tls_get_addr";
    let old = env::var_os("ASAN_OPTIONS").unwrap_or_default();
    let mut options = OsString::from(format!("{OPTION}=0:"));
    options.push(&old);
    (!old.to_string_lossy().contains(OPTION)).then_some(("ASAN_OPTIONS", options))
}

/// A list of files without those of one name, if it has any.
pub fn without(variable: &'static str, name: impl AsRef<Path>) -> Option<Setting> {
    let list = env::var_os(variable)?;
    let (dropped, kept): (Vec<_>, Vec<_>) =
        env::split_paths(&list).partition(|file| file.ends_with(&name));
    dropped.first().and(Some((variable, env::join_paths(kept).ok()?)))
}

fn restart((variable, value): Setting) -> io::Result<Infallible> {
    // These also hold for a script's interpreter, and for a program that `ld.so` was asked to run.
    let file = CString::new(env::current_exe()?.into_os_string().into_vec())?;
    let line = fs::read("/proc/self/cmdline")?;
    let words = line.split_inclusive(|&byte| byte == 0).map(|word| word.as_ptr().cast());
    let words: Vec<*const c_char> = words.chain([std::ptr::null()]).collect();
    // SAFETY: there is one thread, and each word ends in a NUL. `Command` would reset `SIGPIPE`.
    unsafe {
        env::set_var(variable, value);
        libc::execv(file.as_ptr(), words.as_ptr());
    }
    Err(io::Error::last_os_error())
}
