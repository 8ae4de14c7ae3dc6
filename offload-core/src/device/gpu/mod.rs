//! What LLVM's device runtime expects of the host, on every GPU.

mod geometry;
mod launch;
mod startup;

use anyhow::{Context as _, Result, bail};
use goblin::elf::Elf;
use plugin_abi::KernelFacts;
use plugin_abi::extension::LaunchContract;
use rustc_hash::FxHashMap;

pub use self::geometry::Sizes;
pub use self::startup::Context;
use self::startup::Routines;
use crate::code::image;
use crate::code::release::{KernelEnvironment, Mode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Vendor {
    Nvidia,
    Amd,
}

/// What the runtime keeps of a GPU image once it is loaded.
pub struct GpuImage {
    vendor: Vendor,
    environments: FxHashMap<String, KernelEnvironment>,
    constructors: Routines,
    destructors: Routines,
    prints: bool,
}

impl GpuImage {
    /// `None` if the image was not built against LLVM's GPU runtime.
    pub fn parse(bytes: &[u8], contract: LaunchContract) -> Result<Option<Self>> {
        let vendor = match contract {
            LaunchContract::CALL => return Ok(None),
            LaunchContract::LLVM_NVPTX => Vendor::Nvidia,
            LaunchContract::LLVM_AMDGPU => Vendor::Amd,
            _ => bail!("the plugin asks for {contract:?}, which needs a later runtime"),
        };
        let elf = Elf::parse(bytes).context("the image is damaged")?;
        let (symbols, names) = image::symbol_table(&elf);
        let mut image = Self {
            vendor,
            environments: FxHashMap::default(),
            constructors: Routines::new(vendor, "init"),
            destructors: Routines::new(vendor, "fini"),
            prints: false,
        };
        for symbol in symbols {
            let name = names.get_at(symbol.st_name).unwrap_or_default();
            if let Some(kernel) = name.strip_suffix("_kernel_environment") {
                let environment =
                    image::symbol_bytes(&elf, bytes, &symbol).and_then(KernelEnvironment::parse);
                let environment =
                    environment.with_context(|| format!("cannot understand {name}\n  help: use a release of clang or flang from 19 to 23"))?;
                image.environments.insert(kernel.into(), environment);
            }
            image.prints |= name == "vprintf";
            image.constructors.notice(name);
            image.destructors.notice(name);
        }
        Ok(Some(image))
    }

    pub fn kernel(&self, name: &str, facts: &KernelFacts, shared_room: u32) -> GpuKernel {
        let environment = self.environments.get(name).copied().unwrap_or_default();
        let KernelFacts { max_threads_per_block: block_limit, warp_size } = *facts;
        let Self { vendor, prints, .. } = *self;
        GpuKernel { vendor, prints, environment, block_limit, warp_size, shared_room }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct GpuKernel {
    vendor: Vendor,
    /// Its image uses CUDA's `printf`, whose text appears at the next wait.
    pub prints: bool,
    environment: KernelEnvironment,
    /// The driver's limit for this kernel.
    block_limit: u32,
    /// Zero where it is the device's.
    warp_size: u32,
    /// The bytes of a block's shared memory that the kernel's own variables leave free.
    shared_room: u32,
}

impl GpuKernel {
    pub fn mode_name(&self) -> &'static str {
        match self.environment.mode {
            Mode::Bare => "BARE",
            Mode::Generic => "Generic",
            Mode::GenericSpmd => "Generic-SPMD",
            Mode::Spmd => "SPMD",
            Mode::SpmdNoLoop => "SPMD-No-Loop",
        }
    }
}
