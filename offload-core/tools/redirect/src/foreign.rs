//! Warns of offload code that will run on its compiler's own runtime. The command refuses such a
//! program beforehand, but cannot know what a script will start, or a program will open.

use std::ffi::CStr;
use std::path::Path;

use offload_formats::foreign::{GCC_OPENACC, GCC_OPENMP, NVHPC};

const DT_NULL: usize = 0;
const DT_NEEDED: usize = 1;
const DT_STRTAB: usize = 5;
const DT_STRSZ: usize = 10;

/// How the runtimes' names start. Only a file that needs one of them is searched.
const RUNTIMES: &[&str] = &["libgomp", "libnvomp", "libacchost", "libaccdev", "libacccuda"];
/// Imports, and what they show. The first that fits counts, as in the command.
const IMPORTS: [(&[&str], &str); 3] = [
    (NVHPC, "offload code from NVHPC"),
    (GCC_OPENACC, "OpenACC code from GCC"),
    (GCC_OPENMP, "OpenMP code from GCC"),
];

/// An entry of ELF's dynamic section: a tag and its value.
pub type Entry = [usize; 2];

/// # Safety
/// These are the dynamic section and the base address of a file that the loader has mapped.
pub unsafe fn warn_of(file: &Path, dynamic: *const Entry, base: usize) -> Option<()> {
    let is_runtime = |name: &[u8]| starts_with_any(name, RUNTIMES);
    // The runtimes define those names, and need each other.
    if dynamic.is_null() || file.file_name().is_some_and(|it| is_runtime(it.as_encoded_bytes())) {
        return None;
    }
    // SAFETY: the section ends with a null entry.
    let entries = (0..).map(|at| unsafe { *dynamic.add(at) }).take_while(|it| it[0] != DT_NULL);
    let values = |tag| entries.clone().filter(move |it| it[0] == tag).map(|it| it[1]);
    let (table, size) = (values(DT_STRTAB).next()?, values(DT_STRSZ).next()?);
    // The loader has added the base, unless the section is read-only.
    let table = if table < base { table + base } else { table };
    // SAFETY: the loader itself reads the names there.
    let names = unsafe { std::slice::from_raw_parts(table as *const u8, size) };
    let name_at = |at| CStr::from_bytes_until_nul(names.get(at..)?).ok();
    values(DT_NEEDED).filter_map(name_at).find(|name| is_runtime(name.to_bytes()))?;
    let imports = |starts| names.split(|&byte| byte == 0).any(|name| starts_with_any(name, starts));
    let (_, code) = IMPORTS.into_iter().find(|&(starts, _)| imports(starts))?;
    // The loader has no name for the executable.
    let file = if file.as_os_str().is_empty() { &std::env::current_exe().ok()? } else { file };
    eprintln!(
        "offload: warning: {} has {code}, which offload-rs does not serve: it will run on that \
         compiler's own runtime\n  help: build it with LLVM's clang or flang",
        file.to_string_lossy().escape_debug()
    );
    Some(())
}

fn starts_with_any(name: &[u8], starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start.as_bytes()))
}
