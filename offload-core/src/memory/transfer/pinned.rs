//! The pinned memory that one device's queues borrow for their copies. Thousands of queues may have
//! work in flight, so each takes only as much as it needs.

use anyhow::{Context, Result};
use plugin_abi::{Address, ErrorKind, MemoryKind, client};

use super::ring::Ring;
use crate::base::span::Span;
use crate::base::sync::{AtomicBool, AtomicUsize, Mutex, Ordering::Relaxed, Rank};

const SMALLEST_BLOCK: usize = 4 << 10;
/// The unit in which memory is taken from the driver. It is never given back.
const CHUNK: usize = 2 << 20;
const SIZES: usize = size_index(CHUNK) + 1;
/// How far the stages of a device's deferred constructs may grow, all together.
const MOST_GROWTH: usize = 256 << 20;

pub struct PinnedStore {
    pub(super) driver: client::Device,
    /// By size, which doubles from one list to the next.
    blocks: Mutex<[Vec<Address>; SIZES]>,
    rings: Mutex<Vec<Ring>>,
    growth: AtomicUsize,
    /// The driver has refused a chunk. Asking again for each copy would be slow.
    is_exhausted: AtomicBool,
}

const fn size_index(size: usize) -> usize {
    size.div_ceil(SMALLEST_BLOCK).next_power_of_two().ilog2() as usize
}

/// The size of the block that holds this many bytes.
pub(super) const fn block_size(size: usize) -> usize {
    SMALLEST_BLOCK << size_index(size)
}

impl PinnedStore {
    pub fn new(driver: client::Device) -> &'static Self {
        let blocks = Mutex::new(Rank::Leaf, Default::default());
        let rings = Mutex::new(Rank::Leaf, Vec::new());
        let (growth, is_exhausted) = (AtomicUsize::new(0), AtomicBool::new(false));
        Box::leak(Box::new(Self { driver, blocks, rings, growth, is_exhausted }))
    }

    /// Returns whether a stage may grow by this much. [`Self::count_shrinking`] must then follow.
    pub(super) fn allow_growth(&self, bytes: usize) -> bool {
        let add = |growth: usize| Some(growth + bytes).filter(|&sum| sum <= MOST_GROWTH);
        self.growth.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    pub(super) fn count_shrinking(&self, bytes: usize) {
        self.growth.fetch_sub(bytes, Relaxed);
    }

    /// A block of at least `size` bytes, which is at most a chunk. `None` if no more memory can be pinned.
    pub(super) fn take_block(&self, size: usize) -> Result<Option<Span>> {
        let wanted = size_index(size);
        let free = {
            let mut blocks = self.blocks.lock();
            (wanted..SIZES).find_map(|index| Some((blocks[index].pop()?, index)))
        };
        let (start, index) = match free {
            Some(free) => free,
            None if self.is_exhausted.load(Relaxed) => return Ok(None),
            None => match self.driver.allocate(MemoryKind::Host, CHUNK) {
                Err(error) if error.kind() == ErrorKind::OUT_OF_MEMORY => {
                    self.is_exhausted.store(true, Relaxed);
                    return Ok(None);
                }
                chunk => (chunk.context("cannot allocate pinned host memory")?, SIZES - 1),
            },
        };
        // A larger block is halved until it fits.
        let upper_half = |size| Span::new(start + size, size);
        self.give_blocks((wanted..index).map(|smaller| upper_half(SMALLEST_BLOCK << smaller)));
        Ok(Some(Span::new(start, SMALLEST_BLOCK << wanted)))
    }

    pub(super) fn give_blocks(&self, unused: impl Iterator<Item = Span>) {
        let mut blocks = self.blocks.lock();
        unused.for_each(|block| blocks[size_index(block.size())].push(block.start));
    }

    /// `None` if no more memory can be pinned.
    pub(super) fn take_ring(&self) -> Result<Option<Ring>> {
        let free = self.rings.lock().pop();
        free.map_or_else(|| Ring::new(self.driver), |ring| Ok(Some(ring)))
    }

    /// Its last copies may still be under way.
    pub(super) fn give_ring(&self, mut ring: Ring) {
        ring.hand_over();
        self.rings.lock().push(ring);
    }
}
