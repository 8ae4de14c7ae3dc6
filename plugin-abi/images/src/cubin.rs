//! What NVIDIA's machine code, a cubin, says of itself.

use std::ffi::CString;

use goblin::elf::Elf;
use goblin::elf::header::{EI_ABIVERSION, EM_CUDA, Header};
use plugin_abi::{Error, Result};

use crate::nvidia::{Architecture, Reach};

/// CUDA 13 writes this ELF ABI version, which moved the fields of `e_flags`.
const NEW_FLAGS_FROM: u8 = 8;

/// What the image was compiled for.
pub fn architecture(image: &[u8]) -> Result<Architecture> {
    let header = Elf::parse_header(image).ok().filter(|header| header.e_machine == EM_CUDA);
    let header = header.ok_or_else(|| Error::unsupported("it runs only NVIDIA cubins"))?;

    // The driver is not told the size, and would read past the end.
    let end = |start: u64, count: u16, size: u16| {
        start.saturating_add(u64::from(count) * u64::from(size))
    };
    let sections = end(header.e_shoff, header.e_shnum, header.e_shentsize);
    let segments = end(header.e_phoff, header.e_phnum, header.e_phentsize);
    if sections.max(segments) > image.len() as u64 {
        return Err(Error::failed("the cubin is truncated"));
    }

    let is_specific = match has_new_flags(&header) {
        false => header.e_flags & 0x800 != 0,
        true => header.e_flags & 0x8 != 0 || is_marked_specific(image),
    };
    Ok(Architecture::new(number(&header), if is_specific { Reach::Own } else { Reach::Family }))
}

/// The 90 of `sm_90`.
pub(crate) fn number(header: &Header) -> u32 {
    header.e_flags >> if has_new_flags(header) { 8 } else { 0 } & 0xff
}

fn has_new_flags(header: &Header) -> bool {
    header.e_ident[EI_ABIVERSION] >= NEW_FLAGS_FROM
}

/// The names of all its kernels.
pub fn kernel_names(image: &[u8]) -> Vec<CString> {
    /// Set in `st_other` of a function that is a kernel.
    const ENTRY_POINT: u8 = 0x10;
    let Ok(elf) = Elf::parse(image) else { return Vec::new() };
    let kernels = elf.syms.iter().filter(|s| s.is_function() && s.st_other & ENTRY_POINT != 0);
    kernels.filter_map(|symbol| CString::new(elf.strtab.get_at(symbol.st_name)?).ok()).collect()
}

/// CUDA 13 gives `sm_90` and `sm_90a` the same flags, and tells them apart in a section.
fn is_marked_specific(image: &[u8]) -> bool {
    let section = Elf::parse(image).ok().and_then(|elf| {
        let mut sections = elf.section_headers.iter();
        let compat = sections.find(|s| elf.shdr_strtab.get_at(s.sh_name) == Some(".nv.compat"))?;
        image.get(compat.file_range()?)
    });
    section.is_some_and(has_specific_record)
}

/// A record is a format, an attribute and a 16-bit value. In one format the value is the size of
/// data that follows.
fn has_specific_record(mut records: &[u8]) -> bool {
    const SIZED_FORMAT: u8 = 4;
    const SPECIFIC_ATTRIBUTE: u8 = 9;
    while let [format, attribute, low, high, rest @ ..] = records {
        let value = usize::from(u16::from_le_bytes([*low, *high]));
        if *attribute == SPECIFIC_ATTRIBUTE {
            return value != 0;
        }
        records = rest.get(if *format == SIZED_FORMAT { value } else { 0 }..).unwrap_or_default();
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(abi_version: u8, flags: u32) -> [u8; 64] {
        let mut bytes = [0; 64];
        bytes[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
        bytes[EI_ABIVERSION] = abi_version;
        bytes[18..20].copy_from_slice(&EM_CUDA.to_le_bytes());
        bytes[48..52].copy_from_slice(&flags.to_le_bytes());
        bytes
    }

    /// The flags are those that ptxas 12.4 and 13.0 write.
    #[test]
    fn both_layouts_are_read() {
        let name = |version, flags| architecture(&header(version, flags)).unwrap().to_string();
        assert_eq!(name(7, 0x5a_055a), "sm_90");
        assert_eq!(name(7, 0x5a_0d5a), "sm_90a");
        assert_eq!(name(8, 0x600_5a04), "sm_90");
        assert_eq!(name(8, 0x600_7802), "sm_120");
        assert!(has_specific_record(&[4, 11, 2, 0, 2, 9, 2, 9, 1, 0]));
        assert!(!has_specific_record(&[2, 9, 0, 0, 2, 2, 1, 0]));
    }

    #[test]
    fn other_and_truncated_files_are_refused() {
        let mut image = header(7, 0x5a_055a);
        assert!(architecture(&image[..40]).is_err());
        assert!(architecture(b"BC\xc0\xde").is_err());
        image[40] = 65;
        assert!(architecture(&image).unwrap_err().to_string().contains("truncated"));
    }
}
