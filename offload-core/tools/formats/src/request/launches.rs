//! Which kernels, and which of their launches, are recorded or checked exactly.

use std::fmt;
use std::str::FromStr;

use plugin_abi::setting::Setting;
use wildmatch::WildMatch;

/// Whether a kernel's name, or its place as `FILE:LINE`, contains a pattern with wildcards.
pub fn is_kernel_chosen(pattern: &str, name: &str, place: &str) -> bool {
    let pattern = WildMatch::new_case_insensitive(&format!("*{pattern}*"));
    pattern.matches(name) || pattern.matches(place)
}

/// Counted from one, and both included.
#[derive(Clone, Copy)]
pub struct Launches {
    first: u64,
    last: u64,
}

impl Launches {
    pub fn contains(self, launch: u64) -> bool {
        (self.first..=self.last).contains(&launch)
    }
}

impl Default for Launches {
    fn default() -> Self {
        Self { first: 1, last: 1 }
    }
}

impl FromStr for Launches {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first), Ok(last)) if (1..=last).contains(&first) => Ok(Self { first, last }),
            _ => Err(format!("expected {}", Self::EXPECTED)),
        }
    }
}

impl Setting for Launches {
    const EXPECTED: &'static str = "a number from 1, or a range such as 100-103";

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}

impl fmt::Display for Launches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.first)?;
        if self.last > self.first { write!(f, "-{}", self.last) } else { Ok(()) }
    }
}
