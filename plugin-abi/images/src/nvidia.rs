//! NVIDIA's architectures, such as `sm_90a`, and which code runs on which GPU.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Architecture {
    pub major: u32,
    pub minor: u32,
    pub reach: Reach,
}

/// On which later GPUs some code runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// On all, because it has yet to be compiled.
    Any,
    /// On those of its major version, as machine code and `sm_100f` do.
    Family,
    /// On none, as `sm_90a` does.
    Own,
}

impl Architecture {
    pub fn new(number: u32, reach: Reach) -> Self {
        Self { major: number / 10, minor: number % 10, reach }
    }

    /// Reads the name of a GPU, or of what bitcode is for.
    pub fn parse(name: &str) -> Option<Self> {
        let reach = match name.chars().last()? {
            'a' => Reach::Own,
            'f' => Reach::Family,
            _ => Reach::Any,
        };
        let number: u8 = name.strip_prefix("sm_")?.trim_end_matches(['a', 'f']).parse().ok()?;
        Some(Self::new(number.into(), reach))
    }

    /// How well this code suits a GPU; the error says why not. The closest fit ranks highest.
    pub fn rank(self, gpu: Self) -> Result<u32, String> {
        let (own, other) = ((self.major, self.minor), (gpu.major, gpu.minor));
        let fits = match self.reach {
            Reach::Any => own <= other,
            Reach::Family => own <= other && self.major == gpu.major,
            Reach::Own => own == other,
        };
        let rank = (self.major * 10 + self.minor) * 4 + self.reach as u32;
        fits.then_some(rank).ok_or_else(|| {
            format!("code for {self} does not run on {gpu}; compile with --offload-arch={gpu}")
        })
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.reach == Reach::Own { "a" } else { "" };
        write!(f, "sm_{}{}{suffix}", self.major, self.minor)
    }
}

#[cfg(test)]
mod tests {
    use super::Reach::{Any, Family, Own};
    use super::*;

    #[test]
    fn the_closest_machine_code_of_the_same_major_version_wins() {
        let rank = |code, reach, gpu| {
            Architecture::new(code, reach).rank(Architecture::new(gpu, Any)).ok()
        };
        assert!(rank(80, Family, 89).is_some());
        assert!(rank(86, Family, 89) > rank(80, Family, 89));
        assert!(rank(90, Own, 90) > rank(90, Family, 90));
        assert_eq!([rank(86, Family, 80), rank(80, Family, 90), rank(100, Own, 103)], [None; 3]);
    }
}
