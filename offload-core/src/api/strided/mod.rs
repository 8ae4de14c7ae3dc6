//! A `target update` with strided sections.
//!
//! clang describes such a section in [`triplets`], which leave out some of what places it. The rest
//! is worked out from the section's [`text`], from what fits ([`readings`]) and from what is mapped
//! ([`choice`]). Where that is not enough, a program that may be right on LLVM gets LLVM's result,
//! and any other gets an error.

mod choice;
mod readings;
mod text;
mod triplets;

use std::fmt::Display;
use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};
use plugin_abi::Address;

use self::readings::Section;
use self::text::{Bound, Subscript, Text};
use self::triplets::{Form, Triplet, Triplets};
use super::items::{Arrays, NON_CONTIGUOUS, RawItem};
use crate::base::address::HostAddress;
use crate::base::item::{Item, MapType};
use crate::base::memory::HostMemory;
use crate::base::report;
use crate::base::source::Name;
use crate::base::span::Span;
use crate::code::registry;
use crate::device::open::ThreadContext;
use crate::memory::transfer::{Axis, Grid, MAX_AXES};

/// Whether the text of some item has a stride, though the compiler may have passed it as a range.
///
/// # Safety
/// The arrays are a compiler's, of length `count`.
#[inline(always)]
pub unsafe fn is_spelled(context: &mut ThreadContext, arrays: &Arrays, count: usize) -> bool {
    let names = arrays.names.addr();
    // SAFETY: the caller's promise.
    names != 0
        && context.plain_updates.get(names).is_none()
        && unsafe { Update::new(context, arrays, count) }.reads_as_strided()
}

/// Runs an update whose other items are in the context's list.
///
/// # Safety
/// The arrays are a compiler's, of length `count`.
#[inline(never)]
pub unsafe fn update(context: &mut ThreadContext, arrays: &Arrays, count: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { Update::new(context, arrays, count) }.run()
}

struct Update<'a> {
    context: &'a mut ThreadContext,
    arrays: &'a Arrays,
    count: usize,
}

impl<'a> Update<'a> {
    /// # Safety
    /// The arrays are a compiler's, of length `count`.
    unsafe fn new(context: &'a mut ThreadContext, arrays: &'a Arrays, count: usize) -> Self {
        Self { context, arrays, count }
    }

    fn items(&self) -> impl Iterator<Item = RawItem> + Clone + use<'a> {
        let arrays = self.arrays;
        // SAFETY: the promise made to `new`.
        (0..self.count).map(|index| unsafe { arrays.get(index) })
    }

    #[cold]
    fn reads_as_strided(&mut self) -> bool {
        let found = self.items().any(|raw| hides_stride(&raw));
        if !found {
            self.context.plain_updates.set(self.arrays.names.addr(), &());
        }
        found
    }

    fn run(&mut self) -> Result<()> {
        // The ranges go together, unless one of them has to be left out.
        let one_by_one = self.items().any(|raw| hides_stride(&raw));
        if !one_by_one && !self.context.list.items.is_empty() {
            self.context.data.update(&mut self.context.list, &mut self.context.work)?;
        }
        for (index, raw) in self.items().enumerate() {
            if raw.bits & NON_CONTIGUOUS == 0 && !one_by_one {
                continue;
            }
            // SAFETY: the item is a compiler's.
            let mut item = unsafe { RawItem { size: 1, ..raw }.decode(raw.kind(), true) }?;
            let found = match raw.bits & NON_CONTIGUOUS {
                0 => Ok(self.spelled_grid(&raw, &item)),
                _ => self.described_grid(&raw, &item),
            };
            // A grid is large, and `?` would copy it.
            let Ok(grid) = &found else { return found.map(drop) };
            let extent = Span::new(HostAddress(grid.source), grid.source_extent());
            // SAFETY: this is the section that the item names.
            item.host = unsafe { HostMemory::new(extent) };
            let ThreadContext { data, list, work, .. } = &mut *self.context;
            // SAFETY: the promise made to `new`; the grid is the item's.
            match unsafe { self.arrays.mapper(index) } {
                _ if item.host.is_empty() => {}
                None => data.update_strided(&item, grid, list, work)?,
                Some(mapper) => {
                    // SAFETY: as above.
                    unsafe { raw.expand_runs(mapper, grid, list) }?;
                    data.update(list, work)?;
                }
            }
        }
        Ok(())
    }

    /// clang 19 passes a section as a range unless an inner dimension shows a gap, and clang 22 does
    /// if the stride is not a constant. The range starts at the right place, and has the right size.
    fn spelled_grid(&self, raw: &RawItem, item: &Item) -> Grid {
        let size = if raw.kind().intersects(MapType::TO | MapType::FROM) {
            raw.size.max(0) as usize
        } else {
            0
        };
        let whole = Grid::new(raw.begin, raw.begin, size);
        let Some(text) = text_of(&item.name).filter(|_| size > 1 && hides_stride(raw)) else {
            return whole;
        };
        let width = match *text.subscripts {
            [.., Subscript { length: Bound::Constant(length), .. }] => size.checked_div(length),
            [Subscript { lower: Bound::Constant(lower), length: Bound::Variable(_), .. }]
                if raw.parent().is_none() || item.is(MapType::POINTER_AND_OBJECT) =>
            {
                raw.begin.wrapping_sub(item.base.0).checked_div(lower)
            }
            _ => None,
        };
        let width = width.filter(|&width| width > 0 && size.is_multiple_of(width));
        let step = text.subscripts.last().and_then(|last| last.step.or(1));
        match (width, step) {
            (Some(width), _) if width == size => whole,
            (Some(width), Some(step))
                if step.checked_mul(size).is_some_and(|reach| reach >> 56 == 0) =>
            {
                let (mut grid, pitch) = (Grid::new(raw.begin, raw.begin, width), width * step);
                grid.repeat(Axis {
                    count: size / width,
                    destination_pitch: pitch,
                    source_pitch: pitch,
                });
                grid
            }
            _ => {
                self.warn(
                    item,
                    "is updated as if its stride were 1, because the compiler does not pass it\n  \
                     help: write the section's length and stride as numbers, or use clang 23",
                );
                whole
            }
        }
    }

    fn described_grid(&mut self, raw: &RawItem, item: &Item) -> Result<Grid> {
        let text = text_of(&item.name);
        let (indices, sections) = text.as_ref().map(Text::split).unwrap_or_default();
        let triplets = self.triplets(raw, item, text.as_ref().map(|_| sections.len()))?;
        let sections = if sections.len() == triplets.dimensions.len() { sections } else { &[] };
        let section = Section::new(triplets, sections);
        if let Some(start) = self.member_start(raw, triplets.width)? {
            let reading = triplets
                .form
                .into_iter()
                .chain([Form::Indices, Form::Bytes])
                .find_map(|form| section.any(form));
            return Ok(section.grid(reading.unwrap_or_default(), start));
        }
        let reading = self.choose(item, &section, triplets.form)?;
        let start = item.base + reading.offset;
        // clang widens a negative `int` as if it had no sign, which puts it 2^32 rows too far on.
        let is_wrapped = reading.offset.checked_div(reading.unit).is_some_and(|row| row >> 31 == 1)
            && self.context.data.mapping_at(start)?.is_none();
        let start = if is_wrapped { start - (reading.unit << 32) } else { start };
        if let Some(text) =
            text.as_ref().filter(|_| indices.iter().any(|index| index.lower != Bound::Constant(0)))
        {
            self.check_indices(item, text, start)?;
        }
        Ok(section.grid(reading, start.0))
    }

    fn triplets(
        &mut self,
        raw: &RawItem,
        item: &Item,
        spelled: Option<usize>,
    ) -> Result<Triplets<'a>> {
        // Beside other members of its struct, and always with clang 19, a member's triplets may be
        // passed in place of another item's address. The item then has its own address, or none.
        let is_misplaced = raw.parent().is_some()
            && raw.size == 0
            && self.releases().is_none_or(|releases| *releases.start() < 22)
            || self.count > 1 && self.context.data.mapping_at(HostAddress(raw.begin))?.is_some();
        // SAFETY: the promise made to `new`.
        let read =
            || unsafe { Triplets::read(raw.begin as *const Triplet, raw.size as usize, spelled) };
        let Some(triplets) = (!is_misplaced).then(read).flatten() else {
            ensure!(
                self.count > 1,
                "{} has a negative length, a stride of 0, or more than {} dimensions",
                describe(item),
                MAX_AXES - 1
            );
            bail!(
                "the compiler does not pass the bounds of {}\n  \
                 help: update it in a directive of its own, through a local pointer if it is a struct's member",
                describe(item)
            );
        };
        ensure!(triplets.is_in_range(), "the bounds of {} are out of range", describe(item));
        Ok(triplets)
    }

    /// A member's base is its struct's, and its own place is not passed. But the parent item runs
    /// from the first element of the lowest member to just past the first element of the highest.
    fn member_start(&self, raw: &RawItem, width: usize) -> Result<Option<Address>> {
        let is_pointee = |item: &RawItem| item.kind().contains(MapType::POINTER_AND_OBJECT);
        let parent =
            raw.parent().filter(|_| !is_pointee(raw)).and_then(|parent| self.items().nth(parent));
        let Some(parent) = parent else { return Ok(None) };
        let members = self.items().filter(|other| other.parent() == raw.parent());
        let is_strided = |other: &RawItem| other.bits & NON_CONTIGUOUS != 0;
        let mut others = members.clone().filter(|other| !is_strided(other)).map(|other| {
            match is_pointee(&other) {
                true => Span::new(other.base, size_of::<Address>()),
                false => Span::new(other.begin, other.size as usize),
            }
        });
        let last = parent.begin.wrapping_add(parent.size as usize).wrapping_sub(width);
        match members.filter(is_strided).count() {
            1 if others.clone().all(|other| other.start != parent.begin) => Ok(Some(parent.begin)),
            1 if others.all(|other| other.end <= last) => Ok(Some(last)),
            _ => bail!(
                "the compiler does not say where in its struct a strided member lies\n  \
                 help: update that member in a directive of its own"
            ),
        }
    }

    /// The indices before the first section have no triplets. That is right for `rows[3][0:4:2]` if
    /// `rows[3]` is a pointer, which is then the base. The mapping's own text may tell.
    fn check_indices(&mut self, item: &Item, text: &Text, start: HostAddress) -> Result<()> {
        const HELP: &str = "help: write each index as a section of length 1, as in `a[3:1][0:4:2]`";
        let (indices, _) = text.split();
        let mapping = self.context.data.mapping_at(start)?;
        let mapped = mapping.as_ref().and_then(|mapping| text_of(&mapping.name));
        let holds_one_row = mapped
            .filter(|mapped| mapped.array == text.array)
            .map(|mapped| mapped.split().0.len() >= indices.len());
        // A declared variable's mapping has the name of its symbol.
        let is_declared = || {
            mapping.is_some_and(|mapping| mapping.name.expression().as_deref() == Some(text.array))
        };
        if holds_one_row == Some(true) || self.context.data.rules.unified && mapping.is_none() {
            return Ok(());
        }
        let is_other_row = indices.iter().any(|index| matches!(index.lower, Bound::Constant(1..)));
        ensure!(
            !is_other_row || holds_one_row.is_none() && !is_declared(),
            "the compiler does not pass the leading indices of {}\n  {HELP}",
            describe(item)
        );
        self.warn(item, format_args!(
            "is updated as if its leading indices were 0, unless they select a pointer, because the compiler does not pass them\n  {HELP}"
        ));
        Ok(())
    }

    /// Of the compilers that built the calling file, which holds the array of map types.
    fn releases(&self) -> Option<RangeInclusive<u32>> {
        registry::clang_releases_at(self.arrays.types.addr())
    }

    #[cold]
    fn warn(&self, item: &Item, what: impl Display) {
        report::warn(format_args!(
            "{}{} {what}",
            self.context.list.location.prefix(),
            describe(item)
        ));
    }
}

fn describe(item: &Item) -> String {
    item.name.expression().map_or_else(|| "a strided section".into(), |text| format!("`{text}`"))
}

#[inline]
fn text_of(name: &Name) -> Option<Text<'_>> {
    Text::parse(name.c_expression()?)
}

/// Whether the item is passed as a range, though its text ends with a stride.
fn hides_stride(raw: &RawItem) -> bool {
    // SAFETY: the name is a constant of the code that is calling.
    let name = unsafe { Name::new(raw.name) };
    let has_stride = |last: &Subscript| last.is_section && last.step.or(1) != Some(1);
    raw.bits & NON_CONTIGUOUS == 0
        && text_of(&name).is_some_and(|text| text.subscripts.last().is_some_and(has_stride))
}
