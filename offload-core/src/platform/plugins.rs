//! Finds the plugin files beside the runtime, and starts their drivers when an image needs them.
//!
//! Opening a file or a driver takes the loader's lock, so neither is done under a lock or a
//! once-cell. Threads that race both do the work, and one result is kept.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use once_cell::race::OnceBox;
use plugin_abi::{DeviceIdentity, ErrorKind, client};

use crate::report;

static PLUGINS: OnceBox<Plugins> = OnceBox::new();

pub struct Plugins {
    pub folder: PathBuf,
    pub usable: Vec<Plugin>,
    /// Why each of the other files was skipped.
    pub refusals: Vec<String>,
}

pub struct Plugin {
    pub client: client::Plugin,
    driver: OnceBox<plugin_abi::Result<client::Driver>>,
    started: OnceLock<plugin_abi::Result<Started>>,
}

pub struct Started {
    pub driver: client::Driver,
    pub devices: Vec<DeviceIdentity>,
}

impl Plugin {
    pub fn start(&self) {
        let driver = self.driver.get_or_init(|| Box::new(self.client.load()));
        self.started.get_or_init(|| {
            let started = driver
                .clone()
                .and_then(|driver| Ok(Started { driver, devices: driver.devices()? }));
            if let Err(error) = &started
                && error.kind() != ErrorKind::UNSUPPORTED
            {
                report::warn(format_args!(
                    "plugin {} offers no devices: {error}",
                    self.client.name()
                ));
            }
            started
        });
    }

    /// `None` if no image has needed this plugin.
    pub fn started(&self) -> Option<&plugin_abi::Result<Started>> {
        self.started.get()
    }
}

pub fn all() -> &'static Plugins {
    PLUGINS.get_or_init(|| {
        let mut plugins =
            Plugins { folder: PathBuf::new(), usable: Vec::new(), refusals: Vec::new() };
        if let Err(error) = plugins.discover() {
            plugins.refusals.push(format!("cannot look for plugins: {error:#}"));
        }
        plugins.refusals.iter().for_each(report::warn);
        Box::new(plugins)
    })
}

impl Plugins {
    fn discover(&mut self) -> Result<()> {
        self.folder = runtime_folder()?;
        let mut files = Vec::new();
        for entry in self.folder.read_dir().with_context(|| self.folder.display().to_string())? {
            let entry = entry?;
            let name = entry.file_name();
            if name.as_bytes().starts_with(b"offload-plugin-") && name.as_bytes().ends_with(b".so")
            {
                files.push(entry.path());
            }
        }
        files.sort();
        for file in files {
            if let Err(error) = self.add(&file) {
                self.refusals.push(format!("skipped plugin {}: {error:#}", file.display()));
            }
        }
        Ok(())
    }

    fn add(&mut self, file: &std::path::Path) -> Result<()> {
        // SAFETY: a file in the runtime's own folder is trusted as much as the runtime.
        let client = unsafe { client::Plugin::open(file) }?;
        let name = client.name();
        let taken = self.usable.iter().any(|plugin| plugin.client.name() == name);
        ensure!(!taken, "a plugin named {name} is already loaded");
        self.usable.push(Plugin { client, driver: OnceBox::new(), started: OnceLock::new() });
        Ok(())
    }
}

/// The loader made this path absolute when it opened the runtime, so a later `chdir` is harmless.
/// Links are followed, so that a link to the runtime finds the plugins too.
fn runtime_folder() -> Result<PathBuf> {
    const RTLD_DL_LINKMAP: libc::c_int = 2;
    let mut origin = [0u8; libc::PATH_MAX as usize + 1];
    // SAFETY: `Dl_info` is plain data. glibc's link map is the library's handle, its name is a C
    // string, and the origin is at most `PATH_MAX` long.
    let file = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let mut library = std::ptr::null_mut();
        let found = libc::dladdr1(
            (&raw const PLUGINS).cast(),
            &raw mut info,
            &raw mut library,
            RTLD_DL_LINKMAP,
        ) != 0
            && libc::dlinfo(library, libc::RTLD_DI_ORIGIN, origin.as_mut_ptr().cast()) == 0;
        ensure!(found, "the loader does not know where the runtime is");
        CStr::from_ptr(info.dli_fname)
    };
    let path = |text: &CStr| PathBuf::from(OsStr::from_bytes(text.to_bytes()));
    let file =
        path(CStr::from_bytes_until_nul(&origin)?).join(path(file).file_name().unwrap_or_default());
    let mut folder = file.canonicalize().unwrap_or(file);
    folder.pop();
    Ok(folder)
}
