//! The list of an installation's files, in the format of `sha256sum`.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use offload_toolchain::process::Tool;
use walkdir::WalkDir;

pub const FILE: &str = "share/offload-rs/SHA256SUMS";

pub fn of(folder: &Path, files: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<String> {
    Command::new("sha256sum").arg("--").args(files).current_dir(folder).read()
}

/// The files and links below `top`, relative to it.
pub fn files_below(top: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    for entry in WalkDir::new(top) {
        let entry = entry?;
        if !entry.file_type().is_dir() {
            files.insert(entry.path().strip_prefix(top)?.into());
        }
    }
    Ok(files)
}

/// The files that were installed under `top`. None if there is no list.
pub fn listed(top: &Path) -> Result<BTreeSet<PathBuf>> {
    let file = top.join(FILE);
    if !file.exists() {
        return Ok(BTreeSet::new());
    }
    let text =
        fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let names = text.lines().filter_map(|line| Some(PathBuf::from(line.split_once("  ")?.1)));
    let is_inside = |name: &PathBuf| name.components().all(|c| matches!(c, Component::Normal(_)));
    Ok(names.filter(is_inside).collect())
}
