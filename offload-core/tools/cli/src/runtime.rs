//! Loads the runtime into this process, to ask it things.

use anyhow::{Context, Result, ensure};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use offload_formats::observer::VERSION;
use offload_formats::request::{Requests, SYMBOL};

use crate::installation;

pub fn load() -> Result<&'static Requests> {
    let file = installation::lib()?.join(installation::RUNTIME);
    // SAFETY: the runtime was installed with this command, and is never unloaded. Its table is read
    // only if it starts with our version. CPU images look for its symbols in the global scope.
    unsafe {
        let runtime = Library::open(Some(&file), RTLD_NOW | RTLD_GLOBAL)
            .with_context(|| format!("cannot load {}", file.display()))?;
        let table = runtime.get::<*const Requests>(SYMBOL);
        let table = *table
            .with_context(|| format!("{} is not this release of offload-rs", file.display()))?;
        ensure!(
            *table.cast::<u64>() == VERSION,
            "the command and the runtime are from different releases"
        );
        Ok(&*table)
    }
}
