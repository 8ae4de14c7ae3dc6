//! The plugins, whose drivers start when an image needs them.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use plugin_abi::{DeviceIdentity, ErrorKind, client};

use super::discovery;
use crate::base::sync::{self, Once, per_process};
use crate::base::{report, shutdown};
use crate::code::jit;

per_process! {
    static PLUGINS: Once<Plugins> = Once::new();
}

#[derive(Default)]
pub struct Plugins {
    pub folders: Vec<PathBuf>,
    pub files: Vec<PluginFile>,
    /// The user has chosen their order.
    pub is_ordered: bool,
    /// What went wrong in the search, and which files were left out on request.
    pub faults: Vec<String>,
    pub disabled: Vec<String>,
}

/// It is opened when it is first needed.
pub struct PluginFile {
    pub path: PathBuf,
    /// It is known to run no CPU image.
    pub is_for_gpus: bool,
    /// Or why it is skipped.
    pub opened: Once<Result<Plugin, String>>,
}

impl Plugins {
    /// Opens every file, which takes the loader's lock.
    pub fn usable(&self) -> impl Iterator<Item = &Plugin> {
        self.usable_for(true)
    }

    /// The same, but without GPU images a program is spared the plugins that could not serve it.
    pub fn usable_for(&self, gpu_images: bool) -> impl Iterator<Item = &Plugin> {
        let files = self.files.iter().filter(move |file| gpu_images || !file.is_for_gpus);
        files.filter_map(|file| self.open(file).as_ref().ok())
    }

    /// The usable ones, as far as files have been opened.
    pub fn opened(&self) -> impl Iterator<Item = &Plugin> {
        self.files.iter().filter_map(|file| file.opened.get()?.as_ref().ok())
    }

    /// Why each of the other files was skipped: for a fault, or on request.
    pub fn skipped(&self) -> impl Iterator<Item = &String> {
        let refusals = self.files.iter().filter_map(|file| self.open(file).as_ref().err());
        self.faults.iter().chain(refusals).chain(&self.disabled)
    }

    fn open<'a>(&self, file: &'a PluginFile) -> &'a Result<Plugin, String> {
        let open = || {
            let client = discovery::open(&file.path)?;
            let earlier = self.files.iter().take_while(|other| other.path != file.path);
            let mut earlier = earlier.filter_map(|other| other.opened.get()?.as_ref().ok());
            let name = client.name();
            ensure!(
                earlier.all(|plugin| plugin.client.name() != name),
                "a plugin named {name} is already loaded"
            );
            Ok(Plugin::new(client))
        };
        let refusal = |error| format!("skipped plugin {}: {error:#}", file.path.display());
        file.opened.get_or_load(|| open().map_err(refusal).inspect_err(|text| report::warn(text)))
    }
}

pub struct Plugin {
    pub client: client::Plugin,
    driver: Once<plugin_abi::Result<client::Driver>>,
    /// What [`sync::forks`] was when a start was first tried, which a fork may have cut short.
    first_start: Once<u32>,
    started: Once<plugin_abi::Result<Started>>,
}

pub struct Started {
    pub driver: client::Driver,
    pub devices: Vec<DeviceIdentity>,
    /// What [`sync::forks`] was when the driver was started.
    pub forks: u32,
}

impl Plugin {
    fn new(client: client::Plugin) -> Self {
        Self { client, driver: Once::new(), first_start: Once::new(), started: Once::new() }
    }

    pub fn accepts(&self, image: &[u8]) -> bool {
        jit::accepts(self.client, image)
            .inspect_err(|error| warn_of_fault(self.client, error))
            .is_ok()
    }

    pub fn is_loaded(&self) -> bool {
        self.driver.get().is_some()
    }

    pub fn load(&self) -> plugin_abi::Result<client::Driver> {
        self.driver.get_or_load(|| self.client.load()).clone()
    }

    pub fn start(&self) {
        let driver = self.load();
        self.started.get_or_init(|| {
            let forks = *self.first_start.get_or_init(sync::forks);
            let started =
                driver.and_then(|driver| Ok(Started { driver, devices: driver.devices()?, forks }));
            shutdown::watch();
            if let Err(error) = &started
                && error.kind() != ErrorKind::UNSUPPORTED
            {
                let name = self.client.name();
                report::warn(format_args!("plugin {name} offers no devices: {error}"));
            }
            started
        });
    }

    /// `None` if no image has needed this plugin.
    pub fn started(&self) -> Option<&plugin_abi::Result<Started>> {
        self.started.get()
    }
}

/// Declining an image is no fault. After any other failure the program would run elsewhere unawares.
pub fn warn_of_fault(plugin: client::Plugin, error: &plugin_abi::Error) {
    if error.kind() != ErrorKind::UNSUPPORTED {
        report::warn(format_args!("plugin {} refused an image: {error}", plugin.name()));
    }
}

pub fn all() -> &'static Plugins {
    PLUGINS.get_or_load(discovery::discover)
}
