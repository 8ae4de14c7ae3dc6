//! What an image's file says about its variables and their constructors.

use std::ffi::{CStr, CString};

use goblin::elf::section_header::{SHN_UNDEF, SHT_INIT_ARRAY};
use goblin::elf::{Elf, sym};
use plugin_abi::Address;
use plugin_abi::elf::{DynamicSymbols, name_at};
use rustc_hash::{FxHashMap, FxHashSet};

use super::symbol_table;
use crate::base::sort;

/// A variable that is not a constant.
pub struct Writable {
    pub may_have_destructor: bool,
    /// Empty for zeros. `None` if the loader or a constructor of its own gives it its value.
    initial: Option<Vec<u8>>,
}

impl Writable {
    pub fn starts_as(&self, value: &[u8]) -> bool {
        match self.initial.as_deref() {
            Some([]) => value.iter().all(|&byte| byte == 0),
            Some(initial) => initial == value,
            None => true,
        }
    }
}

/// The names of the `static` variables of inline functions, and of the flags that guard their
/// initialisation.
pub fn function_statics(image: &[u8]) -> Vec<CString> {
    let Some(table) = DynamicSymbols::read(image) else { return Vec::new() };
    let variables = table.starting_with(b"_Z").filter(|(_, symbol)| {
        symbol.st_type() == sym::STT_OBJECT && symbol.st_shndx != SHN_UNDEF as usize
    });
    let is_static = |name: &&CStr| {
        [&b"_ZZ"[..], b"_ZGVZ"].iter().any(|prefix| name.to_bytes().starts_with(prefix))
    };
    let names = variables.filter_map(|(_, symbol)| name_at(table.names, symbol.st_name));
    names.filter(is_static).map(CString::from).collect()
}

pub fn writable(image: &[u8]) -> FxHashMap<CString, Writable> {
    let Ok(elf) = Elf::parse(image) else { return FxHashMap::default() };
    let (symbols, names) = symbol_table(&elf);
    let all: FxHashSet<_> = symbols.iter().filter_map(|one| names.get_at(one.st_name)).collect();
    let has_exit_handlers = all.iter().any(|name| name.contains("atexit"));
    let mut relocated: Vec<_> = elf.dynrelas.iter().map(|one| one.r_offset).collect();
    sort::by_numbers(&mut relocated, |&place| [place as usize, 0]);

    let variable = |symbol: sym::Sym| {
        let (name, section) =
            (names.get_at(symbol.st_name)?, elf.section_headers.get(symbol.st_shndx)?);
        let is_constant = elf.shdr_strtab.get_at(section.sh_name)?.starts_with(".data.rel.ro");
        if symbol.st_type() != sym::STT_OBJECT || !section.is_writable() || is_constant {
            return None;
        }
        // C++ guards a variable that is built at run time, if several files may define it.
        let guard = match name.strip_prefix("_Z") {
            Some(mangled) => format!("_ZGV{mangled}"),
            None => format!("_ZGV{}{name}", name.len()),
        };
        let is_guarded = all.contains(&*guard);
        let next = relocated.get(relocated.partition_point(|&place| place < symbol.st_value));
        let holds_address = next.is_some_and(|place| place - symbol.st_value < symbol.st_size);
        let bytes = section.file_range().and_then(|range| {
            let offset = symbol.st_value.checked_sub(section.sh_addr)? as usize;
            image.get(range)?.get(offset..)?.get(..symbol.st_size as usize)
        });
        let is_set_later = is_guarded || holds_address || name.starts_with("_ZGV");
        let initial = (!is_set_later).then(|| bytes.unwrap_or_default().to_vec());
        let may_have_destructor =
            is_guarded && has_exit_handlers || all.contains(&*format!("__dtor_{name}"));
        Some((CString::new(name).ok()?, Writable { may_have_destructor, initial }))
    };
    symbols.iter().filter_map(variable).collect()
}

/// For a CPU image. The C library's start-up files put one function in the list themselves.
pub fn has_constructors(image: &[u8]) -> bool {
    let sections = Elf::parse(image).map(|elf| elf.section_headers).unwrap_or_default();
    let lists = sections.iter().filter(|section| section.sh_type == SHT_INIT_ARRAY);
    lists.map(|list| list.sh_size as usize).sum::<usize>() > size_of::<Address>()
}
