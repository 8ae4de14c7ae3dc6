//! Says what a program's files hold for devices, and whether that can run here.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use offload_formats::observer::RString;
use offload_formats::request::{Requests, Verdict};
use offload_images::elf::{compiler_version, describe};
use offload_images::embedded::Embedded;
use offload_images::entries::{Entry, EntryKind};
use serde::Serialize;

use crate::runtime;

#[derive(Serialize)]
pub struct Inspection {
    /// Those that have device images.
    pub files: Vec<File>,
    /// What else stands between the program and a device.
    pub problems: Vec<String>,
}

#[derive(Serialize)]
pub struct File {
    pub path: String,
    pub images: Vec<Image>,
    pub kernels: Vec<String>,
    pub globals: Vec<Global>,
    pub requires_unified_memory: bool,
}

#[derive(Serialize)]
pub struct Image {
    pub architecture: String,
    pub bytes: usize,
    /// The major version of the clang or flang that made it.
    pub compiler: Option<u32>,
    #[serde(flatten)]
    pub verdict: Verdict,
}

#[derive(Serialize)]
pub struct Global {
    pub name: String,
    pub bytes: usize,
    /// `variable`, `function` or `virtual table`.
    pub kind: String,
}

pub fn inspect(paths: &[PathBuf]) -> Result<Inspection> {
    let runtime = runtime::load()?;
    let mut files = Vec::new();
    for path in paths {
        files.extend(
            read(runtime, path).with_context(|| format!("cannot read {}", path.display()))?,
        );
    }
    let problems = problems(runtime, &files);
    Ok(Inspection { files, problems })
}

/// `None` if it has nothing to do with devices.
fn read(runtime: &Requests, path: &Path) -> Result<Option<File>> {
    let file = std::fs::File::open(path)?;
    // SAFETY: it is only read, and the command ends soon. Vendor libraries run to gigabytes.
    let bytes = unsafe { memmap2::Mmap::map(&file) }?;
    let Embedded { images, contents } = Embedded::read(&bytes)?;
    let mut kernels: Vec<String> =
        contents.kernels.values().map(|name| name.to_string_lossy().into()).collect();
    kernels.sort();
    let image = |bytes: &[u8]| Image {
        architecture: describe(bytes),
        bytes: bytes.len(),
        compiler: compiler_version(bytes),
        verdict: (runtime.judge)(bytes.into()),
    };
    Ok((!images.is_empty() || !kernels.is_empty()).then(|| File {
        path: path.display().to_string(),
        images: images.into_iter().map(image).collect(),
        kernels,
        globals: contents.globals.iter().map(global).collect(),
        requires_unified_memory: contents.requires_unified_memory,
    }))
}

fn global(entry: &Entry) -> Global {
    let kind = match entry.kind {
        EntryKind::Variable => "variable",
        EntryKind::Indirect => "function",
        EntryKind::VirtualTable => "virtual table",
    };
    Global { name: entry.name.to_string_lossy().into(), bytes: entry.size, kind: kind.into() }
}

fn problems(runtime: &Requests, files: &[File]) -> Vec<String> {
    fn devices(file: &File) -> impl Iterator<Item = &RString> {
        file.images.iter().flat_map(|image| &image.verdict.runs_on)
    }
    let mut problems = Vec::new();
    if files.is_empty() {
        problems.push(
            "the program has no device images, so its target regions run on the host\n  \
             help: compile and link it with --offload-arch or -fopenmp-targets"
                .into(),
        );
    }
    if (runtime.is_offloading_disabled)() {
        problems.push("OMP_TARGET_OFFLOAD is disabled, so target regions run on the host".into());
    }
    let mut usable: Vec<_> = files.iter().flat_map(devices).cloned().collect();
    usable.sort();
    usable.dedup();
    for file in files.iter().filter(|file| !file.kernels.is_empty()) {
        let lacking = usable.iter().filter(|&device| !devices(file).any(|own| own == device));
        let lacking: Vec<_> = lacking.map(|device| device.as_str()).collect();
        if usable.is_empty() {
            problems.push(format!(
                "no device here can run {}, so its target regions run on the host\n  \
                 help: build for a device that `offload info` lists",
                file.path
            ));
        } else if !lacking.is_empty() {
            let (path, lacking) = (&file.path, lacking.join(", "));
            problems.push(format!("{path} has no image for {lacking}, so its regions fail there"));
        }
    }
    if files.iter().any(|file| file.requires_unified_memory) {
        problems.extend((runtime.without_unified_memory)(usable[..].into()).iter().map(|device| {
            format!("the program requires unified_shared_memory, but kernels on {device} cannot use ordinary host memory")
        }));
    }
    problems
}
