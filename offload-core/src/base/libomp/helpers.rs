//! Keeps libomp's helper threads, which run the `nowait` constructs, from two faults of libomp's.
//!
//! **When any thread that has used OpenMP ends**, the destructor of libomp's thread-specific key
//! stops the helpers for good (`__kmp_internal_end_thread`, releases 19 to 23), and the next `nowait`
//! construct crashes or hangs. So in a program that has such constructs, the destructor is replaced
//! with one that keeps libomp's state of the thread for a later one ([`roots`]).
//!
//! The replacement is written in glibc's table of keys. POSIX has no call for that, and giving libomp
//! another key would miss the threads that it met before this library was opened. If the table is
//! not as expected, the helpers are turned off.
//!
//! **The child of a `fork`** has no helpers, but libomp believes that it has. They are turned off
//! there; and libomp's destructor, which would wait for them, is skipped.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};

use libc::pthread_key_t;

use super::{
    early_start, idle, kmp_set_defaults, omp_get_thread_num, pause, roots, target_tasks, uncounted,
};
use crate::base::span::Span;
use crate::base::{config, loader, shutdown};

/// glibc's `struct pthread_key_struct`, which it publishes for debuggers.
#[repr(C)]
struct Key {
    /// Odd while the key exists.
    sequence: AtomicUsize,
    destructor: AtomicUsize,
}

impl Key {
    fn destructor(&self) -> Option<usize> {
        let exists = self.sequence.load(Ordering::Acquire) % 2 == 1;
        exists.then(|| self.destructor.load(Ordering::Acquire))
    }
}

/// `PTHREAD_KEYS_MAX` of them.
type Keys = [Key; 1024];
type Destructor = unsafe extern "C" fn(*mut c_void);

const NO_KEY: pthread_key_t = pthread_key_t::MAX;

/// glibc's keys and where libomp is loaded, unless the helpers are off. Set if the program has
/// `nowait` constructs.
static GUARDED: OnceLock<Option<(&Keys, Span)>> = OnceLock::new();
static TURNED_OFF: AtomicBool = AtomicBool::new(false);
static LIBOMPS_KEY: AtomicU32 = AtomicU32::new(NO_KEY);
static LIBOMPS_DESTRUCTOR: AtomicUsize = AtomicUsize::new(0);

/// Called when the binary that holds a static address has been loaded. Takes the loader's lock.
pub fn keep_helpers_if_used(binary: usize, is_before_main: bool) {
    // Code that has a `nowait` construct imports this.
    if GUARDED.get().is_some() || loader::any_libomp_user_names(c"__kmpc_omp_target_task_alloc") {
        target_tasks::watch(binary);
        pause::soften_in(binary);
        keep_helpers();
        if is_before_main {
            early_start::watch_thread_creation(binary);
        }
    }
}

/// Called before the program can start a `nowait` construct. Takes the loader's lock.
pub fn keep_helpers() {
    // The guard needs the key that libomp makes when it starts.
    super::dormant::end();
    if GUARDED.get().is_none() {
        let guarded = are_enabled().then(|| {
            let found = glibcs_keys().zip(loader::object_at(super::address()));
            if found.is_some() {
                idle::let_helpers_sleep();
                uncounted::leave_out_new_threads();
            } else {
                turn_off();
            }
            found.map(|(keys, libomp)| (keys, libomp.span))
        });
        GUARDED.get_or_init(|| guarded.flatten());
    }
    renew_helper_guard();
}

fn are_enabled() -> bool {
    config::read("LIBOMP_USE_HIDDEN_HELPER_TASK") != Some(false)
        && config::read::<u32>("LIBOMP_NUM_HIDDEN_HELPER_THREADS") != Some(0)
}

pub fn may_be_used() -> bool {
    matches!(GUARDED.get(), Some(Some(_))) && !TURNED_OFF.load(Ordering::Relaxed)
}

/// `nowait` constructs then run as ordinary tasks. With `LIBOMP_USE_HIDDEN_HELPER_TASK=0`, libomp
/// would still skip the helpers' places in its table of threads, and so run past its end.
fn turn_off() {
    TURNED_OFF.store(true, Ordering::Relaxed);
    // SAFETY: the text ends in a NUL.
    unsafe { kmp_set_defaults(c"LIBOMP_NUM_HIDDEN_HELPER_THREADS=0".as_ptr()) };
}

/// The table, if a new key appears in it where and how it should.
fn glibcs_keys() -> Option<&'static Keys> {
    let mut probe = NO_KEY;
    // SAFETY: the symbol is glibc's table, which lasts as long as the process. The key gets no value.
    unsafe {
        let named = libc::dlsym(libc::RTLD_DEFAULT, c"__pthread_keys".as_ptr()).cast::<Keys>();
        libc::pthread_key_create(&raw mut probe, Some(end_thread));
        // Before glibc 2.34 the table has no name, and is among the few variables of libpthread.
        let unnamed = || {
            libc::dlerror();
            let library = libc::dlsym(libc::RTLD_DEFAULT, c"pthread_key_delete".as_ptr());
            let variables = loader::variables_at(library.addr())?;
            let starts = variables.start.next_multiple_of(align_of::<Keys>())
                ..=variables.end.checked_sub(size_of::<Keys>())?;
            let mut tables = starts.step_by(align_of::<Keys>()).map(|at| &*(at as *const Keys));
            tables.find(|keys| is_replaced(keys, probe))
        };
        let keys = named.as_ref().or_else(unnamed).filter(|keys| is_replaced(keys, probe));
        libc::pthread_key_delete(probe);
        keys
    }
}

fn is_replaced(keys: &Keys, key: pthread_key_t) -> bool {
    keys.get(key as usize).and_then(Key::destructor) == Some(end_thread as Destructor as usize)
}

/// The key under which this process's libomp keeps each thread's number, plus one.
pub fn libomps_key() -> pthread_key_t {
    LIBOMPS_KEY.load(Ordering::Acquire)
}

/// Called when libomp may have started since [`keep_helpers`], and so have made its key.
pub fn renew_helper_guard() {
    let Some(Some((keys, libomp))) = GUARDED.get() else { return };
    if is_replaced(keys, libomps_key()) {
        return;
    }
    for (number, key) in (0..).zip(*keys) {
        let Some(destructor) = key.destructor().filter(|&at| libomp.contains(Span::new(at, 1)))
        else {
            continue;
        };
        if LIBOMPS_DESTRUCTOR.swap(destructor, Ordering::AcqRel) == 0 {
            // SAFETY: the runtime is never unloaded. libomp has started, so its own handler, which
            // starts it again in the child with a new key, comes before this one.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        }
        LIBOMPS_KEY.store(number, Ordering::Release);
        return key.destructor.store(end_thread as Destructor as usize, Ordering::Release);
    }
}

unsafe extern "C" fn end_thread(value: *mut c_void) {
    const FIRST_HELPER: isize = 1;
    let (key, thread) = (libomps_key(), value as isize - 1);
    // libomp has forgotten the thread already.
    if thread < 0 {
        return;
    }
    // SAFETY: glibc has just cleared this value, by which libomp knows the thread. libomp's destructor
    // was stored before this one could run.
    unsafe {
        libc::pthread_setspecific(key, value);
        // libomp's own threads end only when it shuts down.
        if (thread == FIRST_HELPER && may_be_used()) || omp_get_thread_num() != 0 {
            libc::pthread_setspecific(key, std::ptr::null());
            let destructor = LIBOMPS_DESTRUCTOR.load(Ordering::Acquire);
            return std::mem::transmute::<usize, Destructor>(destructor)(value);
        }
    }
    roots::give_up();
}

extern "C" fn in_child() {
    shutdown::skip_libomps_destructor();
    let parents = LIBOMPS_KEY.swap(NO_KEY, Ordering::AcqRel);
    turn_off();
    renew_helper_guard();
    if libomps_key() != parents {
        // SAFETY: libomp has no more use for that key, whose value names a root of the parent's.
        unsafe { libc::pthread_setspecific(parents, std::ptr::null()) };
    }
}
