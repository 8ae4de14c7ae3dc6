//! A plugin for tests, with two devices. It passes its work on to the CPU plugin.
//!
//! | Variable | Effect |
//! |---|---|
//! | `PROBE_HOST_PLUGIN` | the CPU plugin's file; required |
//! | `PROBE_LOG` | prints `probe: CALL` on stderr for each call |
//! | `PROBE_GPU` | lists its devices as GPUs |
//! | `PROBE_API` | has native handles, as `cuda_driver` or `hsa` |
//! | `PROBE_DECLINES` | accepts no image |
//! | `PROBE_FAULT` | `fail`, `panic`, `exhaust`, `crash`, `exit`, `hang` or, for queued work, `skip`; a call's name; and a number N: its Nth call does that |

use std::env;
use std::ffi::CStr;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use plugin_abi::client::{self, Event, Kernel, Module, Queue};
use plugin_abi::extension::NativeHandles;
use plugin_abi::{
    Address, Device, DeviceClass, DeviceFacts, DeviceIdentity, DeviceOptions, Error, Global,
    KernelFacts, Launch, MemoryKind, Plugin, Result, Transfer,
};

plugin_abi::export_plugin!(Probe);

const DEVICES: u32 = 2;

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some()
}

/// Logs a call, and injects the fault that is meant for it. Returns whether to do its work.
fn enter(call: &str) -> Result<bool> {
    static MATCHES: AtomicU32 = AtomicU32::new(0);

    if is_set("PROBE_LOG") {
        eprintln!("probe: {call}");
    }
    let Ok(fault) = env::var("PROBE_FAULT") else { return Ok(true) };
    let [kind, name, nth] = fault.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("PROBE_FAULT is {fault:?}, not three words");
    };
    let is_named = call.split(' ').next() == Some(name);
    if !is_named || nth.parse() != Ok(MATCHES.fetch_add(1, Ordering::Relaxed) + 1) {
        return Ok(true);
    }
    let message = format!("injected fault in {name}");
    match kind {
        "fail" => Err(Error::failed(message)),
        "exhaust" => Err(Error::out_of_memory(message)),
        "crash" => std::process::abort(),
        "exit" => std::process::exit(0),
        "hang" => loop {
            std::thread::park();
        },
        "skip" => Ok(false),
        _ => panic!("{message}"),
    }
}

struct Probe(client::Driver);

impl Plugin for Probe {
    type Device = ProbeDevice;

    const NAME: &'static str = "probe";

    fn accepts(_image: &[u8]) -> Result<()> {
        enter("accepts")?;
        if is_set("PROBE_DECLINES") {
            return Err(Error::unsupported("the probe was told to decline"));
        }
        Ok(())
    }

    fn load() -> Result<Self> {
        enter("load")?;
        let file = env::var("PROBE_HOST_PLUGIN").map_err(Error::failed)?;
        // SAFETY: the test names this project's CPU plugin.
        unsafe { client::Plugin::open(Path::new(&file)) }?.load().map(Self)
    }

    fn devices(&self) -> Result<Vec<DeviceIdentity>> {
        enter("devices")?;
        let identity = |index: u32| DeviceIdentity {
            class: if is_set("PROBE_GPU") { DeviceClass::Gpu } else { DeviceClass::Cpu },
            name: "Probe".into(),
            architecture: std::env::consts::ARCH.into(),
            uid: index.to_string().into(),
        };
        Ok((0..DEVICES).map(identity).collect())
    }

    fn rank(&self, index: u32, image: &[u8]) -> Result<u32> {
        enter("rank")?;
        self.0.rank(index, image)
    }

    fn open(&'static self, index: u32, options: &DeviceOptions) -> Result<ProbeDevice> {
        enter(&format!("open {index}"))?;
        self.0.open(index, options).map(ProbeDevice)
    }
}

struct ProbeDevice(client::Device);

/// Defines methods that call `enter` and then their body.
macro_rules! probed {
    ($(fn $name:ident $parameters:tt -> $out:ty = $body:expr;)*) => {$(
        fn $name $parameters -> Result<$out> {
            enter(stringify!($name))?;
            $body
        }
    )*};
    ($(unsafe fn $name:ident $parameters:tt = $body:expr;)*) => {$(
        unsafe fn $name $parameters -> Result<()> {
            if !enter(stringify!($name))? {
                return Ok(());
            }
            // SAFETY: the CPU plugin has the contract that the caller keeps.
            unsafe { $body }
        }
    )*};
}

impl Device for ProbeDevice {
    type Queue = Queue;
    type Event = Event;
    type Module = Module;
    type Kernel = Kernel;

    fn facts(&self) -> DeviceFacts {
        self.0.facts().expect("the CPU plugin always has facts")
    }

    unsafe fn pin(&self, host: Address, size: usize) -> Result<Address> {
        enter("pin")?;
        // SAFETY: the CPU plugin has the contract that the caller keeps.
        unsafe { self.0.pin(host, size) }
    }

    fn native_handles(&self, queue: &Queue) -> Result<NativeHandles> {
        let (api, vendor, device, context) = match env::var("PROBE_API").as_deref() {
            Ok("cuda_driver") => ("cuda_driver", "nvidia", 0, 0xc0),
            Ok("hsa") => ("hsa", "amd", 0xa0, 0),
            _ => return queue.native_handles(),
        };
        let queue = std::ptr::from_ref(queue) as Address;
        Ok(NativeHandles { api: api.into(), vendor: vendor.into(), device, context, queue })
    }

    probed! {
        fn allocate(&self, kind: MemoryKind, size: usize) -> Address = self.0.allocate(kind, size);
        fn available_memory(&self) -> usize = self.0.available_memory();
        fn create_queue(&'static self) -> Queue = self.0.create_queue();
        fn wait(&self, queue: &Queue) -> () = queue.wait();
        fn poll(&self, queue: &Queue) -> bool = queue.poll();
        fn create_event(&'static self) -> Event = self.0.create_event();
        fn record(&self, queue: &Queue, event: &Event) -> () = queue.record(event);
        fn order_after(&self, queue: &Queue, event: &Event) -> () = queue.order_after(event);
        fn wait_event(&self, event: &Event) -> () = event.wait();
        fn load_module(&'static self, image: &[u8]) -> Module = self.0.load_module(image);
        fn start_module(&self, module: &Module) -> () = module.start();
        fn global(&self, module: &Module, name: &CStr) -> Option<Global> = module.global(name);
        fn kernel(&'static self, module: &Module, name: &CStr) -> Option<(Kernel, KernelFacts)> =
            Ok(module.kernel(name)?.map(|kernel| (kernel, KernelFacts::default())));
    }

    probed! {
        unsafe fn free(&self, kind: MemoryKind, address: Address, size: usize) =
            self.0.free(kind, address, size);
        unsafe fn unpin(&self, host: Address) = self.0.unpin(host);
        unsafe fn copy(&self, queue: &Queue, transfer: &Transfer) = queue.copy(transfer);
        unsafe fn fill(&self, queue: &Queue, start: Address, value: u8, size: usize) =
            queue.fill(start, value, size);
        unsafe fn launch(&self, queue: &Queue, kernel: &Kernel, launch: &Launch) =
            queue.launch(kernel, launch);
    }
}
