//! Keeps the dynamic loader from finding any libomptarget but the one beside this library.
//!
//! `LD_LIBRARY_PATH` loses to a program's `DT_RPATH`, and `LD_PRELOAD` answers to one soname only.
//! So `offload` also names this library in `LD_AUDIT`; see rtld-audit(7).

mod foreign;
mod restart;
mod thread_storage;

use std::ffi::{CStr, CString, OsStr, c_char, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

/// The name as it was asked for, before any search.
const LA_SER_ORIG: c_uint = 1;

/// The runtime's path without a version, as in `/opt/offload/lib/libomptarget.so`.
static RUNTIME: LazyLock<CString> = LazyLock::new(|| {
    CString::new(own_file().with_file_name("libomptarget.so").as_os_str().as_bytes())
        .unwrap_or_default()
});

fn own_file() -> &'static Path {
    file_at(la_version as *const u8)
}

/// The library that holds an address. It must be one that is never unloaded.
fn file_at(address: *const u8) -> &'static Path {
    // SAFETY: `Dl_info` is plain data, and a library that is found has a name.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr(address.cast(), &raw mut info) != 0;
        let name = if is_found { CStr::from_ptr(info.dli_fname) } else { c"" };
        Path::new(OsStr::from_bytes(name.to_bytes()))
    }
}

/// The folder with its last slash, and the file name.
fn split(path: &CStr) -> (&[u8], &[u8]) {
    let path = path.to_bytes();
    path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
}

/// The versions differ only in calls that this library does not take, but on aarch64 the loader
/// accepts none but its own.
#[unsafe(no_mangle)]
extern "C" fn la_version(newest: c_uint) -> c_uint {
    newest.min(2)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn la_objsearch(
    name: *const c_char,
    _: *mut usize,
    flag: c_uint,
) -> *const c_char {
    // SAFETY: the loader passes a C string.
    let (folder, file) = split(unsafe { CStr::from_ptr(name) });
    if !file.starts_with(b"libomptarget.so") || folder.is_empty() || folder == split(&RUNTIME).0 {
        name
    } else if flag == LA_SER_ORIG {
        RUNTIME.as_ptr()
    } else {
        // The loader would file our library under this candidate's path, so the search must go on.
        // No file has an empty name. Null would leave a stale `errno`, which can end the search.
        c"".as_ptr()
    }
}
