//! A range of addresses: plain numbers by default, or else host or device addresses.

use std::fmt;

use plugin_abi::Address;

use super::address::{HostAddress, Position};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span<A = Address> {
    pub start: A,
    pub end: A,
}

pub type HostSpan = Span<HostAddress>;

impl<A: Position> Span<A> {
    /// Stops at the end of the address space.
    #[inline]
    pub fn new(start: A, size: usize) -> Self {
        Self { start, end: A::new(start.get().saturating_add(size)) }
    }

    #[inline]
    pub fn size(self) -> usize {
        self.end.get().wrapping_sub(self.start.get())
    }

    /// The numbers alone, for observers and drivers.
    #[inline]
    pub fn plain(self) -> Span {
        Span { start: self.start.get(), end: self.end.get() }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    #[inline]
    pub fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// The smallest span that contains both.
    #[inline]
    pub fn joined(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// The part that also lies in `bounds`; empty if there is none.
    #[inline]
    pub fn within(self, bounds: Self) -> Self {
        let start = self.start.max(bounds.start);
        Self { start, end: self.end.min(bounds.end).max(start) }
    }
}

impl<A: Position> fmt::Display for Span<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {:#x}", self.size(), self.start.get())
    }
}
