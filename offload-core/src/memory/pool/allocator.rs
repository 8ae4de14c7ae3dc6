//! One thread's allocator: a cache of small blocks in front of a pool. In a steady state it takes
//! no lock.

use std::sync::atomic::Ordering;

use anyhow::{Result, bail};
use plugin_abi::{Address, ErrorKind};

use super::Pool;
use super::block::{Block, GRANULE, LARGEST_SMALL, Origin, Part, SizeClass};
use super::cells::{Cells, Need};
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::lookup_cache::LookupCache;
use crate::base::memory::DeviceMemory;
use crate::base::span::{HostSpan, Span};

const CACHE_BYTES: usize = 4 << 20;
const MOST_SHARES: usize = 1024;
/// A thread holds few released cells, since each may keep a whole slab from going back to the arena.
const MOST_RELEASED_CELLS: usize = 128;
/// A thread whose small items grow by more than this many puts the rest in cells. A loop that maps
/// and unmaps the same items gets blocks again, which its cache recycles without a lock.
const GROWTH_IN_BLOCKS: usize = 64;
/// Items up to this size may share a block.
const LARGEST_PACKED: usize = 16 << 10;
const _: () = assert!(LARGEST_PACKED <= u16::MAX as usize);

/// The room that a copy of some host data needs.
#[derive(Clone, Copy)]
pub struct Shape {
    size: usize,
    alignment: usize,
    /// The copy starts this far past a multiple of the alignment, as the original does.
    offset: usize,
}

impl Shape {
    /// The type is unknown, so the copy is as well aligned as the original and its base happen to
    /// be: up to a page, or for large data up to a huge page.
    #[inline]
    pub fn like(host: HostSpan, base: HostAddress) -> Self {
        let (host, base) = (host.plain(), base.0);
        let most = host.size().clamp(4096, 2 << 20).ilog2();
        let bits = host.start.trailing_zeros().max(base.trailing_zeros()).clamp(4, most);
        let alignment = 1 << bits;
        Self { size: host.size(), alignment, offset: host.start & (alignment - 1) }
    }

    pub fn of_size(size: usize) -> Self {
        Self { size, alignment: GRANULE, offset: 0 }
    }

    /// The first suitable address at or after `from`.
    #[inline]
    fn place(self, from: Address) -> Address {
        from + (self.offset.wrapping_sub(from) & (self.alignment - 1))
    }

    /// The size of block that the copy fits in, wherever that block starts.
    #[inline]
    fn block_size(self) -> usize {
        self.size.saturating_add(self.alignment.saturating_sub(GRANULE) + self.offset % GRANULE)
    }
}

/// Whether the program can know some storage's device address, and so pass it to another library.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exposure {
    Hidden,
    /// Other data on the device points to it.
    Attached,
    Seen,
}

/// One item's device memory: a block or a part of one. It goes back through [`Allocator::release`].
pub struct Storage {
    block: &'static Block,
    address: Address,
    /// For an item that is packed or in cells: its size, and the padding before it that is released
    /// with it. Otherwise both are zero.
    packed_size: u16,
    gap: u16,
    is_in_cells: bool,
    exposure: Exposure,
}

impl Storage {
    #[inline]
    fn alone(block: &'static Block, address: Address) -> Self {
        Self {
            block,
            address,
            packed_size: 0,
            gap: 0,
            is_in_cells: false,
            exposure: Exposure::Hidden,
        }
    }

    #[inline]
    pub fn address(&self) -> DeviceAddress {
        DeviceAddress(self.address)
    }

    /// All that belongs to this item alone, which may be more than was asked for.
    #[inline]
    pub fn memory(&self) -> DeviceMemory {
        let end = DeviceAddress(match self.packed_size {
            0 => self.block.address() + self.block.size(),
            size => self.address + usize::from(size),
        });
        // SAFETY: the block stays allocated until this storage is released.
        unsafe { DeviceMemory::new(Span { start: self.address(), end }) }
    }

    /// A number that is equal for items that were packed in one block, so that one transfer may span
    /// them. Each item in cells has its own, since other constructs' items may lie between.
    #[inline]
    pub fn block_id(&self) -> usize {
        if self.is_in_cells {
            self.address | 1 << 63
        } else {
            std::ptr::from_ref(self.block).addr()
        }
    }

    pub fn exposure(&self) -> Exposure {
        self.exposure
    }

    #[inline]
    fn part(&self) -> Part {
        if self.packed_size == 0 {
            return self.block.whole();
        }
        let (start, end) =
            (self.address - usize::from(self.gap), self.address + usize::from(self.packed_size));
        Part { block: self.block, span: Span { start, end } }
    }
}

/// What [`Allocator::plan`] has announced and [`Allocator::allocate`] has not yet handed out.
#[derive(Default)]
struct Plan {
    items: usize,
    /// The room that the items need from an aligned start, and the most padding that aligning takes.
    bytes: usize,
    padding: usize,
    /// The unused end of the block being packed.
    room: Option<Part>,
}

pub struct Allocator {
    pool: &'static Pool,
    cache: [Vec<&'static Block>; SizeClass::COUNT],
    /// The released parts of packed blocks. Mostly all of a block's items are released in a row, and
    /// the block then moves to the cache. Other parts go to the pool when the cache is emptied.
    shares: Vec<Part>,
    /// The bytes in the row of parts at the end of `shares` that all belong to one block.
    row_bytes: usize,
    /// The bytes in `cache`, and in `shares` before that row.
    cached_bytes: usize,
    plan: Plan,
    /// How many more small items get a new block of their own, before the rest go in cells.
    growth_left: usize,
    free_cells: Option<Cells>,
    /// The cells of other slabs, on their way to the pool.
    released_cells: Vec<Cells>,
    /// Whether the pool holds back memory that the program has seen.
    tracks_exposure: bool,
    lent: LookupCache<Block, 64>,
}

impl Allocator {
    pub fn new(pool: &'static Pool) -> Self {
        Self {
            pool,
            cache: std::array::from_fn(|_| Vec::new()),
            shares: Vec::new(),
            row_bytes: 0,
            cached_bytes: 0,
            plan: Plan::default(),
            growth_left: GROWTH_IN_BLOCKS,
            free_cells: None,
            released_cells: Vec::new(),
            tracks_exposure: pool.kernels.is_some(),
            lent: LookupCache::default(),
        }
    }

    /// Announces the allocations that come next, in order. The small ones will lie side by side,
    /// so that one transfer can move them all.
    pub fn plan(&mut self, shapes: impl Iterator<Item = Shape>) {
        let mut plan = Plan::default();
        if self.pool.largest_pooled >= LARGEST_SMALL {
            for shape in shapes.filter(|shape| shape.size <= LARGEST_PACKED) {
                plan.items += 1;
                plan.bytes = shape.place(plan.bytes) + shape.size;
                plan.padding = plan.padding.max(shape.alignment.saturating_sub(GRANULE));
            }
        }
        self.plan = if plan.items > 1 { plan } else { Plan::default() };
    }

    #[inline(always)]
    pub fn allocate(&mut self, shape: Shape) -> Result<Storage> {
        if self.plan.items > 0 && shape.size <= LARGEST_PACKED {
            return self.allocate_packed(shape);
        }
        match self.take_cached(shape.block_size()) {
            Some(block) => Ok(Storage::alone(block, shape.place(block.address()))),
            None => self.allocate_uncached(shape),
        }
    }

    #[inline(never)]
    fn allocate_uncached(&mut self, shape: Shape) -> Result<Storage> {
        let storage = match shape.size > LARGEST_SMALL {
            true => self.allocate_unpadded(shape)?,
            false => self.allocate_in_cells(shape)?,
        };
        if let Some(storage) = storage {
            return Ok(storage);
        }
        let block = self.take_from_pool(shape.block_size(), shape.size)?;
        Ok(Storage::alone(block, shape.place(block.address())))
    }

    /// `None` if the item should have a block of its own. Also if memory is short, since the code
    /// that takes a block knows how to make room.
    fn allocate_in_cells(&mut self, shape: Shape) -> Result<Option<Storage>> {
        let need = Need::of(shape.size, shape.alignment, shape.offset);
        let Some(need) = need.filter(|_| self.pool.largest_pooled >= LARGEST_SMALL) else {
            return Ok(None);
        };
        if self.growth_left > 0 {
            self.growth_left -= 1;
            return Ok(None);
        }
        loop {
            if let Some(cells) = &mut self.free_cells
                && let Some(run) = cells.take(need)
            {
                let alone = Storage::alone(cells.slab, run + need.gap);
                return Ok(Some(Storage {
                    packed_size: shape.size as u16,
                    is_in_cells: true,
                    ..alone
                }));
            }
            self.return_cells()?;
            match self.pool.take_cells(need) {
                Err(error) if error.kind() == ErrorKind::OUT_OF_MEMORY => return Ok(None),
                cells => {
                    self.free_cells =
                        Some(cells.map_err(|error| self.pool.explain(error, shape.size))?)
                }
            }
        }
    }

    /// Large blocks are mostly well aligned as they come, and padding one would cost a whole chunk.
    fn allocate_unpadded(&mut self, shape: Shape) -> Result<Option<Storage>> {
        let block = self.take(shape.size.saturating_add(shape.offset), shape.size)?;
        let address = shape.place(block.address());
        if block.span().contains(Span::new(address, shape.size)) {
            return Ok(Some(Storage::alone(block, address)));
        }
        self.give(block).map(|()| None)
    }

    fn allocate_packed(&mut self, shape: Shape) -> Result<Storage> {
        let fits = |room: &Part| shape.place(room.span.start) + shape.size <= room.span.end;
        let Part { block, span: room } = match self.plan.room.take().filter(fits) {
            Some(room) => room,
            None => self.take_pack(shape)?.whole(),
        };
        let address = shape.place(room.start);
        let end = address + shape.size;
        block.pack_up_to(end);
        self.plan.items -= 1;
        self.plan.bytes = self.plan.bytes.saturating_sub(end - room.start);
        self.plan.room = Some(Part { block, span: Span { start: end, ..room } });
        let (packed_size, gap) = (shape.size as u16, (address - room.start) as u16);
        Ok(Storage { packed_size, gap, ..Storage::alone(block, address) })
    }

    fn take_pack(&mut self, first: Shape) -> Result<&'static Block> {
        let least = first.block_size();
        let wanted = (self.plan.bytes + self.plan.padding).clamp(least, LARGEST_SMALL);
        let is_cached = !self.cache[SizeClass::of(wanted).index()].is_empty();
        let size = if is_cached { wanted } else { self.pool.pack_size(wanted, least) };
        self.take(size, first.size)
    }

    /// No work that the runtime queued may still use the storage.
    #[inline(always)]
    pub fn release(&mut self, storage: Storage) -> Result<()> {
        if storage.packed_size == 0 && storage.exposure == Exposure::Hidden {
            return self.give(storage.block);
        }
        self.release_packed_or_exposed(&storage)
    }

    fn release_packed_or_exposed(&mut self, storage: &Storage) -> Result<()> {
        let is_known = match storage.exposure {
            Exposure::Hidden => false,
            Exposure::Attached => self.pool.has_shown_pointers.load(Ordering::Relaxed),
            Exposure::Seen => true,
        };
        match storage.packed_size {
            _ if is_known => Ok(self.pool.hold_back(storage.part())?),
            0 => self.give(storage.block),
            _ if storage.is_in_cells => self.give_cells(Cells::of(storage.part())),
            _ => self.give_share(storage.part()),
        }
    }

    fn give_cells(&mut self, cells: Cells) -> Result<()> {
        self.growth_left = GROWTH_IN_BLOCKS.min(self.growth_left + 1);
        match &mut self.free_cells {
            Some(free) if std::ptr::eq(free.slab, cells.slab) => free.set |= cells.set,
            _ => self.released_cells.push(cells),
        }
        if self.released_cells.len() < MOST_RELEASED_CELLS { Ok(()) } else { self.return_cells() }
    }

    fn return_cells(&mut self) -> Result<()> {
        Ok(self.pool.give_cells(self.released_cells.drain(..).chain(self.free_cells.take()))?)
    }

    #[inline]
    fn give_share(&mut self, share: Part) -> Result<()> {
        let is_sibling = |other: &Part| std::ptr::eq(other.block, share.block);
        match self.shares.last_mut().filter(|last| is_sibling(last)) {
            // A construct releases its items in reverse.
            Some(last) if last.span.start == share.span.end => last.span.start = share.span.start,
            Some(_) => self.shares.push(share),
            None => {
                self.cached_bytes += std::mem::take(&mut self.row_bytes);
                if self.cached_bytes > CACHE_BYTES || self.shares.len() > MOST_SHARES {
                    self.empty_cache()?;
                }
                self.shares.push(share);
            }
        }
        self.row_bytes += share.span.size();
        if self.row_bytes < share.block.packed_bytes() {
            return Ok(());
        }
        while self.shares.pop_if(|last| is_sibling(last)).is_some() {}
        self.row_bytes = 0;
        self.give(share.block)
    }

    #[inline]
    pub fn expose(&self, storage: &mut Storage, exposure: Exposure) {
        if self.tracks_exposure {
            storage.exposure = storage.exposure.max(exposure);
        }
    }

    /// From now on, whatever a pointer on the device points to counts as seen.
    pub fn show_attached(&self) {
        if self.tracks_exposure && !self.pool.has_shown_pointers.load(Ordering::Relaxed) {
            self.pool.has_shown_pointers.store(true, Ordering::Relaxed);
        }
    }

    /// Allocates memory that the program frees by its address.
    #[inline(always)]
    pub fn lend(&mut self, size: usize) -> Result<Address> {
        let block = self.take(size, size)?;
        if block.lend() {
            self.pool.shared.lock().known.insert(block.address(), block);
        }
        self.lent.set(block.address(), block);
        Ok(block.address())
    }

    #[inline(always)]
    pub fn take_back(&mut self, address: Address) -> Result<()> {
        match self.lent.get(address) {
            Some(block) if block.take_back(address) => self.give_lent(block),
            _ => self.take_back_unhinted(address),
        }
    }

    fn take_back_unhinted(&mut self, address: Address) -> Result<()> {
        let known = self.pool.shared.lock().known.get(&address).copied();
        match known {
            Some(block) if block.take_back(address) => self.give_lent(block),
            Some(_) => bail!("{address:#x} was already freed"),
            None => bail!(
                "{address:#x} was already freed, or was not allocated on this device by the \
                 matching routine"
            ),
        }
    }

    #[inline(always)]
    fn give_lent(&mut self, block: &'static Block) -> Result<()> {
        if self.tracks_exposure { self.hold_back(block) } else { self.give(block) }
    }

    #[inline(never)]
    fn hold_back(&self, block: &'static Block) -> Result<()> {
        Ok(self.pool.hold_back(block.whole())?)
    }

    /// Takes a block of at least `size` bytes. `asked` is the size to name in an error.
    #[inline(always)]
    fn take(&mut self, size: usize, asked: usize) -> Result<&'static Block> {
        self.take_cached(size).map_or_else(|| self.take_from_pool(size, asked), Ok)
    }

    #[inline(always)]
    fn take_cached(&mut self, size: usize) -> Option<&'static Block> {
        if size > LARGEST_SMALL {
            return None;
        }
        let block = self.cache[SizeClass::of(size).index()].pop()?;
        self.cached_bytes -= block.size();
        Some(block)
    }

    fn take_from_pool(&mut self, size: usize, asked: usize) -> Result<&'static Block> {
        let mut block = self.pool.take(size);
        if block.as_ref().is_err_and(|error| error.kind() == ErrorKind::OUT_OF_MEMORY) {
            self.empty_cache()?;
            self.pool.make_room()?;
            block = self.pool.take(size);
        }
        block.map_err(|error| self.pool.explain(error, asked))
    }

    #[inline(always)]
    fn give(&mut self, block: &'static Block) -> Result<()> {
        let Origin::Arena(class) = block.origin() else { return self.give_large(block) };
        self.cache[class.index()].push(block);
        self.cached_bytes += block.size();
        if self.cached_bytes > CACHE_BYTES { self.empty_cache() } else { Ok(()) }
    }

    #[inline(never)]
    fn give_large(&self, block: &'static Block) -> Result<()> {
        Ok(self.pool.give([block.whole()])?)
    }

    #[cold]
    fn empty_cache(&mut self) -> Result<()> {
        self.return_cells()?;
        (self.cached_bytes, self.row_bytes) = (0, 0);
        let blocks = self.cache.iter_mut().flat_map(|bin| bin.drain(..)).map(Block::whole);
        Ok(self.pool.give(blocks.chain(self.shares.drain(..)))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_fits_its_block_and_keeps_the_alignment_of_its_base() {
        for (base, start) in
            [(0x7000, 0x7000), (0x7000, 0x7f04), (0x7010, 0x7013), (0x7200, 0x7308)]
        {
            let shape = Shape::like(Span::new(HostAddress(start), 100), HostAddress(base));
            for block in (0x10000..0x12000).step_by(GRANULE) {
                let address = shape.place(block);
                assert!(address + 100 <= block + shape.block_size());
                assert!((address - (start - base)).trailing_zeros() >= base.trailing_zeros());
            }
        }
    }
}
