//! Address ranges in order of their starts: a two-level tree that is searched without branches.
//!
//! `BTreeMap` scans each of its nodes in turn, and mispredicts in each. Among 100,000 scattered
//! mappings that was half the cost of a construct.

use crate::base::address::HostAddress;
use crate::base::span::HostSpan;

const LEAF_SIZE: usize = 32;

pub struct Ranges<T> {
    /// `bounds[i]` is above every start in leaf `i`, and above none in the next.
    bounds: Vec<HostAddress>,
    /// None is empty, unless it is the only one.
    leaves: Vec<Vec<(HostSpan, T)>>,
}

/// Where a range would go. It holds until the ranges change.
#[derive(Clone, Copy)]
pub struct Place(Option<(usize, usize)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self { bounds: Vec::new(), leaves: Vec::new() }
    }
}

impl<T: Copy> Ranges<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.leaves.first().is_none_or(Vec::is_empty)
    }

    /// Keeps one leaf's memory.
    pub fn clear(&mut self) {
        self.bounds.clear();
        self.leaves.truncate(1);
        self.leaves.iter_mut().for_each(Vec::clear);
    }

    /// Among ranges that are disjoint: the first that overlaps `span`, which is not empty.
    #[inline]
    pub fn overlap(&self, span: HostSpan) -> Option<(HostSpan, T)> {
        self.overlap_at(self.place(span), span)
    }

    #[inline]
    pub fn place(&self, span: HostSpan) -> Place {
        Place(self.position(span.start))
    }

    #[inline]
    pub fn overlap_at(&self, place: Place, span: HostSpan) -> Option<(HostSpan, T)> {
        let position = place.0?;
        let overlaps = |(range, _): &(HostSpan, T)| range.overlaps(span);
        self.entry_before(position)
            .filter(overlaps)
            .or_else(|| self.entry_at(position).filter(overlaps))
    }

    /// The first range that starts after `address`.
    pub fn after(&self, address: HostAddress) -> Option<(HostSpan, T)> {
        self.entry_at(self.position(address)?)
    }

    /// That one, and all the later ones.
    #[inline]
    pub fn all_after(&self, address: HostAddress) -> impl Iterator<Item = (HostSpan, T)> {
        let mut position = self.position(address).unwrap_or_default();
        std::iter::from_fn(move || {
            if position.1 == self.leaves.get(position.0)?.len() {
                position = (position.0 + 1, 0);
            }
            position.1 += 1;
            self.leaves.get(position.0)?.get(position.1 - 1).copied()
        })
    }

    /// The last range that starts at or before it.
    pub fn before(&self, address: HostAddress) -> Option<(HostSpan, T)> {
        self.entry_before(self.position(address)?)
    }

    #[inline]
    fn entry_at(&self, (leaf, index): (usize, usize)) -> Option<(HostSpan, T)> {
        self.leaves[leaf].get(index).or_else(|| self.leaves.get(leaf + 1)?.first()).copied()
    }

    #[inline]
    fn entry_before(&self, (leaf, index): (usize, usize)) -> Option<(HostSpan, T)> {
        match index.checked_sub(1) {
            Some(index) => self.leaves[leaf].get(index).copied(),
            None => self.leaves[leaf.checked_sub(1)?].last().copied(),
        }
    }

    /// Returns the range that it replaces, which had the same start.
    pub fn insert(&mut self, span: HostSpan, value: T) -> Option<(HostSpan, T)> {
        self.insert_at(self.place(span), span, value)
    }

    pub fn insert_at(&mut self, place: Place, span: HostSpan, value: T) -> Option<(HostSpan, T)> {
        let (index, after) = place.0.unwrap_or_else(|| {
            self.leaves = vec![Vec::new()];
            (0, 0)
        });
        let is_last_leaf = index == self.bounds.len();
        let leaf = &mut self.leaves[index];
        if let Some(same) = leaf[..after].last_mut().filter(|(other, _)| other.start == span.start)
        {
            return Some(std::mem::replace(same, (span, value)));
        }
        leaf.insert(after, (span, value));
        if leaf.len() == LEAF_SIZE {
            // Ranges that come in order leave full leaves behind.
            let kept = if is_last_leaf { after.max(LEAF_SIZE / 2) } else { LEAF_SIZE / 2 };
            let mut upper = Vec::with_capacity(LEAF_SIZE);
            upper.extend(leaf.drain(kept..));
            self.bounds.insert(index, upper[0].0.start);
            self.leaves.insert(index + 1, upper);
        }
        None
    }

    /// Returns whether a range started there.
    pub fn remove(&mut self, start: HostAddress) -> bool {
        let Some((index, after @ 1..)) = self.position(start) else { return false };
        let leaf = &mut self.leaves[index];
        if leaf[after - 1].0.start != start {
            return false;
        }
        leaf.remove(after - 1);
        if leaf.is_empty() && !self.bounds.is_empty() {
            self.leaves.remove(index);
            self.bounds.remove(index.saturating_sub(1));
        }
        true
    }

    /// The leaf for `address`, and how many of its ranges start at or before that.
    #[inline]
    fn position(&self, address: HostAddress) -> Option<(usize, usize)> {
        // Data is often mapped in the order in which it was allocated.
        let last = self.leaves.last()?;
        if last.last().is_none_or(|(range, _)| range.start <= address) {
            return Some((self.bounds.len(), last.len()));
        }
        let index = count_up_to(&self.bounds, address);
        // A leaf is seldom in the cache. Counting loads all of its lines at once.
        Some((index, self.leaves[index].iter().filter(|(range, _)| range.start <= address).count()))
    }
}

/// How many of the sorted `bounds` are at or before `address`. A binary search would wait for twice as
/// many loads in turn.
#[inline]
fn count_up_to(bounds: &[HostAddress], address: HostAddress) -> usize {
    let (mut start, mut length) = (0, bounds.len());
    while length >= 4 {
        let quarter = length / 4;
        let is_passed = |&part: &usize| bounds[start + part * quarter - 1] <= address;
        start += quarter * (1..4).filter(is_passed).count();
        length -= 3 * quarter;
    }
    start + bounds[start..start + length].iter().filter(|&&bound| bound <= address).count()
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
            assert_eq!(value(ranges.after(span.start)), later.clone().min_by_key(start).copied());
            if step % 50 == 0 {
                let mut in_order = Vec::from_iter(later.clone().copied());
                in_order.sort_by_key(|other| other.start);
                assert!(ranges.all_after(span.start).map(|(range, _)| range).eq(in_order));
            }
            let earlier = plain.iter().filter(|other| other.start <= span.start);
            assert_eq!(value(ranges.before(span.start)), earlier.max_by_key(start).copied());
            let growing = step / 3000 % 2 == 0;
            if growing && expected.is_none() {
                ranges.insert(span, span);
                plain.push(span);
            } else if !growing && !plain.is_empty() {
                let start = plain.swap_remove(random(plain.len())).start;
                assert!(ranges.remove(start) && !ranges.remove(start));
            }
        }
        assert_eq!(ranges.leaves.len(), 1);
    }
}
