//! Passes a short message through shared memory, to a receiver that has not yet gone to sleep. Waking a
//! process through a socket takes longer than many kernels do.
//!
//! The two sides take turns, and each direction has a slot:
//! 1. The receiver watches its slot for a short while. If that stays empty, it marks it `BYPASSED` and
//!    reads the socket.
//! 2. The sender fills the slot, and marks it `FULL` if it is still empty. Otherwise, and for a long
//!    message, it marks it `BYPASSED` and writes to the socket.
//! 3. The receiver empties the slot before it answers.

use std::cell::UnsafeCell;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::{Duration, Instant};

use host_loader::module::memory_file;
use rustix::mm::{self, MapFlags, ProtFlags};

const EMPTY: u8 = 0;
const FULL: u8 = 1;
const BYPASSED: u8 = 2;
const ROOM: usize = 4000;

/// About what it costs to sleep and be woken.
const PATIENCE: Duration = Duration::from_micros(60);
/// The same while kernels leave a processor free, so that watching holds none of their threads up.
const PATIENCE_WITH_ROOM: Duration = Duration::from_micros(300);
/// A watch that took this long has given the processor to other work.
const TOO_LONG: Duration = Duration::from_micros(500);
const MOST_RESTS: u32 = 1024;

#[repr(C, align(128))]
struct Slot {
    state: AtomicU8,
    /// In the plugin's slot: the kernel process has printed something.
    has_output: AtomicBool,
    /// Likewise: the last kernel left a processor free.
    has_room: AtomicBool,
    message: UnsafeCell<[u8; ROOM]>,
}

type Slots = [Slot; 2];

#[derive(Clone, Copy)]
pub enum Side {
    Plugin,
    KernelProcess,
}

pub struct Mailbox {
    slots: *const Slots,
    side: usize,
    /// For how many messages it did not watch after the last failure, and how many of those are to come.
    rests: u32,
    rests_left: u32,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Mailbox {}

impl Mailbox {
    pub fn file() -> io::Result<File> {
        let file = memory_file("offload-mailbox")?;
        file.set_len(size_of::<Slots>() as u64).map(|()| file)
    }

    pub fn open(file: impl AsFd, side: Side) -> io::Result<Self> {
        let (size, rights) = (size_of::<Slots>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping.
        let slots =
            unsafe { mm::mmap(std::ptr::null_mut(), size, rights, MapFlags::SHARED, file, 0) };
        Ok(Self { slots: slots?.cast(), side: side as usize, rests: 0, rests_left: 0 })
    }

    fn slot(&self, side: usize) -> &Slot {
        // SAFETY: the mapping lasts as long as this, and zeroes are empty slots.
        unsafe { &(*self.slots)[side] }
    }

    pub fn has_output(&self) -> bool {
        self.slot(Side::Plugin as usize).has_output.load(Relaxed)
    }

    pub fn set_output(&self, has_output: bool) {
        change(&self.slot(Side::Plugin as usize).has_output, has_output);
    }

    pub fn set_room(&self, has_room: bool) {
        change(&self.slot(Side::Plugin as usize).has_room, has_room);
    }

    /// Returns false if the message must go through the socket.
    pub fn put(&mut self, message: &[u8]) -> bool {
        let slot = self.slot(1 - self.side);
        if message.len() > ROOM {
            slot.state.store(BYPASSED, Relaxed);
            return false;
        }
        // SAFETY: the receiver reads only a full slot.
        unsafe { slot.message.get().cast::<u8>().copy_from(message.as_ptr(), message.len()) };
        slot.state.compare_exchange(EMPTY, FULL, Release, Relaxed).is_ok()
    }

    /// The bytes that start with the next message, unless that comes through the socket. Either way,
    /// [`Self::empty`] must follow.
    pub fn wait(&mut self) -> Option<&[u8]> {
        match self.rests_left.checked_sub(1) {
            Some(left) => self.rests_left = left,
            None if self.watch() => self.rests = 0,
            None => {
                self.rests = (2 * self.rests).clamp(1, MOST_RESTS);
                self.rests_left = self.rests;
            }
        }
        let slot = self.slot(self.side);
        let is_full = slot.state.compare_exchange(EMPTY, BYPASSED, Relaxed, Acquire) == Err(FULL);
        // SAFETY: the sender leaves it alone until it has had an answer.
        is_full.then(|| unsafe { &(&*slot.message.get())[..] })
    }

    /// Returns whether watching has paid.
    fn watch(&self) -> bool {
        let (Slot { state, has_room, .. }, start) = (self.slot(self.side), Instant::now());
        let patience = if has_room.load(Relaxed) { PATIENCE_WITH_ROOM } else { PATIENCE };
        while start.elapsed() < patience {
            // The sender may be waiting for this very processor.
            std::thread::yield_now();
            if state.load(Relaxed) != EMPTY {
                return start.elapsed() < TOO_LONG;
            }
        }
        false
    }

    pub fn empty(&mut self) {
        self.slot(self.side).state.store(EMPTY, Relaxed);
    }
}

/// A needless store would take the cache line away from the side that is watching it.
fn change(flag: &AtomicBool, value: bool) {
    if flag.load(Relaxed) != value {
        flag.store(value, Relaxed);
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        let _ = unsafe { mm::munmap(self.slots as *mut _, size_of::<Slots>()) };
    }
}
