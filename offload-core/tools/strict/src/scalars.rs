//! Remembers in which arguments a kernel uses newly mapped scalars, such as a reduction's variable. Its next
//! launch is granted those ahead, which spares it a fault for each. An array keeps its fault, which checks
//! the bounds of its first access.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use plugin_abi::Address;
use plugin_abi::strict::Extent;

/// A complex number.
const LARGEST_SCALAR: usize = 16;

/// A bit for each of a kernel's first arguments.
#[derive(Default)]
pub struct UsedScalars(AtomicU64);

impl UsedScalars {
    pub fn forget(&self) {
        self.0.store(0, Relaxed);
    }

    /// Notes what a launch with these arguments has been granted at a fault.
    pub fn note(&self, arguments: &[u64], granted: Extent) {
        if granted.range().len() <= LARGEST_SCALAR {
            let holders = bits_of(arguments).filter(|(_, at)| granted.range().contains(at));
            holders.for_each(|(bit, _)| _ = self.0.fetch_or(bit, Relaxed));
        }
    }

    /// The addresses in the noted arguments that are new again. It forgets the other arguments.
    pub fn expect(&self, arguments: &[u64], is_new: impl Fn(Address) -> bool) -> Vec<Address> {
        let (noted, mut kept, mut addresses) = (self.0.load(Relaxed), 0, Vec::new());
        for (bit, address) in bits_of(arguments).filter(|&(bit, at)| noted & bit != 0 && is_new(at))
        {
            kept |= bit;
            addresses.push(address);
        }
        self.0.store(kept, Relaxed);
        addresses
    }
}

fn bits_of(arguments: &[u64]) -> impl Iterator<Item = (u64, Address)> {
    (0..u64::BITS).zip(arguments).map(|(place, &argument)| (1 << place, argument as Address))
}
