//! Which regions there are, and which of them an address belongs to.

use std::alloc::{self, Layout};
use std::collections::{BTreeMap, VecDeque};
use std::ffi::CStr;
use std::rc::Rc;

use plugin_abi::Address;
use plugin_abi::strict::Extent;
use plugin_abi::threads::Storage;
use rustc_hash::FxHashMap;
use virtual_gpu_engine::interface::{Block, KernelFacts, STACK_SLOT};

use crate::interface::{GAP, Purpose, Variable};
use crate::order::Time;
use crate::regions::{Bytes, Region, Regions, distance};

/// Freed heap blocks are kept from reuse up to this number, and up to this total size.
const QUARANTINED_BLOCKS: usize = 1024;
const QUARANTINED_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Memory {
    pub regions: Regions,
    /// By their starts, the regions that all threads can reach.
    global: BTreeMap<Address, u32>,
    images: FxHashMap<u64, Image>,
    /// The running kernel's image, and where its dynamic shared memory starts.
    module: u64,
    dynamic_offset: usize,
    /// The regions that the checker has granted, or asked to watch, for this launch.
    lent: Vec<u32>,
    quarantine: VecDeque<u32>,
    quarantined_bytes: usize,
}

#[derive(Default)]
struct Image {
    globals: Vec<u32>,
    /// In the order of their offsets.
    shared: Vec<SharedVariable>,
}

#[derive(Clone)]
struct SharedVariable {
    offsets: Bytes,
    name: Option<Rc<str>>,
    purpose: Purpose,
}

#[derive(Default)]
pub struct TeamMemory {
    shared: Bytes,
    start: Time,
    /// The regions of the shared variables that have been used, by their offsets.
    variables: FxHashMap<usize, u32>,
    /// By thread, the regions of its arrays, innermost last.
    arrays: Vec<Vec<u32>>,
    /// The engine's record of the block, and the kernel's arguments.
    engines: [Bytes; 2],
}

pub enum Found {
    /// The address lies in this region or beside it.
    Region(u32),
    /// It is the thread's own, or the engine's, and needs no check.
    Private,
    Unknown,
}

impl Memory {
    /// # Safety
    /// The names are C strings.
    pub unsafe fn add_image(&mut self, module: u64, variables: &[Variable]) {
        let mut image = Image::default();
        for variable @ &Variable { size, purpose, .. } in variables.iter().filter(|it| it.size > 0)
        {
            // SAFETY: the caller's promise.
            let name = unsafe { CStr::from_ptr(variable.name) }.to_string_lossy();
            let name = (!name.is_empty()).then(|| name.into());
            let start = variable.address + variable.offset;
            if variable.is_shared {
                image.shared.push(SharedVariable { offsets: start..start + size, name, purpose });
            } else if !self.global.contains_key(&start) {
                let region = Region::new(start..start + size, Storage::Global, purpose);
                image.globals.push(self.add_global(Region { name, ..region }));
            }
        }
        image.shared.sort_by_key(|variable| variable.offsets.start);
        self.images.insert(module, image);
    }

    pub fn remove_image(&mut self, module: u64) {
        let globals = self.images.remove(&module).unwrap_or_default().globals;
        globals.into_iter().for_each(|number| self.remove_global(number));
    }

    fn add_global(&mut self, region: Region) -> u32 {
        let (start, number) = (region.start, self.regions.add(region));
        self.global.insert(start, number);
        number
    }

    fn remove_global(&mut self, number: u32) {
        self.global.remove(&self.regions[number].start);
        self.regions.remove(number);
    }

    pub fn begin_launch(
        &mut self,
        module: u64,
        facts: &KernelFacts,
        freed: &[Address],
        watched: impl Iterator<Item = Bytes>,
    ) {
        (self.module, self.dynamic_offset) = (module, facts.shared_bytes as usize);
        for &allocation in freed {
            // A mapping starts within the first page, where it has the host's alignment.
            let page = Extent::from(allocation..allocation + 1).pages().range();
            let numbers = Vec::from_iter(self.global.range(page).map(|(_, &number)| number));
            numbers.into_iter().for_each(|number| self.remove_global(number));
        }
        for bytes in watched {
            if let Some((_, &number)) = self.global.range(..=bytes.start).next_back() {
                self.regions[number].watch(bytes);
                self.lent.push(number);
            }
        }
    }

    /// Returns the bytes that the checker asked to watch, and that the launch has written.
    pub fn end_launch(&mut self) -> Vec<Bytes> {
        let mut written = Vec::new();
        for number in self.lent.drain(..) {
            let region = &mut self.regions[number];
            region.take_written(&mut written);
            if region.storage == Storage::Granted {
                region.usable = 0;
            }
        }
        written
    }

    /// Lets this launch use an allocation. It keeps the accesses of earlier launches.
    pub fn grant(&mut self, valid: Bytes, watched: &[Extent]) -> u32 {
        let number = match self.global.get(&valid.start) {
            Some(&number) if self.regions[number].size == valid.len() => number,
            old => {
                old.copied().into_iter().for_each(|number| self.remove_global(number));
                self.add_global(Region::new(valid, Storage::Granted, Purpose::Data))
            }
        };
        let region = &mut self.regions[number];
        region.usable = region.size;
        watched.iter().for_each(|extent| region.watch(extent.range()));
        self.lent.push(number);
        number
    }

    pub fn begin_team(
        &mut self,
        team: &mut TeamMemory,
        block: &Block,
        threads: usize,
        arguments: &[u64],
        start: Time,
    ) {
        team.shared = block.shared.addr()..block.shared.addr() + block.shared_bytes as usize;
        team.start = start;
        let (record, arguments) = (std::ptr::from_ref(block).addr(), arguments.as_ptr_range());
        team.engines =
            [record..record + size_of::<Block>(), arguments.start.addr()..arguments.end.addr()];
        team.variables.values().for_each(|&number| renew(&mut self.regions[number], start));
        // A thread that exits leaves its arrays behind.
        let left = team.arrays.iter_mut().flat_map(|arrays| arrays.drain(..));
        left.for_each(|number| self.regions.remove(number));
        team.arrays.resize_with(threads, Vec::new);
    }

    pub fn remove_team(&mut self, team: TeamMemory) {
        let numbers = team.variables.into_values().chain(team.arrays.into_iter().flatten());
        numbers.for_each(|number| self.regions.remove(number));
    }

    pub fn add_array(&mut self, team: &mut TeamMemory, thread: usize, bytes: Bytes) {
        let mut region = Region::new(bytes, Storage::Local, Purpose::Exempt);
        region.identity = region.size;
        region.mark_unwritten();
        team.arrays[thread].push(self.regions.add(region));
    }

    pub fn remove_arrays(&mut self, team: &mut TeamMemory, thread: usize, count: usize) {
        let arrays = &mut team.arrays[thread];
        let kept = arrays.len().saturating_sub(count);
        arrays.drain(kept..).for_each(|number| self.regions.remove(number));
    }

    /// Null if there is no room.
    pub fn allocate(&mut self, size: usize, code: Address) -> Address {
        // SAFETY: the layout is not empty.
        let block = heap_layout(size).map_or(0, |layout| unsafe { alloc::alloc(layout) }.addr());
        if block == 0 {
            return 0;
        }
        let mut region = Region::new(block + GAP..block + GAP + size, Storage::Heap, Purpose::Data);
        region.identity = code;
        renew(&mut region, 0);
        self.add_global(region);
        block + GAP
    }

    /// The heap block, live or lately freed, that starts at this address.
    pub fn heap_block(&self, address: Address) -> Option<u32> {
        let number = self.global.get(&address).copied();
        number.filter(|&number| self.regions[number].storage == Storage::Heap)
    }

    pub fn free(&mut self, number: u32, code: Address) {
        let region = &mut self.regions[number];
        let emptied = Region::new(region.bytes(), Storage::Heap, Purpose::Data);
        *region = Region { usable: 0, identity: region.identity, freed_by: code, ..emptied };
        self.quarantined_bytes += region.size;
        self.quarantine.push_back(number);
        while (self.quarantine.len() > QUARANTINED_BLOCKS
            || self.quarantine.len() > 1 && self.quarantined_bytes > QUARANTINED_BYTES)
            && let Some(oldest) = self.quarantine.pop_front()
        {
            let Region { start, size, .. } = self.regions[oldest];
            self.quarantined_bytes -= size;
            self.remove_global(oldest);
            let layout = heap_layout(size).expect("it was allocated");
            // SAFETY: `allocate` made the block with this layout.
            unsafe { alloc::dealloc((start - GAP) as *mut u8, layout) };
        }
    }

    /// It must be called on the thread's own stack.
    pub fn find(&mut self, team: &mut TeamMemory, thread: usize, address: Address) -> Found {
        let nearest = |numbers: &mut dyn Iterator<Item = u32>| {
            let away = |number| Some((self.distance_to(number, address)?, number));
            numbers.filter_map(away).min().map(|(_, number)| Found::Region(number))
        };
        if (&raw const thread).addr() ^ address < STACK_SLOT {
            return nearest(&mut team.arrays[thread].iter().copied()).unwrap_or(Found::Private);
        }
        // Dynamic shared memory comes last, and may be empty.
        if (team.shared.start..team.shared.end + GAP).contains(&address) {
            return Found::Region(self.shared_variable(team, address - team.shared.start));
        }
        if team.engines.iter().any(|bytes| bytes.contains(&address)) {
            return Found::Private;
        }
        let before = self.global.range(..=address).next_back().map(|(_, &number)| number);
        if let Some(number) = before.filter(|&number| self.regions[number].allows(address, 1)) {
            return Found::Region(number);
        }
        let after = self.global.range(address..).next().map(|(_, &number)| number);
        nearest(&mut before.into_iter().chain(after)).unwrap_or(Found::Unknown)
    }

    /// `None` unless the address is in the region or in the unused bytes beside it.
    fn distance_to(&self, number: u32, address: Address) -> Option<usize> {
        let region = &self.regions[number];
        let distance = distance(&region.bytes(), address);
        let is_near = match region.storage {
            Storage::Granted => {
                let pages = Extent::from(region.bytes()).pages().range();
                region.usable > 0 && pages.contains(&address)
            }
            _ => distance <= GAP,
        };
        is_near.then_some(distance)
    }

    /// The region of the team's variable that is nearest to an offset.
    fn shared_variable(&mut self, team: &mut TeamMemory, offset: usize) -> u32 {
        let dynamic = SharedVariable {
            offsets: self.dynamic_offset..team.shared.len(),
            name: None,
            purpose: Purpose::Data,
        };
        let fixed = self.images.get(&self.module).map_or(&[][..], |image| &image.shared);
        let next = fixed.partition_point(|variable| variable.offsets.start <= offset);
        let candidates = fixed[next.saturating_sub(1)..].iter().take(2).chain([&dynamic]);
        let variable = candidates.min_by_key(|variable| distance(&variable.offsets, offset));
        let SharedVariable { offsets, name, purpose } = variable.unwrap_or(&dynamic);
        *team.variables.entry(offsets.start).or_insert_with(|| {
            let bytes = team.shared.start + offsets.start..team.shared.start + offsets.end;
            let mut region = Region::new(bytes, Storage::Shared, *purpose);
            (region.name, region.identity) = (name.clone(), offsets.start);
            renew(&mut region, team.start);
            self.regions.add(region)
        })
    }
}

/// Makes a region's contents unwritten, and its accesses before this time void.
fn renew(region: &mut Region, start: Time) {
    region.born = start;
    if region.purpose == Purpose::Data {
        region.mark_unwritten();
    }
}

fn heap_layout(size: usize) -> Option<Layout> {
    Layout::from_size_align(size.checked_add(2 * GAP)?, 16).ok()
}
