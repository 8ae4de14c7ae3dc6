//! Finds the libraries that define an image's symbols in this process, so that the kernel process can
//! load the same ones. It takes the dynamic loader's lock.

use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use goblin::elf::section_header::{SHN_ABS, SHN_UNDEF};
use goblin::elf::sym::STV_HIDDEN;
use goblin::elf64::sym::{SIZEOF_SYM, Sym};
use plugin_abi::elf::{DynamicSymbols, name_at};
use plugin_abi::{Address, Error, Result};

use crate::shared::message::{Imports, LibraryAddress};

pub fn of(image: &[u8], wrapper: Address) -> Result<Imports> {
    let table = DynamicSymbols::read(image).ok_or_else(|| Error::failed("the image is damaged"))?;
    let (mut libraries, mut absolute) = (Vec::new(), Vec::new());
    let mut locate = |address| {
        let (path, base) = library_at(address)?;
        let known = libraries.iter().position(|known| *known == path);
        let library = known.unwrap_or(libraries.len());
        libraries.extend(known.is_none().then_some(path));
        Some(LibraryAddress { library, offset: address - base })
    };
    // The runtime calls libomp even if the image does not, and must get the program's.
    // SAFETY: it only looks the name up.
    locate(unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__kmpc_fork_call".as_ptr()) } as Address);
    for (index, symbol) in table.symbols.iter().enumerate() {
        if symbol.st_shndx == SHN_ABS as usize && symbol.st_visibility() == STV_HIDDEN {
            let value = table.offset + index * SIZEOF_SYM + std::mem::offset_of!(Sym, st_value);
            absolute.extend(locate(symbol.st_value as Address).map(|place| (value, place)));
        } else if symbol.st_shndx == SHN_UNDEF as usize
            && let Some(name) = name_at(table.names, symbol.st_name)
        {
            // SAFETY: it only looks the name up.
            locate(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as Address);
        }
    }
    // SAFETY: it only clears the message of a failed lookup, which the program must not find.
    unsafe { libc::dlerror() };
    let wrapper = locate(wrapper).ok_or_else(|| Error::failed("the runtime is not a library"))?;
    Ok(Imports { libraries, absolute, wrapper })
}

/// The plugin's own file.
pub fn own_path() -> Result<PathBuf> {
    let (path, _) = library_at(own_path as *const () as Address)
        .ok_or_else(|| Error::failed("the loader does not know where the plugin is"))?;
    Ok(OsStr::from_bytes(path.as_bytes()).into())
}

/// AddressSanitizer's shared library, if the program has it.
pub fn address_sanitizer() -> Option<PathBuf> {
    // SAFETY: it only looks the name up, and clears the message that the program must not find.
    let function = unsafe {
        let function = libc::dlsym(libc::RTLD_DEFAULT, c"__asan_init".as_ptr());
        libc::dlerror();
        function
    };
    Some(OsStr::from_bytes(library_at(function as Address)?.0.as_bytes()).into())
}

/// A shared library's path and where it is loaded. The executable cannot be loaded elsewhere.
fn library_at(address: Address) -> Option<(CString, Address)> {
    const RTLD_DL_LINKMAP: libc::c_int = 2;
    /// The start of glibc's `link_map`.
    #[repr(C)]
    struct Library(Address, *const libc::c_char);
    let mut library: *const Library = std::ptr::null();
    // SAFETY: `Dl_info` is plain data, and a library that is found has a name, if only an empty one.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let place = (&raw mut library).cast();
        libc::dladdr1(address as *const _, &raw mut info, place, RTLD_DL_LINKMAP);
        let Library(base, path) = *library.as_ref()?;
        let path = CStr::from_ptr(path);
        path.to_bytes().contains(&b'/').then(|| (path.into(), base))
    }
}
