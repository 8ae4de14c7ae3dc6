//! The header that describes a block of device memory, and the sizes in which small blocks come.

use plugin_abi::{ALLOCATION_ALIGNMENT, Address};

use crate::base::span::Span;
use crate::base::sync::Ordering::{AcqRel, Relaxed};
use crate::base::sync::{AtomicBool, AtomicU32, AtomicUsize};

/// Every block's address and size are multiples of this.
pub const GRANULE: usize = ALLOCATION_ALIGNMENT;
pub const LARGEST_SMALL: usize = 1 << 20;

/// Sizes grow by whole granules up to eight, then in four steps for each doubling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeClass(u32);

impl SizeClass {
    pub const COUNT: usize = Self::of(LARGEST_SMALL).index() + 1;

    /// The smallest class that holds `size` bytes, which is not zero.
    #[inline]
    pub const fn of(size: usize) -> Self {
        let last = (size - 1) / GRANULE;
        let shift = (last | 4).ilog2() - 2;
        Self(4 * shift + (last >> shift) as u32)
    }

    /// The largest class that fits in `room` bytes.
    pub fn within(room: usize) -> Option<Self> {
        Self::of(room.min(LARGEST_SMALL) + 1).0.checked_sub(1).map(Self)
    }

    pub const fn size(self) -> usize {
        let shift = (self.0 / 4).saturating_sub(1);
        (((self.0 - 4 * shift) as usize + 1) << shift) * GRANULE
    }

    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy)]
pub enum Origin {
    Arena(SizeClass),
    /// It is from the arena too, and is divided into [cells](super::cells).
    Slab,
    Reserve,
    Driver,
}

const FROM_RESERVE: u32 = u32::MAX;
const FROM_DRIVER: u32 = u32::MAX - 1;
const SLAB: u32 = u32::MAX - 2;

/// The header of a block. It is kept in host memory, recycled and never freed, so a stale reference is
/// harmless. One fills a cache line, since neighbours may belong to different threads.
#[derive(Default)]
#[repr(align(64))]
pub struct Block {
    address: AtomicUsize,
    size: AtomicUsize,
    origin: AtomicU32,
    /// If small items are packed into the block: how much they take, from its start, and how much
    /// of that has gone back to the pool.
    packed_bytes: AtomicUsize,
    returned_bytes: AtomicUsize,
    /// For a slab: one more than its place among the pool's free cells, or else zero.
    position: AtomicUsize,
    /// The block's address while the program owns it, else zero.
    lent_at: AtomicUsize,
    /// The block is in the pool's table of blocks that have been lent.
    known: AtomicBool,
}

/// All of a block, or the share of some of the items that are packed into it.
#[derive(Clone, Copy)]
pub struct Part {
    pub block: &'static Block,
    pub span: Span,
}

impl Block {
    /// Several new headers, since the system's allocator pads each aligned allocation.
    pub fn batch() -> impl Iterator<Item = &'static Self> {
        Box::leak(Box::<[Self; 16]>::default()).iter()
    }

    pub fn describe(&self, span: Span, origin: Origin) {
        self.address.store(span.start, Relaxed);
        self.size.store(span.size(), Relaxed);
        let code = match origin {
            Origin::Arena(class) => class.0,
            Origin::Slab => SLAB,
            Origin::Reserve => FROM_RESERVE,
            Origin::Driver => FROM_DRIVER,
        };
        self.origin.store(code, Relaxed);
    }

    #[inline]
    pub fn address(&self) -> Address {
        self.address.load(Relaxed)
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.size.load(Relaxed)
    }

    pub fn span(&self) -> Span {
        Span::new(self.address(), self.size())
    }

    #[inline]
    pub fn origin(&self) -> Origin {
        match self.origin.load(Relaxed) {
            SLAB => Origin::Slab,
            FROM_RESERVE => Origin::Reserve,
            FROM_DRIVER => Origin::Driver,
            class => Origin::Arena(SizeClass(class)),
        }
    }

    pub fn whole(&'static self) -> Part {
        Part { block: self, span: self.span() }
    }

    #[inline]
    pub fn pack_up_to(&self, end: Address) {
        self.packed_bytes.store(end - self.address(), Relaxed);
    }

    #[inline]
    pub fn packed_bytes(&self) -> usize {
        self.packed_bytes.load(Relaxed)
    }

    pub fn position(&self) -> Option<usize> {
        self.position.load(Relaxed).checked_sub(1)
    }

    pub fn set_position(&self, position: Option<usize>) {
        self.position.store(position.map_or(0, |position| position + 1), Relaxed);
    }

    /// Counts a part that goes back, under the pool's lock. Returns the end of the block that no
    /// item took, which goes with the first part, and whether this part was the last.
    pub fn count_back(&self, part: Span) -> (Span, bool) {
        if part == self.span() {
            return (Span::default(), true);
        }
        let (packed, before) = (self.packed_bytes(), self.returned_bytes.load(Relaxed));
        let is_last = before + part.size() == packed;
        self.returned_bytes.store(if is_last { 0 } else { before + part.size() }, Relaxed);
        let unpacked = Span { start: self.address() + packed, ..self.span() };
        (if before == 0 { unpacked } else { Span::default() }, is_last)
    }

    /// Hands the block to the program. Returns whether the pool has yet to learn its address.
    #[inline]
    pub fn lend(&self) -> bool {
        self.lent_at.store(self.address(), Relaxed);
        let known = self.known.load(Relaxed);
        self.known.store(true, Relaxed);
        !known
    }

    pub fn is_lent(&self) -> bool {
        self.lent_at.load(Relaxed) != 0
    }

    /// Succeeds once, and only if the program owns this block at this address.
    #[inline]
    pub fn take_back(&self, address: Address) -> bool {
        self.lent_at.compare_exchange(address, 0, AcqRel, Relaxed).is_ok()
    }

    /// Clears `known`. Returns whether it was set, in which case the pool must update its table.
    pub fn forget(&self) -> bool {
        self.known.swap(false, Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_gets_the_smallest_class_that_holds_it() {
        for size in (1..=LARGEST_SMALL).step_by(61).chain([GRANULE, LARGEST_SMALL]) {
            let class = SizeClass::of(size);
            assert!(class.size() >= size && class.size() <= size + size / 4 + GRANULE);
            assert!(class.0 == 0 || SizeClass(class.0 - 1).size() < size);
            assert!(class.index() < SizeClass::COUNT);
            assert_eq!(SizeClass::within(class.size()), Some(class));
            assert!(SizeClass::within(size).is_none_or(|class| class.size() <= size));
        }
    }
}
