//! Gives a program's libraries the thread-local storage that they would have without an auditor.
//!
//! The loader normally sizes each thread's static storage after it has seen every library. With an
//! auditor it must do so first, and leaves only a small reserve. jemalloc and most sanitizers need
//! more, so the loader would stop with "cannot allocate memory in static TLS block".
//!
//! So the libraries' needs are added up, and when they pass the reserve the process restarts with a
//! larger one. A large reserve for every process would not do: it is taken from each thread's stack.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, io};

use libc::{Elf64_Ehdr, Elf64_Phdr};

use crate::restart::{Setting, without};
use crate::{file_at, own_file};

const TUNABLES: &str = "GLIBC_TUNABLES";
const RESERVE: &str = "glibc.rtld.optional_static_tls";
/// The loader has this much to spare without the tunable, after the auditor's own libraries.
const SPARE: u64 = 1024;

/// Called for each library that the process opens while it can still be restarted.
pub fn setting_for(library: &Path) -> Option<Setting> {
    static NEEDED: AtomicU64 = AtomicU64::new(0);
    // The runtime's data may lie anywhere. Counting it would restart every program.
    if library.parent() == own_file().parent() {
        return None;
    }
    let size = storage_of(library).ok()?;
    let needed = NEEDED.fetch_add(size, Relaxed) + size;
    if needed <= SPARE + reserve().unwrap_or(0) {
        return None;
    }
    if !loader_has_tunable() {
        eprintln!(
            "offload: warning: this glibc cannot redirect a program that uses {}, \
             so a DT_RPATH that leads to LLVM's libomptarget would take effect",
            library.display()
        );
        return without("LD_AUDIT", own_file());
    }
    let mut tunables = env::var_os(TUNABLES).unwrap_or_default();
    let separator = if tunables.is_empty() { "" } else { ":" };
    tunables.push(format!("{separator}{RESERVE}={needed}"));
    Some((TUNABLES, tunables))
}

/// The bytes that a library's thread-local variables take, with their alignment.
fn storage_of(path: &Path) -> io::Result<u64> {
    /// # Safety
    /// Any bytes make a `T`.
    unsafe fn read<T>(file: &File, offset: u64) -> io::Result<T> {
        let mut bytes = vec![0; size_of::<T>()];
        file.read_exact_at(&mut bytes, offset)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
    }
    let file = File::open(path)?;
    // SAFETY: ELF's headers are plain data.
    unsafe {
        let header: Elf64_Ehdr = read(&file, 0)?;
        for index in 0..u64::from(header.e_phnum) {
            let offset = header.e_phoff + index * size_of::<Elf64_Phdr>() as u64;
            let segment: Elf64_Phdr = read(&file, offset)?;
            if segment.p_type == libc::PT_TLS {
                return Ok(segment.p_memsz + segment.p_align);
            }
        }
    }
    Ok(0)
}

/// The last setting counts, here as in the loader.
fn reserve() -> Option<u64> {
    let tunables = env::var_os(TUNABLES)?.to_string_lossy().into_owned();
    tunables.rsplit(':').find_map(|one| one.strip_prefix(RESERVE)?.strip_prefix('='))?.parse().ok()
}

/// It came with glibc 2.32, and some distributions have added it to older releases.
fn loader_has_tunable() -> bool {
    unsafe extern "C" {
        static _r_debug: u8;
    }
    let loader = fs::read(file_at(&raw const _r_debug)).unwrap_or_default();
    loader.windows(RESERVE.len()).any(|text| text == RESERVE.as_bytes())
}
