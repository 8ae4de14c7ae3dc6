//! Opens a plugin file and agrees on the interface.

use std::fs::File;
use std::io::Read;
use std::mem::ManuallyDrop;
use std::path::Path;

use abi_stable::library::AbiHeaderRef;
use goblin::elf::Elf;
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use crate::table::{RootRef, Table};
use crate::{ABI_VERSION, Error, Result};

/// # Safety
/// As for [`super::Plugin::open`].
pub(super) unsafe fn open(path: &Path) -> Result<&'static Table> {
    check_complete(path)?;
    // SAFETY: the caller's promise. Binding now turns a missing symbol into an error here.
    let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) };
    // Never closed, even if refused: its constructors may have left references to it.
    let library = ManuallyDrop::new(library.map_err(loader_error)?);

    let not_a_plugin = |_| Error::failed("it is a library, but not an offload-rs plugin");
    // SAFETY: every version of the interface defines this symbol as a `u32`.
    let version = unsafe {
        **library.get::<*const u32>(c"OFFLOAD_PLUGIN_ABI_VERSION").map_err(not_a_plugin)?
    };
    if version != ABI_VERSION {
        return Err(Error::failed(format_args!(
            "it was built for plugin ABI version {version}, and this runtime needs {ABI_VERSION}"
        )));
    }
    // SAFETY: in this version the symbol is an abi_stable header, which validates itself.
    let header = unsafe { *library.get::<AbiHeaderRef>(c"OFFLOAD_PLUGIN").map_err(not_a_plugin)? };
    // `RootModule::load_from_file` would cache the first plugin's table for all of them.
    let root: RootRef = header
        .upgrade()
        .and_then(|header| header.init_root_module())
        .map_err(|error| Error::failed(format_args!("its vtable differs: {error}")))?;
    Ok(root.table())
}

/// libloading keeps the dynamic loader's own message in the error's source.
fn loader_error(error: libloading::Error) -> Error {
    Error::failed(std::error::Error::source(&error).unwrap_or(&error))
}

/// The loader maps a truncated file without complaint, and the process then dies of SIGBUS.
/// Linkers put the section headers last, so a complete file reaches their end.
fn check_complete(path: &Path) -> Result<()> {
    const HEADER_SIZE: u64 = goblin::elf64::header::SIZEOF_EHDR as u64;
    let file = File::open(path).map_err(Error::failed)?;
    let length = file.metadata().map_err(Error::failed)?.len();
    let mut start = Vec::new();
    file.take(HEADER_SIZE).read_to_end(&mut start).map_err(Error::failed)?;
    let header =
        Elf::parse_header(&start).map_err(|_| Error::failed("it is not an ELF library"))?;
    let sections = u64::from(header.e_shnum) * u64::from(header.e_shentsize);
    let expected = header.e_shoff.saturating_add(sections);
    if length < expected {
        return Err(Error::failed(format_args!("it is truncated: {length} of {expected} bytes")));
    }
    Ok(())
}
