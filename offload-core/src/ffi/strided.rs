//! Decodes the description of a strided `target update`.

use anyhow::{Context, Result, ensure};
use arrayvec::ArrayVec;

use super::items::{Arrays, NON_CONTIGUOUS, RawItem};
use crate::item::{Item, MapType};
use crate::registry;
use crate::span::Span;
use crate::transfer::{Axis, Grid, MAX_AXES};

/// Outermost first. The last one describes an element.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Dimension {
    /// An index up to clang 22, and bytes from 23 on.
    offset: usize,
    count: usize,
    /// Bytes: the size of this dimension's elements, times the section's step.
    stride: usize,
}

/// Returns an item that spans the section, and the section's runs.
///
/// # Safety
/// The arrays are a compiler's, of length `count`, and position `index` is a strided item.
pub unsafe fn decode(arrays: &Arrays, count: usize, index: usize) -> Result<(Item, Grid)> {
    // SAFETY: the caller's promise.
    let (raw, mut item, dimensions) = unsafe {
        let raw = arrays.get(index);
        // clang 19 passes each member's records one item too early, and none with the last.
        let is_bare_member = |other: RawItem| {
            other.bits & NON_CONTIGUOUS != 0 && other.parent().is_some() && other.size == 0
        };
        ensure!(
            !(0..count).any(|other| is_bare_member(arrays.get(other))),
            "this compiler does not pass the bounds of a strided section of a struct's member\n  \
             help: update it through a local pointer to the member, or use clang 22"
        );
        let item = RawItem { size: 1, ..raw }.decode(raw.kind(), true)?;
        (raw, item, read_dimensions(raw.begin as *const Dimension, raw.size as usize)?)
    };
    let (element, dimensions) =
        dimensions.split_last().context("a strided section has no dimensions")?;
    let out_of_range = || format!("the bounds of a strided section of {item} are out of range");
    let width = element.count.checked_mul(element.stride).with_context(out_of_range)?;
    let in_bytes = match width {
        // Both forms of the last record are the same, so only the compiler's version can tell.
        1 => {
            dimensions.len() > 1 && registry::compiler_version_near(arrays.types.addr()) >= Some(23)
        }
        _ => element.stride == 1,
    };
    ensure!(extent(dimensions, width).is_some(), out_of_range());
    let offset = match in_bytes || (width == 1 && dimensions.len() == 1) {
        true => dimensions.iter().map(|dimension| dimension.offset).sum(),
        false => byte_offset(dimensions, width),
    };

    let mut start = item.base.wrapping_add(offset);
    if let Some(parent) = raw.parent().filter(|&parent| parent < count)
        && !item.is(MapType::POINTER_AND_OBJECT)
    {
        // The base is the struct's, and the member's place in it is not passed. The parent item
        // starts at the first element of its first member.
        // SAFETY: the caller's promise.
        let get = |index| unsafe { arrays.get(index) };
        let members = (0..count).filter(|&other| get(other).parent() == Some(parent)).count();
        let first = get(parent).begin;
        ensure!(
            members == 1 || first == start,
            "the compiler does not say where in its struct a strided member lies\n  \
             help: update that member in a directive of its own"
        );
        start = first;
    }

    let mut grid = Grid::new(start, start, width);
    for &Dimension { count, stride, .. } in dimensions.iter().rev() {
        grid.repeat(Axis { count, destination_pitch: stride, source_pitch: stride });
    }
    item.host = Span::new(start, grid.source_extent());
    Ok((item, grid))
}

/// `size` should count the records. But if the innermost length is not a constant, clang up to 22
/// passes that length in bytes instead, and the element's record has to be recognised.
///
/// # Safety
/// `first` and `size` are a compiler's. Its records are on the stack, so one more can be read.
unsafe fn read_dimensions<'call>(
    first: *const Dimension,
    size: usize,
) -> Result<&'call [Dimension]> {
    // SAFETY: the caller's promise; the search stops at the element's record.
    let get = |index| unsafe { first.add(index).read_volatile() };
    let is_element = |&index: &usize| {
        let record = get(index);
        let counted = index + 1 == size && (record.count == 1 || record.stride == 1);
        let measured =
            record.count == 1 && get(index - 1).count.wrapping_mul(record.stride) == size;
        // An innermost `[0:1]` looks the same as the element that follows it.
        record.offset == 0 && (counted || (measured && get(index + 1) != record))
    };
    let last = (1..MAX_AXES).find(is_element).with_context(|| {
        format!("a strided section may have at most {} dimensions", MAX_AXES - 1)
    })?;
    // SAFETY: as above.
    Ok(unsafe { std::slice::from_raw_parts(first, last + 1) })
}

/// Bytes that the section could reach; `None` if that overflows, as a negative bound makes it.
fn extent(dimensions: &[Dimension], width: usize) -> Option<isize> {
    let reach = |dimension: &Dimension| {
        dimension.offset.checked_add(dimension.count)?.checked_mul(dimension.stride)
    };
    dimensions
        .iter()
        .try_fold(width, |total, dimension| total.checked_add(reach(dimension)?))?
        .try_into()
        .ok()
}

/// Turns indices into bytes. That needs each dimension's element size, which is not passed.
fn byte_offset(dimensions: &[Dimension], width: usize) -> usize {
    let mut units = ArrayVec::new();
    if !infer_units(dimensions, width, width, &mut units) {
        units = dimensions.iter().rev().map(|dimension| dimension.stride).collect();
    }
    dimensions.iter().rev().zip(units).map(|(dimension, unit)| dimension.offset * unit).sum()
}

/// Finds element sizes, innermost first, that fit the strides: each divides its stride, is a
/// multiple of the one inside it, and holds what the section takes from that. Of several answers it
/// takes the one with the smallest steps.
fn infer_units(
    dimensions: &[Dimension],
    inner_unit: usize,
    least: usize,
    units: &mut ArrayVec<usize, MAX_AXES>,
) -> bool {
    /// Bounds the search; nobody takes every thousandth row of an outer dimension.
    const MAX_STEP: usize = 1024;
    let Some((&Dimension { offset, count, stride }, outer)) = dimensions.split_last() else {
        return true;
    };
    let innermost = units.is_empty();
    let steps = 1..=if innermost { 1 } else { MAX_STEP };
    let candidates = steps
        .filter(|step| stride.is_multiple_of(*step))
        .map(|step| if innermost { inner_unit } else { stride / step });
    for unit in
        candidates.take_while(|&unit| unit >= least).filter(|unit| unit.is_multiple_of(inner_unit))
    {
        units.push(unit);
        if infer_units(outer, unit, (offset + 1) * unit + count.saturating_sub(1) * stride, units) {
            return true;
        }
        units.pop();
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offset(dimensions: &[(usize, usize, usize)]) -> usize {
        let dimensions: Vec<_> = dimensions
            .iter()
            .map(|&(offset, count, stride)| Dimension { offset, count, stride })
            .collect();
        byte_offset(&dimensions, 8)
    }

    #[test]
    fn indices_become_bytes() {
        // double w[9]; w[1:4:2]
        assert_eq!(offset(&[(1, 4, 16)]), 8);
        // double w[8][10][12]; w[1:3][2:2:3][1:4:2]. Only rows of 96 bytes divide both strides.
        assert_eq!(offset(&[(1, 3, 960), (2, 2, 288), (1, 4, 16)]), 960 + 2 * 96 + 8);
    }
}
