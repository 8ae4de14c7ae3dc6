//! An open GPU: the plugin interface in terms of the other modules.

use std::ffi::CStr;

use hsa_sys::hsa_agent_t;
use plugin_abi::extension::{Interval, NativeHandles, Parameter};
use plugin_abi::{
    Address, Device, DeviceFacts, DeviceOptions, Global, KernelFacts, Launch, MemoryKind, Result,
    Transfer,
};

use crate::hsa::{Hsa, attribute};
use crate::kernel::Kernel;
use crate::leak;
use crate::memory::Memory;
use crate::module::Module;
use crate::operation::Operations;
use crate::ring::Rings;
use crate::stream::{Event, Stream};
use crate::timing::Timings;
use crate::topology::{Gpu, Pools};

pub struct AmdDevice {
    pub hsa: &'static Hsa,
    pub agent: hsa_agent_t,
    pub memory: Memory,
    operations: &'static Operations,
    rings: &'static Rings,
    facts: DeviceFacts,
    /// As the user asked; zero for the default.
    stack_size: usize,
}

impl AmdDevice {
    pub fn open(
        operations: &'static Operations,
        gpu: &Gpu,
        pools: Pools,
        options: &DeviceOptions,
    ) -> Result<Self> {
        let hsa = operations.hsa;
        Ok(Self {
            hsa,
            agent: gpu.agent,
            operations,
            rings: leak(Rings::new(operations, gpu.agent)?),
            facts: gpu.facts(hsa, &pools)?,
            memory: Memory::new(hsa, pools),
            stack_size: options.stack_size,
        })
    }
}

impl Device for AmdDevice {
    type Queue = Stream;
    type Event = Event;
    type Module = Module;
    type Kernel = Kernel;

    fn facts(&self) -> DeviceFacts {
        self.facts
    }

    fn allocate(&self, kind: MemoryKind, size: usize) -> Result<Address> {
        self.memory.allocate(kind, size)
    }

    fn allocate_at(&self, address: Address, size: usize) -> Result<()> {
        crate::placement::allocate_at(self.hsa, &self.memory.coarse, address, size)
    }

    unsafe fn free(&self, kind: MemoryKind, address: Address, _size: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.memory.free(kind, address) }
    }

    fn available_memory(&self) -> Result<usize> {
        // Older kernel drivers cannot say, and then only this plugin's use is known.
        let reported = self.hsa.agent_info(self.agent, attribute::AVAILABLE_MEMORY);
        Ok(reported.map_or_else(|_| self.memory.unallocated(), |bytes| bytes as usize))
    }

    fn reaches(&self, address: Address) -> Result<bool> {
        self.memory.is_gpu_address(address)
    }

    unsafe fn pin(&self, host: Address, size: usize) -> Result<Address> {
        // SAFETY: the caller's promise.
        unsafe { self.memory.pin(host, size) }
    }

    unsafe fn unpin(&self, host: Address) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.memory.unpin(host) }
    }

    fn is_pinned(&self, host: Address) -> Result<bool> {
        Ok(self.memory.pinned_address(host, 1).is_some())
    }

    fn create_queue(&'static self) -> Result<Stream> {
        Ok(Stream::new(self.operations, self.rings, self.agent))
    }

    unsafe fn copy(&self, queue: &Stream, transfer: &Transfer) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(queue, transfer) }
    }

    unsafe fn copy_from_peer(
        &self,
        queue: &Stream,
        destination: Address,
        peer: &Self,
        source: Address,
        size: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer_from_peer(queue, destination, peer, source, size) }
    }

    unsafe fn fill(&self, queue: &Stream, start: Address, value: u8, size: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.set_bytes(queue, start, value, size) }
    }

    unsafe fn launch(&self, queue: &Stream, kernel: &Kernel, launch: &Launch) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { kernel.launch(queue, self.memory.arguments, self.facts.max_shared_bytes, launch) }
    }

    fn wait(&self, queue: &Stream) -> Result<()> {
        queue.wait()
    }

    fn poll(&self, queue: &Stream) -> Result<bool> {
        queue.poll()
    }

    fn create_event(&'static self) -> Result<Event> {
        Ok(Event::default())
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
        self.rings.turn_timing_on().map(|()| queue.with_timings(Timings::begin))
    }

    fn end_timing(&self, queue: &Stream) -> Result<()> {
        queue.with_timings(Timings::end);
        Ok(())
    }

    fn take_timing(&self, queue: &Stream) -> Result<Option<Interval>> {
        queue.with_timings(Timings::take)
    }

    fn load_module(&'static self, image: &[u8]) -> Result<Module> {
        Module::load(self.hsa, self.agent, image)
    }

    fn global(&self, module: &Module, name: &CStr) -> Result<Option<Global>> {
        module.variable(name)
    }

    fn kernel(
        &'static self,
        module: &Module,
        name: &CStr,
    ) -> Result<Option<(Kernel, KernelFacts)>> {
        let name = name.to_string_lossy();
        let Some((metadata, descriptor)) = module.kernel(&name)? else {
            return Ok(None);
        };
        let facts = KernelFacts {
            max_threads_per_block: metadata
                .max_workgroup_size
                .min(self.facts.max_threads_per_block),
            warp_size: metadata.wavefront_size,
        };
        Ok(Some((Kernel::new(&name, metadata, descriptor, self.stack_size)?, facts)))
    }

    fn static_shared_bytes(&self, kernel: &Kernel) -> u32 {
        kernel.group_size
    }

    fn parameters(&self, kernel: &Kernel) -> Result<Vec<Parameter>> {
        Ok(kernel.parameters.clone())
    }

    fn native_handles(&self, queue: &Stream) -> Result<NativeHandles> {
        Ok(NativeHandles {
            api: "hsa".into(),
            vendor: "amd".into(),
            device: self.agent.handle as Address,
            context: 0,
            queue: queue.expose()?,
        })
    }
}
