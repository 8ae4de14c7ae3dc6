//! The library that `offload check` preloads, which tells the checker what the host does. `watch` sees
//! its accesses to memory. The rest sees its calls, as [`Hooks`] describes, by taking the place of some
//! functions and passing each call on:
//! - `malloc`, `free` and their like, here. The checker hears of each block before that is freed, to
//!   notice data that is still mapped. It asks for a block's bounds, to notice a copy that runs past.
//! - The functions of MPI that take buffers (`mpi`).
//! - The function with which libomp looks for a tool (`tasks`).
//!
//! The dynamic loader allocates and frees while it sets up thread-local data. So neither this
//! library nor its listener may use any.

// A test harness would have its own `malloc` replaced, and there are no unit tests.
#![cfg(not(test))]

mod allocator;
mod blocks;
mod mpi;
mod sanitizers;
mod tasks;
#[cfg_attr(not(target_arch = "x86_64"), path = "no_watch.rs")]
mod watch;

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use offload_formats::host::{Hooks, Listeners};
use plugin_abi::strict::{Extent, PAGE};

use self::watch::own_heap;

static LISTENERS: AtomicPtr<Listeners> = AtomicPtr::new(null_mut());
/// The allocator is glibc's. Others may be told a block's size when it is freed, and rely on that.
static MAY_PAD: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static CHOOSE_PADDING: extern "C" fn() = {
    extern "C" fn choose() {
        // SAFETY: it only finds the library that has an address.
        let library = |name| unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(symbol(libc::RTLD_NEXT, name) as _, &raw mut found);
            found.dli_fbase
        };
        MAY_PAD.store(library(c"malloc") == library(c"gnu_get_libc_version"), Ordering::Relaxed);
    }
    choose
};

#[unsafe(no_mangle)]
static OFFLOAD_HOOKS: Hooks = Hooks {
    listen,
    allocation_around,
    begin_deferred: tasks::begin_deferred,
    is_in_target_task: tasks::is_in_target_task,
    next_unordered: tasks::next_unordered,
};

extern "C" fn listen(listeners: &'static Listeners) {
    LISTENERS.store(std::ptr::from_ref(listeners).cast_mut(), Ordering::Release);
}

extern "C" fn allocation_around(address: usize) -> Extent {
    blocks::around(address).map(|[start, end]| Extent { start, end }).unwrap_or_default()
}

fn listeners() -> Option<&'static Listeners> {
    // SAFETY: it is null or static.
    unsafe { LISTENERS.load(Ordering::Acquire).as_ref() }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Zero if there is none of that name.
fn symbol(scope: *mut c_void, name: &CStr) -> usize {
    // SAFETY: it only looks the name up, and clears the message of a failure, which the program must
    // not find.
    unsafe {
        let address = libc::dlsym(scope, name.as_ptr());
        libc::dlerror();
        address as usize
    }
}

/// The function that the program would have called. Null while `dlsym` itself uses the heap.
fn next(cache: &AtomicPtr<c_void>, name: &CStr) -> *mut c_void {
    // Not thread-local: with `LD_AUDIT`, the loader allocates before that storage works.
    static SEARCHER: AtomicU64 = AtomicU64::new(0);
    if cache.load(Ordering::Relaxed).is_null() {
        // SAFETY: it has no precondition.
        let thread = unsafe { libc::pthread_self() };
        if SEARCHER.swap(thread, Ordering::Relaxed) != thread {
            // SAFETY: it only looks the name up.
            cache.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }, Ordering::Relaxed);
            SEARCHER.store(0, Ordering::Relaxed);
        }
    }
    cache.load(Ordering::Relaxed)
}

/// Calls the function of this name that the program would have called, if it can be found.
macro_rules! call_next {
    ($name:literal, fn($($parameter:ty),*) -> $result:ty, $($argument:expr),*) => {{
        static NEXT: std::sync::atomic::AtomicPtr<c_void> = std::sync::atomic::AtomicPtr::new(null_mut());
        type Function = unsafe extern "C" fn($($parameter),*) -> $result;
        // SAFETY: that is the function's type, and our caller passes what it takes.
        unsafe {
            let function = std::mem::transmute::<*mut c_void, Option<Function>>(crate::next(&NEXT, $name));
            function.map(|function| function($($argument),*))
        }
    }};
}
use call_next;

fn allocated(memory: Option<*mut c_void>, size: usize) -> *mut c_void {
    let memory = memory.unwrap_or_default();
    blocks::insert(memory, size);
    memory
}

/// The size to allocate. An array gets a spare page at its end, so that watching it does not slow down
/// the use of the next block.
fn padded(size: usize, alignment: usize) -> usize {
    let is_padded = size >= 4 * PAGE && MAY_PAD.load(Ordering::Relaxed);
    size.saturating_add(if is_padded { PAGE.max(alignment) } else { 0 })
}

fn usable_size(memory: *mut c_void) -> usize {
    call_next!(c"malloc_usable_size", fn(*mut c_void) -> usize, memory).unwrap_or_default()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc(size: usize) -> *mut c_void {
    if let Some(block) = own_heap::allocate_in_checker(size) {
        return block;
    }
    allocated(call_next!(c"malloc", fn(usize) -> *mut c_void, padded(size, 1)), size)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    let size = count.saturating_mul(size);
    if let Some(block) = own_heap::allocate_in_checker(size) {
        // SAFETY: the block has that size.
        return unsafe { libc::memset(block, 0, size) };
    }
    allocated(call_next!(c"calloc", fn(usize, usize) -> *mut c_void, 1, padded(size, 1)), size)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn aligned_alloc(alignment: usize, size: usize) -> *mut c_void {
    let whole = padded(size, alignment);
    allocated(call_next!(c"aligned_alloc", fn(usize, usize) -> *mut c_void, alignment, whole), size)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(out: *mut *mut c_void, alignment: usize, size: usize) -> c_int {
    let error = call_next!(
        c"posix_memalign",
        fn(*mut *mut c_void, usize, usize) -> c_int,
        out,
        alignment,
        padded(size, 1)
    );
    if error == Some(0) {
        // SAFETY: the call has just set it.
        blocks::insert(unsafe { *out }, size);
    }
    error.unwrap_or(libc::ENOMEM)
}

/// A program that asks for this size may use all of it, so the size that it allocated is no longer
/// a bound.
#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_usable_size(memory: *mut c_void) -> usize {
    if let Some(size) = own_heap::size_of(memory) {
        return size;
    }
    blocks::remove(memory);
    usable_size(memory)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(memory: *mut c_void) {
    if memory.is_null() {
        return;
    }
    // SAFETY: the caller gives it up.
    if unsafe { own_heap::free(memory) } {
        return;
    }
    if let Some(listeners) = listeners() {
        (listeners.free)(memory as usize, usable_size(memory), true);
    }
    blocks::remove(memory);
    call_next!(c"free", fn(*mut c_void) -> (), memory);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(memory: *mut c_void, size: usize) -> *mut c_void {
    if let Some(old_size) = own_heap::size_of(memory) {
        // SAFETY: both blocks hold what is copied, and the caller gives up the old one.
        unsafe {
            let moved = malloc(size);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(memory, size.min(old_size));
                own_heap::free(memory);
            }
            return moved;
        }
    }
    // The listener is asked first, since afterwards another thread may have mapped something else there.
    let listener = listeners().map(|listeners| listeners.free).filter(|_| !memory.is_null());
    let mapped = listener
        .map(|listener| (listener, usable_size(memory)))
        .filter(|&(listener, old_size)| listener(memory as usize, old_size, false));
    blocks::remove(memory);
    let moved =
        call_next!(c"realloc", fn(*mut c_void, usize) -> *mut c_void, memory, padded(size, 1));
    let moved = allocated(moved, size);
    if let Some((listener, old_size)) = mapped
        && moved != memory
        && (size == 0 || !moved.is_null())
    {
        listener(memory as usize, old_size, true);
    }
    moved
}
