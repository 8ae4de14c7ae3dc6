//! Finds the executables that a command names, and the libraries that they are linked against.

use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSymbol};

/// A launcher's own options take fewer words than this.
const MOST_WORDS: usize = 64;

/// The ELF executable that a word of a command stands for, if any.
pub fn named(word: &OsStr) -> Option<PathBuf> {
    let search = std::env::var_os("PATH").filter(|_| !word.as_bytes().contains(&b'/'));
    let folders = std::env::split_paths(search.as_deref().unwrap_or_default());
    let is_executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    // Launchers also look in the working folder.
    let path = folders.map(|folder| folder.join(word)).chain([word.into()]).find(is_executable)?;
    let mut magic = [0; 4];
    File::open(&path).ok()?.read_exact(&mut magic).ok()?;
    (magic == object::elf::ELFMAG).then_some(path)
}

/// The executables among the words of a command.
pub fn among(words: &[OsString]) -> impl Iterator<Item = PathBuf> {
    words.iter().take(MOST_WORDS).filter_map(|word| named(word))
}

/// A program, and then those of its libraries that can be found.
pub fn with_libraries(program: &Path) -> Vec<PathBuf> {
    [program.into()].into_iter().chain(Libraries::of(program).unwrap_or_default().found).collect()
}

#[derive(Default)]
pub struct Libraries {
    pub found: Vec<PathBuf>,
    pub missing: Vec<PathBuf>,
}

impl Libraries {
    /// Asks the system's loader, which lists none for a file that is not a dynamic ELF file.
    pub fn of(program: &Path) -> Result<Self> {
        let mut libraries = Self::default();
        // The loader would start a static program.
        if !with_elf(program, has_imports).unwrap_or(false) {
            return Ok(libraries);
        }
        // `ldd` does the same, but is a script that would add 7 ms to the start of every program.
        let mut loader = Command::new(own_loader().context("cannot find the dynamic loader")?);
        let listing =
            loader.arg(std::path::absolute(program)?).env("LD_TRACE_LOADED_OBJECTS", "1").output();
        let listing = listing.context("cannot run the dynamic loader")?.stdout;
        let path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes.trim_ascii()));
        for line in listing.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"\t")) {
            let find = |text: &[u8]| line.windows(text.len()).rposition(|window| window == text);
            if let Some(name) = line.strip_suffix(b" => not found") {
                libraries.missing.push(path(name));
            } else if let Some(file) =
                find(b" (0x").and_then(|end| line.get(find(b" => ").map_or(0, |at| at + 4)..end))
            {
                // The kernel's own library has a name and no file.
                libraries.found.extend(Some(path(file)).filter(|file| file.is_file()));
            }
        }
        Ok(libraries)
    }
}

/// Lends `read` an ELF file. `None` if it is not one.
pub fn with_elf<T>(path: &Path, read: impl FnOnce(&ElfFile64) -> Option<T>) -> Option<T> {
    // SAFETY: it is only read, and briefly. Vendors' libraries run to gigabytes.
    let bytes = unsafe { memmap2::Mmap::map(&File::open(path).ok()?) }.ok()?;
    read(&ElfFile64::parse(&*bytes).ok()?)
}

fn has_imports(file: &ElfFile64) -> Option<bool> {
    Some(file.dynamic_symbols().any(|symbol| symbol.is_undefined() && !symbol.is_weak()))
}

/// The dynamic loader that started this command.
fn own_loader() -> Option<&'static OsStr> {
    // SAFETY: the record is plain data, and names a file that is never unloaded.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let is_known = libc::dladdr(libc::getauxval(libc::AT_BASE) as _, &raw mut found) != 0;
        is_known.then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()))
    }
}
