//! What a GPU image holds. Read apart from the runtime's own parser, so that each checks the other.

use std::collections::BTreeMap;

use goblin::elf::{Elf, section_header, sym};

/// The ELF file at `start`, whose end only its headers tell.
///
/// # Safety
/// `start` points to a whole 64-bit ELF file, or to 64 bytes that do not start like one.
pub unsafe fn at<'a>(start: *const u8) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    let header = Elf::parse_header(unsafe { std::slice::from_raw_parts(start, 64) }).ok()?;
    let end = |offset: u64, count: u16, size: u16| offset as usize + count as usize * size as usize;
    let size = end(header.e_shoff, header.e_shnum, header.e_shentsize).max(end(
        header.e_phoff,
        header.e_phnum,
        header.e_phentsize,
    ));
    // SAFETY: linkers put one of the two tables last.
    Some(unsafe { std::slice::from_raw_parts(start, size) })
}

/// The first value of each variable, by name. Where a section's relocation would put an address,
/// it has the number of the symbol.
pub fn variables(elf: &Elf, image: &[u8]) -> BTreeMap<String, Vec<u8>> {
    let variable = |symbol: sym::Sym| {
        let section = elf.section_headers.get(symbol.st_shndx)?;
        let size = symbol.st_size as usize;
        let mut value = if section.sh_type == section_header::SHT_NOBITS {
            vec![0; size]
        } else {
            let offset = (section.sh_offset + symbol.st_value - section.sh_addr) as usize;
            image.get(offset..offset + size)?.to_vec()
        };
        let tables = elf.shdr_relocs.iter();
        let own = tables
            .filter(|(table, _)| elf.section_headers[*table].sh_info as usize == symbol.st_shndx);
        for relocation in own.flat_map(|(_, relocations)| relocations) {
            let offset = relocation.r_offset.wrapping_sub(symbol.st_value) as usize;
            if let Some(word) = value.get_mut(offset..).and_then(<[u8]>::first_chunk_mut) {
                *word = (relocation.r_sym as u64).to_le_bytes();
            }
        }
        Some((elf.strtab.get_at(symbol.st_name)?.to_owned(), value))
    };
    elf.syms
        .iter()
        .filter(|symbol| symbol.st_type() == sym::STT_OBJECT)
        .filter_map(variable)
        .collect()
}

/// The little-endian number in `bytes[offset..][..size]`.
pub fn number(bytes: &[u8], offset: usize, size: usize) -> usize {
    bytes[offset..offset + size].iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte))
}
