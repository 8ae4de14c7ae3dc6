//! Writes a recording. It gets each of its two names only once what the name promises is on disk.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempPath;

use super::frame::Cursor;
use super::{EXTENSION, MAGIC, Manifest, Piece, Trailer, UNFINISHED_EXTENSION, VERSION};

/// A recording of a kernel's input. Dropping it removes its file.
pub struct Unfinished<'a> {
    manifest: &'a Manifest,
    stem: &'a Path,
    file: File,
    path: TempPath,
    input: Cursor,
    end: Cursor,
}

/// Not generic, so that the writing is compiled in this crate, for size.
type Reader<'a> = &'a mut dyn FnMut(Piece, &mut [u8]) -> Result<()>;

impl<'a> Unfinished<'a> {
    /// `stem` is the file's path without an ending. If that is taken the process id is added.
    /// `read` fills its buffer from device memory.
    pub fn create(
        stem: &'a Path,
        manifest: &'a Manifest,
        image: &[u8],
        mut read: impl FnMut(Piece, &mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        Self::write_input(stem, manifest, image, &mut read)
    }

    fn write_input(
        stem: &'a Path,
        manifest: &'a Manifest,
        image: &[u8],
        read: Reader,
    ) -> Result<Self> {
        let folder = stem.parent().context("a recording needs a name")?;
        let hidden = tempfile::Builder::new().prefix(".partial-").tempfile_in(folder)?;
        let (mut file, path) = hidden.into_parts();
        file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        let mut end = Cursor::START;
        end.write(&file, &serde_json::to_vec(manifest)?)?;
        end.write(&file, image)?;
        let mut this = Self { manifest, stem, file, path, input: end, end };
        this.write_memory(None, read)?;
        this.path =
            TempPath::try_from_path(publish(&this.file, this.path, stem, UNFINISHED_EXTENSION)?)?;
        Ok(this)
    }

    /// Adds the output, and returns the recording's path.
    pub fn finish(
        mut self,
        nanoseconds: u64,
        mut read: impl FnMut(Piece, &mut [u8]) -> Result<()>,
    ) -> Result<PathBuf> {
        self.write_memory(Some(self.input), &mut read)?;
        self.end.write(&self.file, &serde_json::to_vec(&Trailer { nanoseconds })?)?;
        Ok(publish(&self.file, self.path, self.stem, EXTENSION)?)
    }

    /// Leaves the file as it is, for a kernel that failed.
    pub fn keep(mut self) {
        self.path.disable_cleanup(true);
    }

    /// A piece that equals its `earlier` self, or without one is all zeros, gets an empty frame.
    fn write_memory(&mut self, mut earlier: Option<Cursor>, read: Reader) -> Result<()> {
        self.manifest.pieces().try_for_each(|piece| {
            let (mut old, mut new) = (vec![0; piece.size], vec![0; piece.size]);
            if let Some(earlier) = &mut earlier {
                earlier.read_over(&self.file, &mut old)?;
            }
            read(piece, &mut new)?;
            self.end.write(&self.file, if new == old { &[] } else { &new })
        })
    }
}

/// Gives the file a name that nothing has.
fn publish(file: &File, path: TempPath, stem: &Path, extension: &str) -> io::Result<PathBuf> {
    file.sync_all()?;
    let (wanted, mut old) = (stem.with_added_extension(extension), Some(path));
    let renamed = crate::job::create_first(crate::job::names(&wanted, None), |new| {
        old.take().expect("a failure puts it back").persist_noclobber(new).map_err(|failure| {
            old = Some(failure.path);
            failure.error
        })
    });
    renamed.map(|(path, ())| path)
}
