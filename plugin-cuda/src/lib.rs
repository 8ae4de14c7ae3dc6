//! NVIDIA GPUs, through the CUDA driver API.
//!
//! Each device uses its primary context with the flags that it finds, so that it shares memory and
//! streams with CUDA code in the same process.

mod device;
mod driver;
mod memory;
mod module;
mod placement;
mod stream;
mod timing;

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;

use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::sys::{CUdevice, CUuuid};
use offload_images::cubin;
use offload_images::nvidia::{Architecture, Reach};
use plugin_abi::{DeviceClass, DeviceIdentity, DeviceOptions, Error, Plugin, Result};

use crate::device::CudaDevice;
use crate::driver::{Driver, output};
use crate::memory::PinnedRanges;

plugin_abi::export_plugin!(CudaPlugin);

pub struct CudaPlugin {
    driver: Driver,
    gpus: OnceLock<Vec<Gpu>>,
    pinned: PinnedRanges,
}

#[derive(Clone, Copy)]
struct Gpu {
    handle: CUdevice,
    architecture: Architecture,
}

impl Plugin for CudaPlugin {
    type Device = CudaDevice;

    const NAME: &'static str = "cuda";

    fn accepts(image: &[u8]) -> Result<()> {
        cubin::architecture(image).map(drop)
    }

    fn load() -> Result<Self> {
        Ok(Self { driver: Driver::load()?, gpus: OnceLock::new(), pinned: PinnedRanges::default() })
    }

    fn devices(&self) -> Result<Vec<DeviceIdentity>> {
        // SAFETY: the flags must be zero, and the output is an integer.
        let count = unsafe {
            self.driver.cuInit(0)?;
            output(|count| self.driver.cuDeviceGetCount(count))?
        };
        let gpus = (0..count).map(|ordinal| self.find_gpu(ordinal)).collect::<Result<_>>()?;
        self.gpus.get_or_init(|| gpus).iter().map(|gpu| self.identify(gpu)).collect()
    }

    fn rank(&self, index: u32, image: &[u8]) -> Result<u32> {
        cubin::architecture(image)?.rank(self.gpu(index)?.architecture).map_err(Error::unsupported)
    }

    fn open(&'static self, index: u32, options: &DeviceOptions) -> Result<CudaDevice> {
        CudaDevice::open(self, self.gpu(index)?.handle, options)
    }
}

impl CudaPlugin {
    fn gpu(&self, index: u32) -> Result<&Gpu> {
        let gpu = self.gpus.get().and_then(|gpus| gpus.get(index as usize));
        gpu.ok_or_else(|| Error::failed(format_args!("there is no NVIDIA GPU {index}")))
    }

    fn attribute(&self, gpu: CUdevice, attribute: CUdevice_attribute) -> Result<u32> {
        // SAFETY: the output is an integer.
        Ok(unsafe { output(|value| self.driver.cuDeviceGetAttribute(value, attribute, gpu)) }?
            as u32)
    }

    fn find_gpu(&self, ordinal: c_int) -> Result<Gpu> {
        // SAFETY: the output is an integer.
        let handle = unsafe { output(|handle| self.driver.cuDeviceGet(handle, ordinal)) }?;
        let major = self.attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = self.attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Gpu { handle, architecture: Architecture { major, minor, reach: Reach::Any } })
    }

    fn identify(&self, gpu: &Gpu) -> Result<DeviceIdentity> {
        let mut name = [0u8; 256];
        // SAFETY: the buffer is as long as stated, and a UUID is plain bytes.
        let uuid: CUuuid = unsafe {
            self.driver.cuDeviceGetName(
                name.as_mut_ptr().cast(),
                name.len() as c_int,
                gpu.handle,
            )?;
            output(|uuid| self.driver.cuDeviceGetUuid_v2(uuid, gpu.handle))?
        };
        let uuid = u128::from_be_bytes(uuid.bytes.map(|byte| byte.to_ne_bytes()[0]));
        Ok(DeviceIdentity {
            class: DeviceClass::Gpu,
            name: CStr::from_bytes_until_nul(&name)
                .map_err(Error::failed)?
                .to_string_lossy()
                .into(),
            architecture: gpu.architecture.to_string().into(),
            uid: format!("{uuid:032x}").into(),
        })
    }
}
