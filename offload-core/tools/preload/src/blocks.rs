//! The program's live heap blocks, each with the size that was asked for.
//!
//! This runs inside `malloc`, so it uses neither that nor thread-local storage, which may call it.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};

/// Smaller blocks are not noted: they are many, and seldom arrays.
const SMALLEST: usize = 32;
const SHARDS: usize = 16;
/// glibc gives each thread heaps of this size, so threads seldom share a shard.
const HEAP_SIZE: usize = 64 << 20;

type Shard = Mutex<BTreeMap<usize, usize>>;
type Table = [Shard; SHARDS];

pub fn insert(start: *mut c_void, size: usize) {
    if !start.is_null()
        && size >= SMALLEST
        && let Some(mut shard) = shard_of(start)
    {
        shard.insert(start as usize, size);
    }
}

pub fn remove(start: *mut c_void) {
    if let Some(mut shard) = shard_of(start) {
        shard.remove(&(start as usize));
    }
}

/// The start and end of the block that holds the address.
pub fn around(address: usize) -> Option<[usize; 2]> {
    let last_before = |shard| {
        lock(shard).range(..=address).next_back().map(|(&start, size)| [start, start + size])
    };
    table()?.iter().filter_map(last_before).max().filter(|&[_, end]| address < end)
}

fn shard_of(start: *mut c_void) -> Option<MutexGuard<'static, BTreeMap<usize, usize>>> {
    Some(lock(&table()?[start as usize / HEAP_SIZE % SHARDS]))
}

fn lock(shard: &Shard) -> MutexGuard<'_, BTreeMap<usize, usize>> {
    // A wait may set `errno`, which `free` must keep.
    // SAFETY: it is this thread's own.
    let (place, errno) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    let guard = crate::lock(shard);
    // SAFETY: likewise.
    unsafe { *place = errno };
    guard
}

/// The child of a fork starts a new table, since another thread may have held a lock of the old
/// one.
fn table() -> Option<&'static Table> {
    static SLOT: OnceLock<Option<&AtomicPtr<Table>>> = OnceLock::new();
    let slot = (*SLOT.get_or_init(slot_that_forks_clear))?;
    if slot.load(Ordering::Acquire).is_null() {
        // The loser of a race leaks an empty table.
        let new = Box::into_raw(Box::default());
        let _ = slot.compare_exchange(null_mut(), new, Ordering::AcqRel, Ordering::Acquire);
    }
    // SAFETY: a table is never freed.
    unsafe { slot.load(Ordering::Acquire).as_ref() }
}

fn slot_that_forks_clear() -> Option<&'static AtomicPtr<Table>> {
    let (size, access) = (size_of::<usize>(), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the page is new and stays, and zeroes are a null pointer.
    unsafe {
        let page =
            libc::mmap(null_mut(), size, access, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
        (page != libc::MAP_FAILED && libc::madvise(page, size, libc::MADV_WIPEONFORK) == 0)
            .then(|| &*page.cast())
    }
}
