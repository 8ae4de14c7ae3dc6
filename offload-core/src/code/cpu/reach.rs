//! Finds how far into libomp a kernel can reach, by following its machine code.
//!
//! In doubt, as at a call through a pointer, the answer is "anywhere", which only costs time.

use std::ffi::CString;

use goblin::container::Ctx;
use goblin::elf::section_header::{SHN_ABS, SHN_UNDEF, SHT_RELA};
use goblin::elf::symver::{VerneedSection, VersymSection};
use goblin::elf::{Elf, ProgramHeader, RelocSection, SectionHeader, sym};
use offload_images::branches::{self, Step};
use offload_images::elf::HOST_MACHINE;
use plugin_abi::Address;
use plugin_abi::elf::{DynamicSymbols, name_at};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cost::{self, Role};
use super::{ShortLoop, routines};
use crate::base::processor::SLOT_RELOCATIONS;

/// Past this many instructions, a kernel takes too long to follow.
const LONGEST_WALK: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Nowhere,
    /// Its initial thread only asks about its place among teams and threads.
    Queries,
    /// It may also start teams and parallel regions.
    Forks,
    Anywhere,
    /// It runs in another process, whose libomp is not the host's.
    OtherProcess,
}

type Import = (Reach, Option<Role>);

/// What an image's kernels are made of. Addresses are the file's.
pub struct Code {
    start: u64,
    bytes: Box<[u8]>,
    /// By the place where the loader puts the function's address.
    imports: FxHashMap<u64, Import>,
    /// A symbol and its address, to tell where the image was loaded.
    landmark: (CString, u64),
}

impl Code {
    /// `Err` holds the answer for all of the image's kernels.
    pub fn of(image: &[u8]) -> Result<Self, Reach> {
        Self::read(image).unwrap_or(Err(Reach::Anywhere))
    }

    fn read(image: &[u8]) -> Option<Result<Self, Reach>> {
        let elf = Elf::parse_header(image).ok().filter(|elf| elf.e_machine == HOST_MACHINE)?;
        let context = Ctx::new(elf.container().ok()?, elf.endianness().ok()?);
        let table = DynamicSymbols::read(image)?;
        let sections =
            SectionHeader::parse(image, elf.e_shoff as usize, elf.e_shnum.into(), context).ok()?;
        let symbols = imported_symbols(image, &sections, context, &table)?;
        if symbols.values().all(|&(reach, _)| reach == Reach::Nowhere) {
            return Some(Err(Reach::Nowhere));
        }
        let segments =
            ProgramHeader::parse(image, elf.e_phoff as usize, elf.e_phnum.into(), context).ok()?;
        let text = segments.iter().find(|segment| segment.is_executable())?;
        let symbol = table
            .symbols
            .iter()
            .find(|symbol| symbol.is_function() && !IMPORTED.contains(&(symbol.st_shndx as u32)))?;
        Some(Ok(Self {
            start: text.p_vaddr,
            bytes: image.get(text.file_range())?.into(),
            imports: import_places(image, &sections, context, &symbols)?,
            landmark: (name_at(table.names, symbol.st_name)?.into(), symbol.st_value),
        }))
    }

    /// `loaded` gives the address at which a symbol was loaded.
    pub fn examine(
        &self,
        kernel: &std::ffi::CStr,
        loaded: impl Fn(&std::ffi::CStr) -> Option<Address>,
    ) -> (Reach, ShortLoop) {
        let walk = || {
            let base = (loaded(&self.landmark.0)? as u64).wrapping_sub(self.landmark.1);
            let entry = (loaded(kernel)? as u64).wrapping_sub(base);
            let reach = self.walk(entry)?;
            let may_be_short = reach == Reach::Forks && !routines::has_tool();
            Some((reach, may_be_short.then(|| cost::iteration_cost(self, entry)).flatten()))
        };
        let (reach, cost) = walk().unwrap_or((Reach::Anywhere, None));
        (reach, ShortLoop::new(cost))
    }

    pub(super) fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.bytes.len() as u64
    }

    pub(super) fn step(&self, address: u64) -> Option<Step> {
        branches::step(self.bytes.get(address.checked_sub(self.start)? as usize..)?, address)
    }

    /// That of the import whose address is in `slot`.
    pub(super) fn role(&self, slot: u64) -> Option<Role> {
        self.imports.get(&slot)?.1
    }

    /// `None` as soon as the answer is "anywhere".
    fn walk(&self, entry: u64) -> Option<Reach> {
        let (mut reach, mut seen) = (Reach::Nowhere, FxHashSet::default());
        // A function whose address is taken is a region's body, or else may be called back by libc.
        let (mut pending, mut mentioned) = (vec![entry], Vec::new());
        while let Some(address) =
            pending.pop().or_else(|| mentioned.pop().filter(|_| reach < Reach::Forks))
        {
            if !seen.insert(address) {
                continue;
            }
            if seen.len() > LONGEST_WALK {
                return None;
            }
            let step = self.step(address)?;
            if let Some(slot) = step.slot {
                reach = reach.max(self.imports.get(&slot)?.0);
            }
            if reach == Reach::Anywhere {
                return None;
            }
            mentioned.extend(step.mention.filter(|&place| self.holds(place)));
            pending.extend(step.branch.into_iter().chain(step.next));
        }
        Some(reach)
    }
}

/// The section indices of imports. One that the runtime has bound is absolute.
const IMPORTED: [u32; 2] = [SHN_UNDEF, SHN_ABS];

/// Each import, by its position among the symbols.
fn imported_symbols(
    image: &[u8],
    sections: &[SectionHeader],
    context: Ctx,
    table: &DynamicSymbols,
) -> Option<FxHashMap<usize, Import>> {
    let text = |offset| name_at(table.names, offset).and_then(|name| name.to_str().ok());
    let mut glibc_versions = Vec::new();
    for library in VerneedSection::parse(image, sections, context).ok()?.iter().flatten() {
        let is_glibcs = |name| text(name).is_some_and(|name| name.starts_with("GLIBC_"));
        let versions = library.iter().filter(|version| is_glibcs(version.vna_name));
        glibc_versions.extend(versions.map(|version| version.vna_other));
    }
    let versions = VersymSection::parse(image, sections, context).ok()?;
    let reach = |(position, symbol): (usize, sym::Sym)| {
        let name = text(symbol.st_name)?;
        let reach = match versions.as_ref().and_then(|all| all.get_at(position)) {
            Some(version) if glibc_versions.contains(&version.version()) => reach_in_glibc(name),
            _ => reach_of(name),
        };
        Some((position, (reach, Role::of(name))))
    };
    table.in_sections(IMPORTED).map(reach).collect()
}

/// The same by the place where the loader puts the import's address.
fn import_places(
    image: &[u8],
    sections: &[SectionHeader],
    context: Ctx,
    symbols: &FxHashMap<usize, Import>,
) -> Option<FxHashMap<u64, Import>> {
    let mut imports = FxHashMap::default();
    for section in sections.iter().filter(|section| section.sh_type == SHT_RELA) {
        let (offset, size) = (section.sh_offset as usize, section.sh_size as usize);
        for relocation in &RelocSection::parse(image, offset, size, true, context).ok()? {
            let Some(&import) = symbols.get(&relocation.r_sym) else { continue };
            // The program may change any other pointer.
            let is_fixed = SLOT_RELOCATIONS.contains(&relocation.r_type);
            if is_fixed || import.0 != Reach::Nowhere {
                let import = if is_fixed { import } else { (Reach::Anywhere, None) };
                imports.insert(relocation.r_offset, import);
            }
        }
    }
    Some(imports)
}

/// Some of glibc's functions call one that they are given, whose address may come from anywhere.
fn reach_in_glibc(import: &str) -> Reach {
    match import.trim_end_matches("64") {
        "qsort" | "qsort_r" | "bsearch" | "lfind" | "lsearch" => Reach::Anywhere,
        "tsearch" | "tfind" | "tdelete" | "twalk" | "twalk_r" | "tdestroy" => Reach::Anywhere,
        "ftw" | "nftw" | "scandir" | "scandirat" | "glob" | "dl_iterate_phdr" => Reach::Anywhere,
        "pthread_once" | "call_once" | "setcontext" | "swapcontext" => Reach::Anywhere,
        _ => Reach::Nowhere,
    }
}

fn reach_of(import: &str) -> Reach {
    match import.trim_end_matches('_') {
        // The runtime answers these itself.
        "omp_get_device_num" | "omp_is_initial_device" => Reach::Nowhere,
        "__kmpc_target_init" | "__kmpc_target_deinit" => Reach::Nowhere,
        "__kmpc_alloc_shared" | "__kmpc_free_shared" => Reach::Nowhere,
        // Every library's start-up code has these.
        "__gmon_start" | "__cxa_finalize" => Reach::Nowhere,
        "_ITM_registerTMCloneTable" | "_ITM_deregisterTMCloneTable" => Reach::Nowhere,
        // The clock is the same for every thread.
        "omp_get_wtime" | "omp_get_wtick" => Reach::Nowhere,
        "omp_get_thread_num" | "omp_get_num_threads" | "omp_in_parallel" => Reach::Queries,
        "omp_get_team_num" | "omp_get_num_teams" => Reach::Queries,
        "omp_get_level" | "omp_get_active_level" => Reach::Queries,
        "__kmpc_global_thread_num" | "__kmpc_push_proc_bind" => Reach::Forks,
        "__kmpc_push_num_teams" | "__kmpc_fork_teams" => Reach::Forks,
        "__kmpc_push_num_threads" | "__kmpc_fork_call" => Reach::Forks,
        "__kmpc_parallel_51" | "__kmpc_parallel_60" => Reach::Forks,
        _ => Reach::Anywhere,
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    /// Follows these instructions, and then `call *import(%rip); ret`.
    fn reach(instructions: &[u8], import: Reach) -> Option<Reach> {
        let bytes: Box<[u8]> = [instructions, &[0xff, 0x15, 0x10, 0, 0, 0, 0xc3]].concat().into();
        let imports = FxHashMap::from_iter([(bytes.len() as u64 - 1 + 0x10, (import, None))]);
        Code { start: 0, bytes, imports, landmark: Default::default() }.walk(0)
    }

    #[test]
    fn every_path_to_an_import_is_followed() {
        for (assembly, bytes) in [
            ("endbr64", &[0xf3, 0x0f, 0x1e, 0xfa][..]),
            ("vaddpd 64(%rdi),%zmm1,%zmm0", &[0x62, 0xf1, 0xf5, 0x48, 0x58, 0x47, 0x01]),
            ("kmovw %k0,%edx", &[0xc5, 0xf8, 0x93, 0xd0]),
            ("vpsrlq $0xc3,%zmm8,%zmm9", &[0x62, 0xd1, 0xb5, 0x48, 0x73, 0xd0, 0xc3]),
            ("je 1f; ret; 1:", &[0x74, 1, 0xc3]),
            ("jrcxz 1f; ret; 1:", &[0xe3, 1, 0xc3]),
            ("jmp 1f; ud2; 1:", &[0xe9, 2, 0, 0, 0, 0x0f, 0x0b]),
            ("1: dec %eax; jne 1b", &[0xff, 0xc8, 0x0f, 0x85, 0xf8, 0xff, 0xff, 0xff]),
            ("call 1f; ret; 1:", &[0xe8, 1, 0, 0, 0, 0xc3]),
            ("lea 1f(%rip),%rcx; ret; 1:", &[0x48, 0x8d, 0x0d, 1, 0, 0, 0, 0xc3]),
        ] {
            assert_eq!(reach(bytes, Reach::Queries), Some(Reach::Queries), "{assembly}");
            assert_eq!(reach(bytes, Reach::Anywhere), None, "{assembly}");
        }
    }

    #[test]
    fn what_no_path_meets_does_not_count() {
        assert_eq!(reach(&[0xc3], Reach::Anywhere), Some(Reach::Nowhere));
    }

    #[test]
    fn a_pointer_or_an_unknown_instruction_may_lead_anywhere() {
        // call *%rax; jmp *(%rax); and no instruction at all.
        for bytes in [&[0xff, 0xd0][..], &[0xff, 0x20], &[0x06]] {
            assert_eq!(reach(bytes, Reach::Nowhere), None);
        }
    }
}
