//! Questions about an image's bytes.

use goblin::elf::section_header::SHT_NOBITS;
use goblin::elf::{Elf, SectionHeader, Sym, Symtab, header};
use goblin::strtab::Strtab;

use crate::bitcode::Bitcode;
use crate::cubin;

/// The `e_machine` of code for the processor that this runs on.
pub const HOST_MACHINE: u16 =
    if cfg!(target_arch = "aarch64") { header::EM_AARCH64 } else { header::EM_X86_64 };

/// What an image is for, in words.
pub fn describe(image: &[u8]) -> String {
    let Ok(elf) = Elf::parse_header(image) else {
        return match Bitcode::of(image) {
            Some(Ok(bitcode)) => bitcode.to_string(),
            Some(Err(_)) => "LLVM bitcode".into(),
            None => "unknown format".into(),
        };
    };
    match elf.e_machine {
        header::EM_X86_64 => "x86_64".into(),
        header::EM_AARCH64 => "aarch64".into(),
        header::EM_CUDA => format!("NVIDIA sm_{}", cubin::number(&elf)),
        header::EM_AMDGPU => {
            let target =
                text_after(image, b"amdgcn-amd-amdhsa--", |byte| byte.is_ascii_alphanumeric());
            format!("AMD {}", target.unwrap_or("GPU"))
        }
        machine => header::machine_to_str(machine).into(),
    }
}

/// The major version of the clang or flang that made an image, if the image says.
pub fn compiler_version(image: &[u8]) -> Option<u32> {
    compiler_versions(image).first().copied()
}

/// The same for each compiler that made some part of it.
pub fn compiler_versions(image: &[u8]) -> Vec<u32> {
    if let Some(bitcode) = Bitcode::of(image) {
        return bitcode.iter().map(|bitcode| bitcode.release).collect();
    }
    let comment = Elf::parse(image).ok().and_then(|elf| comment(&elf, image));
    versions_after(comment.unwrap_or_default(), b"lang version ").collect()
}

/// The section in which each tool that made the file leaves a line.
pub fn comment<'a>(elf: &Elf, file: &'a [u8]) -> Option<&'a [u8]> {
    let is_comment =
        |section: &&SectionHeader| elf.shdr_strtab.get_at(section.sh_name) == Some(".comment");
    file.get(elf.section_headers.iter().find(is_comment)?.file_range()?)
}

pub fn versions_after(comment: &[u8], marker: &[u8]) -> impl Iterator<Item = u32> {
    let lines = comment.split(|&byte| byte == 0);
    lines.filter_map(|line| text_after(line, marker, |byte| byte.is_ascii_digit())?.parse().ok())
}

fn text_after<'a>(bytes: &'a [u8], marker: &[u8], belongs: fn(&u8) -> bool) -> Option<&'a str> {
    let rest =
        &bytes[bytes.windows(marker.len()).position(|window| window == marker)? + marker.len()..];
    str::from_utf8(&rest[..rest.iter().take_while(|byte| belongs(byte)).count()]).ok()
}

/// The fullest table of symbols that an image has, and their names.
pub fn symbol_table<'e, 'a>(elf: &'e Elf<'a>) -> (&'e Symtab<'a>, &'e Strtab<'a>) {
    if elf.syms.is_empty() { (&elf.dynsyms, &elf.dynstrtab) } else { (&elf.syms, &elf.strtab) }
}

/// A variable's initial value, if the image stores one.
pub fn symbol_bytes<'a>(elf: &Elf, image: &'a [u8], symbol: &Sym) -> Option<&'a [u8]> {
    let section =
        elf.section_headers.get(symbol.st_shndx).filter(|section| section.sh_type != SHT_NOBITS)?;
    let offset = symbol.st_value.checked_sub(section.sh_addr)?.checked_add(section.sh_offset)?;
    image.get(offset as usize..)?.get(..symbol.st_size as usize)
}
