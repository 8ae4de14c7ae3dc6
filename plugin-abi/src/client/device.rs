//! An open device and the objects that belong to it.

use std::ffi::CStr;

use crate::extension::{
    Interval, KernelsTable, NativeHandles, NativeHandlesTable, PagesTable, Parameter,
    PlacementTable, TimingTable, WaitsTable,
};
use crate::strict::{InspectorBox, MonitorBox, StrictTable};
use crate::table::{Handle, Object, Table};
use crate::threads::{ThreadMonitorBox, ThreadsTable};
use crate::{
    Address, DeviceFacts, Error, Global, KernelFacts, Launch, MemoryKind, Result, Transfer,
};

#[derive(Clone, Copy)]
pub struct Device {
    pub(super) table: &'static Table,
    pub(super) handle: Handle,
}

/// Calls a function on a device: one of the main table, or `Extension::function`. If the plugin lacks
/// the extension, the caller returns [`Error::unsupported`].
macro_rules! call {
    ($device:expr, $function:ident($($argument:expr),*)) => {
        call!($device, $device.table, $function($($argument),*))
    };
    ($device:expr, $extension:ident::$function:ident($($argument:expr),*)) => {
        call!($device, $device.table.require::<$extension>()?, $function($($argument),*))
    };
    ($device:expr, $table:expr, $function:ident($($argument:expr),*)) => {{
        let (function, device) = ($table.$function, $device.handle);
        // SAFETY: the handle came from this table's `open`, and each object passed beside it was
        // made by the same device. The callers of unsafe methods answer for addresses.
        unsafe { function(device, $($argument),*) }.into_result()
    }};
}

impl Device {
    pub fn facts(&self) -> Result<DeviceFacts> {
        call!(self, facts())
    }

    pub fn bind_thread(&self) -> Result<usize> {
        call!(self, bind_thread())
    }

    pub fn unbind_thread(&self, previous: usize) -> Result<()> {
        call!(self, unbind_thread(previous))
    }

    pub fn allocate(&self, kind: MemoryKind, size: usize) -> Result<Address> {
        call!(self, allocate(kind, size))
    }

    pub fn allocate_at(&self, address: Address, size: usize) -> Result<()> {
        call!(self, PlacementTable::allocate_at(address, size))
    }

    /// # Safety
    /// See [`crate::Device::free`].
    pub unsafe fn free(&self, kind: MemoryKind, address: Address, size: usize) -> Result<()> {
        call!(self, free(kind, address, size))
    }

    pub fn available_memory(&self) -> Result<usize> {
        call!(self, available_memory())
    }

    /// # Safety
    /// See [`crate::Device::pin`].
    pub unsafe fn pin(&self, host: Address, size: usize) -> Result<Address> {
        call!(self, pin(host, size))
    }

    /// # Safety
    /// See [`crate::Device::unpin`].
    pub unsafe fn unpin(&self, host: Address) -> Result<()> {
        call!(self, unpin(host))
    }

    pub fn is_pinned(&self, host: Address) -> Result<bool> {
        call!(self, is_pinned(host))
    }

    pub fn memory_calls_wait(&self) -> Result<bool> {
        match self.table.find::<WaitsTable>() {
            Some(_) => call!(self, WaitsTable::memory_calls_wait()),
            None => Ok(false),
        }
    }

    pub fn wait_for_all_work(&self) -> Result<()> {
        call!(self, WaitsTable::wait_for_all_work())
    }

    pub fn reaches(&self, address: Address) -> Result<bool> {
        call!(self, PagesTable::reaches(address))
    }

    /// # Safety
    /// See [`crate::Device::discard`].
    pub unsafe fn discard(&self, address: Address, size: usize) -> Result<()> {
        call!(self, PagesTable::discard(address, size))
    }

    pub fn create_queue(&self) -> Result<Queue> {
        call!(self, create_queue()).map(|object| Queue { device: *self, object })
    }

    pub fn create_event(&self) -> Result<Event> {
        call!(self, create_event()).map(|object| Event { device: *self, object })
    }

    pub fn load_module(&self, image: &[u8]) -> Result<Module> {
        call!(self, load_module(image.into())).map(|object| Module { device: *self, object })
    }

    pub fn attach_monitor(&self, number: usize, monitor: MonitorBox) -> Result<InspectorBox> {
        call!(self, StrictTable::attach_monitor(number, monitor))
    }

    pub fn attach_thread_monitor(&self, monitor: ThreadMonitorBox) -> Result<()> {
        call!(self, ThreadsTable::attach_thread_monitor(monitor))
    }

    /// An object of another device would be read as the wrong type, or in the wrong context.
    #[inline]
    fn own(&self, owner: &Device, object: &Object) -> Handle {
        assert!(self.handle == owner.handle, "the object belongs to another device");
        object.handle()
    }
}

pub struct Queue {
    device: Device,
    object: Object,
}

impl Queue {
    /// # Safety
    /// See [`crate::Device::copy`].
    #[inline]
    pub unsafe fn copy(&self, transfer: &Transfer) -> Result<()> {
        call!(self.device, copy(self.object.handle(), transfer))
    }

    /// # Safety
    /// See [`crate::Device::copy_from_peer`].
    pub unsafe fn copy_from_peer(
        &self,
        destination: Address,
        peer: &Device,
        source: Address,
        size: usize,
    ) -> Result<()> {
        if !std::ptr::eq(self.device.table, peer.table) {
            return Err(Error::unsupported("the devices belong to different plugins"));
        }
        let queue = self.object.handle();
        call!(self.device, copy_from_peer(queue, destination, peer.handle, source, size))
    }

    /// # Safety
    /// See [`crate::Device::fill`].
    pub unsafe fn fill(&self, start: Address, value: u8, size: usize) -> Result<()> {
        call!(self.device, fill(self.object.handle(), start, value, size))
    }

    /// # Safety
    /// See [`crate::Device::launch`]. The kernel's module is still loaded.
    #[inline(always)]
    pub unsafe fn launch(&self, kernel: &Kernel, launch: &Launch) -> Result<()> {
        let kernel = self.device.own(&kernel.device, &kernel.object);
        call!(self.device, launch(self.object.handle(), kernel, launch))
    }

    pub fn wait(&self) -> Result<()> {
        call!(self.device, wait(self.object.handle()))
    }

    pub fn poll(&self) -> Result<bool> {
        call!(self.device, poll(self.object.handle()))
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        let event = self.device.own(&event.device, &event.object);
        call!(self.device, record(self.object.handle(), event))
    }

    pub fn order_after(&self, event: &Event) -> Result<()> {
        let event = self.device.own(&event.device, &event.object);
        call!(self.device, order_after(self.object.handle(), event))
    }

    pub fn begin_timing(&self) -> Result<()> {
        call!(self.device, TimingTable::begin_timing(self.object.handle()))
    }

    pub fn end_timing(&self) -> Result<()> {
        call!(self.device, TimingTable::end_timing(self.object.handle()))
    }

    pub fn take_timing(&self) -> Result<Option<Interval>> {
        call!(self.device, TimingTable::take_timing(self.object.handle())).map(Option::from)
    }

    pub fn native_handles(&self) -> Result<NativeHandles> {
        call!(self.device, NativeHandlesTable::native_handles(self.object.handle()))
    }
}

pub struct Event {
    device: Device,
    object: Object,
}

impl Event {
    pub fn wait(&self) -> Result<()> {
        call!(self.device, wait_event(self.object.handle()))
    }
}

pub struct Module {
    device: Device,
    object: Object,
}

impl Module {
    pub fn start(&self) -> Result<()> {
        call!(self.device, start_module(self.object.handle()))
    }

    pub fn global(&self, name: &CStr) -> Result<Option<Global>> {
        let name = name.to_bytes_with_nul().into();
        call!(self.device, global(self.object.handle(), name)).map(Option::from)
    }

    /// The kernel must be dropped before the module.
    pub fn kernel(&self, name: &CStr) -> Result<Option<Kernel>> {
        let name = name.to_bytes_with_nul().into();
        let found = call!(self.device, kernel(self.object.handle(), name))?.into_option();
        Ok(found.map(|found| Kernel { device: self.device, object: found.0, facts: found.1 }))
    }
}

pub struct Kernel {
    device: Device,
    object: Object,
    facts: KernelFacts,
}

impl Kernel {
    pub fn facts(&self) -> &KernelFacts {
        &self.facts
    }

    pub fn static_shared_bytes(&self) -> Result<u32> {
        match self.device.table.find::<KernelsTable>() {
            Some(_) => call!(self.device, KernelsTable::static_shared_bytes(self.object.handle())),
            None => Ok(0),
        }
    }

    pub fn parameters(&self) -> Result<Vec<Parameter>> {
        call!(self.device, KernelsTable::parameters(self.object.handle())).map(Vec::from)
    }
}
