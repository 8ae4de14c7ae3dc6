//! The traits that a plugin implements.

use std::ffi::{CStr, OsString};

use crate::extension::{Interval, LaunchContract, NativeHandles, Parameter};
use crate::strict::{InspectorBox, MonitorBox};
use crate::threads::ThreadMonitorBox;
use crate::{
    Address, DeviceFacts, DeviceIdentity, DeviceOptions, Error, Global, KernelFacts, Launch,
    MemoryKind, Result, Transfer,
};

/// A loaded driver. It is never dropped, so nothing depends on the order of teardown.
///
/// The runtime holds no lock over [`Plugin::load`], [`Device::start_module`] and a module's drop.
/// Only those may use the dynamic loader (`dlopen`, `dlsym`, or waiting for a new thread):
/// elsewhere that can deadlock with a thread that offloads from inside `dlopen`.
pub trait Plugin: Sized + Send + Sync + 'static {
    type Device: Device;

    /// Lower case, and the same as in the file's name, `offload-plugin-NAME.so`.
    const NAME: &'static str;

    /// Its devices keep working in the child of a `fork`, though they are not `immediate` CPUs.
    const SURVIVES_FORK: bool = false;

    /// Whether `image` is for this kind of device; the error says why not. Only reads the bytes.
    fn accepts(image: &[u8]) -> Result<()>;

    /// Opens the driver's library and resolves its functions. Called only after an image was
    /// accepted. Threads that race each get an instance, and one of them is kept.
    ///
    /// A machine without the driver gives [`Error::unsupported`], which is not shown as a fault.
    fn load() -> Result<Self>;

    /// Starts the driver and lists its devices, whose positions are their indices. Called once.
    fn devices(&self) -> Result<Vec<DeviceIdentity>>;

    /// How well device `index` suits an accepted image: of several, the highest is loaded.
    /// The error says why it cannot run. Calls no driver function that waits or loads.
    fn rank(&self, index: u32, image: &[u8]) -> Result<u32>;

    /// Initialises a device, at its first use. Called once for each device.
    fn open(&'static self, index: u32, options: &DeviceOptions) -> Result<Self::Device>;

    /// How the kernels of an accepted image are launched on a GPU. Only reads the bytes.
    fn launch_contract(image: &[u8]) -> LaunchContract {
        LaunchContract::usual_for(image)
    }

    /// A command that turns bitcode into this plugin's images, where clang alone cannot. The runtime
    /// adds `--clang CLANG INPUT -o OUTPUT` to these words, runs them and caches the result.
    fn bitcode_translator(&self) -> Option<Vec<OsString>> {
        None
    }
}

/// An open device. It is never dropped, and any number of threads use it at once.
///
/// Unless the device is [immediate](DeviceFacts::immediate), every call after `facts`, and every
/// drop of a queue, event, module or kernel, happens between `bind_thread` and `unbind_thread`.
///
/// Calls that take a queue may return before the work is done. Work on one queue runs in order.
/// One thread at a time uses a queue, except that any thread may `record` on it at any time.
pub trait Device: Sized + Send + Sync + 'static {
    type Queue: Send + Sync;
    type Event: Send + Sync;
    /// A loaded image. Dropped after its kernels, when none of them is running.
    type Module: Send + Sync;
    type Kernel: Send + Sync;

    fn facts(&self) -> DeviceFacts;

    /// Makes this the calling thread's current device. The result is passed to `unbind_thread`.
    fn bind_thread(&self) -> Result<usize> {
        Ok(0)
    }

    /// Gives the thread back what it had before the matching `bind_thread`.
    fn unbind_thread(&self, _previous: usize) -> Result<()> {
        Ok(())
    }

    /// Allocates `size` bytes (never zero), aligned to [`crate::ALLOCATION_ALIGNMENT`]. The runtime
    /// pools memory, so this need not be fast. Exhaustion gives [`Error::out_of_memory`].
    fn allocate(&self, kind: MemoryKind, size: usize) -> Result<Address>;

    /// # Safety
    /// The arguments are those of a live allocation that no queued work uses.
    unsafe fn free(&self, kind: MemoryKind, address: Address, size: usize) -> Result<()>;

    /// Bytes of device memory that nobody has allocated.
    fn available_memory(&self) -> Result<usize>;

    /// Pins host memory and returns the address at which the device reaches it.
    ///
    /// # Safety
    /// The range is valid until it is unpinned, and overlaps no other pinned range.
    unsafe fn pin(&self, host: Address, size: usize) -> Result<Address>;

    /// # Safety
    /// `host` starts a pinned range that no queued work uses.
    unsafe fn unpin(&self, host: Address) -> Result<()>;

    /// Whether the driver knows the memory at `host` as pinned or its own, whoever made it so. The
    /// runtime then does not stage a large copy.
    fn is_pinned(&self, _host: Address) -> Result<bool> {
        Ok(false)
    }

    fn create_queue(&'static self) -> Result<Self::Queue>;

    /// Queues a copy. The host side may be ordinary, pageable memory.
    ///
    /// # Safety
    /// Both sides are valid, and stay so until the queue has been waited for.
    unsafe fn copy(&self, queue: &Self::Queue, transfer: &Transfer) -> Result<()>;

    /// Queues a copy to this device from another of the same plugin. After
    /// [`Error::unsupported`] the runtime copies through the host.
    ///
    /// # Safety
    /// As for `copy`.
    unsafe fn copy_from_peer(
        &self,
        _queue: &Self::Queue,
        _destination: Address,
        _peer: &Self,
        _source: Address,
        _size: usize,
    ) -> Result<()> {
        Err(Error::unsupported("no direct copies between devices"))
    }

    /// Queues setting `size` bytes of device memory to `value`.
    ///
    /// # Safety
    /// As for `copy`.
    unsafe fn fill(
        &self,
        queue: &Self::Queue,
        start: Address,
        value: u8,
        size: usize,
    ) -> Result<()>;

    /// Queues a kernel. The arguments are read before this returns.
    ///
    /// # Safety
    /// The arguments are those that the kernel expects.
    unsafe fn launch(
        &self,
        queue: &Self::Queue,
        kernel: &Self::Kernel,
        launch: &Launch,
    ) -> Result<()>;

    /// Returns when the queue is empty, with the error of any work that failed.
    fn wait(&self, queue: &Self::Queue) -> Result<()>;

    /// Whether the queue is empty now.
    fn poll(&self, queue: &Self::Queue) -> Result<bool>;

    fn create_event(&'static self) -> Result<Self::Event>;

    /// Makes `event` stand for the work now on `queue`. Earlier waits for it are not affected.
    fn record(&self, queue: &Self::Queue, event: &Self::Event) -> Result<()>;

    /// Makes later work on `queue` wait for `event`, without blocking the caller.
    fn order_after(&self, queue: &Self::Queue, event: &Self::Event) -> Result<()>;

    /// Returns when the work that `event` stands for is done.
    fn wait_event(&self, event: &Self::Event) -> Result<()>;

    /// Copies an image to the device. The module has its own variables, and outlives the bytes.
    fn load_module(&'static self, image: &[u8]) -> Result<Self::Module>;

    /// Finishes loading, where that needs the dynamic loader. It may be called again, from several
    /// threads at once, and from the module's own constructors; the module still starts once.
    fn start_module(&self, _module: &Self::Module) -> Result<()> {
        Ok(())
    }

    /// Finds a variable of a started module.
    fn global(&self, module: &Self::Module, name: &CStr) -> Result<Option<Global>>;

    /// Finds a kernel of a started module, by the name that its source gives it.
    fn kernel(
        &'static self,
        module: &Self::Module,
        name: &CStr,
    ) -> Result<Option<(Self::Kernel, KernelFacts)>>;

    /// How much of a block's shared memory the kernel's own variables take.
    fn static_shared_bytes(&self, _kernel: &Self::Kernel) -> u32 {
        0
    }

    /// The parameters that the kernel's source declares, in order.
    fn parameters(&self, _kernel: &Self::Kernel) -> Result<Vec<Parameter>> {
        Err(Error::unsupported("the plugin does not list a kernel's parameters"))
    }

    /// The driver's own handles, for programs that call it or its libraries directly.
    fn native_handles(&self, _queue: &Self::Queue) -> Result<NativeHandles> {
        Err(Error::unsupported("no native handles"))
    }

    /// Allocates device memory at exactly this address, for the rest of the process, so that a
    /// recorded kernel finds its data where it was. It fails if any of the range is in use.
    /// [`crate::extension::GPU_PLACEMENT_UNIT`] says how the range is aligned.
    fn allocate_at(&self, _address: Address, _size: usize) -> Result<()> {
        Err(Error::unsupported("the plugin cannot choose addresses"))
    }

    /// Whether the driver's memory calls wait for the whole device, as CUDA's do: `free` returns only
    /// when the work on every queue is done, other code's too, and `allocate` may wait for running
    /// kernels. The runtime then keeps such calls away from kernels that could be waiting for it.
    fn memory_calls_wait(&self) -> bool {
        false
    }

    /// Waits as `free` does. Called only if `memory_calls_wait`, before the runtime reuses memory
    /// that the program may have given to other code, and never from a thread of its own.
    fn wait_for_all_work(&self) -> Result<()> {
        Err(Error::unsupported("the plugin cannot wait for the whole device"))
    }

    /// Whether kernels can use this very address, though they do not reach all host memory. A
    /// device that answers must make a kernel fail if it touches memory out of its reach.
    fn reaches(&self, _address: Address) -> Result<bool> {
        Err(Error::unsupported("the plugin cannot tell what kernels reach"))
    }

    /// Lets the system have the whole pages in a range until they are next written.
    ///
    /// # Safety
    /// The range lies in one live allocation, and its contents are no longer needed.
    unsafe fn discard(&self, _address: Address, _size: usize) -> Result<()> {
        Err(Error::unsupported("the plugin cannot give up part of an allocation"))
    }

    /// Starts to time the copies, fills and kernels that are queued from now until `end_timing`.
    /// Timings do not nest, and none of the three calls waits for the device.
    fn begin_timing(&self, _queue: &Self::Queue) -> Result<()> {
        Err(Error::unsupported("the plugin does not time its work"))
    }

    /// Follows each `begin_timing` that succeeded. If this fails, the timing is forgotten.
    fn end_timing(&self, _queue: &Self::Queue) -> Result<()> {
        Err(Error::unsupported("the plugin does not time its work"))
    }

    /// Removes the queue's oldest timing, unless its work is unfinished, and says when that work ran.
    /// An error removes it too. All queues of a device use one clock, whose zero may be anywhere.
    /// Like `record`, it may be called by any thread at any time.
    fn take_timing(&self, _queue: &Self::Queue) -> Result<Option<Interval>> {
        Err(Error::unsupported("the plugin does not time its work"))
    }

    /// Only for a [strict](crate::strict) device, before its first use. Both sides call it `number`.
    fn attach_monitor(&'static self, _number: usize, _monitor: MonitorBox) -> Result<InspectorBox> {
        Err(Error::unsupported("not a strict device"))
    }

    /// Follows `attach_monitor`, for a strict device that [checks its threads](crate::threads).
    fn attach_thread_monitor(&self, _monitor: ThreadMonitorBox) -> Result<()> {
        Err(Error::unsupported("the device does not check its threads"))
    }
}
