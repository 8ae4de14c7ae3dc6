//! Where device memory lies. It is one sparse file, which the program and every kernel process map
//! twice, at the same addresses.
//!
//! The program and its kernels get addresses in the first mapping, whose pages are *closed*
//! (inaccessible) except where they have a right to be. The second mapping, the *open view*, can
//! always be read and written, and is for our own code.
//!
//! The file is divided into *size classes*, and each class into *slots* of one power of two. An
//! allocation takes at most the middle half of its slot, so that closed pages lie on both sides.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;

pub use offload_formats::host::OPEN_VIEW_DISTANCE;
use plugin_abi::Address;
use plugin_abi::strict::PAGE;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};

/// A quarter of a slot is at least a page.
const SMALLEST_SLOT_BITS: usize = if PAGE > 1 << 15 { PAGE.ilog2() as usize + 2 } else { 17 };
const CLASS_BITS: usize = 39;
pub const SIZE_CLASSES: usize = CLASS_BITS - SMALLEST_SLOT_BITS + 1;

/// Clear of where Linux puts programs and libraries, whatever the stack limit.
const START: Address = 0x4000_0000_0000;
pub const ARENA: Range<Address> = START..START + (SIZE_CLASSES << CLASS_BITS);

pub fn open_view(address: Address) -> Address {
    address.wrapping_sub(OPEN_VIEW_DISTANCE)
}

/// The class with the smallest slots that fit an allocation of this size.
pub fn class_for(size: usize) -> Option<usize> {
    let bits = size.checked_mul(2)?.checked_next_power_of_two()?.ilog2() as usize;
    Some(bits.saturating_sub(SMALLEST_SLOT_BITS)).filter(|&class| class < SIZE_CLASSES)
}

pub fn class_of(address: Address) -> usize {
    (address - START) >> CLASS_BITS
}

pub fn slot_size(class: usize) -> usize {
    1 << (SMALLEST_SLOT_BITS + class)
}

/// Where the allocation in a class's slot starts, if the class has that many slots.
pub fn allocation(class: usize, slot: usize) -> Option<Address> {
    let offset = slot * slot_size(class) + slot_size(class) / 4;
    (offset < 1 << CLASS_BITS).then_some(START + (class << CLASS_BITS) + offset)
}

pub fn slot_of(address: Address) -> Range<Address> {
    let size = slot_size(class_of(address));
    let start = address & !(size - 1);
    start..start + size
}

/// Maps the file at both places. With `replace`, it takes the place of another file.
pub fn map(file: BorrowedFd, replace: bool) -> io::Result<()> {
    let placement = if replace { MapFlags::FIXED } else { MapFlags::FIXED_NOREPLACE };
    let open = ProtFlags::READ | ProtFlags::WRITE;
    for (start, protection) in [(START, ProtFlags::empty()), (open_view(START), open)] {
        // SAFETY: it replaces nothing, or else the earlier views.
        unsafe {
            let flags = MapFlags::SHARED | MapFlags::NORESERVE | placement;
            mm::mmap(start as *mut _, ARENA.len(), protection, flags, file, 0)?;
            mm::madvise(start as *mut _, ARENA.len(), Advice::LinuxDontDump)?;
        }
    }
    Ok(())
}

/// Opens or closes whole pages that have an open view.
pub fn protect(pages: Range<Address>, open: bool) -> io::Result<()> {
    let rights =
        if open { MprotectFlags::READ | MprotectFlags::WRITE } else { MprotectFlags::empty() };
    // SAFETY: our own code reaches these pages through the other view.
    Ok(unsafe { mm::mprotect(pages.start as *mut _, pages.len(), rights) }?)
}
