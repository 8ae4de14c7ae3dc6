//! One thread's way into a pool. In a steady state it takes no lock.

use anyhow::{Result, bail};
use plugin_abi::{Address, ErrorKind};

use super::Pool;
use super::block::{Block, GRANULE, LARGEST_SMALL, Origin, SizeClass};
use crate::hints::Hints;
use crate::span::Span;

const CACHE_BYTES: usize = 4 << 20;
/// Items up to this size may share a block, which lives as long as any of them.
const LARGEST_PACKED: usize = 16 << 10;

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
    pub fn like(host: Span, base: Address) -> Self {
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

    /// Enough, in a block that starts at any granule.
    #[inline]
    fn block_size(self) -> usize {
        self.size.saturating_add(self.alignment.saturating_sub(GRANULE) + self.offset % GRANULE)
    }
}

/// A share of a block. It goes back through [`Allocator::release`].
pub struct Storage {
    block: &'static Block,
    pub address: Address,
}

impl Storage {
    /// The same for all storage in one block.
    #[inline]
    pub fn block_id(&self) -> usize {
        std::ptr::from_ref(self.block).addr()
    }
}

pub struct Allocator {
    pool: &'static Pool,
    cache: [Vec<&'static Block>; SizeClass::COUNT],
    cached_bytes: usize,
    /// What [`Self::plan`] has announced and [`Self::allocate`] has not yet handed out.
    planned_bytes: usize,
    /// The block being packed, and its unused end.
    pack: Option<(&'static Block, Span)>,
    lent: Hints<Block, 64>,
}

impl Allocator {
    pub fn new(pool: &'static Pool) -> Self {
        Self {
            pool,
            cache: std::array::from_fn(|_| Vec::new()),
            cached_bytes: 0,
            planned_bytes: 0,
            pack: None,
            lent: Hints::default(),
        }
    }

    /// Announces the allocations that come next, in order. The small ones will lie side by side,
    /// so that one transfer can move them all.
    pub fn plan(&mut self, shapes: impl Iterator<Item = Shape>) {
        self.pack = None;
        self.planned_bytes = 0;
        if self.pool.largest_pooled >= LARGEST_SMALL {
            let small = shapes.filter(|shape| shape.size <= LARGEST_PACKED);
            self.planned_bytes = small.map(|shape| shape.size + shape.alignment).sum();
        }
    }

    #[inline(always)]
    pub fn allocate(&mut self, shape: Shape) -> Result<Storage> {
        if self.planned_bytes > 0 && shape.size <= LARGEST_PACKED {
            return self.allocate_packed(shape);
        }
        if shape.size > LARGEST_SMALL
            && let Some(storage) = self.allocate_unpadded(shape)?
        {
            return Ok(storage);
        }
        let block = self.take(shape.block_size(), shape.size)?;
        Ok(Storage { block, address: shape.place(block.address()) })
    }

    /// Large blocks are mostly well aligned as they come, and padding one would cost a whole chunk.
    fn allocate_unpadded(&mut self, shape: Shape) -> Result<Option<Storage>> {
        let block = self.take(shape.size.saturating_add(shape.offset), shape.size)?;
        let address = shape.place(block.address());
        if block.span().contains(Span::new(address, shape.size)) {
            return Ok(Some(Storage { block, address }));
        }
        self.give(block).map(|()| None)
    }

    fn allocate_packed(&mut self, shape: Shape) -> Result<Storage> {
        let needed = shape.size + shape.alignment;
        let (block, room) = match self.pack.take() {
            Some((block, room)) if room.size() >= needed => {
                block.add_user();
                (block, room)
            }
            _ => {
                let block =
                    self.take(self.planned_bytes.clamp(needed, LARGEST_SMALL), shape.size)?;
                (block, block.span())
            }
        };
        let address = shape.place(room.start);
        self.planned_bytes = self.planned_bytes.saturating_sub(needed);
        if self.planned_bytes > 0 {
            self.pack = Some((block, Span { start: address + shape.size, end: room.end }));
        }
        Ok(Storage { block, address })
    }

    /// No queued work may still use the storage.
    #[inline(always)]
    pub fn release(&mut self, storage: Storage) -> Result<()> {
        if storage.block.remove_user() { self.give(storage.block) } else { Ok(()) }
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
            Some(block) if block.take_back(address) => self.give(block),
            _ => self.take_back_unhinted(address),
        }
    }

    fn take_back_unhinted(&mut self, address: Address) -> Result<()> {
        let known = self.pool.shared.lock().known.get(&address).copied();
        match known {
            Some(block) if block.take_back(address) => self.give(block),
            Some(_) => bail!("{address:#x} was already freed"),
            None => bail!(
                "{address:#x} was already freed, or was not allocated on this device by the \
                 matching routine"
            ),
        }
    }

    /// `asked` is the size to name in an error.
    #[inline(always)]
    fn take(&mut self, size: usize, asked: usize) -> Result<&'static Block> {
        if size <= LARGEST_SMALL
            && let Some(block) = self.cache[SizeClass::of(size).index()].pop()
        {
            self.cached_bytes -= block.size();
            return Ok(block);
        }
        self.take_from_pool(size, asked)
    }

    fn take_from_pool(&mut self, size: usize, asked: usize) -> Result<&'static Block> {
        let mut block = self.pool.take(size);
        if block.as_ref().is_err_and(|error| error.kind() == ErrorKind::OUT_OF_MEMORY) {
            self.empty_cache()?;
            self.pool.empty_reserve()?;
            block = self.pool.take(size);
        }
        block.map_err(|error| self.pool.explain(error, asked))
    }

    #[inline(always)]
    fn give(&mut self, block: &'static Block) -> Result<()> {
        let Origin::Arena(class) = block.origin() else { return self.pool.give([block]) };
        self.cache[class.index()].push(block);
        self.cached_bytes += block.size();
        if self.cached_bytes > CACHE_BYTES { self.empty_cache() } else { Ok(()) }
    }

    #[cold]
    fn empty_cache(&mut self) -> Result<()> {
        self.cached_bytes = 0;
        self.pool.give(self.cache.iter_mut().flat_map(|bin| bin.drain(..)))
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
            let shape = Shape::like(Span::new(start, 100), base);
            for block in (0x10000..0x12000).step_by(GRANULE) {
                let address = shape.place(block);
                assert!(address + 100 <= block + shape.block_size());
                assert!((address - (start - base)).trailing_zeros() >= base.trailing_zeros());
            }
        }
    }
}
