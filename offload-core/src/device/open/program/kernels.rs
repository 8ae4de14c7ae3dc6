//! A program's kernels, each found at its first launch.

use std::collections::hash_map;
use std::ffi::{CStr, CString};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use plugin_abi::extension::Parameter;
use plugin_abi::{Address, client};

use super::{Loaded, Program, State};
use crate::base::sync::Once;
use crate::code::cpu::{Reach, ShortLoop};
use crate::code::image::Contents;
use crate::device::gpu::GpuKernel;
use crate::device::open::Device;
use crate::device::open::duplicates::Reached;
use crate::device::rpc;

pub struct Kernel {
    pub handle: client::Kernel,
    pub name: String,
    pub gpu: Option<GpuKernel>,
    /// The plugin is asked for these at the kernel's first CUDA-style launch.
    pub parameters: Once<plugin_abi::Result<Vec<Parameter>>>,
    /// `None` if a launch is no more than a call to the plugin.
    pub cpu: Option<CpuKernel>,
    /// Serves the kernel's calls to the host, if its image can make any.
    pub server: Option<Arc<rpc::Server>>,
    /// The duplicated variables that the kernel can reach. If this is set, so is `cpu`, even on a GPU.
    pub duplicates: Option<Reached>,
}

/// What a CPU kernel needs around it.
pub struct CpuKernel {
    pub reach: Reach,
    pub short_loop: ShortLoop,
    /// The kernel is flang's code for one team, so the runtime has to start the teams.
    pub is_one_team: bool,
}

impl Program {
    /// `None` if the kernel is not this binary's.
    pub fn kernel(
        self: &Arc<Self>,
        device: &'static Device,
        id: Address,
    ) -> Result<Option<*const Kernel>> {
        let Contents { kernels, cuda_kernels, .. } = self.binary.contents()?;
        let Some(name) = kernels.get(&id).or_else(|| cuda_kernels.get(&id)) else {
            return Ok(None);
        };
        let Some(loaded) = self.loaded() else {
            bail!(
                "this target region was built for {}, and cannot run on {}\n  \
                 help: add this device's architecture to the offload options, or choose another device",
                self.binary.image_descriptions().join(", "),
                device.listing
            );
        };
        let State { kernels, server, .. } = &mut *self.state.lock();
        Ok(Some(match kernels.entry(id) {
            hash_map::Entry::Occupied(known) => &raw const **known.get(),
            hash_map::Entry::Vacant(place) => {
                let linked = self.linked_programs(device);
                let reached: Vec<_> = linked.iter().chain([self]).map(|one| one.id()).collect();
                let duplicates = device.duplicates.reached_by(&reached);
                let kernel = loaded.kernel(device, name, server.clone(), duplicates)?;
                &raw const **place.insert(Box::new(kernel))
            }
        }))
    }
}

impl Loaded {
    fn kernel(
        &self,
        device: &Device,
        symbol: &CStr,
        server: Option<Arc<rpc::Server>>,
        duplicates: Option<Reached>,
    ) -> Result<Kernel> {
        let name = symbol.to_string_lossy().into_owned();
        let handle =
            self.module.kernel(symbol).with_context(|| format!("cannot find kernel {name}"))?;
        let handle = handle.with_context(|| {
            format!(
                "the device image has no kernel {name}\n  \
                 help: rebuild the program, so that host and device code come from the same source"
            )
        })?;
        let environment = CString::new(format!("{name}_kernel_environment"))?;
        let shared_room =
            device.facts.max_shared_bytes.saturating_sub(handle.static_shared_bytes()?);
        let is_one_team = self.gpu.is_none() && self.module.global(&environment)?.is_some();
        let loaded = |name: &CStr| Some(self.module.global(name).ok()??.address);
        let (reach, short_loop) = match &self.code {
            Ok(code) => code.examine(symbol, loaded),
            Err(all) => (*all, ShortLoop::default()),
        };
        Ok(Kernel {
            cpu: (is_one_team || reach != Reach::Nowhere || duplicates.is_some())
                .then_some(CpuKernel { reach, short_loop, is_one_team }),
            gpu: self.gpu.as_ref().map(|image| image.kernel(&name, handle.facts(), shared_room)),
            parameters: Once::new(),
            handle,
            name,
            server,
            duplicates,
        })
    }
}
