//! Host memory that the program has asked to have pinned. Requests may nest.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use plugin_abi::{Address, client};

use crate::base::span::Span;
use crate::base::sync::{Mutex, Rank};

struct Pin {
    host: Span,
    device: Address,
    requests: usize,
}

pub struct Pins {
    driver: client::Device,
    by_start: Mutex<BTreeMap<Address, Pin>>,
}

impl Pins {
    pub fn new(driver: client::Device) -> Self {
        Self { driver, by_start: Mutex::new(Rank::Leaf, BTreeMap::new()) }
    }

    /// Returns the address at which the device reaches the memory.
    ///
    /// # Safety
    /// The range is host memory that stays valid until it is unpinned.
    pub unsafe fn pin(&self, host: Span) -> Result<Address> {
        let mut pins = self.by_start.lock();
        if let Some(pin) = overlapping(&mut pins, host) {
            ensure!(pin.host.contains(host), "{host} run past the {} that are locked", pin.host);
            pin.requests += 1;
            return Ok(pin.device + (host.start - pin.host.start));
        }
        // SAFETY: the caller's promise, and the range overlaps no other.
        let device = unsafe { self.driver.pin(host.start, host.size()) }?;
        pins.insert(host.start, Pin { host, device, requests: 1 });
        Ok(device)
    }

    pub fn unpin(&self, host: Address) -> Result<()> {
        let mut pins = self.by_start.lock();
        let pin = overlapping(&mut pins, Span::new(host, 1))
            .with_context(|| format!("{host:#x} is not locked"))?;
        pin.requests -= 1;
        if pin.requests == 0 {
            let start = pin.host.start;
            pins.remove(&start);
            // SAFETY: the range is pinned, and calls that used it have waited for their copies.
            unsafe { self.driver.unpin(start) }?;
        }
        Ok(())
    }

    /// Whether the span is pinned, and the device reaches it at its host addresses.
    pub fn covers(&self, host: Span) -> bool {
        let probe = Span::new(host.start, host.size().max(1));
        overlapping(&mut self.by_start.lock(), probe)
            .is_some_and(|pin| pin.host.contains(host) && pin.device == pin.host.start)
    }
}

fn overlapping(pins: &mut BTreeMap<Address, Pin>, host: Span) -> Option<&mut Pin> {
    pins.range_mut(..host.end).next_back().map(|(_, pin)| pin).filter(|pin| pin.host.overlaps(host))
}
