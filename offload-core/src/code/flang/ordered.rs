//! `ordered` regions.
//!
//! flang marks the regions, but does not say which loops have any. So in an image that has one, every
//! loop among threads gives each thread one block of iterations, and tells libomp that the blocks are
//! the iterations of an ordered loop. A thread waits for its turn at its block's first `ordered`
//! region, and keeps the turn until the block ends. A loop with no such region runs as it would have.

use std::cell::Cell;
use std::ptr::null;

use plugin_abi::Address;

use crate::base::libomp::{self, Location};

libomp::import! {
    fn __kmpc_dispatch_init_4(
        location: Location,
        thread: i32,
        schedule: i32,
        first: i32,
        last: i32,
        step: i32,
        chunk: i32,
    );
    fn __kmpc_dispatch_next_4(
        location: Location,
        thread: i32,
        is_last: &mut i32,
        first: &mut i32,
        last: &mut i32,
        step: &mut i32,
    ) -> i32;
    fn __kmpc_dispatch_fini_4(location: Location, thread: i32);
    fn __kmpc_ordered(location: Location, thread: i32);
    fn __kmpc_end_ordered(location: Location, thread: i32);
}

#[derive(Clone, Copy)]
struct Block {
    /// That of its parallel region. An `ordered` region at another level is in a loop of clang's.
    level: i32,
    has_turn: bool,
}

thread_local! {
    static BLOCK: Cell<Option<Block>> = const { Cell::new(None) };
}

pub fn replacement(import: &str) -> Option<Address> {
    match import {
        "__kmpc_ordered" => Some(enter as *const () as Address),
        "__kmpc_end_ordered" => Some(leave as *const () as Address),
        _ => None,
    }
}

/// Every thread of the team calls this, with its own block.
pub fn run_block(block: impl FnOnce()) {
    /// `kmp_ord_static`.
    const ORDERED_STATIC: i32 = 66;
    let (thread, last) = (libomp::global_thread(), libomp::omp_get_num_threads() - 1);
    // SAFETY: these are the calls that clang makes for an ordered loop, of one iteration a thread.
    unsafe {
        let next = || __kmpc_dispatch_next_4(null(), thread, &mut 0, &mut 0, &mut 0, &mut 0);
        __kmpc_dispatch_init_4(null(), thread, ORDERED_STATIC, 0, last, 1, 1);
        next();
        let outer = BLOCK.replace(Some(Block { level: libomp::omp_get_level(), has_turn: false }));
        block();
        if BLOCK.replace(outer).is_some_and(|block| block.has_turn) {
            __kmpc_end_ordered(null(), thread);
        }
        __kmpc_dispatch_fini_4(null(), thread);
        next();
    }
}

fn current_block() -> Option<Block> {
    BLOCK.get().filter(|block| block.level == libomp::omp_get_level())
}

unsafe extern "C" fn enter(location: Location, thread: i32) {
    let block = current_block();
    if let Some(block) = block {
        BLOCK.set(Some(Block { has_turn: true, ..block }));
    }
    if block.is_none_or(|block| !block.has_turn) {
        // SAFETY: these are the compiler's arguments.
        unsafe { __kmpc_ordered(location, thread) }
    }
}

unsafe extern "C" fn leave(location: Location, thread: i32) {
    if current_block().is_none() {
        // SAFETY: as above.
        unsafe { __kmpc_end_ordered(location, thread) }
    }
}
