//! Gets device memory at the addresses that a recording used.

use anyhow::{Context, Result};
use plugin_abi::extension::GPU_PLACEMENT_UNIT;
use plugin_abi::{Address, MemoryKind};

use crate::base::processor::page_size;
use crate::base::report;
use crate::base::span::Span;
use crate::device::open::Device;

/// Addresses that are kept free while the plugins, the driver and the image are loaded.
pub struct Reservation {
    pub span: Span,
    pub is_held: bool,
}

/// Reserves the least that covers these spans, which are in order.
pub fn reserve(spans: impl Iterator<Item = Span>, for_gpu: bool) -> Vec<Reservation> {
    let unit = if for_gpu { GPU_PLACEMENT_UNIT } else { page_size() };
    let mut joined: Vec<Span> = Vec::new();
    for span in spans {
        let (start, end) = (span.start - span.start % unit, span.end.next_multiple_of(unit));
        match joined.last_mut() {
            Some(last) if start <= last.end => last.end = end,
            _ => joined.push(Span { start, end }),
        }
    }
    joined.into_iter().map(Reservation::new).collect()
}

impl Reservation {
    fn new(span: Span) -> Self {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: a new mapping, which replaces none.
        let start =
            unsafe { libc::mmap(span.start as _, span.size(), libc::PROT_NONE, flags, -1, 0) };
        Self { span, is_held: start as Address == span.start }
    }

    /// Returns where the memory is, which is elsewhere if the plugin cannot put it there.
    pub fn allocate(self, device: &Device) -> Result<Address> {
        let span = self.span;
        drop(self);
        let Err(why) = device.driver.allocate_at(span.start, span.size()) else {
            return Ok(span.start);
        };
        let elsewhere = device.driver.allocate(MemoryKind::Device, span.size());
        let elsewhere = elsewhere.with_context(|| format!("cannot allocate {span}"))?;
        report::warn(format_args!(
            "recorded memory is at other addresses ({why}), so pointers to it are found by their \
             value, which can go wrong"
        ));
        Ok(elsewhere)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.is_held {
            // SAFETY: the mapping is this reservation's, and nothing uses it.
            unsafe { libc::munmap(self.span.start as _, self.span.size()) };
        }
    }
}
