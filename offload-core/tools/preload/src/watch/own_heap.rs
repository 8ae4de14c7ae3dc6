//! The small blocks of the runtime, the checker and this library. In the program's heap they would
//! lie beside its arrays, and each construct would fault on the pages that are closed for those.
//!
//! Each power of two has an area, so a block's address tells its size. A thread keeps the blocks that it
//! frees for itself. That needs no lock, which another thread might hold at a `fork`.

use std::cell::{Cell, UnsafeCell};
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::threads::{self, Thread};

const SMALLEST: usize = 16;
const CLASSES: usize = 11;
/// When an area is used up, the program's heap serves.
const AREA: usize = 4 << 20;

/// It is static so that a leak checker follows the pointers in it.
#[repr(C, align(16))]
struct Areas(UnsafeCell<[[u8; AREA]; CLASSES]>);

// SAFETY: each block has one owner.
unsafe impl Sync for Areas {}

static AREAS: Areas = Areas(UnsafeCell::new([[0; AREA]; CLASSES]));
static USED: [AtomicUsize; CLASSES] = [const { AtomicUsize::new(0) }; CLASSES];

/// For each size, the first free block, which starts with the address of the next.
pub struct FreeLists([Cell<*mut c_void>; CLASSES]);

/// For a call of `malloc`. `None` if it is the program's.
pub fn allocate_in_checker(size: usize) -> Option<*mut c_void> {
    threads::current()?.is_in_checker().then(|| allocate(size))?
}

/// `None` if there is no room, or the process has not been taken over.
pub fn allocate(size: usize) -> Option<*mut c_void> {
    let class = (size.max(SMALLEST).checked_next_power_of_two()? / SMALLEST).ilog2() as usize;
    let list = threads::current()?.free_blocks()?.0.get(class)?;
    if !list.get().is_null() {
        // SAFETY: a free block is this thread's, and starts with the link.
        return Some(list.replace(unsafe { list.get().cast::<*mut c_void>().read() }));
    }
    let offset = USED[class].fetch_add(SMALLEST << class, Relaxed);
    (offset < AREA).then(|| AREAS.0.get().wrapping_byte_add(class * AREA + offset).cast())
}

fn class_of(block: *mut c_void) -> Option<usize> {
    Some(block.addr().wrapping_sub(AREAS.0.get().addr()) / AREA).filter(|&class| class < CLASSES)
}

/// `None` if the block is not from this heap.
pub fn size_of(block: *mut c_void) -> Option<usize> {
    class_of(block).map(|class| SMALLEST << class)
}

/// Returns false if the block is not from this heap.
///
/// # Safety
/// The caller owns the block, and gives it up.
pub unsafe fn free(block: *mut c_void) -> bool {
    let Some(class) = class_of(block) else { return false };
    if let Some(FreeLists(lists)) = threads::current().and_then(Thread::free_blocks) {
        // SAFETY: the caller's promise.
        unsafe { block.cast::<*mut c_void>().write(lists[class].replace(block)) };
    }
    true
}
