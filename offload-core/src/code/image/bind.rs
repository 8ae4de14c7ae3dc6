//! Makes a CPU device's copy of an image know which device it is on.
//!
//! libomp answers `omp_get_device_num` as the host does, on whichever thread asks. So those imports
//! are turned into absolute symbols, before loading, that lead to functions with the right answer.

use anyhow::{Context, Result};
use goblin::elf::section_header::{SHN_ABS, SHN_UNDEF};
use goblin::elf::sym;
use goblin::elf64::sym::SIZEOF_SYM;
use plugin_abi::Address;
use plugin_abi::elf::{DynamicSymbols, name_at};

use super::indirect;
use crate::base::processor::{NUMBERED_FUNCTION_SIZE, numbered_functions};
use crate::code::{cpu, flang, groupprivate};

/// How many device numbers an image can be bound to.
pub const CONSTANTS: usize = cpu::DEVICES;

pub fn bind_device_queries(image: &mut [u8], device: usize) -> Result<()> {
    for (offset, function) in imports(image, device).context("the image is damaged")? {
        let symbol = image.get_mut(offset..offset + SIZEOF_SYM).context("the image is damaged")?;
        // The loader does not look up a hidden symbol, and does not relocate an absolute one.
        symbol[5] = sym::STV_HIDDEN;
        symbol[6..8].copy_from_slice(&(SHN_ABS as u16).to_le_bytes());
        symbol[8..16].copy_from_slice(&function.to_le_bytes());
    }
    Ok(())
}

/// The file offset of each such import's symbol, and the function that it should lead to.
fn imports(image: &[u8], device: usize) -> Option<Vec<(usize, Address)>> {
    let table = DynamicSymbols::read(image)?;
    let names: Vec<_> = table
        .in_sections([SHN_UNDEF])
        .filter_map(|(index, symbol)| {
            Some((index, name_at(table.names, symbol.st_name)?.to_str().ok()?))
        })
        .collect();
    let for_flang = flang::replacements(&Vec::from_iter(names.iter().map(|&(_, name)| name)));
    let functions = names.into_iter().filter_map(|(index, name)| {
        let function = match name.trim_end_matches('_') {
            "omp_get_device_num" => nth(constant_functions, device),
            "omp_is_initial_device" => nth(constant_functions, 0),
            "__llvm_omp_indirect_call_lookup" => nth(lookup_functions, device),
            "omp_get_max_teams" => nth(max_teams_functions, device),
            "omp_get_teams_thread_limit" => nth(teams_thread_limit_functions, device),
            other => (groupprivate::query(other).map(|function| function as Address))
                .or_else(|| for_flang(name))
                .or_else(|| cpu::routines::replacement(name))?,
        };
        Some((table.offset + index * SIZEOF_SYM, function))
    });
    Some(functions.collect())
}

fn nth(functions: extern "C" fn(), number: usize) -> Address {
    assert!(number < CONSTANTS);
    functions as Address + number * NUMBERED_FUNCTION_SIZE
}

numbered_functions!(constant_functions, CONSTANTS, returning);
numbered_functions!(lookup_functions, CONSTANTS, second_argument_of indirect::look_up);
numbered_functions!(max_teams_functions, CONSTANTS, first_argument_of cpu::routines::max_teams);
numbered_functions!(teams_thread_limit_functions, CONSTANTS, first_argument_of cpu::routines::teams_thread_limit);
