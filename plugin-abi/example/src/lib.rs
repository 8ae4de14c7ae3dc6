//! A whole plugin: one CPU device, with its own memory, that does each job at once.
//! The numbers are those of the rules in `docs/writing-a-plugin.md`.

mod module;

use std::alloc::{self, Layout};
use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use module::Module;
use plugin_abi::*;

export_plugin!(Example);

const CAPACITY: usize = 4 << 30;
const MAX_ARGUMENTS: usize = 256;

/// A real plugin keeps its driver's functions here.
struct Example;

impl Plugin for Example {
    type Device = ExampleDevice;

    const NAME: &'static str = "example";

    fn accepts(image: &[u8]) -> Result<()> {
        // An ELF header, whose type is "shared object" and whose machine is x86-64 (P2).
        match image.starts_with(b"\x7fELF") && image.get(16..20) == Some(&[3, 0, 62, 0]) {
            true => Ok(()),
            false => Err(Error::unsupported("it runs only x86_64 code")),
        }
    }

    fn load() -> Result<Self> {
        Ok(Self)
    }

    fn devices(&self) -> Result<Vec<DeviceIdentity>> {
        let (name, architecture, uid) = ("Example CPU".into(), "x86_64".into(), "0".into());
        Ok(vec![DeviceIdentity { class: DeviceClass::Cpu, name, architecture, uid }])
    }

    fn rank(&self, _index: u32, _image: &[u8]) -> Result<u32> {
        Ok(0)
    }

    fn open(&'static self, _index: u32, _options: &DeviceOptions) -> Result<ExampleDevice> {
        Ok(ExampleDevice { available: AtomicUsize::new(CAPACITY) })
    }
}

struct ExampleDevice {
    available: AtomicUsize,
}

fn layout(size: usize) -> Result<Layout> {
    Layout::from_size_align(size, ALLOCATION_ALIGNMENT).map_err(Error::out_of_memory)
}

#[rustfmt::skip]
impl Device for ExampleDevice {
    type Queue = ();
    type Event = ();
    type Module = Module;
    type Kernel = Address;

    fn facts(&self) -> DeviceFacts {
        DeviceFacts { immediate: true, total_memory: CAPACITY, ..DeviceFacts::default() }
    }

    // An immediate device has nothing to queue or to wait for (P12), and this one nothing to pin.
    fn create_queue(&'static self) -> Result<()> { Ok(()) }
    fn wait(&self, _: &()) -> Result<()> { Ok(()) }
    fn poll(&self, _: &()) -> Result<bool> { Ok(true) }
    fn create_event(&'static self) -> Result<()> { Ok(()) }
    fn record(&self, _: &(), _: &()) -> Result<()> { Ok(()) }
    fn order_after(&self, _: &(), _: &()) -> Result<()> { Ok(()) }
    fn wait_event(&self, _: &()) -> Result<()> { Ok(()) }
    unsafe fn pin(&self, host: Address, _: usize) -> Result<Address> { Ok(host) }
    unsafe fn unpin(&self, _: Address) -> Result<()> { Ok(()) }

    fn allocate(&self, _kind: MemoryKind, size: usize) -> Result<Address> {
        let layout = layout(size)?;
        let taken = self.available.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(size));
        taken.map_err(|left| Error::out_of_memory(format_args!("only {left} bytes are left")))?;
        // SAFETY: the size is never zero (R4).
        let start = unsafe { alloc::alloc(layout) };
        if start.is_null() {
            self.available.fetch_add(size, Relaxed);
            return Err(Error::out_of_memory("the host has no more memory"));
        }
        Ok(start as Address)
    }

    unsafe fn free(&self, _kind: MemoryKind, address: Address, size: usize) -> Result<()> {
        // SAFETY: these are the address and size of a live allocation (R4).
        unsafe { alloc::dealloc(address as *mut u8, layout(size)?) };
        self.available.fetch_add(size, Relaxed);
        Ok(())
    }

    fn available_memory(&self) -> Result<usize> {
        Ok(self.available.load(Relaxed))
    }

    unsafe fn copy(&self, _: &(), transfer: &Transfer) -> Result<()> {
        for row in 0..transfer.rows {
            let from = (transfer.source + row * transfer.source_pitch) as *const u8;
            let to = (transfer.destination + row * transfer.destination_pitch) as *mut u8;
            // SAFETY: both sides are valid (R5), and in this process's memory.
            unsafe { to.copy_from(from, transfer.width) };
        }
        Ok(())
    }

    unsafe fn fill(&self, _: &(), start: Address, value: u8, size: usize) -> Result<()> {
        // SAFETY: as for `copy`.
        unsafe { (start as *mut u8).write_bytes(value, size) };
        Ok(())
    }

    unsafe fn launch(&self, _: &(), kernel: &Address, launch: &Launch) -> Result<()> {
        // On x86-64 six words go in registers, and a structure this large follows on the stack,
        // where further words would. A kernel ignores those that it does not take.
        #[repr(C)]
        struct Rest([u64; MAX_ARGUMENTS - 6]);
        type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, Rest);

        let mut words = [0; MAX_ARGUMENTS];
        let too_many = || Error::failed(format_args!("a kernel has over {MAX_ARGUMENTS} arguments"));
        words.get_mut(..launch.arguments.len()).ok_or_else(too_many)?.copy_from_slice(&launch.arguments);
        let [a, b, c, d, e, f, rest @ ..] = words;
        // SAFETY: the kernel is a function of a loaded module, and these are its arguments (R7).
        unsafe { std::mem::transmute::<Address, Function>(*kernel)(a, b, c, d, e, f, Rest(rest)) };
        Ok(())
    }

    fn load_module(&'static self, image: &[u8]) -> Result<Module> {
        Module::new(image)
    }

    fn start_module(&self, module: &Module) -> Result<()> {
        module.start()
    }

    fn global(&self, module: &Module, name: &CStr) -> Result<Option<Global>> {
        Ok(module.symbol(name))
    }

    fn kernel(&'static self, module: &Module, name: &CStr) -> Result<Option<(Address, KernelFacts)>> {
        Ok(module.symbol(name).map(|symbol| (symbol.address, KernelFacts::default())))
    }
}
