//! The record of a block of device memory, and the sizes in which small blocks come.

use plugin_abi::{ALLOCATION_ALIGNMENT, Address};

use crate::span::Span;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::{AtomicBool, AtomicU32, AtomicUsize};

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
    Reserve,
    Driver,
}

const FROM_RESERVE: u32 = u32::MAX;
const FROM_DRIVER: u32 = u32::MAX - 1;

/// Records are recycled and never freed, so a stale reference is harmless. One fills a cache line,
/// since neighbours may belong to different threads.
#[derive(Default)]
#[repr(align(64))]
pub struct Block {
    address: AtomicUsize,
    size: AtomicUsize,
    origin: AtomicU32,
    /// Users beyond the first, when small items are packed into it.
    extra_users: AtomicU32,
    /// The block's address while the program owns it, else zero.
    lent_at: AtomicUsize,
    /// The pool can find it by its address.
    known: AtomicBool,
}

impl Block {
    pub fn new() -> &'static Self {
        Box::leak(Box::default())
    }

    pub fn describe(&self, span: Span, origin: Origin) {
        self.address.store(span.start, Relaxed);
        self.size.store(span.size(), Relaxed);
        let code = match origin {
            Origin::Arena(class) => class.0,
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
            FROM_RESERVE => Origin::Reserve,
            FROM_DRIVER => Origin::Driver,
            class => Origin::Arena(SizeClass(class)),
        }
    }

    pub fn add_user(&self) {
        self.extra_users.fetch_add(1, Relaxed);
    }

    /// Whether that was the last user.
    #[inline]
    pub fn remove_user(&self) -> bool {
        let shared = self.extra_users.fetch_update(AcqRel, Acquire, |extra| extra.checked_sub(1));
        shared.is_err()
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

    /// Returns whether the pool knew its address.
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
        }
    }
}
