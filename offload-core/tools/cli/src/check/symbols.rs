//! Turns a site's stack into the line of the user's own source that it passes through.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use offload_formats::findings::{Site, Sites, StackFrame};

pub struct Symbols {
    own_folder: PathBuf,
    objects: HashMap<PathBuf, Option<Loader>>,
}

impl Symbols {
    pub fn new(own_folder: &Path) -> Self {
        Self {
            own_folder: own_folder.canonicalize().unwrap_or(own_folder.into()),
            objects: HashMap::new(),
        }
    }

    pub fn resolve(&mut self, sites: &mut Sites) {
        for site in sites.iter_mut() {
            let mut frames = std::mem::take(&mut site.frames);
            frames.retain(|frame| {
                !frame.object.starts_with(&self.own_folder) && !is_system_library(&frame.object)
            });
            match frames.iter().find_map(|frame| self.place(frame)) {
                // A kernel's name gives its line, but not its file.
                Some(found) if site.line.is_some() => site.file = found.file,
                Some(found) => *site = Site { label: std::mem::take(&mut site.label), ..found },
                None => {}
            }
        }
        for site in sites.slots() {
            site.take_if(|site| site.function.is_none() && site.file.is_none());
        }
        // Without a line, it would only name the kernel again.
        sites.access.take_if(|site| site.line.is_none() && sites.construct.is_some());
    }

    /// `None` if the frame lies in a system header, so that its caller says more.
    fn place(&mut self, frame: &StackFrame) -> Option<Site> {
        let object = self
            .objects
            .entry(frame.object.clone())
            .or_insert_with(|| Loader::new(&frame.object).ok());
        let object = object.as_ref()?;
        let name = |symbol: &str| addr2line::demangle_auto(symbol.into(), None).into_owned();
        let function = object.find_symbol(frame.address).map(name);
        let (mut inlined, mut has_lines) = (object.find_frames(frame.address).ok()?, false);
        while let Some(call) = inlined.next().ok()? {
            let Some(place) = call.location.filter(|place| place.line.is_some_and(|line| line > 0))
            else {
                continue;
            };
            has_lines = true;
            if let Some(file) = place.file.filter(|file| !is_system_header(file)) {
                let (file, line, column) =
                    (Some(file.into()), place.line, place.column.filter(|&column| column > 0));
                return Some(Site { file, function, line, column, ..Site::default() });
            }
        }
        (!has_lines && function.is_some()).then(|| Site { function, ..Site::default() })
    }
}

fn is_system_library(object: &Path) -> bool {
    let name = object.file_name().unwrap_or_default().to_string_lossy();
    ["libc.so", "libomp.so", "libstdc++.so", "libc++", "libflang_rt"]
        .iter()
        .any(|library| name.starts_with(library))
}

fn is_system_header(file: &str) -> bool {
    file.starts_with("/usr/include/") || file.contains("/include/c++/")
}
