//! The images that are loaded, and the libraries that they use.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, OnceLock};

use host_loader::module::{Module, load_address};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use plugin_abi::strict::Wrapper;
use plugin_abi::{Address, Error, Result};
use strict_plugin::shared::message::{ByteBuf, Imports, LibraryAddress};

use crate::lock;

static MODULES: Mutex<BTreeMap<u64, Module>> = Mutex::new(BTreeMap::new());
static WRAPPER: OnceLock<Wrapper> = OnceLock::new();

pub fn load(id: u64, mut image: ByteBuf, imports: &Imports) -> Result<()> {
    let bases = imports.libraries.iter().map(open_for_good).collect::<Result<Vec<_>>>()?;
    let address = |place: LibraryAddress| bases[place.library] + place.offset;
    for &(offset, place) in &imports.absolute {
        image[offset..][..size_of::<Address>()].copy_from_slice(&address(place).to_le_bytes());
    }
    // SAFETY: the monitor named a function of this type.
    WRAPPER.get_or_init(|| unsafe {
        std::mem::transmute::<Address, Wrapper>(address(imports.wrapper))
    });
    start(id, &image)
}

/// For an image that needs nothing more.
pub fn start(id: u64, image: &[u8]) -> Result<()> {
    let module = Module::new(image)?;
    module.start()?;
    lock(&MODULES).insert(id, module);
    Ok(())
}

/// Returns where the library is loaded.
fn open_for_good(path: &CString) -> Result<Address> {
    let path = OsStr::from_bytes(path.as_bytes());
    // SAFETY: the program has this library open too. The handle is never closed.
    unsafe {
        let library = Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL)
            .map_err(|error| Error::failed(std::error::Error::source(&error).unwrap_or(&error)))?;
        Ok(load_address(library.into_raw()))
    }
}

pub fn unload(id: u64) {
    // Its destructors run after the lock is released.
    let _module = lock(&MODULES).remove(&id);
}

pub fn with<T>(id: u64, work: impl FnOnce(&Module) -> T) -> Option<T> {
    lock(&MODULES).get(&id).map(work)
}

pub fn symbol(id: u64, name: &CStr) -> Option<(Address, usize)> {
    lock(&MODULES).get(&id)?.symbol(name).map(|global| (global.address, global.size))
}

pub fn wrapper() -> Wrapper {
    *WRAPPER.get().expect("a kernel comes from a loaded module")
}

pub fn lock_for_fork() -> impl Sized {
    lock(&MODULES)
}

/// The file that holds some code, and the code's address in it.
pub fn locate(code: Address) -> Option<(String, Address)> {
    // SAFETY: `Dl_info` is plain data, and a file that is found has a name.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(code as *const _, &raw mut info) != 0).then(|| {
            let file = CStr::from_ptr(info.dli_fname).to_string_lossy().into_owned();
            (file, code - info.dli_fbase as Address)
        })
    }
}

/// Images are loaded from memory files, and libraries from real ones.
pub fn is_image(file: &str) -> bool {
    file.starts_with("/proc/")
}
