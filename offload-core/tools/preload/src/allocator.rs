//! This library's own memory, which must not pass through its `malloc`.
//!
//! It comes from `watch::own_heap`, or else straight from glibc. The exception is the watcher's state.
//! That is used in signal handlers, which may have interrupted either, and so has a heap of its own.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;

use crate::watch::{is_locked_by_caller, own_heap};

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

unsafe extern "C" {
    fn __libc_malloc(size: usize) -> *mut u8;
    fn __libc_free(memory: *mut u8);
}

// SAFETY: these are glibc's `malloc` and `free`, under names that neither this library nor a
// sanitizer replaces. `malloc` aligns for any of C's types. Nothing that is allocated under the
// watcher's lock is freed without it, nor the other way round.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if is_locked_by_caller() {
            // SAFETY: the caller's promise.
            return unsafe { dlmalloc::GlobalDlmalloc.alloc(layout) };
        }
        if layout.align() > align_of::<libc::max_align_t>() {
            return null_mut();
        }
        if let Some(block) = own_heap::allocate(layout.size()) {
            return block.cast();
        }
        // SAFETY: any size may be asked for.
        unsafe { __libc_malloc(layout.size()) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        if is_locked_by_caller() {
            // SAFETY: it came from `alloc`.
            return unsafe { dlmalloc::GlobalDlmalloc.dealloc(memory, layout) };
        }
        // SAFETY: it came from `alloc`.
        if unsafe { own_heap::free(memory.cast()) } {
            return;
        }
        // SAFETY: it came from `alloc`.
        unsafe { __libc_free(memory) }
    }
}
