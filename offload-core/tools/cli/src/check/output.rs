//! The files that `--json` and `--sarif` name.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io::{BufReader, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::IgnoredAny;
use tempfile::NamedTempFile;

use super::report::Report;
use super::sarif;

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Sarif,
}

pub struct Output {
    format: Format,
    path: PathBuf,
    /// A pipe, a terminal or an inherited descriptor, which is written to and not replaced.
    stream: Option<File>,
}

impl Output {
    /// Before the run, so that a bad name does not waste it.
    pub fn prepare(format: Format, path: &Path) -> Result<Self> {
        let stream = match is_stream(path) {
            true => File::options().append(true).open(path).map(Some).map_err(Into::into),
            false => stage(format, path).map(|_| None),
        };
        Ok(Self { format, path: path.into(), stream: stream.with_context(|| failed(path))? })
    }

    /// With a `rank`, the report is of a part of a job, and the file's name gets that number.
    pub fn write(&self, report: &Report, rank: Option<usize>) -> Result<()> {
        let text = match self.format {
            Format::Json => serde_json::to_string_pretty(report),
            Format::Sarif => serde_json::to_string_pretty(&sarif::log(report)),
        }? + "\n";
        let own = rank.and_then(|_| offload_formats::job::names(&self.path, rank).next());
        let path = own.as_ref().unwrap_or(&self.path);
        let write = || -> Result<()> {
            if let Some(mut stream) = self.stream.as_ref() {
                return Ok(stream.write_all(text.as_bytes())?);
            }
            let (mut staged, target) = stage(self.format, path)?;
            staged.write_all(text.as_bytes())?;
            staged.persist(target)?;
            Ok(())
        };
        write().with_context(|| failed(path))
    }
}

fn failed(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn is_stream(path: &Path) -> bool {
    let descriptors = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    let kind = path.metadata().map(|metadata| metadata.file_type());
    descriptors.iter().any(|start| path.starts_with(start))
        || kind.is_ok_and(|kind| kind.is_char_device() || kind.is_fifo())
}

/// A new file, and the path beside it that it may replace.
fn stage(format: Format, path: &Path) -> Result<(NamedTempFile, PathBuf)> {
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let (option, fields) = match format {
        Format::Json => ("json", &["errors", "warnings", "launches", "findings"][..]),
        Format::Sarif => ("sarif", &["version", "runs"][..]),
    };
    ensure!(
        !target.exists() || is_replaceable(&target, fields)?,
        "it exists, and is not a findings file\n  \
         help: --{option} takes the name of the file to write: --{option} findings.{option} -- PROGRAM"
    );
    let staged = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(target.with_file_name(""))?;
    Ok((staged, target))
}

/// Whether it holds earlier findings, or nothing, as after `mktemp`.
fn is_replaceable(path: &Path, expected: &[&str]) -> Result<bool> {
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() == 0 {
        return Ok(metadata.is_file());
    }
    let fields: BTreeMap<String, IgnoredAny> =
        serde_json::from_reader(BufReader::new(File::open(path)?)).unwrap_or_default();
    Ok(expected.iter().all(|&key| fields.contains_key(key)))
}
