//! The runtime's side of the vtable: owning types, with `Result`s.
//!
//! Each method's contract is that of its namesake in [`crate::Plugin`] or [`crate::Device`].

mod device;
mod file;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

pub use device::{Device, Event, Kernel, Module, Queue};

use crate::extension::{ForkTable, ImagesTable, LaunchContract};
use crate::table::{Handle, Table};
use crate::{DeviceIdentity, DeviceOptions, Result};

/// A plugin whose driver has not been touched.
#[derive(Clone, Copy)]
pub struct Plugin {
    table: &'static Table,
}

impl Plugin {
    /// Opens and checks a plugin file. It stays loaded for the life of the process.
    ///
    /// # Safety
    /// The file's constructors run, and its table must keep the traits' contracts.
    pub unsafe fn open(path: &Path) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { file::open(path) }.map(|table| Self { table })
    }

    /// Reaches a plugin that is linked into this program through its vtable, for tests.
    pub fn linked<P: crate::Plugin>() -> Self {
        Self { table: crate::export::table::<P>() }
    }

    pub fn name(&self) -> &'static str {
        self.table.name.as_str()
    }

    pub fn has_extension(&self, id: u32) -> bool {
        !(self.table.extension)(id).is_null()
    }

    pub fn survives_fork(&self) -> bool {
        self.table.find::<ForkTable>().is_some_and(|table| table.survives_fork)
    }

    pub fn accepts(&self, image: &[u8]) -> Result<()> {
        (self.table.accepts)(image.into()).into()
    }

    pub fn launch_contract(&self, image: &[u8]) -> Result<LaunchContract> {
        match self.table.find::<ImagesTable>() {
            Some(table) => (table.launch_contract)(image.into()).into(),
            None => Ok(LaunchContract::usual_for(image)),
        }
    }

    pub fn load(&self) -> Result<Driver> {
        let handle = (self.table.load)().into_result()?;
        Ok(Driver { table: self.table, handle })
    }
}

/// A plugin whose driver is loaded.
#[derive(Clone, Copy)]
pub struct Driver {
    table: &'static Table,
    handle: Handle,
}

impl Driver {
    pub fn devices(&self) -> Result<Vec<DeviceIdentity>> {
        // SAFETY: the handle came from this table's `load`.
        unsafe { (self.table.devices)(self.handle) }.into_result().map(Vec::from)
    }

    pub fn rank(&self, index: u32, image: &[u8]) -> Result<u32> {
        // SAFETY: the handle came from this table's `load`.
        unsafe { (self.table.rank)(self.handle, index, image.into()) }.into()
    }

    /// Empty if the plugin has none.
    pub fn bitcode_translator(&self) -> Result<Vec<OsString>> {
        let Some(table) = self.table.find::<ImagesTable>() else { return Ok(Vec::new()) };
        // SAFETY: the handle came from this table's `load`.
        let words = unsafe { (table.bitcode_translator)(self.handle) }.into_result()?;
        Ok(words.into_iter().map(|word| OsString::from_vec(word.into())).collect())
    }

    pub fn open(&self, index: u32, options: &DeviceOptions) -> Result<Device> {
        // SAFETY: the handle came from this table's `load`.
        let handle = unsafe { (self.table.open)(self.handle, index, options) }.into_result()?;
        Ok(Device { table: self.table, handle })
    }
}
