//! The virtual GPU: devices that run a GPU's own bitcode on the CPU, with real grids.
//!
//! The runtime compiles bitcode with `offload-retarget`, which lies beside this plugin, and the
//! crate in `engine` runs the result. The plugin is installed apart from the others, so that it is
//! used only when asked for.

use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use host_loader::module::Module;
use plugin_abi::extension::{LaunchContract, Parameter};
use plugin_abi::{
    Device, DeviceFacts, DeviceIdentity, DeviceOptions, Error, Global, KernelFacts, Launch, Plugin,
    Result,
};
use virtual_gpu_engine::{Description, Kernel, Model, listing};

plugin_abi::export_plugin!(VirtualGpuPlugin);

pub struct VirtualGpuPlugin {
    folder: PathBuf,
}

impl Plugin for VirtualGpuPlugin {
    type Device = VirtualGpu;

    const NAME: &'static str = "virtual-gpu";
    const SURVIVES_FORK: bool = true;

    fn accepts(image: &[u8]) -> Result<()> {
        listing::accepts(image)
    }

    fn load() -> Result<Self> {
        virtual_gpu_engine::remember_cores();
        Ok(Self { folder: own_file()?.with_file_name("") })
    }

    fn devices(&self) -> Result<Vec<DeviceIdentity>> {
        listing::devices()
    }

    fn rank(&self, index: u32, image: &[u8]) -> Result<u32> {
        listing::rank(index, image)
    }

    fn open(&'static self, index: u32, _options: &DeviceOptions) -> Result<VirtualGpu> {
        Ok(VirtualGpu { _plugin: self, model: listing::model_of(index) })
    }

    fn launch_contract(image: &[u8]) -> LaunchContract {
        listing::launch_contract(image)
    }

    fn bitcode_translator(&self) -> Option<Vec<OsString>> {
        Some(listing::translator(&self.folder))
    }
}

fn own_file() -> Result<PathBuf> {
    // SAFETY: `Dl_info` is plain data, and the name of a library that is found is a C string.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr(own_file as *const _, &raw mut info) != 0;
        is_found.then(|| CStr::from_ptr(info.dli_fname))
    };
    let name = name.ok_or_else(|| Error::failed("the loader does not know where the plugin is"))?;
    Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().map_err(Error::failed)
}

pub struct VirtualGpu {
    _plugin: &'static VirtualGpuPlugin,
    model: Model,
}

impl Device for VirtualGpu {
    type Queue = ();
    type Event = ();
    type Module = Module;
    type Kernel = Description;

    fn facts(&self) -> DeviceFacts {
        listing::facts(self.model)
    }

    host_loader::process_memory!();
    host_loader::immediate_queues!();

    unsafe fn launch(&self, _queue: &(), kernel: &Description, launch: &Launch) -> Result<()> {
        // SAFETY: the caller passes the kernel's arguments, and keeps its module loaded.
        unsafe { Kernel::from(kernel).run(launch) }
    }

    fn load_module(&'static self, image: &[u8]) -> Result<Module> {
        Module::new(image)
    }

    fn start_module(&self, module: &Module) -> Result<()> {
        module.start()
    }

    fn global(&self, module: &Module, name: &CStr) -> Result<Option<Global>> {
        Ok(module.symbol(name))
    }

    fn kernel(
        &'static self,
        module: &Module,
        name: &CStr,
    ) -> Result<Option<(Description, KernelFacts)>> {
        Ok(Description::find(module, name).map(Description::with_limits))
    }

    fn static_shared_bytes(&self, kernel: &Description) -> u32 {
        kernel.facts.static_shared_bytes
    }

    fn parameters(&self, kernel: &Description) -> Result<Vec<Parameter>> {
        kernel.parameters()
    }
}
