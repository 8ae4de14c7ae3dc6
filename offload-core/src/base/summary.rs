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

/// The error for a list item that lies partly in a mapping. The checker looks at its parts.
pub struct Overlap {
    pub name: Name,
    pub host: HostSpan,
    pub existing: Summary,
}

impl Overlap {
    #[cold]
    pub fn error(name: Name, host: HostSpan, existing: Summary) -> anyhow::Error {
        Self { name, host, existing }.into()
    }
}

impl fmt::Display for Overlap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        super::item::describe(self.name, self.host, f)?;
        write!(f, " runs past the mapping of {}", self.existing)?;
        if let Some(place) = self.existing.location.place() {
            write!(f, ", mapped at {place}")?;
        }
        f.write_str(
            "\n  help: a mapping cannot grow; map the whole range the first time, or name only what is mapped",
        )
    }
}

impl fmt::Debug for Overlap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Overlap {}
