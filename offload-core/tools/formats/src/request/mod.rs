//! What the `offload` command asks of a runtime that it has loaded into its own process.
//!
//! The two are installed together, so this is no interface for others. [`Info`] is also what
//! `offload info --json` prints.

mod launches;

use abi_stable::std_types::{ROption, RSlice, RStr, RString, RVec};
use plugin_abi::Address;
use serde::Serialize;

pub use self::launches::{Launches, is_kernel_chosen};
use crate::launch::{Image, LaunchBox, Outcome};
use crate::observer::Span;
use crate::recording::{Convention, Execution, Geometry};

/// The runtime's [`Requests`].
pub const SYMBOL: &str = "__offload_rs_requests";

#[repr(C)]
pub struct Requests {
    /// The runtime's [`VERSION`](crate::observer::VERSION). It comes first in every release.
    pub version: u64,
    pub info: extern "C" fn() -> Info,
    /// Opens no device.
    pub judge: extern "C" fn(image: RSlice<u8>) -> Verdict,
    /// Those of the devices that `judge` has named which cannot use host memory. It opens them.
    pub without_unified_memory: extern "C" fn(devices: RSlice<RString>) -> RVec<RString>,
    pub is_offloading_disabled: extern "C" fn() -> bool,

    // A process can replay once, by calling these in order.
    /// Keeps recorded addresses free while the plugins, the driver and the images are loaded. The
    /// spans are in order. Returns whether nothing was there yet.
    pub reserve: extern "C" fn(spans: RSlice<Span>, for_gpu: bool) -> bool,
    /// Registers an image as a program would. The libraries come first, and then the kernel's own.
    pub register: extern "C" fn(image: Image, kernel: ROption<RStr>) -> Outcome<()>,
    /// The names of the devices that can run those images, by number.
    pub device_names: extern "C" fn() -> RVec<RString>,
    /// Opens a device, and allocates the reserved memory on it.
    pub prepare: extern "C" fn(&Replay) -> Outcome<Prepared>,
}

#[repr(C)]
#[derive(Serialize)]
pub struct Info {
    pub version: RString,
    pub plugin_folders: RVec<RString>,
    pub plugins: RVec<Plugin>,
    /// Why each of the other plugin files is not used.
    pub skipped: RVec<RString>,
}

#[repr(C)]
#[derive(Serialize)]
pub struct Plugin {
    pub name: RString,
    pub devices: RVec<Device>,
    /// Why it offers none.
    pub problem: ROption<RString>,
}

#[repr(C)]
#[derive(Serialize)]
pub struct Device {
    pub name: RString,
    pub architecture: RString,
    pub uid: RString,
    pub is_gpu: bool,
    pub properties: ROption<Properties>,
    /// Why it cannot be opened.
    pub problem: ROption<RString>,
}

#[repr(C)]
#[derive(Serialize)]
pub struct Properties {
    pub memory_bytes: usize,
    pub reaches_host_memory: bool,
    /// This and the rest are zero on a CPU device.
    pub compute_units: u32,
    pub warp_size: u32,
    pub max_threads_per_block: u32,
    pub max_blocks: [u32; 3],
    pub max_shared_bytes: u32,
}

#[repr(C)]
#[derive(Serialize)]
pub struct Verdict {
    /// The devices that can run an image.
    pub runs_on: RVec<RString>,
    /// Why each of the others cannot.
    pub refusals: RVec<RString>,
}

/// How the kernel was launched when it was recorded, and what is to be different now.
#[repr(C)]
pub struct Replay {
    pub device: usize,
    pub convention: Convention,
    pub asked: Geometry,
    pub trips: u64,
    pub execution: Execution,
    pub teams: ROption<u32>,
    pub threads: ROption<u32>,
}

#[repr(C)]
pub struct Prepared {
    pub launch: LaunchBox,
    /// The memory that could not be put at its recorded address.
    pub displaced: RVec<Displaced>,
}

#[repr(C)]
pub struct Displaced {
    pub recorded: Span,
    pub address: Address,
}
