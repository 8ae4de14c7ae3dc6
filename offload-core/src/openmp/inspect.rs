//! Says what a program's files hold for devices, and whether that can run here.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result};
use offload_formats::request::{File, Global, Inspection};

use crate::base::libomp::{self, OffloadPolicy};
use crate::base::sort;
use crate::code::image::{Embedded, Entry, EntryKind};
use crate::device::platform;

pub fn inspect(paths: &[OsString]) -> Result<Inspection> {
    let mut files = Vec::new();
    for path in paths.iter().map(Path::new) {
        files.extend(read(path).with_context(|| format!("cannot read {}", path.display()))?);
    }
    let problems = problems(&files);
    Ok(Inspection { files, problems })
}

/// `None` if it has nothing to do with devices.
fn read(path: &Path) -> Result<Option<File>> {
    let file = std::fs::File::open(path)?;
    // SAFETY: it is only read, and the command ends soon. Vendor libraries run to gigabytes.
    let bytes = unsafe { memmap2::Mmap::map(&file) }?;
    let Embedded { images, contents } = Embedded::read(&bytes)?;
    let mut kernels: Vec<String> =
        contents.kernels.values().map(|name| name.to_string_lossy().into()).collect();
    sort::by_text(&mut kernels, String::clone);
    Ok((!images.is_empty() || !kernels.is_empty()).then(|| File {
        path: path.display().to_string(),
        images: images.into_iter().map(platform::judge).collect(),
        kernels,
        globals: contents.globals.iter().map(global).collect(),
        requires_unified_memory: contents.requires_unified_memory,
    }))
}

pub fn parts(path: &Path) -> Result<offload_formats::request::Parts> {
    let file = std::fs::read(path)?;
    let Embedded { images, contents } = Embedded::read(&file)?;
    let place = |image: &[u8]| {
        let start = image.as_ptr().addr() - file.as_ptr().addr();
        start..start + image.len()
    };
    let variables = contents.globals.into_iter().filter(|entry| entry.kind == EntryKind::Variable);
    Ok(offload_formats::request::Parts {
        images: images.into_iter().map(place).collect(),
        kernels: contents.kernels.into_values().collect(),
        variables: variables.map(|entry| (entry.name, entry.size)).collect(),
    })
}

fn global(entry: &Entry) -> Global {
    let kind = match entry.kind {
        EntryKind::Variable => "variable",
        EntryKind::Indirect => "function",
        EntryKind::VirtualTable => "virtual table",
    };
    Global { name: entry.name.to_string_lossy().into(), bytes: entry.size, kind: kind.into() }
}

fn problems(files: &[File]) -> Vec<String> {
    fn devices(file: &File) -> impl Iterator<Item = &String> {
        file.images.iter().flat_map(|image| &image.runs_on)
    }
    let mut problems = Vec::new();
    if files.is_empty() {
        problems.push(
            "the program has no device images, so its target regions run on the host\n  \
             help: compile and link it with --offload-arch or -fopenmp-targets"
                .into(),
        );
    }
    if libomp::offload_policy() == OffloadPolicy::Disabled {
        problems.push("OMP_TARGET_OFFLOAD is disabled, so target regions run on the host".into());
    }
    let mut usable: Vec<_> = files.iter().flat_map(devices).collect();
    sort::by_text(&mut usable, |&name| name.clone());
    usable.dedup();
    for file in files.iter().filter(|file| !file.kernels.is_empty()) {
        let lacking = usable.iter().filter(|&&device| !devices(file).any(|own| own == device));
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
        problems.extend(platform::without_unified_memory(&usable).iter().map(|device| {
            format!("the program requires unified_shared_memory, but kernels on {device} cannot use ordinary host memory")
        }));
    }
    problems
}
