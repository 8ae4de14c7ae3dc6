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

/// How many numbers [`constant_function`] can return.
pub const CONSTANTS: usize = 256;
const FUNCTION_SIZE: usize = 16;

pub fn bind_device_queries(image: &mut [u8], device: usize) -> Result<()> {
    for (offset, answer) in imports(image, device).context("the image is damaged")? {
        let symbol = image.get_mut(offset..offset + SIZEOF_SYM).context("the image is damaged")?;
        // The loader does not look up a hidden symbol, and does not relocate an absolute one.
        symbol[5] = sym::STV_HIDDEN;
        symbol[6..8].copy_from_slice(&(SHN_ABS as u16).to_le_bytes());
        symbol[8..16].copy_from_slice(&constant_function(answer).to_le_bytes());
    }
    Ok(())
}

/// The file offset of each such import's symbol, and what it should return.
fn imports(image: &[u8], device: usize) -> Option<Vec<(usize, usize)>> {
    let table = DynamicSymbols::read(image)?;
    let undefined = table
        .symbols
        .iter()
        .enumerate()
        .filter(|(_, symbol)| symbol.st_shndx == SHN_UNDEF as usize);
    let answers = undefined.filter_map(|(index, symbol)| {
        let answer = match name_at(table.names, symbol.st_name)?.to_bytes() {
            b"omp_get_device_num" | b"omp_get_device_num_" => device,
            b"omp_is_initial_device" | b"omp_is_initial_device_" => 0,
            _ => return None,
        };
        Some((table.offset + index * SIZEOF_SYM, answer))
    });
    Some(answers.collect())
}

/// The address of a C function that returns `value`.
fn constant_function(value: usize) -> Address {
    assert!(value < CONSTANTS);
    constant_functions as *const () as Address + value * FUNCTION_SIZE
}

#[unsafe(naked)]
extern "C" fn constant_functions() {
    std::arch::naked_asm!(
        ".set .Loffload_constant, 0",
        ".rept {count}",
        "endbr64",
        "movl $.Loffload_constant, %eax",
        "ret",
        ".fill {size} - 10, 1, 0xcc",
        ".set .Loffload_constant, .Loffload_constant + 1",
        ".endr",
        count = const CONSTANTS,
        size = const FUNCTION_SIZE,
        options(att_syntax),
    )
}
