//! The pointers and descriptors in a mapping whose device copies point at device memory. Copies leave
//! them alone.

use super::ranges::Ranges;
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::span::HostSpan;

#[derive(Default)]
pub struct Attachments {
    /// Each attachment's host bytes, and its value on the device. The ranges may overlap.
    values: Ranges<DeviceAddress>,
    /// No attachment has more bytes than this.
    longest: usize,
}

impl Attachments {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Returns whether that changed anything.
    pub fn attach(&mut self, pointer: HostSpan, value: DeviceAddress) -> bool {
        self.longest = self.longest.max(pointer.size());
        self.values.insert(pointer, value) != Some((pointer, value))
    }

    /// Returns whether the pointer was attached.
    pub fn detach(&mut self, pointer: HostAddress) -> bool {
        self.values.remove(pointer)
    }

    pub fn clear(&mut self) {
        self.values.clear();
        self.longest = 0;
    }

    /// In order of address: all attachments that overlap `span`, and perhaps some just before it.
    #[inline]
    pub fn near(&self, span: HostSpan) -> impl Iterator<Item = (HostSpan, DeviceAddress)> {
        let from = span.start - span.start.0.min(self.longest);
        self.values.all_after(from).take_while(move |(pointer, _)| pointer.start < span.end)
    }
}
