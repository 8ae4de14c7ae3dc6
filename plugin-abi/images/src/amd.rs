//! AMD's target IDs, such as `gfx90a:sramecc+:xnack-`, and which code runs on which GPU.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetId {
    pub processor: String,
    /// `None` where the code runs either way, or the processor lacks the feature.
    pub sramecc: Option<bool>,
    pub xnack: Option<bool>,
}

impl TargetId {
    /// Reads the name of an instruction set, such as `amdgcn-amd-amdhsa--gfx90a:xnack+`.
    pub fn from_isa_name(name: &str) -> Option<Self> {
        Some(Self::parse(&name[name.find("-gfx")? + 1..]))
    }

    pub fn parse(text: &str) -> Self {
        let mut parts = text.split(':');
        let processor = parts.next().unwrap_or_default().to_owned();
        let setting = |feature| {
            parts.clone().find_map(|part| part.strip_prefix(feature)).map(|sign| sign == "+")
        };
        Self { processor, sramecc: setting("sramecc"), xnack: setting("xnack") }
    }

    /// How well this code suits a GPU with the instruction sets `isas`; the error says why not.
    /// Code for the very processor beats generic code, and then each fixed feature counts.
    pub fn rank(&self, isas: &[TargetId]) -> Result<u32, String> {
        let gpu = &isas[0];
        let mismatch = |hint| {
            let processor = &gpu.processor;
            format!(
                "the code is for {self} and the GPU is {gpu}; compile with --offload-arch={processor}{hint}"
            )
        };
        let isa = isas.iter().find(|isa| isa.processor == self.processor);
        let isa = isa.ok_or_else(|| mismatch(""))?;
        let differs = |code: Option<bool>, gpu| code.is_some() && code != gpu;
        if differs(self.sramecc, isa.sramecc) {
            return Err(mismatch(""));
        }
        if differs(self.xnack, isa.xnack) {
            return Err(mismatch(match isa.xnack {
                Some(false) => ", or set HSA_XNACK=1",
                Some(true) => ", or set HSA_XNACK=0",
                None => "",
            }));
        }
        let specific = !self.processor.ends_with("-generic");
        Ok(4 * u32::from(specific)
            + 2 * u32::from(self.xnack.is_some())
            + u32::from(self.sramecc.is_some()))
    }
}

impl fmt::Display for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.processor)?;
        for (feature, setting) in [("sramecc", self.sramecc), ("xnack", self.xnack)] {
            if let Some(on) = setting {
                write!(f, ":{feature}{}", if on { '+' } else { '-' })?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(text: &str) -> TargetId {
        TargetId::from_isa_name(&format!("amdgcn-amd-amdhsa--{text}")).unwrap()
    }

    #[test]
    fn names_survive_a_round_trip() {
        for text in ["gfx1100", "gfx90a:xnack+", "gfx942:sramecc+:xnack-", "gfx9-4-generic"] {
            assert_eq!(id(text).to_string(), text);
        }
        assert_eq!(TargetId::from_isa_name("aie2"), None);
    }

    #[test]
    fn more_specific_code_ranks_higher() {
        let gpu = [id("gfx942:sramecc+:xnack-"), id("gfx9-4-generic:sramecc+:xnack-")];
        let codes = [
            "gfx9-4-generic",
            "gfx9-4-generic:sramecc+:xnack-",
            "gfx942",
            "gfx942:sramecc+",
            "gfx942:xnack-",
            "gfx942:sramecc+:xnack-",
        ];
        let ranks = codes.map(|code| id(code).rank(&gpu).unwrap());
        assert!(ranks.is_sorted_by(|a, b| a < b), "{ranks:?}");
    }

    #[test]
    fn a_mismatch_names_both_sides() {
        let gpu = [id("gfx90a:sramecc+:xnack-")];
        for code in ["gfx90", "gfx90c", "gfx9-generic", "gfx90a:sramecc-", "gfx90a:xnack+"] {
            let reason = id(code).rank(&gpu).unwrap_err();
            assert!(reason.contains(&format!("for {code} and the GPU is gfx90a:sramecc+:xnack-")));
            assert_eq!(reason.contains("HSA_XNACK=1"), code.ends_with("xnack+"));
        }
    }
}
