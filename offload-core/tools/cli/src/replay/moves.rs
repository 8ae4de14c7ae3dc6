//! The ranges that are not where they were recorded, and the pointers that must follow them.

use std::collections::BTreeMap;
use std::ops::Range;

use plugin_abi::Address;

const WORD: usize = size_of::<Address>();

/// By recorded start: the recorded end, and the new start.
#[derive(Default)]
pub struct Moves(BTreeMap<Address, (Address, Address)>);

impl Moves {
    /// A range may enclose those that were added before it, and they keep their own moves.
    pub fn add(&mut self, recorded: Range<Address>, to: Address) {
        let mut start = recorded.start;
        let around = self.0.range(..recorded.end).map(|(&start, &(end, _))| start..end);
        let inner: Vec<_> = around.filter(|span| span.end > recorded.start).collect();
        for taken in inner.into_iter().chain(std::iter::once(recorded.end..recorded.end)) {
            if start < taken.start {
                self.0.insert(start, (taken.start, to + (start - recorded.start)));
            }
            start = taken.end;
        }
    }

    /// A pointer just past a range moves with it, unless it is in the next.
    pub fn apply(&self, value: Address) -> Address {
        match self.0.range(..=value).next_back() {
            Some((&start, &(end, to))) if value <= end => to + (value - start),
            _ => value,
        }
    }

    /// Moves every aligned word among the bytes, which were recorded at `address`.
    pub fn apply_within(&self, address: Address, bytes: &mut [u8]) {
        let (Some((&lowest, _)), Some((_, &(highest, _)))) =
            (self.0.first_key_value(), self.0.last_key_value())
        else {
            return;
        };
        let first = (address.wrapping_neg() % WORD).min(bytes.len());
        for word in bytes[first..].as_chunks_mut::<WORD>().0 {
            let value = Address::from_le_bytes(*word);
            if (lowest..=highest).contains(&value) {
                *word = self.apply(value).to_le_bytes();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_follows_the_innermost_range_that_it_is_in_or_just_past() {
        let mut moves = Moves::default();
        moves.add(0x110..0x120, 0x5000);
        moves.add(0x100..0x200, 0x9000);
        let moved = [0xff, 0x100, 0x118, 0x120, 0x200, 0x201].map(|value| moves.apply(value));
        assert_eq!(moved, [0xff, 0x9000, 0x5008, 0x9020, 0x9100, 0x201]);

        let mut bytes = [&[7; 3][..], &0x118_usize.to_le_bytes(), &[7; 2]].concat();
        moves.apply_within(0x1005, &mut bytes);
        assert_eq!(bytes, [&[7; 3][..], &0x5008_usize.to_le_bytes(), &[7; 2]].concat());
    }
}
