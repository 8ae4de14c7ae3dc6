//! One device's copy of an image, loaded from memory.

use std::ffi::{CStr, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use plugin_abi::{Address, Error, Global, Result};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::symbols::Symbols;

pub struct Module {
    /// The library and where it was loaded. Declared first, so that it closes before the file.
    started: OnceLock<(Library, Address)>,
    /// Stays open so that a debugger can read it.
    _file: File,
    path: String,
    symbols: Symbols,
}

impl Module {
    pub fn new(image: &[u8]) -> Result<Self> {
        let symbols = Symbols::read(image).ok_or_else(|| Error::failed("the image is damaged"))?;
        let (file, path) = image_file(image).map_err(|error| {
            Error::failed(format_args!("cannot put the image in a memory file: {error}"))
        })?;
        Ok(Self { started: OnceLock::new(), _file: file, path, symbols })
    }

    /// Threads that race here open the same path, so the loader runs the constructors once.
    pub fn start(&self) -> Result<()> {
        // SAFETY: the image is the program's own code, and running its constructors is the aim.
        let library = unsafe { Library::open(Some(&self.path), RTLD_NOW | RTLD_LOCAL) }
            .map_err(|error| Error::failed(std::error::Error::source(&error).unwrap_or(&error)))?;
        let handle = library.into_raw();
        // SAFETY: the handle was just opened, and goes back into a `Library`.
        let _ = self.started.set(unsafe { (Library::from_raw(handle), load_address(handle)) });
        Ok(())
    }

    pub fn symbol(&self, name: &CStr) -> Option<Global> {
        let (_, base) = self.started.get()?;
        let place = self.symbols.find(name)?;
        Some(Global { address: base + place.address, size: place.size })
    }
}

/// # Safety
/// `handle` is an open library.
pub unsafe fn load_address(handle: *mut c_void) -> Address {
    let mut link_map: *const Address = std::ptr::null();
    // SAFETY: this request cannot fail on an open library. `l_addr` is a link map's first field.
    unsafe {
        libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut link_map).cast());
        *link_map
    }
}

/// A program that closed its standard streams must not print into it.
pub fn memory_file(name: &str) -> io::Result<File> {
    let descriptor = memfd_create(name, MemfdFlags::CLOEXEC)?;
    Ok(rustix::io::fcntl_dupfd_cloexec(descriptor, 3)?.into())
}

fn image_file(image: &[u8]) -> io::Result<(File, String)> {
    static SERIAL: AtomicU64 = AtomicU64::new(0);

    let mut file = memory_file("offload-image")?;
    file.write_all(image)?;

    // The loader matches libraries by path, and one that it could not unload keeps its path while
    // descriptor numbers are reused. So a serial number is spelled, in binary, as `/.` and `/`.
    let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
    let bits = 0..u64::BITS - serial.leading_zeros();
    let detour: String = bits.map(|bit| if serial >> bit & 1 == 1 { "/." } else { "/" }).collect();
    // Not `self`, which a debugger would take to mean itself.
    let path_in = |link| {
        let owner = std::fs::read_link(link)?;
        io::Result::Ok(format!("/proc/{}/fd{detour}/{}", owner.display(), file.as_raw_fd()))
    };
    let mut path = path_in("/proc/self")?;
    // A process's descriptors are no longer listed once its main thread has ended.
    if std::fs::read_link(&path).is_err() {
        path = path_in("/proc/thread-self")?;
    }
    Ok((file, path))
}
