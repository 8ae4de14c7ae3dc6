//! Device memory, taken straight from the kernel: the runtime pools it.

use std::ptr;

use plugin_abi::{Address, Error, Result, Transfer};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};

/// Huge pages are left to the system's policy, as for `malloc`: under a hypervisor that reclaims
/// free memory, asking for them makes the first touch five times slower.
pub fn allocate(size: usize) -> Result<Address> {
    map(0, size, MapFlags::PRIVATE).map_err(Error::out_of_memory)
}

pub fn allocate_at(address: Address, size: usize) -> Result<()> {
    match map(address, size, MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE) {
        Ok(start) if start == address => Ok(()),
        Ok(_) | Err(Errno::EXIST) => Err(Error::failed("the addresses are in use")),
        Err(error) => Err(Error::failed(error)),
    }
}

fn map(address: Address, size: usize, flags: MapFlags) -> rustix::io::Result<Address> {
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a new mapping, which replaces none.
    let start = unsafe { mm::mmap_anonymous(address as *mut _, size, protection, flags) };
    start.map(|start| start as Address)
}

/// # Safety
/// The range came from [`allocate`] and is no longer used.
pub unsafe fn free(address: Address, size: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { mm::munmap(address as *mut _, size) }.map_err(Error::failed)
}

/// # Safety
/// Both sides of the transfer are valid.
#[inline]
pub unsafe fn copy(transfer: &Transfer) {
    let Transfer { source, destination, width, rows, .. } = *transfer;
    // SAFETY: the caller's promise.
    unsafe {
        match rows {
            1 => ptr::copy(source as *const u8, destination as *mut u8, width),
            _ => copy_plane(transfer),
        }
    }
}

#[inline(never)]
unsafe fn copy_plane(transfer: &Transfer) {
    // SAFETY: the caller's promise.
    unsafe {
        // A constant width makes each row one load and one store.
        match transfer.width {
            4 => copy_rows(transfer, 4),
            8 => copy_rows(transfer, 8),
            16 => copy_rows(transfer, 16),
            32 => copy_rows(transfer, 32),
            width => copy_rows(transfer, width),
        }
    }
}

#[inline(always)]
unsafe fn copy_rows(transfer: &Transfer, width: usize) {
    let Transfer { source, destination, source_pitch, destination_pitch, rows, .. } = *transfer;
    for row in 0..rows {
        let from = (source + row * source_pitch) as *const u8;
        let to = (destination + row * destination_pitch) as *mut u8;
        // SAFETY: the row lies within the transfer.
        unsafe { ptr::copy(from, to, width) };
    }
}
