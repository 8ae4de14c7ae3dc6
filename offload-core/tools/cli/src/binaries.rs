//! Finds the executables that a command names, and the libraries that they are linked against.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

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
    let libraries = std::path::absolute(program).ok().and_then(|path| Libraries::of(&path).ok());
    [program.into()].into_iter().chain(libraries.unwrap_or_default().found).collect()
}

#[derive(Default)]
pub struct Libraries {
    pub found: Vec<PathBuf>,
    pub missing: Vec<PathBuf>,
}

impl Libraries {
    /// Asks the system's loader, which lists none for a file that is not a dynamic ELF file.
    pub fn of(program: &Path) -> Result<Self> {
        let listing = Command::new("ldd").arg(program).env("LC_ALL", "C").output();
        let listing = listing.context("cannot run ldd")?.stdout;
        let mut libraries = Self::default();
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
