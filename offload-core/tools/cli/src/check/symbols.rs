//! Turns the stacks in a finding into places in the user's own source.

use std::path::{Path, PathBuf};

use offload_formats::findings::{Site, Sites, StackFrame};
use offload_symbols::lines::{Call, Objects};
use offload_symbols::names::readable;

/// How their names start. Their frames would only lengthen a stack.
const SYSTEM_LIBRARIES: [&str; 11] = [
    "ld-linux",
    "libc.so",
    "libpthread",
    "libomp.so",
    "libstdc++.so",
    "libc++",
    "libflang_rt",
    "libmpi.so",
    "libmpi_",
    "libopen-pal",
    "mca_",
];

pub struct Symbols {
    own_folder: PathBuf,
    objects: Objects,
}

impl Symbols {
    pub fn new(own_folder: &Path) -> Self {
        let own_folder = own_folder.canonicalize().unwrap_or(own_folder.into());
        Self { own_folder, objects: Objects::default() }
    }

    pub fn resolve(&mut self, sites: &mut Sites) {
        for site in sites.iter_mut() {
            let frames = std::mem::take(&mut site.frames);
            // A library without debug information says less than the line that called it.
            let innermost = self.calls(&frames).min_by_key(|call| call.line.is_none());
            match innermost {
                // A kernel's name gives its line, but not its file.
                Some(found) if site.line.is_some() => site.file = site.file.take().or(found.file),
                Some(found) => *site = Site { label: std::mem::take(&mut site.label), ..found },
                None => {}
            }
            site.function = site.function.as_deref().map(readable);
        }
        for site in sites.slots() {
            site.take_if(|site| site.function.is_none() && site.file.is_none());
        }
        // Without a line, it would only name the kernel again. But a race needs both its threads.
        let is_spare = sites.construct.is_some() && sites.other_access.is_none();
        sites.access.take_if(|site| site.line.is_none() && is_spare);
    }

    /// The program's own calls, innermost first.
    pub fn stack(&mut self, frames: &[StackFrame], construct: Option<&Site>) -> Vec<Site> {
        let mut stack: Vec<_> = self.calls(frames).collect();
        // The optimiser may leave the runtime's call without a line.
        if let (Some(call), Some(construct)) = (stack.first_mut(), construct)
            && call.line.is_none()
            && call.function == construct.function
        {
            *call = Site { label: String::new(), ..construct.clone() };
        }
        // The compiler wraps a construct's body in functions of its own.
        stack.dedup_by(|outer, inner| {
            (&outer.function, outer.line) == (&inner.function, inner.line)
        });
        stack
    }

    fn calls(&mut self, frames: &[StackFrame]) -> impl Iterator<Item = Site> {
        let Self { own_folder, objects } = self;
        let frames = frames.iter().filter(|frame| {
            !frame.object.starts_with(&*own_folder) && !is_system_library(&frame.object)
        });
        let calls = frames.flat_map(|frame| objects.calls_at(&frame.object, frame.address));
        calls.filter(|call| !is_system_code(call)).map(|Call { function, file, line, column }| {
            Site { function, file, line, column, ..Site::default() }
        })
    }
}

fn is_system_library(object: &Path) -> bool {
    let name = object.file_name().unwrap_or_default().to_string_lossy();
    SYSTEM_LIBRARIES.iter().any(|library| name.starts_with(library))
}

fn is_system_code(call: &Call) -> bool {
    let is_header =
        |file: &str| file.starts_with("/usr/include/") || file.contains("/include/c++/");
    call.function.as_deref() == Some("_start") || call.file.as_deref().is_some_and(is_header)
}
