//! The images and entries of an executable or a library, read from its file without running it.

use std::ffi::CString;

use anyhow::{Context, Result, ensure};
use goblin::elf::{Elf, SectionHeader, header, program_header};
use plugin_abi::elf::name_at;

use crate::container;
use crate::entries::Contents;

const ENTRY_SECTIONS: [&str; 2] = ["llvm_offload_entries", "omp_offloading_entries"];

pub struct Embedded<'a> {
    pub images: Vec<&'a [u8]>,
    pub contents: Contents,
}

impl<'a> Embedded<'a> {
    pub fn read(file: &'a [u8]) -> Result<Self> {
        ensure!(file.starts_with(header::ELFMAG), "it is not an ELF executable or library");
        let elf = Elf::parse(file).context("it is damaged")?;
        ensure!(elf.header.e_type != header::ET_REL, "it is an object file; link it first");
        let section = |names: &[&str]| {
            let is_named = |section: &&SectionHeader| {
                elf.shdr_strtab.get_at(section.sh_name).is_some_and(|name| names.contains(&name))
            };
            let found = elf.section_headers.iter().find(is_named);
            let Some(section) = found else { return Ok((0, &[][..])) };
            let bytes = file.get(section.file_range().unwrap_or_default());
            bytes.map(|bytes| (section.sh_addr, bytes)).context("it has been cut short")
        };
        let (address, table) = section(&ENTRY_SECTIONS)?;
        let name = |address| text_at(&elf, file, address).unwrap_or_default();
        Ok(Self {
            images: container::payloads(section(&[".llvm.offloading"])?.1).collect(),
            contents: Contents::parse(&relocated(&elf, address, table), name)?,
        })
    }
}

/// A section's bytes as they would be if the file were loaded at address zero.
fn relocated(elf: &Elf, address: u64, section: &[u8]) -> Vec<u8> {
    let mut bytes = section.to_vec();
    for relocation in &elf.dynrelas {
        let offset = relocation.r_offset.wrapping_sub(address) as usize;
        if let Some(word) = bytes.get_mut(offset..).and_then(<[u8]>::first_chunk_mut) {
            let symbol = elf.dynsyms.get(relocation.r_sym).unwrap_or_default().st_value;
            *word = symbol.wrapping_add_signed(relocation.r_addend.unwrap_or(0)).to_le_bytes();
        }
    }
    bytes
}

fn text_at(elf: &Elf, file: &[u8], address: usize) -> Option<CString> {
    let mut segments =
        elf.program_headers.iter().filter(|one| one.p_type == program_header::PT_LOAD);
    let segment = segments.find(|segment| segment.vm_range().contains(&address))?;
    name_at(file.get(segment.file_range())?, address - segment.p_vaddr as usize).map(Into::into)
}
