//! Opens a plugin file and agrees on the interface.

use std::path::Path;

use abi_stable::library::AbiHeaderRef;

use crate::table::{RootRef, Table};
use crate::{ABI_VERSION, Error, Result};

/// # Safety
/// As for [`super::Plugin::open`].
pub(super) unsafe fn open(path: &Path) -> Result<&'static Table> {
    // SAFETY: the caller's promise.
    let library = unsafe { crate::library::open(path) }?;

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
    // Comparing the layouts takes as long as loading the file, and the same source gives the same.
    // SAFETY: a plugin that defines this symbol makes it a `u64`.
    let source = unsafe { library.get::<*const u64>(c"OFFLOAD_PLUGIN_SOURCE").map(|hash| **hash) };
    let is_same = source.is_ok_and(|source| source == crate::export::SOURCE);
    // `RootModule::load_from_file` would cache the first plugin's table for all of them.
    let root: RootRef = header
        .upgrade()
        .and_then(|header| match is_same {
            // SAFETY: as explained above.
            true => unsafe { header.init_root_module_with_unchecked_layout() },
            false => header.init_root_module(),
        })
        .map_err(|error| Error::failed(format_args!("its vtable differs: {error}")))?;
    Ok(root.table())
}
