//! Recycles device memory, since the driver is slow to allocate and to free it.
//!
//! A request is served by the first of these that can:
//!
//! 1. The thread's own cache of small blocks ([`allocator`]), which takes no lock.
//! 2. The [`arena`], which carves small blocks out of *chunks* of 2 MiB.
//! 3. The [`reserve`] of idle allocations, which supplies large blocks and the arena's chunks.
//! 4. The driver.
//!
//! The small items of one construct may be *packed* side by side in one block, so that one transfer
//! moves them all. Very many small items that are mapped one by one share [`cells`] instead. Memory
//! that the program allocates itself, as with `omp_target_alloc`, is *lent* to it. [`returns`] tells
//! how memory goes back.

mod allocator;
mod arena;
mod block;
mod cells;
mod reserve;
mod returns;
mod trimmer;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;

use anyhow::anyhow;
use plugin_abi::{Address, ErrorKind, MemoryKind, client};
use rustc_hash::FxHashMap;

pub use self::allocator::{Allocator, Exposure, Shape, Storage};
pub use self::arena::Arena;
use self::block::{Block, GRANULE, LARGEST_SMALL, Origin, Part, SizeClass};
use self::cells::{Cells, FreeCells, Need, SLAB};
use self::reserve::Reserve;
use self::returns::{HeldBack, Urgency};
use crate::base::span::Span;
use crate::base::sync::{Mutex, Rank};
use crate::memory::transfer::RunningKernels;

/// The unit in which memory is taken from the driver.
const CHUNK: usize = 2 << 20;

/// One kind of memory on one device. The driver is never called under the lock.
pub struct Pool {
    driver: client::Device,
    kind: MemoryKind,
    /// Anything larger goes straight to the driver, and straight back.
    largest_pooled: usize,
    /// The device's running kernels, if its driver's `free` waits for them all; see [`returns`].
    kernels: Option<&'static RunningKernels>,
    /// The program has seen the address of device data that may hold attached pointers.
    has_shown_pointers: AtomicBool,
    shared: Mutex<Shared>,
}

struct Shared {
    arena: Arena,
    cells: FreeCells,
    reserve: Reserve,
    held_back: HeldBack,
    /// Allocations that are on their way to the driver, and are not used again.
    unwanted: Vec<Span>,
    can_discard: bool,
    spare_headers: Vec<&'static Block>,
    /// Blocks that have been lent to the program, by address. One stays listed after the program has
    /// freed it, until it comes back to the pool.
    known: FxHashMap<Address, &'static Block>,
    /// The start and end of each allocation from the driver, idle ones included.
    taken: BTreeMap<Address, Address>,
}

impl Pool {
    pub fn new(
        driver: client::Device,
        kind: MemoryKind,
        total: usize,
        largest_pooled: usize,
        kernels: Option<&'static RunningKernels>,
    ) -> Self {
        let shared = Shared {
            arena: Arena::new(GRANULE),
            cells: FreeCells::default(),
            reserve: Reserve::new(total),
            held_back: HeldBack::default(),
            unwanted: Vec::new(),
            can_discard: true,
            spare_headers: Vec::new(),
            known: FxHashMap::default(),
            taken: BTreeMap::new(),
        };
        let shared = Mutex::new(Rank::Leaf, shared);
        Self { driver, kind, largest_pooled, kernels, has_shown_pointers: false.into(), shared }
    }

    /// Whether the address lies in memory that the driver has given this pool.
    pub fn owns(&self, address: Address) -> bool {
        self.shared
            .lock()
            .taken
            .range(..=address)
            .next_back()
            .is_some_and(|(_, &end)| address < end)
    }

    /// Whether the span lies in memory that the program has allocated from this pool.
    pub fn has_lent(&self, span: Span) -> bool {
        self.shared
            .lock()
            .known
            .values()
            .any(|block| block.is_lent() && block.span().contains(span))
    }

    /// All the memory that the program has allocated from this pool.
    pub fn lent(&self) -> Vec<Span> {
        let shared = self.shared.lock();
        shared.known.values().filter(|block| block.is_lent()).map(|block| block.span()).collect()
    }

    /// The error is the driver's own, so that the caller can recognise exhaustion.
    fn take(&'static self, size: usize) -> plugin_abi::Result<&'static Block> {
        let (span, origin) = if size > self.largest_pooled {
            (self.ask_driver(size)?, Origin::Driver)
        } else if size > LARGEST_SMALL {
            (self.take_large(size)?, Origin::Reserve)
        } else {
            let class = SizeClass::of(size);
            (self.take_small(class.size(), GRANULE)?, Origin::Arena(class))
        };
        Ok(self.header(span, origin))
    }

    fn header(&self, span: Span, origin: Origin) -> &'static Block {
        let spares = &mut self.shared.lock().spare_headers;
        if spares.is_empty() {
            spares.extend(Block::batch());
        }
        let block = spares.pop().expect("a batch is not empty");
        block.describe(span, origin);
        block
    }

    /// Takes the free cells of a slab in which `need` fits.
    fn take_cells(&'static self, need: Need) -> plugin_abi::Result<Cells> {
        if let Some(cells) = self.shared.lock().cells.take(need) {
            return Ok(cells);
        }
        Ok(Cells { slab: self.header(self.take_small(SLAB, SLAB)?, Origin::Slab), set: u64::MAX })
    }

    /// The size of block to take for packed items, of which the next needs `least`. Items that
    /// outlive their neighbours leave holes too small for another whole pack. Once there are many,
    /// a pack is spread over them: that costs transfers, but the arena would grow without end.
    fn pack_size(&self, wanted: usize, least: usize) -> usize {
        let room = self.shared.lock().arena.room_to_use_up().and_then(SizeClass::within);
        room.map(SizeClass::size).filter(|&room| room >= least).unwrap_or(wanted).min(wanted)
    }

    fn take_small(&'static self, size: usize, alignment: usize) -> plugin_abi::Result<Span> {
        let mut shared = self.shared.lock();
        loop {
            if let Some(span) = shared.arena.carve(size, alignment) {
                return Ok(span);
            }
            drop(shared);
            let chunk = self.take_large(CHUNK)?;
            shared = self.shared.lock();
            shared.arena.add_chunk(chunk);
        }
    }

    fn take_large(&'static self, size: usize) -> plugin_abi::Result<Span> {
        let size = size.checked_next_multiple_of(CHUNK).unwrap_or(size);
        if let Some(span) = self.shared.lock().reserve.reuse(size) {
            return Ok(span);
        }
        let span = self.ask_driver(size)?;
        self.shared.lock().reserve.count_new(size);
        self.trim(Urgency::CanWait)?;
        Ok(span)
    }

    fn ask_driver(&'static self, size: usize) -> plugin_abi::Result<Span> {
        self.catch_up_if_overfull()?;
        let span = Span::new(self.driver.allocate(self.kind, size)?, size);
        self.shared.lock().taken.insert(span.start, span.end);
        Ok(span)
    }

    /// Takes the parts back for reuse. No queued work may still use them, not even another library's.
    fn give(&'static self, parts: impl IntoIterator<Item = Part>) -> plugin_abi::Result<()> {
        self.give_with(|shared| {
            parts.into_iter().fold(false, |any, part| any | shared.put_back(part))
        })
    }

    /// As [`Self::give`].
    fn give_cells(&'static self, all: impl Iterator<Item = Cells>) -> plugin_abi::Result<()> {
        self.give_with(|shared| all.fold(false, |any, cells| any | shared.put_back_cells(cells)))
    }

    fn give_with(
        &'static self,
        put_back: impl FnOnce(&mut Shared) -> bool,
    ) -> plugin_abi::Result<()> {
        let mut shared = self.shared.lock();
        let mut has_whole = put_back(&mut shared);
        let runs =
            if shared.can_discard { shared.arena.take_runs_to_discard() } else { Vec::new() };
        drop(shared);
        if !runs.is_empty() {
            has_whole |= self.discard(&runs)?;
        }
        if has_whole { self.trim(Urgency::CanWait) } else { Ok(()) }
    }

    /// Gives up the pages of free runs, where the device can. Returns whether a chunk became free.
    fn discard(&self, runs: &[Span]) -> plugin_abi::Result<bool> {
        // SAFETY: each run lies in one allocation, and nobody else has it.
        let discard = |run: &Span| unsafe { self.driver.discard(run.start, run.size()) };
        let outcome = runs.iter().try_for_each(discard);
        let Shared { arena, reserve, can_discard, .. } = &mut *self.shared.lock();
        let chunks = runs.iter().filter_map(|&run| arena.put_back_discarded(run));
        let has_whole = chunks.map(|chunk| reserve.keep(chunk)).count() > 0;
        match outcome {
            Err(error) if error.kind() == ErrorKind::UNSUPPORTED => *can_discard = false,
            outcome => outcome?,
        }
        Ok(has_whole)
    }

    #[cold]
    fn explain(&self, error: plugin_abi::Error, size: usize) -> anyhow::Error {
        if error.kind() != ErrorKind::OUT_OF_MEMORY {
            return anyhow!("cannot allocate {size} bytes: {error}");
        }
        let taken: usize = self.shared.lock().taken.iter().map(|(start, end)| end - start).sum();
        let available =
            self.driver.available_memory().map(|bytes| format!(" and {bytes} are free"));
        anyhow!(
            "out of memory: {size} bytes were asked for, while this program has {taken} in use{} \
             ({error})\n  help: map less at a time, or release data that is no longer needed",
            available.unwrap_or_default()
        )
    }
}

impl Shared {
    /// Returns whether that left a whole allocation of the driver's unused.
    fn put_back(&mut self, part: Part) -> bool {
        match part.block.origin() {
            Origin::Slab => return self.put_back_cells(Cells::of(part)),
            Origin::Arena(_) => {
                let spans = [part.span, self.close_header(part)];
                let spans = spans.into_iter().filter(|span| !span.is_empty());
                return spans.fold(false, |any, span| any | self.put_back_in_arena(span));
            }
            Origin::Reserve => self.reserve.keep(part.span),
            Origin::Driver => self.unwanted.push(part.span),
        }
        self.close_header(part);
        true
    }

    /// As [`Self::put_back`].
    fn put_back_cells(&mut self, cells: Cells) -> bool {
        let Some(slab) = self.cells.put_back(cells) else { return false };
        self.spare_headers.push(cells.slab);
        self.put_back_in_arena(slab)
    }

    fn put_back_in_arena(&mut self, span: Span) -> bool {
        self.arena.put_back(span).map(|chunk| self.reserve.keep(chunk)).is_some()
    }

    /// Notes that a part has come back, and recycles the block's header if it was the last. With the
    /// first part of a packed block, returns the block's unused end, which is now free too.
    fn close_header(&mut self, Part { block, span }: Part) -> Span {
        if block.forget() {
            self.known.remove(&block.address());
        }
        let (unpacked, is_last) = block.count_back(span);
        if is_last {
            self.spare_headers.push(block);
        }
        unpacked
    }
}
