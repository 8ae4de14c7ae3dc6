//! Remembers the last accesses to each element of a region.
//!
//! A [`Cell`] has the last plain write, and two of the other accesses since. Two are enough where only
//! barriers order threads: if two reads are not ordered, a write that races with any read races with
//! one of those.
//!
//! Cells are made a page at a time, when it is first touched. Each stands for as many bytes as the
//! smallest access to its page has had, so neighbouring elements are never taken for one.

use crate::interface::flag::{ATOMIC, WRITES};
use crate::order::{Time, View};

const PAGE: usize = 1024;
/// The most bytes that a cell stands for. Offsets count from an address with this alignment.
pub const WIDEST: usize = 8;

const KIND_BITS: u32 = 2;
const SITE_BITS: u32 = 20;
pub const MOST_SITES: usize = 1 << SITE_BITS;

/// One access. The default is older than every other.
#[repr(C, packed(4))]
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    /// Its time, its site, and that site's flags `WRITES` and `ATOMIC`.
    bits: u64,
    /// As in [`View::thread`].
    pub thread: u32,
}

impl Stamp {
    #[inline]
    pub fn new(time: Time, thread: u32, site: u32, flags: u16) -> Self {
        let kind = u64::from(flags & (WRITES | ATOMIC));
        Self { bits: (time << SITE_BITS | u64::from(site)) << KIND_BITS | kind, thread }
    }

    #[inline]
    pub fn time(self) -> Time {
        self.bits >> (SITE_BITS + KIND_BITS)
    }

    pub fn site(self) -> usize {
        (self.bits >> KIND_BITS) as usize % MOST_SITES
    }

    #[inline]
    fn kind(self) -> u16 {
        self.bits as u16 & (WRITES | ATOMIC)
    }

    #[inline]
    fn conflicts_with(self, other: Self) -> bool {
        (self.kind() | other.kind()) & WRITES != 0 && self.kind() & other.kind() & ATOMIC == 0
    }
}

/// An earlier access that no barrier puts before the current one.
#[derive(Clone, Copy)]
pub struct Conflict {
    pub earlier: Stamp,
    pub offset: usize,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    write: Stamp,
    others: [Stamp; 2],
}

impl Cell {
    /// Accesses before `horizon` no longer matter.
    #[inline(always)]
    fn record(&mut self, new: Stamp, view: &View, horizon: Time, mut conflict: impl FnMut(Stamp)) {
        let is_past = |old: Stamp| old.time() < horizon || view.follows(old);
        if !is_past(self.write) {
            conflict(self.write);
        }
        let [first, last] = self.others;
        let is_plain_write = new.kind() == WRITES;
        if first.conflicts_with(new)
            && !is_past(first)
            && !(is_plain_write && view.is_sequential_write(first, last))
        {
            conflict(first);
        }
        if last.conflicts_with(new) && !is_past(last) {
            conflict(last);
        }
        if is_plain_write {
            *self = Self { write: new, others: Default::default() };
        } else if first.time() < horizon || first.kind() == new.kind() && view.follows(first) {
            self.others[0] = new;
        } else {
            self.others[1] = new;
        }
    }
}

#[derive(Default)]
struct Page {
    cells: Box<[Cell]>,
    /// The bytes that each cell stands for. It is zero while there are none.
    width: usize,
}

#[derive(Default)]
pub struct Shadow {
    pages: Vec<Page>,
}

/// An access, and what it is compared by.
pub struct Visit<'a> {
    pub stamp: Stamp,
    pub view: &'a View,
    pub horizon: Time,
    pub conflicts: &'a mut Vec<Conflict>,
}

impl Visit<'_> {
    #[inline(always)]
    fn record(&mut self, cell: &mut Cell, offset: usize) {
        #[cold]
        #[inline(never)]
        fn add(conflicts: &mut Vec<Conflict>, conflict: Conflict) {
            // A long copy mostly meets the same access again and again.
            let is_same = |it: &Conflict| {
                (it.earlier.bits, it.earlier.thread)
                    == (conflict.earlier.bits, conflict.earlier.thread)
            };
            if !conflicts.iter().rev().take(3).any(is_same) {
                conflicts.push(conflict);
            }
        }
        let conflicts = &mut *self.conflicts;
        cell.record(self.stamp, self.view, self.horizon, |earlier| {
            add(conflicts, Conflict { earlier, offset })
        });
    }
}

impl Shadow {
    /// Records an access of `size` bytes, in a region that ends at the offset `end`.
    #[inline(always)]
    pub fn record(&mut self, offset: usize, size: usize, end: usize, mut visit: Visit) {
        if let Some(page) = self.pages.get_mut(offset / PAGE)
            && page.width == size
            && offset & size.wrapping_sub(1) == 0
            && let Some(cell) =
                page.cells.get_mut((offset % PAGE).wrapping_shr(size.trailing_zeros()))
        {
            visit.record(cell, offset);
        } else {
            self.record_slowly(offset, size, end, visit);
        }
    }

    #[inline(never)]
    fn record_slowly(&mut self, mut offset: usize, size: usize, end: usize, mut visit: Visit) {
        let (width, stop) = (1 << (offset | size | WIDEST).trailing_zeros(), offset + size);
        if self.pages.len() < stop.div_ceil(PAGE) {
            self.pages.resize_with(stop.div_ceil(PAGE), Page::default);
        }
        while offset < stop {
            let start = offset / PAGE * PAGE;
            let page = &mut self.pages[offset / PAGE];
            page.narrow_to(width, PAGE.min(end - start));
            let shift = page.width.trailing_zeros();
            let cells = (offset - start) >> shift..PAGE.min(stop - start) >> shift;
            for cell in &mut page.cells[cells] {
                visit.record(cell, offset);
                offset += page.width;
            }
        }
    }
}

impl Page {
    fn narrow_to(&mut self, width: usize, bytes: usize) {
        if self.width == 0 || width < self.width {
            let old = |index: usize| {
                let index = (index * width).checked_div(self.width);
                index.map_or_else(Cell::default, |index| self.cells[index])
            };
            *self = Self { cells: (0..bytes.div_ceil(width)).map(old).collect(), width };
        }
    }
}
