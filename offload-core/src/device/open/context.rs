//! All that one thread needs to work on one device, so that threads share nothing that they write.

use std::collections::hash_map::Entry;

use anyhow::Result;
use plugin_abi::{Address, MemoryKind};
use rustc_hash::FxHashMap;

use super::{Device, Kernel, Launched};
use crate::base::config::CONFIG;
use crate::base::item::ItemList;
use crate::base::lookup_cache::{LookupCache, scatter};
use crate::mapping::{DataEnvironment, Rules};
use crate::memory::pool::Allocator;
use crate::memory::submission::Submission;

const RECENT_KERNELS: usize = 32;

/// Contexts are recycled and never freed. Their lists keep their capacity between constructs.
#[repr(align(64))]
pub struct ThreadContext {
    pub device: &'static Device,
    /// The registry's generation when the device's programs were last loaded. The generation changes
    /// when a library comes or goes, and the cached kernels are then out of date.
    pub(super) generation: u64,
    /// What the plugin's `bind_thread` returned, such as the program's own CUDA context. It is
    /// restored when the thread's lease ends.
    pub(super) previous_binding: usize,
    kernels: FxHashMap<Address, KernelPointer>,
    /// A direct-mapped cache of `kernels`, in which a launch finds its kernel without a search.
    recent_kernels: [Option<(Address, KernelPointer)>; RECENT_KERNELS],
    /// The `target update` constructs whose source text is known to have no stride. The key is the
    /// address of the construct's array of names.
    pub plain_updates: LookupCache<(), 64>,
    pub list: ItemList,
    pub arguments: Vec<u64>,
    pub data: DataEnvironment,
    pub work: Submission,
    /// From when a region's kernel is queued until its construct has been submitted.
    pub launched: Option<Launched>,
    /// The allocators for pinned and for shared memory. The one for device memory is in `data`.
    other_memory: [Option<Box<Allocator>>; 2],
}

/// The number by which a program names a kernel.
#[derive(Clone)]
pub struct KernelId(Address);

impl KernelId {
    /// # Safety
    /// The library that holds the kernel stays open for as long as the result or a clone
    /// lives. A construct's own library stays open until the construct is complete.
    #[inline(always)]
    pub unsafe fn new(id: Address) -> Self {
        Self(id)
    }

    pub fn get(&self) -> Address {
        self.0
    }
}

#[derive(Clone, Copy)]
struct KernelPointer(*const Kernel);

// SAFETY: kernels are immutable, and usable from any thread.
unsafe impl Send for KernelPointer {}

impl ThreadContext {
    pub(super) fn new(device: &'static Device) -> Result<Self> {
        let rules = Rules {
            device: device.listing.number,
            unified: false,
            reaches_host_memory: device.facts.reaches_host_memory,
            always_attach: CONFIG.always_attach,
        };
        let memory = Allocator::new(&device.pools[MemoryKind::Device as usize]);
        Ok(Self {
            device,
            generation: 0,
            previous_binding: 0,
            kernels: FxHashMap::default(),
            recent_kernels: [None; RECENT_KERNELS],
            plain_updates: LookupCache::default(),
            list: ItemList::default(),
            arguments: Vec::new(),
            data: DataEnvironment::new(&device.table, rules, memory),
            work: device.new_submission()?,
            launched: None,
            other_memory: [None, None],
        })
    }

    pub(super) fn catch_up(&mut self) -> Result<()> {
        self.kernels.clear();
        self.recent_kernels.fill(None);
        self.plain_updates = LookupCache::default();
        self.generation = self.device.catch_up(self)?;
        Ok(())
    }

    #[inline]
    pub fn kernel<'id>(&mut self, &KernelId(id): &'id KernelId) -> Result<&'id Kernel> {
        let kernel = match self.recent_kernels[scatter(id, RECENT_KERNELS)] {
            Some((recent, kernel)) if recent == id => kernel,
            _ => self.find_kernel(id)?,
        };
        // SAFETY: a kernel lives until its library is closed, which `KernelId` rules out. Had the id belonged to
        // a library that was closed since, the generation would have changed and emptied the cache.
        Ok(unsafe { &*kernel.0 })
    }

    #[inline(never)]
    fn find_kernel(&mut self, id: Address) -> Result<KernelPointer> {
        let kernel = match self.kernels.entry(id) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(place) => *place.insert(KernelPointer(self.device.find_kernel(id)?)),
        };
        self.recent_kernels[scatter(id, RECENT_KERNELS)] = Some((id, kernel));
        Ok(kernel)
    }

    #[inline]
    pub fn allocator(&mut self, kind: MemoryKind) -> &mut Allocator {
        let pool = &self.device.pools[kind as usize];
        match (kind as usize).checked_sub(1) {
            None => &mut self.data.memory,
            Some(other) => {
                self.other_memory[other].get_or_insert_with(|| Box::new(Allocator::new(pool)))
            }
        }
    }
}
