//! What a bitcode image is for, and which devices can run it once it is compiled.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use goblin::elf::header;

use crate::amd::TargetId;
use crate::bitstream::{Block, Item};
use crate::nvidia::Architecture;

const MAGIC: &[u8] = b"BC\xc0\xde";
const MODULE_BLOCK: u64 = 8;
const ATTRIBUTE_GROUP_BLOCK: u64 = 10;
const IDENTIFICATION_BLOCK: u64 = 13;
const TRIPLE_RECORD: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// The processor that this runs on.
    Host,
    Nvidia,
    Amd,
}

#[derive(Debug, Default)]
pub struct Bitcode {
    /// The major version of the LLVM that wrote it, or zero.
    pub release: u32,
    pub triple: String,
    /// What its functions were compiled for. Empty if they do not say.
    pub processor: String,
    pub features: Vec<String>,
}

impl Bitcode {
    /// `None` if the image is not bitcode. Reads only its first few records.
    pub fn of(image: &[u8]) -> Option<Result<Self>> {
        Some(Self::parse(image.strip_prefix(MAGIC)?).context("the bitcode is damaged"))
    }

    fn parse(stream: &[u8]) -> Result<Self> {
        let mut this = Self::default();
        let mut file = Block::outermost(stream);
        while let Some(Item::Block { id, mut block }) = file.next()? {
            if id == MODULE_BLOCK {
                return this.read_module(block).map(|()| this);
            }
            if id == IDENTIFICATION_BLOCK
                && let Some(Item::Record { text: producer, .. }) = block.next()?
            {
                let mut numbers = producer.split(|letter: char| !letter.is_ascii_digit());
                this.release = numbers.find_map(|digits| digits.parse().ok()).unwrap_or(0);
            }
        }
        bail!("it has no module")
    }

    fn read_module(&mut self, mut module: Block) -> Result<()> {
        while let Some(item) = module.next()? {
            match item {
                Item::Block { id: ATTRIBUTE_GROUP_BLOCK, block } => self.read_attributes(block)?,
                Item::Record { code: TRIPLE_RECORD, text } => {
                    self.triple = text;
                    return Ok(());
                }
                _ => {}
            }
        }
        bail!("it names no target")
    }

    /// A text attribute is its name and its value, one character to a field, each ending in zero.
    fn read_attributes(&mut self, mut groups: Block) -> Result<()> {
        while let Some(Item::Record { text, .. }) = groups.next()? {
            let value = |name| text.split_once(name)?.1.split('\0').next();
            // The vendors' libraries leave functions that suit any processor.
            if let Some(processor) = value("\x04target-cpu\0") {
                self.processor = processor.into();
                let features = value("\x04target-features\0").unwrap_or_default();
                self.features = features.split(',').map(String::from).collect();
                break;
            }
        }
        Ok(())
    }

    pub fn family(&self) -> Result<Family> {
        Ok(match self.triple.split('-').next() {
            Some(std::env::consts::ARCH) => Family::Host,
            Some("nvptx64") => Family::Nvidia,
            Some("amdgcn") => Family::Amd,
            _ => bail!("bitcode is compiled only for this processor, NVIDIA and AMD"),
        })
    }

    /// The header that it will have when compiled. Plugins recognise their images by that.
    pub fn future_header(&self) -> Result<[u8; 64]> {
        const HSA_CODE_OBJECT_5: [u8; 2] = [64, 3];
        let (machine, abi) = match self.family()? {
            Family::Host => (crate::elf::HOST_MACHINE, [0; 2]),
            Family::Nvidia => (header::EM_CUDA, [0; 2]),
            Family::Amd => (header::EM_AMDGPU, HSA_CODE_OBJECT_5),
        };
        let mut bytes = [0; 64];
        bytes[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
        bytes[header::EI_OSABI..][..2].copy_from_slice(&abi);
        bytes[16..18].copy_from_slice(&header::ET_DYN.to_le_bytes());
        bytes[18..20].copy_from_slice(&machine.to_le_bytes());
        Ok(bytes)
    }

    /// How well it suits a device of its family, whose `architecture` is as a compiler names it.
    pub fn rank(&self, architecture: &str) -> Result<u32> {
        // A virtual GPU names no processor but a whole family, and takes any code for that.
        if ["nvptx64", "amdgcn"].iter().any(|family| architecture.starts_with(family)) {
            ensure!(architecture == self.family_name(), "it is for another kind of virtual GPU");
            return Ok(0);
        }
        let rank = match self.family()? {
            _ if self.processor.is_empty() => Some(0),
            Family::Host => Some(0),
            Family::Nvidia => {
                let both =
                    Architecture::parse(&self.processor).zip(Architecture::parse(architecture));
                both.and_then(|(code, gpu)| code.rank(gpu).ok())
            }
            // Only the GPU's own processor will do: the image's device libraries are tailored to it.
            Family::Amd => self.amd_target().rank(&[TargetId::parse(architecture)]).ok(),
        };
        rank.with_context(|| {
            format!(
                "it cannot be compiled for {architecture}; build with --offload-arch={architecture}"
            )
        })
    }

    /// The first word of its triple and, for AMD, its number of lanes.
    fn family_name(&self) -> &str {
        let has_32_lanes = self.features.iter().any(|feature| feature == "+wavefrontsize32");
        match self.triple.split('-').next().unwrap_or_default() {
            "amdgcn" if has_32_lanes => "amdgcn:wavefrontsize32",
            "amdgcn" => "amdgcn:wavefrontsize64",
            other => other,
        }
    }

    pub fn nvidia_suffix(&self) -> &'static str {
        ["a", "f"].into_iter().find(|suffix| self.processor.ends_with(suffix)).unwrap_or_default()
    }

    /// With the modes that the code relies on, such as `xnack+`.
    fn amd_target(&self) -> TargetId {
        let mode = |name| {
            let feature = self.features.iter().find(|feature| feature.get(1..) == Some(name))?;
            Some(feature.starts_with('+'))
        };
        TargetId {
            processor: self.processor.clone(),
            sramecc: mode("sramecc"),
            xnack: mode("xnack"),
        }
    }
}

impl fmt::Display for Bitcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = match self.family() {
            Ok(Family::Nvidia) if !self.processor.is_empty() => self.processor.clone(),
            Ok(Family::Amd) if !self.processor.is_empty() => self.amd_target().to_string(),
            _ => self.triple.clone(),
        };
        write!(f, "LLVM {} bitcode for {target}", self.release)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(triple: &str, processor: &str, features: &str, device: &str) -> Option<u32> {
        let features = features.split(',').map(String::from).collect();
        let (triple, processor) = (triple.into(), processor.into());
        Bitcode { release: 19, triple, processor, features }.rank(device).ok()
    }

    #[test]
    fn nvidia_code_suits_later_gpus_and_the_closest_wins() {
        let on = |code, gpu| rank("nvptx64-nvidia-cuda", code, "", gpu);
        assert!(on("sm_70", "sm_120").is_some());
        assert!(on("sm_70", "sm_90") < on("sm_80", "sm_90"));
        assert!(on("sm_90", "sm_90") < on("sm_90a", "sm_90"));
        assert!(on("sm_100f", "sm_103").is_some());
        let misfits = [on("sm_90", "sm_80"), on("sm_90a", "sm_100"), on("sm_100f", "sm_120")];
        assert_eq!(misfits, [None; 3]);
    }

    #[test]
    fn amd_code_needs_its_processor_and_modes() {
        let on =
            |code, features| rank("amdgcn-amd-amdhsa", code, features, "gfx90a:sramecc+:xnack-");
        assert!(on("gfx90a", "+dpp").is_some());
        assert!(on("gfx90a", "+dpp") < on("gfx90a", "+dpp,-xnack"));
        assert_eq!([on("gfx90a", "+xnack"), on("gfx908", ""), on("gfx90", "")], [None; 3]);
    }

    #[test]
    fn other_targets_and_damaged_files_are_refused() {
        assert_eq!(rank("riscv64-linux-gnu", "", "", "x86_64"), None);
        assert!(Bitcode::of(b"\x7fELF").is_none());
        assert!(Bitcode::of(b"BC\xc0\xde").unwrap().is_err());
        assert!(Bitcode::of(b"BC\xc0\xde\x35\x14\0\0\x05\0\0\0\x62").unwrap().is_err());
    }
}
