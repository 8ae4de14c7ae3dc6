//! The pinned memory that one device's queues borrow for their copies. Thousands of queues may have
//! work in flight, so each takes only as much as it needs.

use anyhow::{Context, Result};
use plugin_abi::{Address, MemoryKind, client};

use super::ring::Ring;
use crate::base::span::Span;
use crate::base::sync::{AtomicUsize, Mutex, Ordering::Relaxed, Rank};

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
}

const fn size_index(size: usize) -> usize {
    size.div_ceil(SMALLEST_BLOCK).next_power_of_two().ilog2() as usize
}

impl PinnedStore {
    pub fn new(driver: client::Device) -> &'static Self {
        let blocks = Mutex::new(Rank::Leaf, Default::default());
        let rings = Mutex::new(Rank::Leaf, Vec::new());
        Box::leak(Box::new(Self { driver, blocks, rings, growth: AtomicUsize::new(0) }))
    }

    /// Returns whether a stage may grow by this much. [`Self::count_shrinking`] must then follow.
    pub(super) fn allow_growth(&self, bytes: usize) -> bool {
        let add = |growth: usize| Some(growth + bytes).filter(|&sum| sum <= MOST_GROWTH);
        if self.growth.fetch_update(Relaxed, Relaxed, add).is_err() {
            return false;
        }
        // A copy can do without, so this is the time to learn that no more memory can be pinned.
        let parts = (0..bytes).step_by(CHUNK / 2).map(|offset| (bytes - offset).min(CHUNK / 2));
        let blocks: Vec<_> = parts.map_while(|size| self.take_block(size).ok()).collect();
        let has_enough = blocks.len() == bytes.div_ceil(CHUNK / 2);
        self.give_blocks(blocks.into_iter());
        if !has_enough {
            self.count_shrinking(bytes);
        }
        has_enough
    }

    pub(super) fn count_shrinking(&self, bytes: usize) {
        self.growth.fetch_sub(bytes, Relaxed);
    }

    /// A block of at least `size` bytes, which is at most a chunk.
    pub(super) fn take_block(&self, size: usize) -> Result<Span> {
        let wanted = size_index(size);
        let free = {
            let mut blocks = self.blocks.lock();
            (wanted..SIZES).find_map(|index| Some((blocks[index].pop()?, index)))
        };
        let (start, index) = match free {
            Some(free) => free,
            None => {
                let chunk = self.driver.allocate(MemoryKind::Host, CHUNK);
                (chunk.context("cannot allocate pinned host memory")?, SIZES - 1)
            }
        };
        // A larger block is halved until it fits.
        let upper_half = |size| Span::new(start + size, size);
        self.give_blocks((wanted..index).map(|smaller| upper_half(SMALLEST_BLOCK << smaller)));
        Ok(Span::new(start, SMALLEST_BLOCK << wanted))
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
