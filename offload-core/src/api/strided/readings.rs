//! The places that a section's triplets can stand for.
//!
//! A triplet's stride is its dimension's *unit*, the size of one row, times the section's step.
//! Neither factor is passed. Yet an index becomes bytes only through the unit, and so does a length
//! that is left out. So each way to factor the strides is one reading. A unit is a whole number of
//! the units inside it, and holds all that the section takes from them.

use std::ops::ControlFlow;

use arrayvec::ArrayVec;

use super::text::{Bound, Subscript};
use super::triplets::{Form, Triplet, Triplets};
use crate::memory::transfer::{Axis, Grid, MAX_AXES};

/// Larger steps in an outer dimension are found only in the section's text.
const MAX_STEP: usize = 1024;
/// Bounds the search in sections of many dimensions.
const MAX_TRIALS: usize = 1 << 20;

/// What the section's text adds to a triplet.
#[derive(Clone, Copy, Default)]
struct Known {
    lower: Option<usize>,
    step: Option<usize>,
    /// The length is left out. clang then rounds it down where it should round up.
    is_open: bool,
}

pub struct Section<'call> {
    triplets: Triplets<'call>,
    known: ArrayVec<Known, MAX_AXES>,
}

#[derive(Clone, Copy, Default)]
pub struct Reading {
    /// Of the first element, from the array's start.
    pub offset: usize,
    /// A bit for each dimension whose count is one short.
    short: u32,
    /// The outermost.
    pub unit: usize,
}

impl Reading {
    pub fn moves_same_as(&self, other: &Self) -> bool {
        (self.offset, self.short) == (other.offset, other.short)
    }
}

struct Search<'a> {
    form: Form,
    /// Takes a step for 1 wherever it moves the section and is not known.
    is_plain: bool,
    trials: usize,
    visit: &'a mut dyn FnMut(Reading) -> ControlFlow<()>,
}

impl<'call> Section<'call> {
    /// `text` has a subscript for each dimension, or none.
    pub fn new(triplets: Triplets<'call>, text: &[Subscript]) -> Self {
        let Triplets { dimensions, width, form, .. } = triplets;
        let innermost = dimensions.len() - 1;
        // One variable often serves twice, as in `a[1:n:s][1:m:s]`.
        let value_of = |bound: Bound| {
            let is_variable = matches!(bound, Bound::Variable(text) if !text.contains('('));
            let uses =
                text.iter().zip(dimensions).enumerate().flat_map(|(position, (text, triplet))| {
                    let step =
                        (position == innermost).then_some((text.step, triplet.stride / width));
                    let lower =
                        (form == Some(Form::Indices)).then_some((text.lower, triplet.offset));
                    [step, lower, Some((text.length, triplet.count))]
                });
            uses.flatten().find(|&(other, _)| is_variable && other == bound).map(|(_, value)| value)
        };
        let known = |text: &Subscript| Known {
            lower: text.lower.or(0),
            step: text.step.or(1).or_else(|| value_of(text.step)),
            is_open: text.is_section && text.length == Bound::Absent,
        };
        let mut section = Self { triplets, known: ArrayVec::new() };
        for position in 0..dimensions.len() {
            section.known.push(text.get(position).map(known).unwrap_or_default());
        }
        section
    }

    /// Whether the outer dimensions' units make any difference to the reading.
    fn unit_matters(&self, position: usize, form: Form) -> bool {
        let is_open = |inner: usize| {
            self.known.get(inner).is_some_and(|known| known.is_open && known.step != Some(1))
        };
        position + 1 < self.known.len()
            && (form == Form::Indices && self.triplets.dimensions[position].offset != 0
                || is_open(position)
                || is_open(position + 1))
    }

    /// Whether all readings in this form move the same elements.
    pub fn is_certain(&self, form: Form) -> bool {
        let is_known = |position: usize| self.known[position].step.is_some();
        (0..self.known.len())
            .all(|position| is_known(position) || !self.unit_matters(position, form))
    }

    /// Whether both forms give the same readings.
    pub fn starts_in_first_row(&self) -> bool {
        self.triplets.dimensions.iter().rev().skip(1).all(|triplet| triplet.offset == 0)
    }

    /// The reading in which every step that matters and is not known is 1, if there is one.
    pub fn plain(&self, form: Form) -> Option<Reading> {
        self.first(form, true)
    }

    /// The reading with the smallest steps.
    pub fn any(&self, form: Form) -> Option<Reading> {
        self.first(form, false)
    }

    /// The reading in a form that [is certain](Self::is_certain).
    pub fn only(&self, form: Form) -> Reading {
        let literal = self.literal(form);
        // A search adds only the counts that are short, and the unit of an index that has wrapped.
        if literal.offset >> 31 == 0 && !self.known.iter().any(|known| known.is_open) {
            return literal;
        }
        self.any(form).unwrap_or(literal)
    }

    fn first(&self, form: Form, is_plain: bool) -> Option<Reading> {
        let mut first = None;
        self.search(form, is_plain, &mut |reading| {
            first = Some(reading);
            ControlFlow::Break(())
        });
        first
    }

    pub fn for_each(&self, form: Form, mut visit: impl FnMut(Reading)) {
        self.search(form, false, &mut |reading| {
            visit(reading);
            ControlFlow::Continue(())
        });
    }

    /// For a section that has no reading, because it runs past the ends of its rows.
    pub fn literal(&self, form: Form) -> Reading {
        let Triplets { dimensions, width, .. } = self.triplets;
        let bytes = |(position, triplet): (usize, &Triplet)| match form {
            Form::Bytes => triplet.offset,
            Form::Indices if position + 1 == dimensions.len() => triplet.offset.wrapping_mul(width),
            Form::Indices => {
                let step = self.known[position].step.unwrap_or(1).max(1);
                triplet.offset.wrapping_mul(triplet.stride / step)
            }
        };
        let offset = dimensions.iter().enumerate().map(bytes).fold(0, usize::wrapping_add);
        Reading { offset, ..Reading::default() }
    }

    #[inline]
    pub fn grid(&self, reading: Reading, start: usize) -> Grid {
        let mut grid = Grid::new(start, start, self.triplets.width);
        for (position, triplet) in self.triplets.dimensions.iter().enumerate().rev() {
            let is_innermost = position + 1 == self.known.len();
            let is_short =
                reading.short >> position & 1 == 1 || is_innermost && self.triplets.is_short;
            let count = triplet.count + usize::from(is_short);
            grid.repeat(Axis {
                count,
                destination_pitch: triplet.stride,
                source_pitch: triplet.stride,
            });
        }
        grid
    }

    fn search(
        &self,
        form: Form,
        is_plain: bool,
        visit: &mut dyn FnMut(Reading) -> ControlFlow<()>,
    ) {
        let mut search = Search { form, is_plain, trials: MAX_TRIALS, visit };
        let _ = self.with_unit(
            self.known.len() - 1,
            self.triplets.width,
            Reading::default(),
            &mut search,
        );
    }

    /// Goes on outwards from a dimension that has this unit. `inside` is for those within it.
    fn with_unit(
        &self,
        position: usize,
        unit: usize,
        inside: Reading,
        search: &mut Search,
    ) -> ControlFlow<()> {
        let (Triplet { offset, count, stride }, known) =
            (self.triplets.dimensions[position], self.known[position]);
        let bytes = if search.form == Form::Bytes { offset } else { offset.wrapping_mul(unit) };
        let is_whole = (bytes as isize).unsigned_abs().is_multiple_of(unit);
        if !is_whole || known.lower.is_some_and(|lower| lower.wrapping_mul(unit) != bytes) {
            return ControlFlow::Continue(());
        }
        let reading = Reading { offset: inside.offset.wrapping_add(bytes), unit, ..inside };
        let Some(outer) = position.checked_sub(1) else { return (search.visit)(reading) };

        let least = if count == 0 { unit } else { bytes + (count - 1) * stride + unit };
        let outer_stride = self.triplets.dimensions[outer].stride;
        let steps = match self.known[outer].step {
            Some(step) => step.max(1)..=step,
            None if search.is_plain && self.unit_matters(outer, search.form) => 1..=1,
            None => 1..=MAX_STEP,
        };
        for step in steps.take_while(|step| outer_stride / step >= least) {
            let Some(trials) = search.trials.checked_sub(1) else { return ControlFlow::Break(()) };
            search.trials = trials;
            let row = outer_stride / step;
            let rest = row.saturating_sub(bytes);
            let has_this_count = !known.is_open || rest.checked_div(stride) == Some(count);
            if outer_stride.is_multiple_of(step) && row.is_multiple_of(unit) && has_this_count {
                let is_short = known.is_open && !rest.is_multiple_of(stride);
                let short = reading.short | u32::from(is_short) << position;
                self.with_unit(outer, row, Reading { short, ..reading }, search)?;
            }
        }
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offsets(dimensions: &[(usize, usize, usize)]) -> Vec<usize> {
        let triplet = |&(offset, count, stride)| Triplet { offset, count, stride };
        let dimensions: &Vec<_> = &dimensions.iter().map(triplet).collect();
        let section = Section::new(
            Triplets { dimensions, width: 8, form: Some(Form::Indices), is_short: false },
            &[],
        );
        let mut offsets = Vec::new();
        section.for_each(Form::Indices, |reading| offsets.push(reading.offset));
        offsets
    }

    #[test]
    fn indices_become_bytes() {
        // double w[9]; w[1:4:2]
        assert_eq!(offsets(&[(1, 4, 16)]), [8]);
        // double w[8][10][12]; w[0:3][2:2:3][1:4:2]. Only rows of 96 bytes divide both strides.
        assert_eq!(offsets(&[(0, 3, 960), (2, 2, 288), (1, 4, 16)]), [2 * 96 + 8]);
        // double w[8][4]; w[1:2:2][0:3], or double w[4][8]; w[1:2][0:3]
        assert_eq!(offsets(&[(1, 2, 64), (0, 3, 8)]), [64, 32]);
    }
}
