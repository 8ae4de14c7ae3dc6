//! Where a loaded image and its variables are, those without a counterpart on the host included.

use std::ops::Range;

use anyhow::{Context, Result};
use goblin::elf::{Elf, header, program_header, sym};
use offload_formats::launch::{Image, LaunchRef};
use offload_formats::recording::{Anchor, Execution};
use offload_images::elf::symbol_table;

pub struct Variables {
    pub anchors: Vec<Anchor>,
    pub writable: Vec<(String, Range<usize>)>,
}

struct Symbol<'a> {
    name: &'a str,
    /// Its address in the file.
    value: usize,
    size: usize,
    is_state: bool,
    /// What the plugin says, which knows no local symbols.
    address: Option<usize>,
}

impl Variables {
    /// `image` is the launch's image with that `number`.
    pub fn find(launch: &LaunchRef, number: usize, image: &Image) -> Result<Self> {
        let elf = Elf::parse(&image.bytes).context("its image is not an ELF file")?;
        let description = launch.describe();
        let is_cpu = matches!(description.execution, Execution::Cpu { .. });
        let cpu_kernel = is_cpu.then_some(description.kernel.as_str());
        let address_of = |name: &str| Ok(launch.find_symbol(number, name.into()).result()?.into());
        let symbols = symbols(&elf, image, cpu_kernel, address_of)?;
        let whole = whole_image(&elf, &symbols, is_cpu);
        let base = whole.as_ref().map(|anchor| anchor.address);
        let mut this = Self { anchors: whole.into_iter().collect(), writable: Vec::new() };
        for Symbol { name, value, size, is_state, address } in symbols {
            let Some(address) = address.or(base.map(|base| base + value)) else { continue };
            if base.is_none() {
                this.anchors.push(Anchor {
                    symbol: name.into(),
                    symbol_address: address,
                    address,
                    size,
                });
            }
            if is_state {
                this.writable.push((name.into(), address..address + size));
            }
        }
        Ok(this)
    }
}

fn symbols<'a>(
    elf: &Elf<'a>,
    image: &Image,
    cpu_kernel: Option<&str>,
    address_of: impl Fn(&str) -> Result<Option<usize>>,
) -> Result<Vec<Symbol<'a>>> {
    let (table, names) = symbol_table(elf);
    let mut symbols = Vec::new();
    for symbol in table.iter().filter(|symbol| symbol.st_size > 0 && symbol.st_shndx != 0) {
        let (Some(name), Some(section)) =
            (names.get_at(symbol.st_name), elf.section_headers.get(symbol.st_shndx))
        else {
            continue;
        };
        let is_variable = !symbol.is_function() && symbol.st_type() != sym::STT_TLS;
        // A CPU image may export nothing but kernels, and its plugin finds those too.
        if !is_variable && cpu_kernel != Some(name) {
            continue;
        }
        let section_name = elf.shdr_strtab.get_at(section.sh_name).unwrap_or_default();
        let is_declared = || image.entries.iter().any(|entry| entry.symbol == *name);
        let is_state = section.is_writable()
            && !section_name.starts_with(".data.rel.ro")
            && (!belongs_to_a_runtime(name) || is_declared());
        // Static variables of different files may share a name with each other, or with a global.
        let is_known = symbol.st_bind() != sym::STB_LOCAL || elf.header.e_type != header::ET_DYN;
        symbols.push(Symbol {
            name,
            value: symbol.st_value as usize,
            size: symbol.st_size as usize,
            is_state,
            address: if is_known { address_of(name)? } else { None },
        });
    }
    // A library may have neither the kernel nor a variable that its plugin knows.
    if symbols.iter().all(|symbol| symbol.address.is_none()) && cpu_kernel.is_some() {
        let address = address_of("")?;
        symbols.push(Symbol { name: "", value: 0, size: 0, is_state: false, address });
    }
    Ok(symbols)
}

/// Locks, heaps and mailboxes lead into the recorded process, and a replay sets up its own.
fn belongs_to_a_runtime(name: &str) -> bool {
    name.starts_with("__") || name.starts_with('.') || name.contains("__llvm_libc")
}

/// A shared object is loaded in one piece, so one symbol places its static variables, constants and
/// functions too. A GPU's driver has to show that by the addresses that it gives.
fn whole_image(elf: &Elf, symbols: &[Symbol], is_cpu: bool) -> Option<Anchor> {
    let mut known = symbols.iter().filter_map(|symbol| Some((symbol, symbol.address?)));
    let (first, symbol_address) = known.next()?;
    let address = symbol_address.checked_sub(first.value)?;
    let size = loaded_size(elf)?;
    let in_one_piece = elf.header.e_type == header::ET_DYN
        && (is_cpu || known.clone().next().is_some())
        && known.all(|(symbol, at)| at == address + symbol.value);
    in_one_piece.then(|| Anchor { symbol: first.name.into(), symbol_address, address, size })
}

fn loaded_size(elf: &Elf) -> Option<usize> {
    let segments = elf.program_headers.iter().filter(|one| one.p_type == program_header::PT_LOAD);
    segments.map(|segment| segment.vm_range().end).max()
}

/// Each symbol whose place follows from the image's anchors, with that place.
pub fn places<'a>(image: &'a [u8], anchors: &'a [Anchor]) -> Result<Vec<(&'a str, Range<usize>)>> {
    let elf = Elf::parse(image).context("its image is not an ELF file")?;
    let (table, names) = symbol_table(&elf);
    Ok(match anchors {
        [whole] if Some(whole.size) == loaded_size(&elf) => {
            let place = |symbol: sym::Sym| {
                let start = whole.address.wrapping_add(symbol.st_value as usize);
                Some((
                    names.get_at(symbol.st_name)?,
                    start..start.saturating_add(symbol.st_size as usize),
                ))
            };
            let is_placed =
                |it: &sym::Sym| it.st_size > 0 && it.st_shndx != 0 && it.st_type() != sym::STT_TLS;
            table.iter().filter(is_placed).filter_map(place).collect()
        }
        _ => {
            anchors.iter().map(|one| (&*one.symbol, one.address..one.address + one.size)).collect()
        }
    })
}
