//! A mapping as messages and tools see it.

use std::fmt;

use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::source::{Location, Name};
use crate::base::span::HostSpan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    Counted,
    /// A base pointer that no clause mapped: it is there only to be attached, and goes when its
    /// pointee does.
    Incidental,
    /// A `declare target` variable or function.
    Declared,
    /// Made by `omp_target_associate_ptr`.
    Associated,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(Rust, packed(4))]
pub struct Counts {
    pub dynamic: u64,
    /// References from `ompx_hold`, which `exit data` cannot remove.
    pub hold: u32,
}

#[derive(Clone, Copy)]
pub struct Summary {
    pub host: HostSpan,
    pub base: HostAddress,
    pub device: DeviceAddress,
    pub counts: Counts,
    pub lifetime: Lifetime,
    pub name: Name,
    /// The construct that created it.
    pub location: Location,
}

/// Names the mapping in a message.
impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        super::item::describe(self.name, self.host, f)
    }
}
