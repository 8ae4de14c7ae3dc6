//! CPU devices that are as strict as a discrete GPU, for `offload check`.
//!
//! Each device runs its kernels in a *kernel process* of its own, which has device memory and none
//! of the program's data. The plugin judges nothing: it tells the checker, which is its *monitor*,
//! of each copy and each doubtful access. A device's life goes like this:
//!
//! 1. The plugin makes one memory file for all devices, and allocates from it (`arena`).
//! 2. For the first image, it starts the executable `offload-kernels`, and sends it that file and
//!    two sockets (`process`). The process loads the image and the libraries that it uses (`imports`).
//! 3. For a launch, the plugin asks the monitor for a plan, and sends that with the arguments.
//! 4. The kernel faults on any page that it has not been given. Its process decodes the access and
//!    sends it here, the monitor gives a verdict, and the kernel goes on (`kernel_process/cpu`).
//! 5. When the program forks, the memory file and each kernel process are copied for the child
//!    (`inspector`). A kernel process ends when the program's end of its sockets closes.
//!
//! Under `--virtual-gpu` the devices are virtual GPUs instead, which differ in step 4 (`gpu`).

mod arena;
mod device;
mod gpu;
mod host_faults;
mod imports;
mod inspector;
mod pins;
mod process;
mod scalars;
pub mod shared;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use host_loader::machine;
use offload_formats::findings::is_for_virtual_gpu;
use plugin_abi::extension::LaunchContract;
use plugin_abi::strict::MonitorBox;
use plugin_abi::{DeviceIdentity, DeviceOptions, Error, Plugin, Result};
use virtual_gpu_engine::listing;

use self::arena::Arena;
use self::device::StrictDevice;

plugin_abi::export_plugin!(StrictPlugin);

/// The executable that runs kernels, beside this library.
const KERNEL_PROCESS: &str = "offload-kernels";

pub struct StrictPlugin {
    executable: PathBuf,
    has_gpus: bool,
    arena: OnceLock<Result<Mutex<Arena>>>,
    monitor: OnceLock<MonitorBox>,
    /// The devices that have been given a monitor, by the number that it knows them by.
    devices: [OnceLock<&'static StrictDevice>; 256],
}

impl Plugin for StrictPlugin {
    type Device = StrictDevice;

    const NAME: &'static str = "strict";
    const SURVIVES_FORK: bool = true;

    fn accepts(image: &[u8]) -> Result<()> {
        if is_for_virtual_gpu() { listing::accepts(image) } else { machine::accepts(image) }
    }

    fn load() -> Result<Self> {
        Ok(Self {
            executable: imports::own_path()?.with_file_name(KERNEL_PROCESS),
            has_gpus: is_for_virtual_gpu(),
            arena: OnceLock::new(),
            monitor: OnceLock::new(),
            devices: [const { OnceLock::new() }; _],
        })
    }

    fn devices(&self) -> Result<Vec<DeviceIdentity>> {
        if self.has_gpus { listing::devices() } else { machine::devices("strict CPU") }
    }

    fn rank(&self, index: u32, image: &[u8]) -> Result<u32> {
        if self.has_gpus { listing::rank(index, image) } else { Ok(0) }
    }

    fn open(&'static self, index: u32, _options: &DeviceOptions) -> Result<StrictDevice> {
        let model = self.has_gpus.then(|| listing::model_of(index));
        self.arena().map(|_| StrictDevice::new(self, model))
    }

    /// The runtime asks only about the images of GPUs.
    fn launch_contract(image: &[u8]) -> LaunchContract {
        listing::launch_contract(image)
    }

    fn bitcode_translator(&self) -> Option<Vec<OsString>> {
        self.has_gpus.then(|| gpu::translator(&self.executable.with_file_name("")))
    }
}

impl StrictPlugin {
    fn arena(&self) -> Result<MutexGuard<'_, Arena>> {
        let arena = self.arena.get_or_init(|| Arena::new().map(Mutex::new));
        arena.as_ref().map(lock).map_err(Error::clone)
    }

    fn monitor(&self) -> Result<&MonitorBox> {
        self.monitor.get().ok_or_else(|| Error::failed("a strict device needs `offload check`"))
    }

    fn attached(&self) -> impl Iterator<Item = &'static StrictDevice> {
        self.devices.iter().filter_map(OnceLock::get).copied()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
