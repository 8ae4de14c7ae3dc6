//! The elements of a Fortran array or of a section, which may have gaps and run backwards.

use arrayvec::ArrayVec;

use crate::base::address::HostAddress;
use crate::base::span::HostSpan;
use crate::memory::transfer::{Axis, Grid};

pub const MAX_RANK: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub count: usize,
    /// Bytes from one element to the next.
    pub stride: isize,
}

/// It has at least one element.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    /// The first element in Fortran's order, which need not be the lowest.
    pub origin: HostAddress,
    pub width: usize,
    /// One for each dimension, the first dimension first.
    pub steps: ArrayVec<Step, MAX_RANK>,
}

impl View {
    pub fn of(span: HostSpan) -> Self {
        Self { origin: span.start, width: span.size(), steps: ArrayVec::new() }
    }

    /// Bytes in its elements.
    pub fn size(&self) -> usize {
        self.steps.iter().fold(self.width, |size, step| size * step.count)
    }

    /// From its lowest byte to its highest.
    pub fn span(&self) -> HostSpan {
        let mut span = HostSpan::new(self.origin, self.width);
        for step in &self.steps {
            let end = if step.stride < 0 { &mut span.start } else { &mut span.end };
            *end = *end + (step.stride * (step.count - 1) as isize) as usize;
        }
        span
    }

    pub fn has_gaps(&self) -> bool {
        self.size() != self.span().size()
    }

    /// The steps that move, all upwards, with the shortest first.
    fn pitches(&self) -> ArrayVec<(usize, usize), MAX_RANK> {
        let moving = self.steps.iter().filter(|step| step.count > 1 && step.stride != 0);
        let mut pitches: ArrayVec<_, MAX_RANK> =
            moving.map(|step| (step.stride.unsigned_abs(), step.count)).collect();
        pitches.sort_unstable();
        pitches
    }

    /// Both sides describe the host.
    pub fn grid(&self) -> Grid {
        let start = self.span().start.0;
        let mut grid = Grid::new(start, start, self.width);
        for (pitch, count) in self.pitches() {
            grid.repeat(Axis { count, destination_pitch: pitch, source_pitch: pitch });
        }
        grid
    }

    /// Visits each run of bytes that has no gap.
    pub fn for_each_run(
        &self,
        mut visit: impl FnMut(HostSpan) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.grid().for_each_plane(plugin_abi::Direction::ToHost, |plane| {
            (0..plane.rows).try_for_each(|row| {
                visit(HostSpan::new(
                    HostAddress(plane.source + row * plane.source_pitch),
                    plane.width,
                ))
            })
        })
    }

    /// Whether `run` lies in its elements, and crosses no gap.
    pub fn holds(&self, run: HostSpan) -> bool {
        let span = self.span();
        if !span.contains(run) {
            return false;
        }
        let (mut width, pitches) = (self.width, self.pitches());
        let mut apart = &pitches[..];
        while let [(pitch, count), outer @ ..] = apart
            && *pitch == width
        {
            (width, apart) = (width * count, outer);
        }
        let within_run = |offset: usize, &(pitch, count): &(usize, usize)| {
            offset - (offset / pitch).min(count - 1) * pitch
        };
        apart.iter().rev().fold(run.start - span.start, within_run) + run.size() <= width
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_holds_its_elements_and_not_its_gaps() {
        // `a(3:2:-1, 1:3:2)` of four-byte elements in `a(4, 3)`, which starts at 1000.
        let steps = [Step { count: 2, stride: -4 }, Step { count: 2, stride: 32 }];
        let view = View { origin: HostAddress(1008), width: 4, steps: steps.into_iter().collect() };
        assert_eq!(view.span(), HostSpan::new(HostAddress(1004), 40));
        let holds = |start, size| view.holds(HostSpan::new(HostAddress(start), size));
        let held = (1000..1048).step_by(4).filter(|&start| holds(start, 4));
        assert_eq!(held.collect::<Vec<_>>(), [1004, 1008, 1036, 1040]);
        assert!(holds(1036, 8) && !holds(1008, 8));
    }
}
