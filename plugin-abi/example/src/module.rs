//! Loads an image as a shared library, from a file in memory. A real plugin asks its driver.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::fs::File;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::OnceLock;

use plugin_abi::elf::{DynamicSymbols, name_at};
use plugin_abi::{Address, Error, Global, Result};

const MFD_CLOEXEC: u32 = 1;
const RTLD_NOW: c_int = 2;
const RTLD_NOLOAD: c_int = 4;

unsafe extern "C" {
    fn memfd_create(name: *const c_char, flags: u32) -> c_int;
    fn dlopen(path: *const c_char, flags: c_int) -> Address;
    fn dlclose(library: Address) -> c_int;
    fn dlerror() -> *const c_char;
}

pub struct Module {
    file: ManuallyDrop<File>,
    path: CString,
    /// Read from the image, because `global` and `kernel` may not call `dlsym` (P23).
    symbols: HashMap<CString, Global>,
    library: OnceLock<Address>,
}

impl Module {
    pub fn new(image: &[u8]) -> Result<Self> {
        let table = DynamicSymbols::read(image).ok_or(Error::failed("the image is damaged"))?;
        let defined = table.symbols.iter().filter(|symbol| !symbol.is_import());
        let symbols = defined.filter_map(|symbol| {
            let place = Global { address: symbol.st_value as _, size: symbol.st_size as _ };
            Some((name_at(table.names, symbol.st_name)?.into(), place))
        });
        // SAFETY: the name is a C string, and nobody else owns a new descriptor.
        let mut file = match unsafe { memfd_create(c"image".as_ptr(), MFD_CLOEXEC) } {
            -1 => return Err(Error::failed(std::io::Error::last_os_error())),
            descriptor => unsafe { File::from_raw_fd(descriptor) },
        };
        file.write_all(image).map_err(Error::failed)?;
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap();
        let (file, symbols) = (ManuallyDrop::new(file), symbols.collect());
        Ok(Self { file, path, symbols, library: OnceLock::new() })
    }

    /// Every caller opens the same path, so the loader runs the constructors once (P18).
    pub fn start(&self) -> Result<()> {
        // SAFETY: the image is the program's own code. A failure leaves a message.
        unsafe {
            let library = dlopen(self.path.as_ptr(), RTLD_NOW);
            if library == 0 {
                return Err(Error::failed(CStr::from_ptr(dlerror()).to_string_lossy()));
            }
            if self.library.set(library).is_err() {
                dlclose(library);
            }
        }
        Ok(())
    }

    pub fn symbol(&self, name: &CStr) -> Option<Global> {
        let place = self.symbols.get(name)?;
        // SAFETY: glibc's handle is the library's link map, which starts with its load address.
        let base = unsafe { *(*self.library.get()? as *const Address) };
        Some(Global { address: base + place.address, size: place.size })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module's kernels are gone (R7), and the file is not used again.
        unsafe {
            self.library.take().map(|library| dlclose(library));
            // The loader knows a library by its path. One that it keeps must keep its descriptor.
            if dlopen(self.path.as_ptr(), RTLD_NOW | RTLD_NOLOAD) == 0 {
                ManuallyDrop::drop(&mut self.file);
            }
        }
    }
}
