//! LLVM's CPU device writes every image that it loads to /tmp, and never removes it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::programs::Row;

pub fn list() -> Result<BTreeSet<PathBuf>> {
    let files = fs::read_dir("/tmp")?.flatten();
    let images = files.filter(|file| file.file_name().to_string_lossy().starts_with("tmpfile_"));
    Ok(images.map(|file| file.path()).collect())
}

/// Removes only new files that are a copy of one of the row's own images.
pub fn remove_new(earlier: &BTreeSet<PathBuf>, row: &Row) -> Result<()> {
    let binaries = [&row.executable].into_iter().chain(&row.library).map(fs::read);
    let binaries = binaries.collect::<Result<Vec<_>, _>>()?;
    let is_embedded = |image: &Vec<u8>| {
        let mut parts = binaries.iter().flat_map(|binary| binary.windows(image.len()));
        image.starts_with(b"\x7fELF") && parts.any(|part| part == image)
    };
    let mut verdicts = BTreeMap::new();
    for file in list()?.difference(earlier) {
        let Ok(image) = fs::read(file) else { continue };
        if *verdicts.entry(image).or_insert_with_key(is_embedded) {
            fs::remove_file(file)?;
        }
    }
    Ok(())
}
