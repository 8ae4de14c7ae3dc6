//! What an image takes from other files and offers to them, and edits that change where it looks.

use std::ffi::{CStr, CString};

use goblin::container::Ctx;
use goblin::elf::dynamic::{DT_DEBUG, DT_NEEDED, Dynamic};
use goblin::elf::program_header::{PT_DYNAMIC, PT_GNU_RELRO, PT_NULL};
use goblin::elf::section_header::{SHN_ABS, SHN_UNDEF};
use goblin::elf::symver::VerneedSection;
use goblin::elf::{Elf, Header, ProgramHeader, SectionHeader, sym};
use goblin::elf64::dynamic::SIZEOF_DYN;
use goblin::elf64::sym::SIZEOF_SYM;
use plugin_abi::Address;
use plugin_abi::elf::{DynamicSymbols, name_at};
use rustc_hash::FxHashMap;

use super::symbol_table;

/// The name under which [`mark_origin`] exports the address at which an image is loaded.
pub const ORIGIN: &CStr = c"";

#[derive(Clone)]
pub struct Import {
    pub name: CString,
    /// Among the dynamic symbols.
    pub index: usize,
    pub is_weak: bool,
}

pub fn is_for_cpu(image: &[u8]) -> bool {
    Elf::parse_header(image).is_ok_and(|elf| elf.e_machine == offload_images::elf::HOST_MACHINE)
}

pub fn imports(image: &[u8]) -> Vec<Import> {
    let Some(table) = DynamicSymbols::read(image) else { return Vec::new() };
    let import = |(index, symbol): (usize, sym::Sym)| {
        let name =
            name_at(table.names, symbol.st_name).filter(|_| symbol.st_type() != sym::STT_TLS)?;
        Some(Import { name: name.into(), index, is_weak: symbol.st_bind() == sym::STB_WEAK })
    };
    table.in_sections([SHN_UNDEF]).filter_map(import).collect()
}

/// The variables and functions that have external linkage in the source, with their addresses in
/// the file. clang hides device functions, so the linker leaves them only among the local symbols.
pub fn definitions(image: &[u8]) -> FxHashMap<CString, Address> {
    let Ok(elf) = Elf::parse(image) else { return FxHashMap::default() };
    let (symbols, names) = symbol_table(&elf);
    // lld keeps them marked as hidden. GNU ld puts them under a file that has no name.
    let mut is_in_no_file = false;
    let definition = |symbol: sym::Sym| {
        let name = names.get_at(symbol.st_name)?;
        if symbol.st_type() == sym::STT_FILE {
            is_in_no_file = name.is_empty();
        }
        let is_external = symbol.st_bind() != sym::STB_LOCAL
            || symbol.st_visibility() != sym::STV_DEFAULT
            || is_in_no_file;
        let is_defined = [sym::STT_FUNC, sym::STT_OBJECT].contains(&symbol.st_type())
            && symbol.st_shndx != SHN_UNDEF as usize;
        (is_external && is_defined)
            .then_some((CString::new(name).ok()?, symbol.st_value as Address))
    };
    symbols.iter().filter_map(definition).collect()
}

/// Where in the file the loader stores an import's address, and what it adds to it.
pub fn uses(image: &[u8], import: &Import) -> Vec<(Address, isize)> {
    let Ok(elf) = Elf::parse(image) else { return Vec::new() };
    let relocations = elf.dynrelas.iter().chain(&elf.pltrelocs);
    let own = relocations.filter(|relocation| relocation.r_sym == import.index);
    own.map(|one| (one.r_offset as Address, one.r_addend.unwrap_or(0) as isize)).collect()
}

fn headers(image: &[u8]) -> Option<(Header, Ctx, Vec<ProgramHeader>)> {
    let elf = Elf::parse_header(image).ok()?;
    let context = Ctx::new(elf.container().ok()?, elf.endianness().ok()?);
    let segments = ProgramHeader::parse(image, elf.e_phoff as usize, elf.e_phnum.into(), context);
    Some((elf, context, segments.ok()?))
}

/// The libraries that are loaded with the image, and where the file asks for each. Those of which
/// it needs a version have no place: the loader insists on them.
pub fn needed_libraries(image: &[u8]) -> Option<Vec<(CString, Option<usize>)>> {
    let ((elf, context, segments), names) = (headers(image)?, DynamicSymbols::read(image)?.names);
    let sections = SectionHeader::parse(image, elf.e_shoff as usize, elf.e_shnum.into(), context);
    let versions = VerneedSection::parse(image, &sections.ok()?, context).ok()?;
    let versioned: Vec<_> =
        versions.iter().flatten().map(|one| name_at(names, one.vn_file)).collect();
    let start = segments.iter().find(|segment| segment.p_type == PT_DYNAMIC)?.p_offset as usize;
    let entries = Dynamic::parse(image, &segments, context).ok()??.dyns.into_iter().enumerate();
    let needed =
        entries.filter(|(_, entry)| entry.d_tag == DT_NEEDED).filter_map(|(index, entry)| {
            let name = name_at(names, entry.d_val as usize)?;
            let can_be_dropped = !versioned.contains(&Some(name));
            Some((name.into(), can_be_dropped.then_some(start + index * SIZEOF_DYN)))
        });
    Some(needed.collect())
}

/// `place` is from [`needed_libraries`].
pub fn drop_library(image: &mut [u8], place: usize) {
    // The loader ignores this tag in a library.
    image[place..][..size_of::<u64>()].copy_from_slice(&DT_DEBUG.to_le_bytes());
}

/// Makes the loader take these addresses for imports, by their indices.
pub fn bind(image: &mut [u8], addresses: &[(usize, Address)]) -> Option<()> {
    let table = DynamicSymbols::read(image)?.offset;
    for (index, address) in addresses {
        let symbol = image.get_mut(table + index * SIZEOF_SYM..)?.get_mut(..SIZEOF_SYM)?;
        // Not hidden, which `offload check` takes for an address in the host's process.
        symbol[5] = sym::STV_INTERNAL;
        symbol[6..8].copy_from_slice(&(SHN_ABS as u16).to_le_bytes());
        symbol[8..16].copy_from_slice(&address.to_le_bytes());
    }
    Some(())
}

/// A library of functions exports nothing by which to tell where it was loaded. So the first symbol,
/// which the loader never looks at, is put in a section. It has no name, and the address 0.
pub fn mark_origin(image: &mut [u8]) -> Option<()> {
    let table = DynamicSymbols::read(image)?.offset;
    *image.get_mut(table + 6)? = 1;
    Some(())
}

/// Keeps the loader from protecting the places where it stores addresses.
pub fn keep_writable(image: &mut [u8]) -> Option<()> {
    let (elf, _, segments) = headers(image)?;
    if let Some(index) = segments.iter().position(|segment| segment.p_type == PT_GNU_RELRO) {
        let place = elf.e_phoff as usize + index * usize::from(elf.e_phentsize);
        image.get_mut(place..place + size_of::<u32>())?.copy_from_slice(&PT_NULL.to_le_bytes());
    }
    Some(())
}
