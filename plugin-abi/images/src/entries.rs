//! The table of a binary's kernels and variables, in clang 19's layout and in the later one.

use std::ffi::CString;

use anyhow::{Result, ensure};
use plugin_abi::Address;
use rustc_hash::FxHashMap;

const OLD_SIZE: usize = 32;
const NEW_SIZE: usize = 56;
const NEWEST_VERSION: u64 = 1;
const OPENMP: u64 = 1;
const CUDA: u64 = 2;

const INDIRECT: u64 = 0x8;
const REQUIRES: u64 = 0x10;
const VIRTUAL_TABLE: u64 = 0x20;
const UNIFIED_SHARED_MEMORY: u64 = 0x8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Variable,
    /// A function that device code may call through its host address.
    Indirect,
    /// A class's table of virtual functions. Its symbol holds the address of the device's table.
    VirtualTable,
}

/// Something that has an address on the host and a symbol in the image.
#[derive(Debug)]
pub struct Entry {
    pub kind: EntryKind,
    pub address: Address,
    pub size: usize,
    pub name: CString,
}

#[derive(Debug, Default)]
pub struct Contents {
    /// Names, by the id that a launch passes.
    pub kernels: FxHashMap<Address, CString>,
    /// clang 20 marks its `<<<>>>` kernels as CUDA's. From 21 on, such entries are another
    /// runtime's, so they count only if a launch names one.
    pub cuda_kernels: FxHashMap<Address, CString>,
    pub globals: Vec<Entry>,
    pub requires_unified_memory: bool,
}

impl Contents {
    pub fn parse(table: &[u8], read_name: impl Fn(Address) -> CString) -> Result<Self> {
        let old = is_old_layout(table);
        let size = if old { OLD_SIZE } else { NEW_SIZE };
        let mut contents = Self::default();
        contents.kernels.reserve(table.len() / size);
        for row in table.chunks_exact(size) {
            let field = |at, width| field(row, at, width);
            let [address, name, size, flags, data] = if old {
                [field(0, 8), field(8, 8), field(16, 8), field(24, 4), field(28, 4)]
            } else {
                let version = field(8, 2);
                ensure!(
                    version <= NEWEST_VERSION,
                    "the program's offload entries have version {version}, and this runtime knows \
                     only up to {NEWEST_VERSION}\n  help: use a newer offload-rs, or an older compiler"
                );
                if (field(10, 2), field(32, 8)) == (CUDA, 0) {
                    let name = read_name(field(24, 8) as Address);
                    contents.cuda_kernels.insert(field(16, 8) as Address, name);
                }
                if field(10, 2) != OPENMP {
                    continue;
                }
                [field(16, 8), field(24, 8), field(32, 8), field(12, 4), field(40, 8)]
            };
            let (address, size) = (address as Address, size as usize);
            if flags & REQUIRES != 0 {
                contents.requires_unified_memory |= data & UNIFIED_SHARED_MEMORY != 0;
            } else if size == 0 {
                contents.kernels.insert(address, read_name(name as Address));
            } else if address != 0 {
                let kind = match flags & (INDIRECT | VIRTUAL_TABLE) {
                    0 => EntryKind::Variable,
                    INDIRECT => EntryKind::Indirect,
                    _ => EntryKind::VirtualTable,
                };
                contents.globals.push(Entry {
                    kind,
                    address,
                    size,
                    name: read_name(name as Address),
                });
            }
        }
        ensure!(
            table.len().is_multiple_of(size),
            "the program's table of offload entries is damaged"
        );
        Ok(contents)
    }
}

/// The new layout starts with a zero word. So does an old `requires` entry, which has no address.
fn is_old_layout(table: &[u8]) -> bool {
    table.len() >= OLD_SIZE
        && (field(table, 0, 8) != 0 || (field(table, 16, 8), field(table, 24, 4)) == (0, REQUIRES))
}

fn field(row: &[u8], at: usize, width: usize) -> u64 {
    let mut bytes = [0; 8];
    bytes[..width].copy_from_slice(&row[at..at + width]);
    u64::from_le_bytes(bytes)
}
