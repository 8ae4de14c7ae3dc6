//! What passes between the checker and the library that `offload check` preloads into the
//! program. The checker looks each table up by its symbol, and does without one that is missing.

use std::ffi::CStr;
use std::ops::Range;

use plugin_abi::Address;
use plugin_abi::strict::Extent;

use crate::observer::{ROption, RSliceMut, RStr};

/// A [`Watcher`].
pub const WATCHER_SYMBOL: &CStr = c"OFFLOAD_WATCHER";
/// A [`Hooks`].
pub const HOOKS_SYMBOL: &CStr = c"OFFLOAD_HOOKS";

/// How far below an address of device memory the same byte lies in a view that the host can always use.
pub const OPEN_VIEW_DISTANCE: usize = 0x1000_0000_0000;

/// Tells the checker when the program touches certain bytes of host memory.
#[repr(C)]
pub struct Watcher {
    /// Returns whether it can work in this process. If not, nothing else may be called. With
    /// `is_exact`, it takes much longer for a watch to lapse.
    pub start: extern "C" fn(listener: AccessListener, is_exact: bool) -> bool,
    /// Returns false for memory that is not private, writable data.
    pub watch: extern "C" fn(Reason, Extent) -> bool,
    /// Watches the first few of these bytes, at no cost to the rest of their page. Returns how many,
    /// which is zero once the few means of doing so are in use.
    pub watch_start: extern "C" fn(Reason, Extent) -> usize,
    /// How many threads the process has. `watch_start` takes time for each.
    pub threads: extern "C" fn() -> usize,
    pub unwatch: extern "C" fn(Reason, Extent),
    /// Returns bytes that are no longer watched for any reason, or an empty extent. That happens when
    /// their memory is unmapped, or when the rest of their page is used too often.
    pub next_lapse: extern "C" fn() -> Extent,
    /// Allows `more` accesses to the neighbours of watched bytes, up to a limit. If fewer than `least`
    /// are then allowed, it makes up the difference, and returns that.
    pub allow_steps: extern "C" fn(more: usize, least: usize) -> usize,
    /// Between these two calls, which nest, the calling thread's accesses are not the program's.
    pub enter: extern "C" fn(),
    pub leave: extern "C" fn(),
    /// Makes bytes quick to use until the calling thread leaves.
    pub lend: extern "C" fn(bytes: Extent, for_writing: bool),
    /// Copies memory for a thread that has entered, and returns whether it could.
    pub read: extern "C" fn(Address, RSliceMut<u8>) -> bool,
}

/// It is called in a signal handler, on the thread that makes the access.
pub type AccessListener = extern "C" fn(&HostAccess);

#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// A device may have newer data.
    Newer,
    /// A construct may still write the bytes.
    CopyingBack,
    /// A construct may still read them, so only writes are of interest.
    CopyingIn,
}

#[repr(C)]
#[derive(Default)]
pub struct HostAccess {
    pub bytes: Extent,
    pub reads: bool,
    pub writes: bool,
    /// All these bytes are used. If not, only some of them may be.
    pub is_exact: bool,
    /// It has been made already, so a write has replaced the old value.
    pub is_past: bool,
    /// The instruction that makes the access, or zero if the caller of the listener does.
    pub code: Address,
}

/// Tells the checker of the program's calls of the C library, MPI and libomp.
#[repr(C)]
pub struct Hooks {
    pub listen: extern "C" fn(&'static Listeners),
    /// The bytes that the program asked `malloc` or its like for, if the address is known to lie in
    /// them. Otherwise an empty extent.
    pub allocation_around: extern "C" fn(Address) -> Extent,
    /// Called in a `nowait` construct or an `_async` routine. Returns a new id, which is *unfinished*
    /// until the program has waited for the calling task. Zero means that the task was not deferred,
    /// and nothing that the program's tasks cannot be followed.
    pub begin_deferred: extern "C" fn() -> ROption<u64>,
    /// Whether the calling task was made for such a construct or routine.
    pub is_in_target_task: extern "C" fn() -> bool,
    /// The first id from this one on that is unfinished, and that the calling task does not depend on.
    /// Zero if there is none.
    pub next_unordered: extern "C" fn(from: u64) -> u64,
}

#[repr(C)]
pub struct Listeners {
    /// Comes before a heap block is freed, and returns whether any of it is mapped. Without
    /// `is_freed`, the block is about to be resized.
    pub free: extern "C" fn(start: Address, size: usize, is_freed: bool) -> bool,
    /// The program has waited for the constructs with ids from `first` to just before `end`.
    pub finished: extern "C" fn(first: u64, end: u64),
    /// Returns what to add to the buffer's address, so that the host can use it.
    pub message: extern "C" fn(&MessageBuffer) -> isize,
    /// The call has returned, in which this thread was given another address for a buffer.
    pub message_ended: extern "C" fn(),
}

/// A buffer that the program is passing to MPI.
#[repr(C)]
pub struct MessageBuffer<'a> {
    pub function: RStr<'a>,
    /// The address that was passed.
    pub address: Address,
    /// From the first byte that the call uses to the last. It is empty if that is not known.
    pub bytes: Extent,
    /// It uses every byte in between.
    pub is_dense: bool,
    /// MPI may write the bytes after the call has returned.
    pub writes_later: bool,
    pub reads: bool,
    pub writes: bool,
}

/// The addresses that are in both ranges.
#[inline]
pub fn overlap(one: &Range<Address>, other: &Range<Address>) -> Range<Address> {
    let start = one.start.max(other.start);
    start..one.end.min(other.end).max(start)
}
