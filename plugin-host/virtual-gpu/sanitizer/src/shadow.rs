//! Remembers the last accesses to each element of a region.
//!
//! A [`Cell`] has the last plain write, and two of the other accesses since. Two are enough where only
//! barriers order threads: if two reads are not ordered, a write that races with any read races with
//! one of those.
//!
//! Cells are made a page at a time, when it is first touched. Each stands for as many bytes as the
//! smallest access to its page has had, so neighbouring elements are never taken for one.
//!
//! A cell is *saturated* once two teams of a launch have read it, with no write to compare them with.
//! Further reads then tell nothing new. A page of such cells is not looked at until it is written,
//! which spares the processor's cache when a kernel reads a table or a matrix again and again.

use virtual_gpu_engine::MAX_THREADS_PER_BLOCK;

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
#[derive(Clone, Copy, Default, PartialEq)]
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

/// An access, and what it is compared by.
#[derive(Clone, Copy)]
pub struct Visit<'a> {
    pub stamp: Stamp,
    pub view: &'a View,
    /// Accesses before this time no longer matter.
    pub horizon: Time,
}

impl Visit<'_> {
    /// Whether the two conflict, and no barrier puts the old one first.
    #[inline(always)]
    fn meets(self, old: Stamp) -> bool {
        old.conflicts_with(self.stamp) && old.time() >= self.horizon && !self.view.follows(old)
    }

    #[inline(always)]
    fn note_in(self, cell: &mut Cell, saturation: &mut Saturation) {
        let (new, [first, last]) = (self.stamp, cell.others);
        let launch_start = self.view.launch_start;
        let is_other_teams_read = |old: Stamp, other: Stamp| {
            old.kind() == 0
                && old.time() >= launch_start
                && old.thread ^ other.thread >= MAX_THREADS_PER_BLOCK
        };
        if new.kind() != 0 {
            *saturation = Saturation::default();
        } else if is_other_teams_read(last, first) && is_other_teams_read(first, last) {
            return;
        } else if is_other_teams_read(first, new) && first.time() >= self.horizon {
            saturation.count(launch_start, cell.write.time() < self.horizon);
        }
        if new.kind() == WRITES {
            *cell = Cell { write: new, others: Default::default() };
        } else if first.time() < self.horizon
            || first.kind() == new.kind() && self.view.follows(first)
        {
            cell.others[0] = new;
        } else {
            cell.others[1] = new;
        }
    }
}

#[derive(Default)]
struct Page {
    cells: Box<[Cell]>,
    /// The bytes that each cell stands for. It is zero while there are none.
    width: usize,
    saturation: Saturation,
}

/// How many of a page's cells have become saturated in one launch, since the page's last write.
#[derive(Default)]
struct Saturation {
    launch_start: Time,
    cells: usize,
}

impl Saturation {
    #[inline(always)]
    fn count(&mut self, launch_start: Time, is_saturated: bool) {
        let before = if self.launch_start == launch_start { self.cells } else { 0 };
        *self = Self { launch_start, cells: before + usize::from(is_saturated) };
    }
}

#[derive(Default)]
pub struct Shadow {
    pages: Vec<Page>,
}

impl Shadow {
    /// Whether a read needs no record.
    #[inline(always)]
    pub fn is_saturated(&self, offset: usize, size: usize, view: &View) -> bool {
        self.pages.get(offset / PAGE).is_some_and(|page| {
            page.saturation.launch_start == view.launch_start
                && page.saturation.cells == page.cells.len()
                && offset % PAGE + size <= PAGE
        })
    }

    /// Records an access that fills one cell and has no conflict there, and says whether it was such.
    #[inline(always)]
    pub fn record_if_simple(&mut self, offset: usize, size: usize, visit: Visit) -> bool {
        if let Some(page) = self.pages.get_mut(offset / PAGE)
            && page.width == size
            && offset & size.wrapping_sub(1) == 0
            && let Some(cell) =
                page.cells.get_mut((offset % PAGE).wrapping_shr(size.trailing_zeros()))
            && !(visit.meets(cell.write)
                || visit.meets(cell.others[0])
                || visit.meets(cell.others[1]))
        {
            visit.note_in(cell, &mut page.saturation);
            return true;
        }
        false
    }

    /// Records any access, in a region that ends at the offset `end`.
    pub fn record(
        &mut self,
        (mut offset, size): (usize, usize),
        end: usize,
        visit: Visit,
        conflicts: &mut Vec<Conflict>,
    ) {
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
                let [first, last] = cell.others;
                let is_sequential =
                    visit.stamp.kind() == WRITES && visit.view.is_sequential_write(first, last);
                for earlier in [cell.write, if is_sequential { last } else { first }, last] {
                    // A long copy mostly meets the same accesses again and again.
                    let mut latest = conflicts.iter().rev().take(3);
                    if visit.meets(earlier) && latest.all(|it| it.earlier != earlier) {
                        conflicts.push(Conflict { earlier, offset });
                    }
                }
                visit.note_in(cell, &mut page.saturation);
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
            let cells = (0..bytes.div_ceil(width)).map(old).collect();
            *self = Self { cells, width, saturation: Saturation::default() };
        }
    }
}
