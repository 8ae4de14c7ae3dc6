//! Disjoint address ranges in order: a two-level tree that is searched without branches.
//!
//! `BTreeMap` scans each of its nodes in turn, and mispredicts in each. Among 100,000 scattered
//! mappings that was half the cost of a construct.

use arrayvec::ArrayVec;

use crate::base::address::HostAddress;
use crate::base::span::HostSpan;

const LEAF_SIZE: usize = 32;

pub struct Ranges<T> {
    /// `bounds[i]` is above every start in leaf `i`, and above none in the next.
    bounds: Vec<HostAddress>,
    /// None is empty, unless it is the only one.
    leaves: Vec<Box<Leaf<T>>>,
}

struct Leaf<T> {
    starts: ArrayVec<HostAddress, LEAF_SIZE>,
    rest: ArrayVec<(HostAddress, T), LEAF_SIZE>,
}

impl<T: Copy> Leaf<T> {
    #[inline]
    fn get(&self, index: usize) -> Option<(HostSpan, T)> {
        let (&start, &(end, value)) = self.starts.get(index).zip(self.rest.get(index))?;
        Some((HostSpan { start, end }, value))
    }
}

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self { bounds: Vec::new(), leaves: Vec::new() }
    }
}

impl<T: Copy> Ranges<T> {
    /// The first range that overlaps `span`, which is not empty.
    #[inline]
    pub fn overlap(&self, span: HostSpan) -> Option<(HostSpan, T)> {
        let position = self.position(span.start)?;
        let overlaps = |(range, _): &(HostSpan, T)| range.overlaps(span);
        self.entry_before(position)
            .filter(overlaps)
            .or_else(|| self.entry_at(position).filter(overlaps))
    }

    /// The first range that starts after `address`.
    pub fn after(&self, address: HostAddress) -> Option<(HostSpan, T)> {
        self.entry_at(self.position(address)?)
    }

    /// The last range that starts at or before it.
    pub fn before(&self, address: HostAddress) -> Option<(HostSpan, T)> {
        self.entry_before(self.position(address)?)
    }

    #[inline]
    fn entry_at(&self, (leaf, index): (usize, usize)) -> Option<(HostSpan, T)> {
        self.leaves[leaf].get(index).or_else(|| self.leaves.get(leaf + 1)?.get(0))
    }

    #[inline]
    fn entry_before(&self, (leaf, index): (usize, usize)) -> Option<(HostSpan, T)> {
        if index > 0 {
            return self.leaves[leaf].get(index - 1);
        }
        let leaf = &self.leaves[leaf.checked_sub(1)?];
        leaf.get(leaf.starts.len() - 1)
    }

    /// `span` overlaps no other.
    pub fn insert(&mut self, span: HostSpan, value: T) {
        let (index, after) = self.position(span.start).unwrap_or_else(|| {
            self.leaves.push(Box::new(Leaf { starts: ArrayVec::new(), rest: ArrayVec::new() }));
            (0, 0)
        });
        let leaf = &mut self.leaves[index];
        leaf.starts.insert(after, span.start);
        leaf.rest.insert(after, (span.end, value));
        if leaf.starts.is_full() {
            let upper = LEAF_SIZE / 2..;
            let upper = Leaf {
                starts: leaf.starts.drain(upper.clone()).collect(),
                rest: leaf.rest.drain(upper).collect(),
            };
            self.bounds.insert(index, upper.starts[0]);
            self.leaves.insert(index + 1, Box::new(upper));
        }
    }

    /// A range starts at `start`.
    pub fn remove(&mut self, start: HostAddress) {
        let (index, after) = self.position(start).expect("the range is listed");
        let leaf = &mut self.leaves[index];
        leaf.starts.remove(after - 1);
        leaf.rest.remove(after - 1);
        if leaf.starts.is_empty() && !self.bounds.is_empty() {
            self.leaves.remove(index);
            self.bounds.remove(index.saturating_sub(1));
        }
    }

    /// The leaf for `address`, and how many of its ranges start at or before that.
    #[inline]
    fn position(&self, address: HostAddress) -> Option<(usize, usize)> {
        let index = self.bounds.partition_point(|&bound| bound <= address);
        Some((index, self.leaves.get(index)?.starts.partition_point(|&start| start <= address)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_list_as_it_grows_and_empties() {
        let mut state = 1u64;
        let mut random = |bound: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) as usize % bound
        };
        let (mut ranges, mut plain) = (Ranges::default(), Vec::<HostSpan>::new());
        for step in 0..12_000 {
            let span = HostSpan::new(HostAddress(random(20_000)), 1 + random(30));
            let overlapping = plain.iter().filter(|other| other.overlaps(span));
            let start = |other: &&HostSpan| other.start;
            let value = |found: Option<(HostSpan, HostSpan)>| found.map(|(_, value)| value);
            let expected = overlapping.min_by_key(start).copied();
            assert_eq!(value(ranges.overlap(span)), expected);
            let later = plain.iter().filter(|other| other.start > span.start);
            assert_eq!(value(ranges.after(span.start)), later.min_by_key(start).copied());
            let earlier = plain.iter().filter(|other| other.start <= span.start);
            assert_eq!(value(ranges.before(span.start)), earlier.max_by_key(start).copied());
            let growing = step / 3000 % 2 == 0;
            if growing && expected.is_none() {
                ranges.insert(span, span);
                plain.push(span);
            } else if !growing && !plain.is_empty() {
                ranges.remove(plain.swap_remove(random(plain.len())).start);
            }
        }
        assert_eq!(ranges.leaves.len(), 1);
    }
}
