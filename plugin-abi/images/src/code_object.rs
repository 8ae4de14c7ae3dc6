//! What an AMD GPU code object says of itself: its target, kernels and variables.

use std::collections::HashMap;
use std::fmt::Display;

use goblin::elf::section_header::SHN_UNDEF;
use goblin::elf::sym::STT_OBJECT;
use goblin::elf::{Elf, header};
use plugin_abi::extension::Parameter;
use plugin_abi::{Error, Result};
use serde::Deserialize;

use crate::amd::TargetId;

const ELFOSABI_AMDGPU_HSA: u8 = 64;
const NT_AMDGPU_METADATA: u32 = 32;
/// Metadata nests five levels deep.
const MAX_METADATA_DEPTH: usize = 32;

pub struct CodeObject {
    pub target: TargetId,
    pub kernels: HashMap<String, KernelMetadata>,
    /// The size of each variable. The runtime reports only the low 32 bits.
    pub variables: HashMap<String, usize>,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.target")]
    target: String,
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: Vec<KernelMetadata>,
}

#[derive(Deserialize)]
pub struct KernelMetadata {
    #[serde(rename = ".name")]
    name: String,
    /// The name of the kernel's descriptor.
    #[serde(rename = ".symbol")]
    pub symbol: String,
    #[serde(rename = ".args", default)]
    arguments: Vec<Argument>,
    #[serde(rename = ".kernarg_segment_size")]
    pub kernarg_size: u32,
    #[serde(rename = ".kernarg_segment_align")]
    pub kernarg_alignment: u32,
    #[serde(rename = ".group_segment_fixed_size")]
    pub group_size: u32,
    #[serde(rename = ".private_segment_fixed_size")]
    pub private_size: u32,
    #[serde(rename = ".uses_dynamic_stack", default)]
    pub uses_dynamic_stack: bool,
    #[serde(rename = ".wavefront_size")]
    pub wavefront_size: u32,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub max_workgroup_size: u32,
}

#[derive(Deserialize)]
struct Argument {
    #[serde(rename = ".offset")]
    offset: u32,
    #[serde(rename = ".size")]
    size: u32,
    #[serde(rename = ".value_kind")]
    kind: String,
}

impl KernelMetadata {
    /// Those of the kernel's source.
    pub fn parameters(&self) -> impl Iterator<Item = Parameter> {
        let explicit = self.arguments.iter().filter(|each| !each.kind.starts_with("hidden_"));
        explicit.map(|each| Parameter { offset: each.offset as usize, size: each.size as usize })
    }
}

/// Checks the header alone.
pub fn accept(image: &[u8]) -> Result<()> {
    let elf = Elf::parse_header(image).ok().filter(|elf| {
        elf.e_machine == header::EM_AMDGPU
            && elf.e_type == header::ET_DYN
            && elf.e_ident[header::EI_OSABI] == ELFOSABI_AMDGPU_HSA
    });
    let elf = elf.ok_or_else(|| Error::unsupported("it runs only AMD GPU code objects"))?;
    match u32::from(elf.e_ident[header::EI_ABIVERSION]) + 2 {
        5 | 6 => Ok(()),
        version => Err(Error::unsupported(format_args!(
            "the code object has version {version}; compile with -mcode-object-version=5 or 6"
        ))),
    }
}

impl CodeObject {
    pub fn parse(image: &[u8]) -> Result<Self> {
        let elf = Elf::parse(image).map_err(damaged)?;
        let mut target = None;
        let mut kernels = HashMap::new();
        // A code object that was linked from several has a note from each.
        for note in elf.iter_note_headers(image).into_iter().flatten() {
            let note = note.map_err(damaged)?;
            if note.name == "AMDGPU" && note.n_type == NT_AMDGPU_METADATA {
                let mut reader = rmp_serde::Deserializer::from_read_ref(note.desc);
                reader.set_max_depth(MAX_METADATA_DEPTH);
                let metadata = Metadata::deserialize(&mut reader).map_err(damaged)?;
                target = target.or(TargetId::from_isa_name(&metadata.target));
                kernels.extend(metadata.kernels.into_iter().map(|each| (each.name.clone(), each)));
            }
        }
        let variables = elf.dynsyms.iter().filter_map(|symbol| {
            let defined = symbol.st_type() == STT_OBJECT && symbol.st_shndx != SHN_UNDEF as usize;
            let name = elf.dynstrtab.get_at(symbol.st_name)?;
            (defined && !name.ends_with(".kd")).then(|| (name.to_owned(), symbol.st_size as usize))
        });
        let target = target.ok_or_else(|| damaged("its metadata names no target"))?;
        // Their kernels need implicit arguments that later GPUs read from registers.
        if ["gfx6", "gfx7", "gfx8"].iter().any(|old| target.processor.starts_with(old)) {
            return Err(Error::unsupported(format_args!("{target} is older than gfx900")));
        }
        Ok(Self { target, kernels, variables: variables.collect() })
    }
}

fn damaged(cause: impl Display) -> Error {
    Error::failed(format_args!("the code object is damaged: {cause}"))
}
