//! Finds the storage that flang means by the range that it passes for an array.

use std::ops::ControlFlow;

use anyhow::{Result, bail};

use super::descriptor::Descriptor;
use super::subscripts::{self, Bound, MAX_GUESSES, Search, Subscript, Subscripts};
use crate::base::address::HostAddress;
use crate::base::item::{Item, MapType};
use crate::base::report;
use crate::base::source::Location;
use crate::base::span::Span;
use crate::mapping::{Section, View, unplaced};

/// The item's subscripts: none for a whole array, and `None` if its text was not passed.
pub fn subscripts_of(item: &Item) -> Option<Subscripts> {
    if item.is(MapType::IMPLICIT) {
        return Some(Subscripts::new());
    }
    item.name.with_fortran_text(subscripts::parse)
}

/// Adds to `found` the elements that `item` may name, and returns the size of their declared type.
/// It adds none if the range does not fit the descriptor, which a region's body may have changed.
pub fn find(
    array: Descriptor,
    item: &Item,
    position: usize,
    found: &mut Vec<Section>,
) -> Result<usize> {
    let (offset, size) = (item.host.start - array.data(), item.host.size());
    let (count, width, rank) = (array.count(), array.element_size(), array.dimensions.len());
    if array.data().is_null() || count == 0 || width == 0 {
        return Ok(0);
    }
    let first = found.len();
    let subscripts = subscripts_of(item);

    // flang counts in elements of the declared type, and takes a length that varies for 1.
    let is_unit = |unit: usize| match array.character_size() {
        _ if unit == width => true,
        Some(character) => unit == character,
        None => array.is_structure() && unit < width,
    };
    let is_whole = match &subscripts {
        _ if offset != 0 || !size.is_multiple_of(count) => false,
        Some(subscripts) if subscripts.is_empty() && rank == 0 => true,
        Some(subscripts) if !subscripts.is_empty() => size / count == width,
        _ => is_unit(size / count),
    };
    if is_whole {
        found.push(Section { item: position, view: array.whole(), is_guess: false });
        return Ok(size / count);
    }
    // Without the text, a reading with gaps is less likely than single subscripts, which it hides.
    let must_be_one_run = subscripts.is_none() && rank > 1;
    let subscripts = match subscripts {
        Some(subscripts) if subscripts.len() == rank && rank > 0 => subscripts,
        None if must_be_one_run && array.contiguous_size().is_none() => return Err(unplaced(item)),
        None if rank > 0 => std::iter::repeat_n(Subscript::ANY_RANGE, rank).collect(),
        _ => return Ok(0),
    };

    let mut declared = 0;
    let divides = |&unit: &usize| offset.is_multiple_of(unit) && size.is_multiple_of(unit);
    let smaller = (1..width.min(size + 1)).rev().filter(|&unit| is_unit(unit));
    for unit in std::iter::once(width).chain(smaller).filter(divides) {
        let before = found.len();
        Search { array, subscripts: &subscripts }.run(offset / unit, size / unit, &mut |view| {
            if !(must_be_one_run && view.has_gaps()) {
                found.push(Section { item: position, view, is_guess: true });
            }
            match found.len() - first > MAX_GUESSES {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        if found.len() > before {
            declared = unit;
        }
        if declared == width {
            break;
        }
    }
    match &mut found[first..] {
        [only] => only.is_guess = false,
        [] if must_be_one_run => return Err(unplaced(item)),
        guesses if guesses.len() > MAX_GUESSES => return Err(unplaced(item)),
        _ => {}
    }
    Ok(declared)
}

/// The elements of a structure array that hold the `members`, which are addresses.
pub fn holding(array: Descriptor, members: impl Iterator<Item = HostAddress>) -> Option<View> {
    let (span, width) = (array.whole().span(), array.element_size());
    let inside = members.filter(|member| (span.start..span.end).contains(member));
    let starts = inside.map(|member| member - (member - span.start) % width);
    let (first, last) = starts.fold(None, |bounds, start| {
        let (first, last) = bounds.unwrap_or((start, start));
        Some((start.min(first), start.max(last)))
    })?;
    Some(View::of(Span { start: first, end: last + width }))
}

/// An array without a descriptor comes without its extents, so a section's gaps cannot be placed.
/// The text often shows that it has some.
pub fn refuse_gaps(item: &Item, location: Location) -> Result<()> {
    const HELP: &str = "help: update one column at a time, or point a pointer at the section and \
                        name the pointer";
    /// A row with one element has no gaps, and no number is larger than this.
    const LARGEST_ELEMENT: usize = 16;
    let Some(subscripts) = subscripts_of(item).filter(|it| it.len() > 1) else { return Ok(()) };
    let (first, later) = (subscripts[0], &subscripts[1..]);
    let count = subscripts.iter().try_fold(1usize, |all, one| all.checked_mul(one.length?));
    let offset = item.host.start - item.base;
    // Without gaps it would be made of whole columns, and start where one does.
    let splits_columns = matches!((count, first.length), (Some(count @ 1..), Some(rows))
        if count > rows && !offset.is_multiple_of(item.host.size() / count * rows));
    // A whole row without gaps is the only row, or has only one element.
    let is_later_row = !first.is_range
        && later.iter().all(|it| it.lower == Bound::Omitted)
        && !offset.is_multiple_of(item.host.size());
    if splits_columns || is_later_row {
        bail!("{item} has gaps, and flang does not pass where they are\n  {HELP}");
    }
    let is_long =
        |it: &Subscript| it.length.map_or(item.host.size() > LARGEST_ELEMENT, |it| it > 1);
    if !first.is_range && later.iter().any(is_long) {
        report::warn(format_args!(
            "{}`{}` is updated as if it had no gaps, because flang does not pass them\n  {HELP}",
            location.prefix(),
            item.name.expression().unwrap_or_default()
        ));
    }
    Ok(())
}
