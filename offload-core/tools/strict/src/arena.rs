//! Hands out the slots of device memory, which `shared::layout` describes. A freed slot waits in
//! quarantine before it is used again, so that a use after the free still faults.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use host_loader::machine;
use host_loader::module::memory_file;
use plugin_abi::strict::{Extent, PAGE};
use plugin_abi::{Address, Error, Result};
use rustix::fs::{FallocateFlags, fallocate};

use crate::shared::layout::{self, ARENA, SIZE_CLASSES};

/// Each size of slot keeps this many bytes of slots in quarantine: 1024 of the smallest.
const QUARANTINED_BYTES: usize = 128 << 20;
const LEAST_QUARANTINED: usize = 4;
/// Freed slots keep their pages up to this total, which spares their next user the page faults.
const RETAINED_BYTES: usize = 512 << 20;

pub struct Arena {
    pub file: File,
    classes: [SizeClass; SIZE_CLASSES],
    live: BTreeMap<Address, Allocation>,
    live_bytes: usize,
    capacity: usize,
    retained_bytes: usize,
    /// For each device that runs kernels, what has been freed since its last launch.
    freed: BTreeMap<usize, BTreeSet<Address>>,
}

#[derive(Default)]
struct SizeClass {
    used_slots: usize,
    /// Each address with the bytes that it retains, oldest first.
    quarantine: VecDeque<(Address, usize)>,
}

struct Allocation {
    pages: Range<Address>,
    is_shared: bool,
    /// The monitor watches it. It does not watch the runtime's own memory, such as the heap of
    /// kernels.
    is_adopted: bool,
    /// The device that made it, until [`Arena::take_new_page`] has reported that.
    new_on: Option<usize>,
}

impl Arena {
    pub fn new() -> Result<Self> {
        let file = new_file().and_then(|file| layout::map(file.as_fd(), false).map(|()| file));
        let file = file.map_err(|error| {
            Error::failed(format_args!(
                "cannot reserve addresses for device memory: {error}\n  \
                 help: lift the limits on virtual memory and file size (`ulimit -v`, `ulimit -f`)"
            ))
        })?;
        let (classes, live, freed) = Default::default();
        let capacity = machine::total_memory();
        Ok(Self { file, classes, live, live_bytes: 0, capacity, retained_bytes: 0, freed })
    }

    /// With `is_shared`, the host can use the allocation too.
    pub fn allocate(&mut self, device: usize, size: usize, is_shared: bool) -> Result<Address> {
        let fits = size <= self.capacity.saturating_sub(self.live_bytes);
        let start = layout::class_for(size).filter(|_| fits).and_then(|class| self.take(class));
        let start = start.ok_or_else(|| Error::out_of_memory("this machine has no room for it"))?;
        let pages = Extent { start, end: start + size }.pages().range();
        if is_shared {
            layout::protect(pages.clone(), true).map_err(Error::out_of_memory)?;
        }
        self.live_bytes += pages.len();
        self.live.insert(
            start,
            Allocation { pages, is_shared, is_adopted: false, new_on: Some(device) },
        );
        Ok(start)
    }

    /// A slot of this size class: a new one, until the quarantine is full.
    fn take(&mut self, index: usize) -> Option<Address> {
        let class = &mut self.classes[index];
        let depth = LEAST_QUARANTINED.max(QUARANTINED_BYTES / layout::slot_size(index));
        if class.quarantine.len() <= depth
            && let Some(fresh) = layout::allocation(index, class.used_slots)
        {
            class.used_slots += 1;
            return Some(fresh);
        }
        let (address, retained) = class.quarantine.pop_front()?;
        self.retained_bytes -= retained;
        Some(address)
    }

    pub fn free(&mut self, address: Address) -> Result<()> {
        let Allocation { pages, is_shared, .. } =
            self.live.remove(&address).ok_or_else(|| Error::failed("it is not allocated"))?;
        self.live_bytes -= pages.len();
        self.freed.values_mut().for_each(|freed| _ = freed.insert(address));
        if is_shared {
            layout::protect(pages.clone(), false).map_err(Error::failed)?;
        }
        let retained =
            if self.retained_bytes + pages.len() <= RETAINED_BYTES { pages.len() } else { 0 };
        if retained == 0 {
            let slot = layout::slot_of(address);
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            fallocate(&self.file, flags, offset(slot.start), slot.len() as u64)
                .map_err(Error::failed)?;
        }
        self.retained_bytes += retained;
        self.classes[layout::class_of(address)].quarantine.push_back((address, retained));
        Ok(())
    }

    /// Puts the allocation that holds an address under the monitor, and returns whether it is
    /// shared.
    pub fn adopt(&mut self, address: Address) -> bool {
        self.live.range_mut(..=address).next_back().is_some_and(|(_, allocation)| {
            allocation.is_adopted = true;
            allocation.is_shared
        })
    }

    /// The pages of the allocation that holds an address, unless the monitor watches it.
    pub fn unadopted(&self, address: Address) -> Option<Extent> {
        let (_, allocation) = self.live.range(..=address).next_back()?;
        let is_it = !allocation.is_adopted && allocation.pages.contains(&address);
        is_it.then(|| allocation.pages.clone().into())
    }

    /// Whether an address lies in an allocation of one page that this device has made, and that has not
    /// been asked about before.
    pub fn take_new_page(&mut self, device: usize, address: Address) -> bool {
        let allocation = self.live.get_mut(&(address & !(PAGE - 1)));
        allocation.is_some_and(|it| it.pages.len() == PAGE && it.new_on.take() == Some(device))
    }

    /// The allocations that have been freed since the last call for this device.
    pub fn take_freed(&mut self, device: usize) -> Vec<Address> {
        std::mem::take(self.freed.entry(device).or_default()).into_iter().collect()
    }

    /// A new file with the contents of every live allocation.
    pub fn copy_file(&self) -> io::Result<File> {
        let file = new_file()?;
        for Allocation { pages, .. } in self.live.values() {
            let start = layout::open_view(pages.start) as *const u8;
            // SAFETY: the open view is always mapped, and only the system reads it here.
            let bytes = unsafe { std::slice::from_raw_parts(start, pages.len()) };
            file.write_all_at(bytes, offset(pages.start))?;
        }
        Ok(file)
    }

    /// Replaces the memory with what [`Self::copy_file`] made.
    pub fn switch_to(&mut self, file: File) -> io::Result<()> {
        layout::map(file.as_fd(), true)?;
        self.file = file;
        let mut shared = self.live.values().filter(|allocation| allocation.is_shared);
        shared.try_for_each(|allocation| layout::protect(allocation.pages.clone(), true))
    }
}

fn new_file() -> io::Result<File> {
    let file = memory_file("offload-memory")?;
    file.set_len(ARENA.len() as u64).map(|()| file)
}

fn offset(address: Address) -> u64 {
    (address - ARENA.start) as u64
}
