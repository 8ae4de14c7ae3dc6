//! Shares a page among small items, for programs that map very many of them one by one.
//!
//! A block of its own would cost each item a granule, a header, and two searches of the arena. A *slab*
//! is instead one aligned block of 64 *cells*, of which an item takes a run, and a set of cells is one
//! word.
//!
//! 1. A thread takes all the free cells of one slab from the pool, and places items in them.
//! 2. When the next item does not fit, it gives the rest back, and takes another slab's.
//! 3. Released cells go to the pool in batches. A slab whose cells are all there goes to the arena.

use super::block::{Block, Part};
use crate::base::span::Span;

/// A cache line, so that items of different threads share none.
const CELL: usize = 64;
pub const SLAB: usize = CELL * u64::BITS as usize;
const MOST_CELLS: usize = 16;
/// This many slabs are tried before a new one is made.
const TRIES: usize = 4;

/// The runs of cells that suit one item.
#[derive(Clone, Copy)]
pub struct Need {
    length: u32,
    /// One bit for each cell at which the item would be aligned.
    starts: u64,
    /// How far into its first cell the item starts.
    pub gap: usize,
}

impl Need {
    /// For an item that starts `offset` past a multiple of `alignment`. `None` if it is too large.
    pub fn of(size: usize, alignment: usize, offset: usize) -> Option<Self> {
        const EVERY_NTH: [u64; 7] = {
            let (mut masks, mut power) = ([1; 7], 0);
            while power < 6 {
                masks[power] = u64::MAX / ((1 << (1 << power)) - 1);
                power += 1;
            }
            masks
        };
        let gap = offset % CELL;
        let length = size.checked_add(gap)?.div_ceil(CELL);
        let starts = EVERY_NTH.get(alignment.div_ceil(CELL).ilog2() as usize)? << (offset / CELL);
        let need = Self { length: length as u32, starts, gap };
        ((1..=MOST_CELLS).contains(&length) && need.start_in(u64::MAX).is_some()).then_some(need)
    }

    /// The last cell at which the item fits among the `free` ones. Taking the last spares the start
    /// of the slab for an item that must be well aligned.
    fn start_in(self, free: u64) -> Option<u32> {
        (0..self.length).fold(self.starts, |starts, cell| starts & free >> cell).checked_ilog2()
    }
}

/// Some of one slab's cells.
#[derive(Clone, Copy)]
pub struct Cells {
    pub slab: &'static Block,
    pub set: u64,
}

impl Cells {
    /// The cells that an item's bytes touch.
    pub fn of(Part { block, span }: Part) -> Self {
        let (first, end) = (span.start % SLAB / CELL, (span.end - 1) % SLAB / CELL + 1);
        Self { slab: block, set: ((1 << (end - first)) - 1) << first }
    }

    /// Removes a run, and returns its address.
    pub fn take(&mut self, need: Need) -> Option<usize> {
        let start = need.start_in(self.set)?;
        self.set &= !(((1 << need.length) - 1) << start);
        Some(self.slab.address() + start as usize * CELL)
    }
}

/// The pool's free cells. A slab's header says where it is in the list.
#[derive(Default)]
pub struct FreeCells {
    list: Vec<Cells>,
    /// Goes round the list, so that slabs that suit nothing do not hide the others.
    next: usize,
}

impl FreeCells {
    pub fn take(&mut self, need: Need) -> Option<Cells> {
        for _ in 0..TRIES.min(self.list.len()) {
            self.next = if self.next + 1 < self.list.len() { self.next + 1 } else { 0 };
            if need.start_in(self.list[self.next].set).is_some() {
                return Some(self.remove(self.next));
            }
        }
        None
    }

    /// Returns the slab's memory, if all of it is now free.
    pub fn put_back(&mut self, Cells { slab, set }: Cells) -> Option<Span> {
        if set == 0 {
            return None;
        }
        let position = slab.position().unwrap_or_else(|| {
            slab.set_position(Some(self.list.len()));
            self.list.push(Cells { slab, set: 0 });
            self.list.len() - 1
        });
        self.list[position].set |= set;
        (self.list[position].set == u64::MAX).then(|| self.remove(position).slab.span())
    }

    fn remove(&mut self, position: usize) -> Cells {
        let cells = self.list.swap_remove(position);
        cells.slab.set_position(None);
        if let Some(moved) = self.list.get(position) {
            moved.slab.set_position(Some(position));
        }
        cells
    }
}

#[cfg(test)]
mod tests {
    use super::super::block::Origin;
    use super::*;

    #[test]
    fn items_are_aligned_and_apart_and_their_cells_make_the_slab_whole_again() {
        let slab = Block::batch().next().unwrap();
        slab.describe(Span::new(5 * SLAB, SLAB), Origin::Slab);
        let (mut cells, mut items) = (Cells { slab, set: u64::MAX }, Vec::<Span>::new());
        let shapes = [(8, 16, 8), (64, 16, 0), (100, 256, 200), (4, 4096, 0), (1024, 1024, 0)];
        for &(size, alignment, offset) in shapes.iter().cycle().take(200) {
            let need = Need::of(size, alignment, offset).unwrap();
            let Some(run) = cells.take(need) else { continue };
            let item = Span::new(run + need.gap, size);
            assert!(item.start % alignment == offset && slab.span().contains(item));
            assert!(items.iter().all(|other| !other.overlaps(item)));
            items.push(item);
        }
        assert_eq!(cells.set, 0);
        let mut pool = FreeCells::default();
        let mut back =
            items.iter().map(|&span| pool.put_back(Cells::of(Part { block: slab, span })));
        assert!(back.by_ref().take(items.len() - 1).all(|whole| whole.is_none()));
        assert_eq!(back.next(), Some(Some(slab.span())));
    }

    #[test]
    fn an_item_that_is_large_or_would_leave_the_slab_gets_no_cells() {
        assert!(Need::of(1024, 16, 1).is_none() && Need::of(100, 4096, 4000).is_none());
        assert!(Need::of(usize::MAX, 16, 1).is_none() && Need::of(0, 16, 0).is_none());
    }
}
