//! One GPU and its primary context.

use std::ffi::CStr;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::CUlimit::{CU_LIMIT_MALLOC_HEAP_SIZE, CU_LIMIT_STACK_SIZE};
use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{CUctx_st, CUdevice};
use plugin_abi::extension::{Interval, NativeHandles, Parameter};
use plugin_abi::{
    Address, Device, DeviceFacts, DeviceOptions, Error, Global, KernelFacts, Launch, MemoryKind,
    Result, Transfer,
};

use crate::driver::{Driver, Handle, output, unless};
use crate::module::{Kernel, Module};
use crate::stream::{Event, Stream};
use crate::timing::Clock;
use crate::{CudaPlugin, memory, placement};

/// Device code reads `%globaltimer`, which counts nanoseconds.
const CLOCK_FREQUENCY: u64 = 1_000_000_000;

pub struct CudaDevice {
    plugin: &'static CudaPlugin,
    gpu: CUdevice,
    context: Handle<CUctx_st>,
    facts: DeviceFacts,
    /// The GPUs for which direct access has been tried.
    peers: Mutex<Vec<CUdevice>>,
    clock: Clock,
}

impl CudaDevice {
    pub fn open(
        plugin: &'static CudaPlugin,
        gpu: CUdevice,
        options: &DeviceOptions,
    ) -> Result<Self> {
        let facts = read_facts(plugin, gpu)?;
        // SAFETY: the output is a pointer.
        let context =
            unsafe { output(|context| plugin.driver.cuDevicePrimaryCtxRetain(context, gpu)) }?;
        let (peers, clock) = Default::default();
        let device = Self { plugin, gpu, context: Handle(context), facts, peers, clock };
        let previous = device.bind_thread()?;
        let limits = device.set_limits(options);
        device.unbind_thread(previous).and(limits).map(|()| device)
    }

    #[inline]
    fn driver(&self) -> &'static Driver {
        &self.plugin.driver
    }

    fn set_limits(&self, options: &DeviceOptions) -> Result<()> {
        let limits = [
            ("stack", CU_LIMIT_STACK_SIZE, options.stack_size),
            ("heap", CU_LIMIT_MALLOC_HEAP_SIZE, options.heap_size),
        ];
        for (name, limit, bytes) in limits.into_iter().filter(|&(_, _, bytes)| bytes > 0) {
            // SAFETY: takes no pointer.
            unsafe { self.driver().cuCtxSetLimit(limit, bytes) }.map_err(|failure| {
                let cause = Error::from(failure);
                Error::failed(format_args!("cannot set the {name} size to {bytes} bytes: {cause}"))
            })?;
        }
        Ok(())
    }

    /// Only for speed: without direct access the driver copies through the host.
    fn connect(&self, peer: &Self) -> Result<()> {
        let mut peers = self.peers.lock().unwrap_or_else(PoisonError::into_inner);
        if peers.contains(&peer.gpu) {
            return Ok(());
        }
        let harmless = [
            CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED,
            CUDA_ERROR_PEER_ACCESS_UNSUPPORTED,
            CUDA_ERROR_TOO_MANY_PEERS,
            CUDA_ERROR_OUT_OF_MEMORY,
        ];
        // SAFETY: the output is an integer, and the peer's context is live.
        unsafe {
            if output(|can| self.driver().cuDeviceCanAccessPeer(can, self.gpu, peer.gpu))? != 0 {
                unless(&harmless, self.driver().cuCtxEnablePeerAccess(peer.context.0, 0))?;
            }
        }
        peers.push(peer.gpu);
        Ok(())
    }
}

fn read_facts(plugin: &CudaPlugin, gpu: CUdevice) -> Result<DeviceFacts> {
    let attribute = |attribute| plugin.attribute(gpu, attribute);
    Ok(DeviceFacts {
        immediate: false,
        reaches_host_memory: attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)? != 0,
        prefers_host_memory: false,
        // SAFETY: the output is an integer.
        total_memory: unsafe { output(|bytes| plugin.driver.cuDeviceTotalMem_v2(bytes, gpu)) }?,
        warp_size: attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
        compute_units: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        max_threads_per_unit: attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
        max_threads_per_block: attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        max_blocks: [
            attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
            attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
            attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
        ],
        max_shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        clock_frequency: CLOCK_FREQUENCY,
    })
}

impl Device for CudaDevice {
    type Queue = Stream;
    type Event = Event;
    type Module = Module;
    type Kernel = Kernel;

    fn facts(&self) -> DeviceFacts {
        self.facts
    }

    /// Returns the context to restore, or zero. A thread that had none keeps this one, so that its
    /// next construct makes a single call here.
    #[inline]
    fn bind_thread(&self) -> Result<usize> {
        // SAFETY: the output is a pointer.
        let current = unsafe { output(|context| self.driver().cuCtxGetCurrent(context)) };
        // Once the driver has shut down, a destructor may still release memory, which needs no call.
        let current = unless(&[CUDA_ERROR_DEINITIALIZED], current)?;
        let Some(current) = current.filter(|&current| current != self.context.0) else {
            return Ok(0);
        };
        // SAFETY: the context is retained for good.
        unsafe { self.driver().cuCtxSetCurrent(self.context.0) }?;
        Ok(current as usize)
    }

    #[inline]
    fn unbind_thread(&self, previous: usize) -> Result<()> {
        if previous != 0 {
            // SAFETY: the context was this thread's current one a moment ago.
            unsafe { self.driver().cuCtxSetCurrent(previous as _) }?;
        }
        Ok(())
    }

    fn allocate(&self, kind: MemoryKind, size: usize) -> Result<Address> {
        memory::allocate(self.driver(), kind, size)
    }

    fn allocate_at(&self, address: Address, size: usize) -> Result<()> {
        placement::allocate_at(self.driver(), self.gpu, address, size)
    }

    unsafe fn free(&self, kind: MemoryKind, address: Address, _size: usize) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { memory::free(self.driver(), kind, address) }
    }

    fn available_memory(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both outputs are integers.
        let ask = || unsafe { self.driver().cuMemGetInfo_v2(&mut free, &mut total) };
        let outcome = self.driver().beside_captures(ask);
        Ok(unless(&[CUDA_ERROR_DEINITIALIZED], outcome)?.map_or(0, |()| free))
    }

    fn memory_calls_wait(&self) -> bool {
        true
    }

    fn wait_for_all_work(&self) -> Result<()> {
        // SAFETY: takes no pointer.
        let outcome = unsafe { self.driver().cuCtxSynchronize() };
        Ok(unless(&[CUDA_ERROR_DEINITIALIZED], outcome).map(drop)?)
    }

    fn reaches(&self, address: Address) -> Result<bool> {
        memory::is_pinned(self.driver(), address)
    }

    unsafe fn pin(&self, host: Address, size: usize) -> Result<Address> {
        // SAFETY: the trait's contract.
        unsafe { self.plugin.pinned.pin(self.driver(), host, size) }
    }

    unsafe fn unpin(&self, host: Address) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { self.plugin.pinned.unpin(self.driver(), host) }
    }

    fn is_pinned(&self, host: Address) -> Result<bool> {
        memory::is_pinned(self.driver(), host)
    }

    fn create_queue(&'static self) -> Result<Stream> {
        Stream::new(self.driver())
    }

    #[inline]
    unsafe fn copy(&self, queue: &Stream, transfer: &Transfer) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { memory::copy(self.driver(), queue, transfer) }
    }

    unsafe fn copy_from_peer(
        &self,
        queue: &Stream,
        destination: Address,
        peer: &Self,
        source: Address,
        size: usize,
    ) -> Result<()> {
        self.connect(peer)?;
        let (here, there) = (self.context.0, peer.context.0);
        // SAFETY: the trait's contract.
        Ok(unsafe {
            self.driver().cuMemcpyPeerAsync(
                destination as _,
                here,
                source as _,
                there,
                size,
                queue.raw(),
            )
        }?)
    }

    unsafe fn fill(&self, queue: &Stream, start: Address, value: u8, size: usize) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.driver().cuMemsetD8Async(start as _, value, size, queue.raw()) }?)
    }

    #[inline]
    unsafe fn launch(&self, queue: &Stream, kernel: &Kernel, launch: &Launch) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { kernel.launch(queue, launch) }
    }

    fn wait(&self, queue: &Stream) -> Result<()> {
        queue.wait()
    }

    fn poll(&self, queue: &Stream) -> Result<bool> {
        queue.is_idle()
    }

    fn create_event(&'static self) -> Result<Event> {
        Event::new(self.driver())
    }

    fn record(&self, queue: &Stream, event: &Event) -> Result<()> {
        queue.record(event)
    }

    fn order_after(&self, queue: &Stream, event: &Event) -> Result<()> {
        queue.order_after(event)
    }

    fn wait_event(&self, event: &Event) -> Result<()> {
        event.wait()
    }

    fn begin_timing(&self, queue: &Stream) -> Result<()> {
        queue.timings().begin(self.driver(), queue)
    }

    fn end_timing(&self, queue: &Stream) -> Result<()> {
        queue.timings().end(self.driver(), queue)
    }

    fn take_timing(&self, queue: &Stream) -> Result<Option<Interval>> {
        queue.timings().take(&self.clock)
    }

    fn load_module(&'static self, image: &[u8]) -> Result<Module> {
        Module::load(self.driver(), image)
    }

    fn global(&self, module: &Module, name: &CStr) -> Result<Option<Global>> {
        module.global(name)
    }

    fn kernel(
        &'static self,
        module: &Module,
        name: &CStr,
    ) -> Result<Option<(Kernel, KernelFacts)>> {
        module.kernel(name, self.facts.max_shared_bytes)
    }

    fn static_shared_bytes(&self, kernel: &Kernel) -> u32 {
        kernel.static_bytes
    }

    fn parameters(&self, kernel: &Kernel) -> Result<Vec<Parameter>> {
        kernel.parameters()
    }

    fn native_handles(&self, queue: &Stream) -> Result<NativeHandles> {
        Ok(NativeHandles {
            api: "cuda_driver".into(),
            vendor: "nvidia".into(),
            device: self.gpu as Address,
            context: self.context.0 as Address,
            queue: queue.raw() as Address,
        })
    }
}
