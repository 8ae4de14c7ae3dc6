//! Device memory, taken straight from the kernel: the runtime pools it.

use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use plugin_abi::first_touch::{self, HUGE_PAGE};
use plugin_abi::{Address, Direction, Error, Result, Transfer};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

pub fn allocate(size: usize) -> Result<Address> {
    let start = map(0, size, MapFlags::PRIVATE).map_err(Error::out_of_memory)?;
    if size == HUGE_PAGE {
        prepare_if_filling(start);
    }
    Ok(start)
}

/// The runtime cuts small data from allocations of one huge page's size. A program that has filled the
/// last of those will most likely fill this one too.
fn prepare_if_filling(start: Address) {
    static LAST: AtomicUsize = AtomicUsize::new(0);
    let last = LAST.swap(start, Relaxed);
    if last != 0 && first_touch::is_nearly_resident(last) {
        first_touch::prepare(start, HUGE_PAGE);
        // The system would otherwise fill the holes that `discard` makes.
        // SAFETY: the advice changes neither the contents nor the pages that are there.
        _ = unsafe { mm::madvise(start as *mut _, HUGE_PAGE, Advice::LinuxNoHugepage) };
    }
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
/// The range lies in memory from [`allocate`], and its contents are no longer needed.
pub unsafe fn discard(address: Address, size: usize) -> Result<()> {
    // SAFETY: it takes no pointer.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let (start, end) = (address.next_multiple_of(page), (address + size) / page * page);
    // SAFETY: the caller's promise; only pages that lie wholly in the range are dropped.
    let advised =
        unsafe { mm::madvise(start as *mut _, end.saturating_sub(start), Advice::LinuxDontNeed) };
    // The system refuses for a process that has locked its memory.
    advised.map_err(Error::unsupported)
}

/// # Safety
/// Both sides of the transfer are valid.
#[inline]
pub unsafe fn copy(transfer: &Transfer) {
    let Transfer { source, destination, width, rows, .. } = *transfer;
    // SAFETY: the caller's promise.
    unsafe {
        match rows {
            1 if width < HUGE_PAGE => ptr::copy(source as *const u8, destination as *mut u8, width),
            1 => copy_long_run(transfer),
            _ => copy_plane(transfer),
        }
    }
}

/// As `extern "C"` it cannot unwind, which spares every other copy a frame that could catch that.
#[inline(never)]
unsafe extern "C" fn copy_long_run(
    &Transfer { source, destination, width, direction, .. }: &Transfer,
) {
    // The host's pages are the program's business.
    if direction == Direction::ToDevice {
        first_touch::prepare(destination, width);
    }
    // SAFETY: the caller's promise.
    unsafe { ptr::copy(source as *const u8, destination as *mut u8, width) }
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

/// The memory methods of a device whose memory is this process's, and whose queue is `()`.
#[macro_export]
macro_rules! process_memory {
    () => {
        fn allocate(
            &self,
            _kind: plugin_abi::MemoryKind,
            size: usize,
        ) -> plugin_abi::Result<usize> {
            $crate::memory::allocate(size)
        }

        fn allocate_at(&self, address: usize, size: usize) -> plugin_abi::Result<()> {
            $crate::memory::allocate_at(address, size)
        }

        unsafe fn free(
            &self,
            _kind: plugin_abi::MemoryKind,
            address: usize,
            size: usize,
        ) -> plugin_abi::Result<()> {
            // SAFETY: the caller passes a live allocation.
            unsafe { $crate::memory::free(address, size) }
        }

        unsafe fn discard(&self, address: usize, size: usize) -> plugin_abi::Result<()> {
            // SAFETY: the caller passes unused memory of a live allocation.
            unsafe { $crate::memory::discard(address, size) }
        }

        fn available_memory(&self) -> plugin_abi::Result<usize> {
            $crate::machine::available_memory()
        }

        unsafe fn pin(&self, host: usize, _size: usize) -> plugin_abi::Result<usize> {
            Ok(host)
        }

        unsafe fn unpin(&self, _host: usize) -> plugin_abi::Result<()> {
            Ok(())
        }

        #[inline]
        unsafe fn copy(
            &self,
            _queue: &(),
            transfer: &plugin_abi::Transfer,
        ) -> plugin_abi::Result<()> {
            // SAFETY: the caller passes valid ranges, and all of them are this process's memory.
            unsafe { $crate::memory::copy(transfer) };
            Ok(())
        }

        unsafe fn copy_from_peer(
            &self,
            _queue: &(),
            destination: usize,
            _peer: &Self,
            source: usize,
            size: usize,
        ) -> plugin_abi::Result<()> {
            // SAFETY: as for `copy`.
            unsafe { std::ptr::copy(source as *const u8, destination as *mut u8, size) };
            Ok(())
        }

        unsafe fn fill(
            &self,
            _queue: &(),
            start: usize,
            value: u8,
            size: usize,
        ) -> plugin_abi::Result<()> {
            // SAFETY: as for `copy`.
            unsafe { std::ptr::write_bytes(start as *mut u8, value, size) };
            Ok(())
        }
    };
}
