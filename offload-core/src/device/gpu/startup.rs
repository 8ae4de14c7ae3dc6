//! Starts and stops a loaded image: the device environment, heap, constructors and destructors.

use std::ffi::{CStr, CString};

use anyhow::{Context as _, Result, ensure};
use plugin_abi::{Address, DeviceFacts, Launch, client};

use super::{GpuImage, Vendor};
use crate::base::config::CONFIG;
use crate::base::memory::DeviceMemory;
use crate::base::sort;
use crate::code::release::{self, DeviceEnvironment, HEAP, HEAP_TRACKER};
use crate::memory::pool::{Allocator, Shape, Storage};
use crate::memory::transfer::WorkQueue;

const DEFAULT_HEAP_SIZE: usize = 512 << 20;

/// A module, and the means to work on its device.
pub struct Context<'a> {
    pub driver: &'a client::Device,
    pub module: &'a client::Module,
    pub facts: &'a DeviceFacts,
    pub number: usize,
    pub devices: usize,
    pub queue: &'a mut WorkQueue,
    pub allocator: &'a mut Allocator,
    /// Lives as long as the module.
    pub memory: &'a mut Vec<Storage>,
}

impl Context<'_> {
    fn allocate(&mut self, size: usize) -> Result<DeviceMemory> {
        let storage = self.allocator.allocate(Shape::of_size(size))?;
        let memory = storage.memory();
        self.memory.push(storage);
        Ok(memory)
    }

    /// Null if there are no values.
    fn upload<T>(&mut self, values: &[T]) -> Result<Address> {
        if values.is_empty() {
            return Ok(0);
        }
        let memory = self.allocate(size_of_val(values))?;
        self.queue.write(memory, values).map(|()| memory.start.0)
    }

    /// Does nothing if the image has no such variable.
    fn set<T>(&mut self, name: &CStr, value: T) -> Result<()> {
        let Some(global) = DeviceMemory::variable(self.module, name)? else { return Ok(()) };
        let (found, expected) = (global.size(), size_of::<T>());
        ensure!(found >= expected, "{name:?} has {found} bytes, where {expected} were expected");
        self.queue.write(global, &[value])
    }
}

impl GpuImage {
    /// `indirect` pairs each indirect function's host address with its device address.
    pub fn start(&self, context: &mut Context, mut indirect: Vec<[Address; 2]>) -> Result<()> {
        sort::by_numbers(&mut indirect, |&pair| pair);
        let facts = context.facts;
        let warps_per_unit = facts.max_threads_per_unit / facts.warp_size.max(1);
        let environment = DeviceEnvironment {
            debug: CONFIG.gpu.runtime_debug,
            devices: context.devices as u32,
            number: context.number as u32,
            dynamic_shared_bytes: CONFIG.gpu.least_shared_bytes,
            clock_frequency: facts.clock_frequency,
            indirect_table: context.upload(&indirect)?,
            indirect_count: indirect.len(),
            resident_warps: u64::from(facts.compute_units) * u64::from(warps_per_unit),
        };
        context.set(release::DEVICE_ENVIRONMENT, environment)?;
        if self.vendor == Vendor::Amd {
            give_heap(context).context("cannot set up the device heap")?;
        }
        self.constructors.run(context).context("a device constructor failed")
    }

    pub fn has_destructors(&self) -> bool {
        self.destructors.present
    }

    pub fn stop(&self, context: &mut Context) -> Result<()> {
        self.destructors.run(context).context("a device destructor failed")
    }
}

/// Does nothing for an image whose `malloc` asks the host for each block.
fn give_heap(context: &mut Context) -> Result<()> {
    let Some(pool) = context.module.global(HEAP)? else { return Ok(()) };
    let size = match CONFIG.device_options.heap_size {
        // Every image asks for a heap, used or not, and they must not fill a small GPU.
        0 => DEFAULT_HEAP_SIZE.min(context.driver.available_memory()? / 8).max(1),
        size => size,
    };
    let heap = context.allocate(size)?.start.0;
    context.set(HEAP, release::heap_words(pool.address, heap, size))?;
    context.set(HEAP_TRACKER.0, HEAP_TRACKER.1)
}

/// An image's constructors or its destructors, and the kernel that calls them.
pub struct Routines {
    /// `init` or `fini`.
    stem: &'static str,
    kernel: String,
    present: bool,
    /// NVIDIA's linker builds no array of them, so the host does: priorities and symbols.
    object_prefix: String,
    objects: Vec<(u32, String)>,
}

impl Routines {
    pub(super) fn new(vendor: Vendor, stem: &'static str) -> Self {
        let kernel = match vendor {
            Vendor::Nvidia => format!("nvptx$device${stem}"),
            Vendor::Amd => format!("amdgcn.device.{stem}"),
        };
        Self {
            stem,
            kernel,
            present: false,
            object_prefix: format!("__{stem}_array_object_"),
            objects: Vec::new(),
        }
    }

    pub(super) fn notice(&mut self, symbol: &str) {
        self.present |= symbol.strip_suffix(".kd").unwrap_or(symbol) == self.kernel;
        if let Some(rest) = symbol.strip_prefix(&self.object_prefix)
            && let Some(priority) = rest.rsplit('_').next().and_then(|digits| digits.parse().ok())
        {
            let position = self.objects.partition_point(|&(earlier, _)| earlier <= priority);
            self.objects.insert(position, (priority, symbol.into()));
        }
    }

    fn run(&self, context: &mut Context) -> Result<()> {
        if !self.present {
            return Ok(());
        }
        if !self.objects.is_empty() {
            self.build_array(context)?;
        }
        let kernel = context.module.kernel(&CString::new(&*self.kernel)?)?;
        let kernel = kernel.with_context(|| format!("the image has no kernel {}", self.kernel))?;
        let launch = Launch {
            blocks: [1; 3],
            threads: [1; 3],
            dynamic_shared_bytes: CONFIG.gpu.least_shared_bytes,
            arguments: Default::default(),
            argument_bytes: 0,
        };
        // SAFETY: the kernel takes no arguments, and `context` holds its module.
        unsafe { context.queue.launch(&kernel, &launch) }?;
        context.queue.finish()
    }

    fn build_array(&self, context: &mut Context) -> Result<()> {
        let mut functions = Vec::new();
        for (_, symbol) in &self.objects {
            let object = DeviceMemory::variable(context.module, &CString::new(&**symbol)?)?;
            let object = object.with_context(|| format!("the image has no {symbol}"))?;
            functions.push(context.queue.read_pointer(object)?);
        }
        let start = context.upload(&functions)?;
        let bound = |which| CString::new(format!("__{}_array_{which}", self.stem));
        context.set(&bound("start")?, start)?;
        context.set(&bound("end")?, start + size_of_val(&*functions))
    }
}
