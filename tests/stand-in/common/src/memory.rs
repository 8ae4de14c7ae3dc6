//! Every range of memory that the driver knows.
//!
//! Device memory is mapped twice. The addresses that the runtime sees fault unless a kernel is
//! running; copies go through the other view. No address is used twice, so a stale one is known.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::{LazyLock, Mutex, MutexGuard};

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};

use crate::log;

/// The largest that the system's pages can be.
const PAGE: usize = if cfg!(target_arch = "aarch64") { 65536 } else { 4096 };
const ARENA_SIZE: usize = 1 << 40;
/// New memory holds this byte, so that nothing can count on zeros.
pub const POISON: u8 = 0xa5;
/// Only the start of a large block is poisoned: the rest costs nothing until it is used.
const POISONED_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Out of the host's reach.
    Device,
    /// Host memory that the driver allocated.
    Pinned,
    /// Memory that migrates.
    Managed,
    /// The program's own memory, pinned.
    Registered,
    /// A variable of a loaded image.
    Variable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub start: usize,
    pub size: usize,
    pub kind: Kind,
    pub device: usize,
}

struct Memory {
    blocks: BTreeMap<usize, Block>,
    /// Bytes of device memory in use, by device.
    used: BTreeMap<usize, usize>,
    /// Offsets of the next block: device memory fills the lower half of the arena.
    next_guarded: usize,
    next_open: usize,
    running_kernels: usize,
}

static MEMORY: Mutex<Memory> = Mutex::new(Memory {
    blocks: BTreeMap::new(),
    used: BTreeMap::new(),
    next_guarded: PAGE,
    next_open: ARENA_SIZE / 2,
    running_kernels: 0,
});

struct Arena {
    guarded: usize,
    open: usize,
}

static ARENA: LazyLock<Arena> = LazyLock::new(|| {
    let file = memfd_create("stand-in memory", MemfdFlags::CLOEXEC).expect("a memory file");
    ftruncate(&file, ARENA_SIZE as u64).expect("a sparse memory file");
    let map = |protection| {
        let flags = MapFlags::SHARED | MapFlags::NORESERVE;
        // SAFETY: a new mapping at an address of the kernel's choice.
        let start = unsafe { mm::mmap(ptr::null_mut(), ARENA_SIZE, protection, flags, &file, 0) };
        start.expect("address space for the devices") as usize
    };
    Arena { guarded: map(ProtFlags::empty()), open: map(ProtFlags::READ | ProtFlags::WRITE) }
});

impl Arena {
    fn holds(&self, address: usize) -> bool {
        [self.guarded, self.open].iter().any(|&base| address.wrapping_sub(base) < ARENA_SIZE)
    }
}

fn lock() -> MutexGuard<'static, Memory> {
    MEMORY.lock().unwrap()
}

/// Where the stand-in itself reaches `address`.
fn reachable(address: usize) -> *mut u8 {
    let offset = address.wrapping_sub(ARENA.guarded);
    (if offset < ARENA_SIZE { ARENA.open + offset } else { address }) as *mut u8
}

/// Bytes of memory on each device.
pub fn capacity() -> usize {
    static CAPACITY: LazyLock<usize> =
        LazyLock::new(|| crate::setting("MEMORY").unwrap_or(8 << 30));
    *CAPACITY
}

pub fn available(device: usize) -> usize {
    capacity() - lock().used.get(&device).unwrap_or(&0)
}

/// Returns the start of a new, page-aligned block, or `None` if there is no room.
pub fn allocate(kind: Kind, device: usize, size: usize) -> Option<usize> {
    let memory = &mut *lock();
    let used = memory.used.entry(device).or_default();
    if size > capacity() - if kind == Kind::Device { *used } else { 0 } {
        return None;
    }
    let (base, next) = if kind == Kind::Device {
        *used += size;
        (ARENA.guarded, &mut memory.next_guarded)
    } else {
        (ARENA.open, &mut memory.next_open)
    };
    let start = base + *next;
    *next += size.next_multiple_of(PAGE) + PAGE;
    assert!(memory.next_guarded < ARENA_SIZE / 2 && memory.next_open < ARENA_SIZE);
    memory.blocks.insert(start, Block { start, size, kind, device });
    // SAFETY: the range lies in the arena and belongs to nobody yet.
    unsafe { reachable(start).write_bytes(POISON, size.min(POISONED_BYTES)) };
    Some(start)
}

/// Makes memory that exists already known. False if part of it is known.
pub fn register(block: Block) -> bool {
    let mut memory = lock();
    let last = memory.blocks.range(..block.start + block.size).next_back();
    let vacant = last.is_none_or(|(_, other)| other.start + other.size <= block.start);
    if vacant {
        memory.blocks.insert(block.start, block);
    }
    vacant
}

/// Frees or forgets the block at `start`. False if there is none of one of these kinds.
pub fn release(start: usize, kinds: &[Kind]) -> bool {
    let mut memory = lock();
    let Some(&block) = memory.blocks.get(&start).filter(|block| kinds.contains(&block.kind)) else {
        return false;
    };
    memory.blocks.remove(&start);
    if block.kind == Kind::Device {
        *memory.used.entry(block.device).or_default() -= block.size;
    }
    if ARENA.holds(start) {
        let size = block.size.next_multiple_of(PAGE);
        // SAFETY: the pages were this block's alone.
        unsafe { mm::madvise(reachable(start).cast(), size, Advice::LinuxRemove) }
            .expect("pages of the arena can be dropped");
    }
    true
}

/// The block that holds the byte at `address`.
pub fn find(address: usize) -> Option<Block> {
    let block = *lock().blocks.range(..=address).next_back()?.1;
    (address - block.start < block.size).then_some(block)
}

/// A range that queued work will use. It remembers its block, which must outlive the work.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    start: usize,
    size: usize,
    /// `None` for pageable host memory.
    pub block: Option<Block>,
}

impl Span {
    /// The error says why the range is neither one block's nor pageable memory.
    pub fn new(start: usize, size: usize) -> Result<Self, String> {
        let block = find(start);
        match block {
            Some(block) if size > block.start + block.size - start => {
                Err(format!("{size} bytes at {start:#x} run past the end of {block:x?}"))
            }
            None if start < PAGE || ARENA.holds(start) => {
                Err(format!("{start:#x} is not allocated"))
            }
            _ => Ok(Self { start, size, block }),
        }
    }

    /// As `new`, for memory that a kernel can reach.
    pub fn known(start: usize, size: usize) -> Result<Self, String> {
        let span = Self::new(start, size)?;
        span.block.map(|_| span).ok_or_else(|| format!("{start:#x} is pageable host memory"))
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn kind(&self) -> Option<Kind> {
        self.block.map(|block| block.kind)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.start < other.start + other.size && other.start < self.start + self.size
    }

    /// Ends the process if the block is gone.
    pub fn check_live(&self) {
        if self.block.is_some() && find(self.start) != self.block {
            log::fatal(format_args!("{:x?} was released while queued work used it", self.block));
        }
    }

    fn pointer(&self) -> *mut u8 {
        self.check_live();
        reachable(self.start)
    }

    /// # Safety
    /// Where the span is pageable memory, it is valid. The same holds for the methods below.
    pub unsafe fn read(&self) -> Vec<u8> {
        // SAFETY: a live block, or the caller's promise.
        unsafe { std::slice::from_raw_parts(self.pointer(), self.size) }.to_vec()
    }

    /// # Safety
    /// As for `read`.
    pub unsafe fn write(&self, bytes: &[u8]) {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(), self.size) }.copy_from_slice(bytes);
    }

    /// # Safety
    /// As for `read`.
    pub unsafe fn fill(&self, value: u8) {
        // SAFETY: as above.
        unsafe { self.pointer().write_bytes(value, self.size) };
    }

    /// # Safety
    /// As for `read`.
    pub unsafe fn copy_from(&self, source: &Self) {
        assert_eq!(self.size, source.size);
        // SAFETY: as above.
        unsafe { ptr::copy(source.pointer(), self.pointer(), self.size) };
    }
}

/// Runs `kernel` with device memory readable and writable at its own addresses.
pub fn with_device_access(kernel: impl FnOnce()) {
    let change = |step: isize, protection| {
        let mut memory = lock();
        let before = memory.running_kernels;
        memory.running_kernels = before.strict_add_signed(step);
        if before == 0 || memory.running_kernels == 0 {
            // SAFETY: only kernels may use this view, and none is running.
            unsafe { mm::mprotect(ARENA.guarded as *mut _, ARENA_SIZE / 2, protection) }
                .expect("the arena's protection can change");
        }
    };
    change(1, MprotectFlags::READ | MprotectFlags::WRITE);
    kernel();
    change(-1, MprotectFlags::empty());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn device_memory_is_out_of_the_hosts_reach() {
        let start = allocate(Kind::Device, 0, 8).unwrap();
        let (_reader, writer) = std::io::pipe().unwrap();
        let readable = || {
            // SAFETY: the system call checks the address.
            unsafe { libc::write(std::os::fd::AsRawFd::as_raw_fd(&writer), start as _, 8) == 8 }
        };
        assert!(!readable());
        with_device_access(|| assert!(readable()));
        assert!(!readable());
    }

    #[test]
    fn overruns_and_stale_addresses_are_refused() {
        let start = allocate(Kind::Device, 1, 100).unwrap();
        assert!(Span::known(start + 50, 50).is_ok());
        assert!(Span::new(start + 50, 51).is_err());
        assert!(!release(start, &[Kind::Pinned]));
        assert!(release(start, &[Kind::Device]));
        assert!(Span::new(start, 1).is_err());
        assert_eq!(available(1), capacity());
    }
}
