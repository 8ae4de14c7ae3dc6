//! Derives the vtable from a plugin's traits, and stops panics at the boundary.

use std::any::Any;
use std::ffi::CStr;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use abi_stable::library::LibHeader;
use abi_stable::library::{CheckTypeLayout, RootModuleResult};
use abi_stable::prefix_type::{PrefixRefTrait, PrefixTypeTrait};
use abi_stable::std_types::{ROk, ROption, RSlice, RStr, RVec, Tuple2};

use crate::extension::*;
use crate::strict::{InspectorBox, MonitorBox, StrictTable};
use crate::table::{Handle, Object, Outcome, Root, RootRef, Table};
use crate::threads::{ThreadMonitorBox, ThreadsTable};
use crate::{
    Address, Device, DeviceFacts, DeviceIdentity, DeviceOptions, Error, ErrorKind, Global,
    KernelFacts, Launch, MemoryKind, Plugin, Result, Transfer,
};

/// A hash of the files that define the vtable and every type in it.
pub const SOURCE: u64 = xxhash_rust::const_xxh3::xxh3_64(
    concat!(
        include_str!("table.rs"),
        include_str!("types.rs"),
        include_str!("object.rs"),
        include_str!("error.rs")
    )
    .as_bytes(),
);

/// Makes a `cdylib` crate a plugin: `export_plugin!(MyPlugin);`
#[macro_export]
macro_rules! export_plugin {
    ($plugin:ty) => {
        #[unsafe(no_mangle)]
        pub static OFFLOAD_PLUGIN_ABI_VERSION: u32 = $crate::ABI_VERSION;
        #[unsafe(no_mangle)]
        pub static OFFLOAD_PLUGIN: $crate::export::LibHeader = $crate::export::header::<$plugin>();
        #[unsafe(no_mangle)]
        pub static OFFLOAD_PLUGIN_SOURCE: u64 = $crate::export::SOURCE;
        $crate::keep_thread_locals_from_loader!();
    };
}

/// Makes every `thread_local!` in this library safe to use while another thread is in `dlopen`.
///
/// Rust's standard library gives a thread-local's destructor to glibc, which takes the dynamic
/// loader's lock. Where glibc's function is missing it uses a pthread key, which takes none. A weak
/// symbol that is hidden is missing, for the library's dependencies too.
#[doc(hidden)]
#[macro_export]
macro_rules! keep_thread_locals_from_loader {
    () => {
        ::core::arch::global_asm!(
            ".weak __cxa_thread_atexit_impl",
            ".hidden __cxa_thread_atexit_impl"
        );
    };
}

pub const fn header<P: Plugin>() -> LibHeader {
    extern "C" fn root<P: Plugin>() -> RootModuleResult {
        let root: RootRef = Root { table: table::<P>() }.leak_into_prefix();
        // SAFETY: the loader casts it back to `RootRef`, after checking the layout.
        ROk(unsafe { root.to_prefix_ref().cast() })
    }
    // SAFETY: the constructor returns the module type that is named here.
    unsafe { LibHeader::from_constructor::<RootRef>(root::<P>, CheckTypeLayout::Yes) }
}

pub(crate) fn table<P: Plugin>() -> &'static Table {
    &Exported::<P>::TABLE
}

#[inline]
fn barrier<T>(call: impl FnOnce() -> Result<T>) -> Outcome<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| Err(panicked(&*panic))).into()
}

#[cold]
fn panicked(panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::new(ErrorKind::PANICKED, format_args!("the plugin panicked: {text}"))
}

fn symbol(name: RSlice<'_, u8>) -> Result<&CStr> {
    CStr::from_bytes_with_nul(name.as_slice()).map_err(Error::failed)
}

struct Exported<P>(PhantomData<P>);

/// Defines table functions that turn their first handle back into `$this` and run behind the
/// barrier.
macro_rules! forward {
    ($this:ident: $type:ty; $(fn $name:ident($($arg:ident: $arg_type:ty),*) -> $out:ty = $body:expr;)*) => {$(
        unsafe extern "C" fn $name(this: Handle, $($arg: $arg_type),*) -> Outcome<$out> {
            // SAFETY: the client passes only live handles that this table made, each in its own
            // position, and its callers keep the contract of the trait's unsafe methods.
            barrier(|| unsafe {
                let $this: &'static $type = this.get();
                $body
            })
        }
    )*};
}

impl<P: Plugin> Exported<P> {
    const TABLE: Table = Table {
        name: RStr::from_str(P::NAME),
        extension: Self::extension,
        accepts: Self::accepts,
        load: Self::load,
        devices: Self::devices,
        rank: Self::rank,
        open: Self::open,
        facts: Self::facts,
        bind_thread: Self::bind_thread,
        unbind_thread: Self::unbind_thread,
        allocate: Self::allocate,
        free: Self::free,
        available_memory: Self::available_memory,
        pin: Self::pin,
        unpin: Self::unpin,
        is_pinned: Self::is_pinned,
        create_queue: Self::create_queue,
        copy: Self::copy,
        copy_from_peer: Self::copy_from_peer,
        fill: Self::fill,
        launch: Self::launch,
        wait: Self::wait,
        poll: Self::poll,
        create_event: Self::create_event,
        record: Self::record,
        order_after: Self::order_after,
        wait_event: Self::wait_event,
        load_module: Self::load_module,
        start_module: Self::start_module,
        global: Self::global,
        kernel: Self::kernel,
    };

    const NATIVE: &'static NativeHandlesTable =
        &NativeHandlesTable { native_handles: Self::native_handles };

    const PLACED: &'static PlacementTable = &PlacementTable { allocate_at: Self::allocate_at };
    const STRICT: &'static StrictTable = &StrictTable { attach_monitor: Self::attach_monitor };
    const IMAGES: &'static ImagesTable = &ImagesTable {
        launch_contract: Self::launch_contract,
        bitcode_translator: Self::bitcode_translator,
    };
    const KERNELS: &'static KernelsTable = &KernelsTable {
        static_shared_bytes: Self::static_shared_bytes,
        parameters: Self::parameters,
    };
    const WAITS: &'static WaitsTable = &WaitsTable {
        memory_calls_wait: Self::memory_calls_wait,
        wait_for_all_work: Self::wait_for_all_work,
    };
    const PAGES: &'static PagesTable =
        &PagesTable { reaches: Self::reaches, discard: Self::discard };
    const FORK: &'static ForkTable = &ForkTable { survives_fork: P::SURVIVES_FORK };
    const TIMING: &'static TimingTable = &TimingTable {
        begin_timing: Self::begin_timing,
        end_timing: Self::end_timing,
        take_timing: Self::take_timing,
    };

    const THREADS: &'static ThreadsTable =
        &ThreadsTable { attach_thread_monitor: Self::attach_thread_monitor };

    extern "C" fn extension(id: u32) -> *const () {
        match id {
            NATIVE_HANDLES => std::ptr::from_ref(Self::NATIVE).cast(),
            PLACEMENT => std::ptr::from_ref(Self::PLACED).cast(),
            STRICT => std::ptr::from_ref(Self::STRICT).cast(),
            IMAGES => std::ptr::from_ref(Self::IMAGES).cast(),
            KERNELS => std::ptr::from_ref(Self::KERNELS).cast(),
            WAITS => std::ptr::from_ref(Self::WAITS).cast(),
            PAGES => std::ptr::from_ref(Self::PAGES).cast(),
            FORK => std::ptr::from_ref(Self::FORK).cast(),
            TIMING => std::ptr::from_ref(Self::TIMING).cast(),
            THREADS => std::ptr::from_ref(Self::THREADS).cast(),
            _ => std::ptr::null(),
        }
    }

    extern "C" fn accepts(image: RSlice<'_, u8>) -> Outcome<()> {
        barrier(|| P::accepts(&image))
    }

    extern "C" fn launch_contract(image: RSlice<'_, u8>) -> Outcome<LaunchContract> {
        barrier(|| Ok(P::launch_contract(&image)))
    }

    extern "C" fn load() -> Outcome<Handle> {
        barrier(|| P::load().map(Handle::leak))
    }

    forward! { plugin: P;
        fn devices() -> RVec<DeviceIdentity> = plugin.devices().map(RVec::from);
        fn rank(index: u32, image: RSlice<'_, u8>) -> u32 = plugin.rank(index, &image);
        fn open(index: u32, options: &DeviceOptions) -> Handle =
            plugin.open(index, options).map(Handle::leak);
        fn bitcode_translator() -> RVec<RVec<u8>> = {
            let words = plugin.bitcode_translator().into_iter().flatten();
            Ok(words.map(|word| word.into_encoded_bytes().into()).collect())
        };
    }

    forward! { device: P::Device;
        fn facts() -> DeviceFacts = Ok(device.facts());
        fn bind_thread() -> usize = device.bind_thread();
        fn unbind_thread(previous: usize) -> () = device.unbind_thread(previous);
        fn allocate(kind: MemoryKind, size: usize) -> Address = device.allocate(kind, size);
        fn free(kind: MemoryKind, address: Address, size: usize) -> () =
            device.free(kind, address, size);
        fn available_memory() -> usize = device.available_memory();
        fn pin(host: Address, size: usize) -> Address = device.pin(host, size);
        fn unpin(host: Address) -> () = device.unpin(host);
        fn is_pinned(host: Address) -> bool = device.is_pinned(host);
        fn create_queue() -> Object = device.create_queue().map(Object::new);
        fn copy(queue: Handle, transfer: &Transfer) -> () = device.copy(queue.get(), transfer);
        fn copy_from_peer(queue: Handle, to: Address, peer: Handle, from: Address, size: usize) -> () =
            device.copy_from_peer(queue.get(), to, peer.get(), from, size);
        fn fill(queue: Handle, start: Address, value: u8, size: usize) -> () =
            device.fill(queue.get(), start, value, size);
        fn launch(queue: Handle, kernel: Handle, launch: &Launch<'_>) -> () =
            device.launch(queue.get(), kernel.get(), launch);
        fn wait(queue: Handle) -> () = device.wait(queue.get());
        fn poll(queue: Handle) -> bool = device.poll(queue.get());
        fn create_event() -> Object = device.create_event().map(Object::new);
        fn record(queue: Handle, event: Handle) -> () = device.record(queue.get(), event.get());
        fn order_after(queue: Handle, event: Handle) -> () =
            device.order_after(queue.get(), event.get());
        fn wait_event(event: Handle) -> () = device.wait_event(event.get());
        fn load_module(image: RSlice<'_, u8>) -> Object = device.load_module(&image).map(Object::new);
        fn start_module(module: Handle) -> () = device.start_module(module.get());
        fn global(module: Handle, name: RSlice<'_, u8>) -> ROption<Global> =
            device.global(module.get(), symbol(name)?).map(ROption::from);
        fn kernel(module: Handle, name: RSlice<'_, u8>) -> ROption<Tuple2<Object, KernelFacts>> = {
            let found = device.kernel(module.get(), symbol(name)?)?;
            Ok(found.map(|(kernel, facts)| Tuple2(Object::new(kernel), facts)).into())
        };
        fn static_shared_bytes(kernel: Handle) -> u32 = Ok(device.static_shared_bytes(kernel.get()));
        fn parameters(kernel: Handle) -> RVec<Parameter> =
            device.parameters(kernel.get()).map(RVec::from);
        fn attach_monitor(number: usize, monitor: MonitorBox) -> InspectorBox =
            device.attach_monitor(number, monitor);
        fn attach_thread_monitor(monitor: ThreadMonitorBox) -> () =
            device.attach_thread_monitor(monitor);
        fn native_handles(queue: Handle) -> NativeHandles = device.native_handles(queue.get());
        fn allocate_at(address: Address, size: usize) -> () = device.allocate_at(address, size);
        fn memory_calls_wait() -> bool = Ok(device.memory_calls_wait());
        fn wait_for_all_work() -> () = device.wait_for_all_work();
        fn reaches(address: Address) -> bool = device.reaches(address);
        fn discard(address: Address, size: usize) -> () = device.discard(address, size);
        fn begin_timing(queue: Handle) -> () = device.begin_timing(queue.get());
        fn end_timing(queue: Handle) -> () = device.end_timing(queue.get());
        fn take_timing(queue: Handle) -> ROption<Interval> =
            device.take_timing(queue.get()).map(ROption::from);
    }
}
