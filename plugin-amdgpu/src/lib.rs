//! AMD GPUs, through ROCm's HSA runtime (ROCr).
//!
//! From the bottom up: `hsa` is the loaded library and `topology` its agents and pools. An
//! `operation` is a copy or kernel with a completion signal, a `ring` a hardware queue, and a
//! `stream` chains operations into the in-order queue that the runtime expects.

mod device;
mod fault;
mod hsa;
mod kernel;
mod memory;
mod module;
mod operation;
mod placement;
mod ring;
mod stream;
mod timing;
mod topology;
mod transfer;

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use offload_images::code_object::{self, CodeObject};
use plugin_abi::{DeviceIdentity, DeviceOptions, Error, Plugin, Result};

use crate::device::AmdDevice;
use crate::hsa::Hsa;
use crate::operation::Operations;
use crate::topology::Topology;

plugin_abi::export_plugin!(AmdPlugin);

pub struct AmdPlugin {
    hsa: &'static Hsa,
    started: OnceLock<Started>,
}

struct Started {
    operations: &'static Operations,
    topology: Topology,
}

impl Plugin for AmdPlugin {
    type Device = AmdDevice;

    const NAME: &'static str = "amdgpu";

    fn accepts(image: &[u8]) -> Result<()> {
        code_object::accept(image)
    }

    fn load() -> Result<Self> {
        Ok(Self { hsa: leak(Hsa::load()?), started: OnceLock::new() })
    }

    fn devices(&self) -> Result<Vec<DeviceIdentity>> {
        self.hsa.start()?;
        let operations = leak(Operations::new(self.hsa)?);
        let topology = Topology::discover(self.hsa)?;
        fault::watch(operations)?;
        let started = self.started.get_or_init(|| Started { operations, topology });
        started.topology.gpus.iter().map(|gpu| gpu.identity(self.hsa)).collect()
    }

    fn rank(&self, index: u32, image: &[u8]) -> Result<u32> {
        let gpu = &self.started()?.topology.gpus[index as usize];
        CodeObject::parse(image)?.target.rank(&gpu.isas).map_err(Error::unsupported)
    }

    fn open(&'static self, index: u32, options: &DeviceOptions) -> Result<AmdDevice> {
        let Started { operations, topology } = self.started()?;
        let gpu = &topology.gpus[index as usize];
        AmdDevice::open(operations, gpu, topology.pools(self.hsa, gpu)?, options)
    }
}

impl AmdPlugin {
    fn started(&self) -> Result<&Started> {
        self.started.get().ok_or_else(|| Error::failed("the HSA runtime has not been started"))
    }
}

/// Keeps `value` for the life of the process, as plugins and devices are kept.
fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// A panic is reported at the plugin's boundary, and need not spread to other threads.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
