//! Strided and rectangular copies, reduced to as few two-dimensional transfers as possible.

use anyhow::Result;
use arrayvec::ArrayVec;
use plugin_abi::{Address, Direction, Transfer};

/// Twice the rank that Fortran allows.
pub const MAX_AXES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub count: usize,
    pub destination_pitch: usize,
    pub source_pitch: usize,
}

/// Runs of `width` bytes, repeated along each axis.
#[derive(Clone, Debug)]
pub struct Grid {
    pub destination: Address,
    pub source: Address,
    width: usize,
    /// Innermost first.
    axes: ArrayVec<Axis, MAX_AXES>,
}

impl Grid {
    #[inline]
    pub fn new(destination: Address, source: Address, width: usize) -> Self {
        Self { destination, source, width, axes: ArrayVec::new() }
    }

    /// Adds an outer axis, merging it into the last where it merely continues that. The caller has
    /// checked the number of axes, and that the grid fits the address space.
    pub fn repeat(&mut self, axis: Axis) {
        let pitches = (axis.destination_pitch, axis.source_pitch);
        match self.axes.last_mut() {
            _ if axis.count == 0 => self.width = 0,
            _ if axis.count == 1 => {}
            None if pitches == (self.width, self.width) => self.width *= axis.count,
            Some(inner)
                if pitches
                    == (
                        inner.destination_pitch * inner.count,
                        inner.source_pitch * inner.count,
                    ) =>
            {
                inner.count *= axis.count;
            }
            _ => self.axes.push(axis),
        }
    }

    /// Bytes from the first source byte to just past the last.
    pub fn source_extent(&self) -> usize {
        let reach: usize = self.axes.iter().map(|axis| (axis.count - 1) * axis.source_pitch).sum();
        if self.width == 0 { 0 } else { reach + self.width }
    }

    #[inline(always)]
    pub fn for_each_plane(
        &self,
        direction: Direction,
        mut visit: impl FnMut(&Transfer) -> Result<()>,
    ) -> Result<()> {
        let mut plane = Transfer::linear(direction, self.destination, self.source, self.width);
        match self.axes.split_first() {
            _ if self.width == 0 => Ok(()),
            None => visit(&plane),
            Some((rows, outer)) => {
                plane.rows = rows.count;
                plane.destination_pitch = rows.destination_pitch;
                plane.source_pitch = rows.source_pitch;
                walk(plane, outer, &mut visit)
            }
        }
    }
}

fn walk(
    mut plane: Transfer,
    axes: &[Axis],
    visit: &mut impl FnMut(&Transfer) -> Result<()>,
) -> Result<()> {
    let Some((axis, inner)) = axes.split_last() else { return visit(&plane) };
    for _ in 0..axis.count {
        walk(plane, inner, visit)?;
        plane.destination = plane.destination.wrapping_add(axis.destination_pitch);
        plane.source = plane.source.wrapping_add(axis.source_pitch);
    }
    Ok(())
}

/// Performs a transfer both of whose sides are host memory.
///
/// # Safety
/// Its rows are valid on both sides.
pub unsafe fn copy_on_host(plane: &Transfer) {
    for row in 0..plane.rows {
        let from = (plane.source + row * plane.source_pitch) as *const u8;
        let to = (plane.destination + row * plane.destination_pitch) as *mut u8;
        // SAFETY: the caller's promise.
        unsafe { std::ptr::copy(from, to, plane.width) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn planes(width: usize, axes: &[(usize, usize)]) -> Vec<(Address, usize, usize)> {
        let mut grid = Grid::new(0, 0, width);
        for &(count, pitch) in axes {
            grid.repeat(Axis { count, destination_pitch: pitch, source_pitch: pitch });
        }
        let mut planes = Vec::new();
        let record = |plane: &Transfer| {
            planes.push((plane.source, plane.width, plane.rows));
            Ok(())
        };
        grid.for_each_plane(Direction::ToHost, record).unwrap();
        planes
    }

    #[test]
    fn axes_that_continue_each_other_merge() {
        assert_eq!(planes(8, &[(4, 8), (1, 999), (3, 32)]), [(0, 96, 1)]);
        assert_eq!(planes(8, &[(4, 16), (3, 64)]), [(0, 8, 12)]);
        assert_eq!(planes(8, &[(4, 16), (2, 100)]), [(0, 8, 4), (100, 8, 4)]);
        assert_eq!(planes(8, &[(0, 16), (2, 100)]), []);
    }
}
