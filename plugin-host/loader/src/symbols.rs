//! An image's symbols by name. `dlsym` would take the loader's lock, and gives no size.

use std::ffi::CStr;
use std::hash::BuildHasher;

use goblin::elf::section_header::SHN_UNDEF;
use hashbrown::HashTable;
use plugin_abi::Global;
use plugin_abi::elf::{DynamicSymbols, name_at};
use rustc_hash::FxBuildHasher;

pub struct Symbols {
    names: Box<[u8]>,
    /// Offsets into `names`, and places relative to the load address.
    table: HashTable<(usize, Global)>,
}

impl Symbols {
    pub fn read(image: &[u8]) -> Option<Self> {
        let DynamicSymbols { symbols, names, .. } = DynamicSymbols::read(image)?;
        let hash = |&(name, _): &(usize, Global)| FxBuildHasher.hash_one(name_at(names, name));
        let mut table = HashTable::with_capacity(symbols.len());
        for symbol in symbols.iter().filter(|symbol| symbol.st_shndx != SHN_UNDEF as usize) {
            let entry = (
                symbol.st_name,
                Global { address: symbol.st_value as usize, size: symbol.st_size as usize },
            );
            table.insert_unique(hash(&entry), entry, hash);
        }
        Some(Self { names: names.into(), table })
    }

    pub fn find(&self, name: &CStr) -> Option<Global> {
        let is_it = |&(other, _): &(usize, Global)| name_at(&self.names, other) == Some(name);
        self.table.find(FxBuildHasher.hash_one(Some(name)), is_it).map(|&(_, place)| place)
    }
}
