//! A plugin whose device 0 works at once, and whose device 1 works only when it is waited for.
//! It takes the loader's lock where the CPU plugin does.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use plugin_abi::{
    ALLOCATION_ALIGNMENT, Address, Device, DeviceClass, DeviceFacts, DeviceIdentity, DeviceOptions,
    Global, KernelFacts, Launch, MemoryKind, Plugin, Result, Transfer,
};

use crate::base::sync::{per_process, per_thread};

pub const DEVICES: [i64; 2] = [0, 1];

per_process! {
    static LOADER: shuttle::sync::Mutex<()> = shuttle::sync::Mutex::new(());
    static CALLS: Mutex<HashMap<&'static str, usize>> = Mutex::default();
}

per_thread! {
    static HOLDS_LOADER: Cell<bool> = const { Cell::new(false) };
}

/// Like glibc's, the lock is recursive.
pub fn with_loader_lock<T>(work: impl FnOnce() -> T) -> T {
    let nested = HOLDS_LOADER.with(|holds| holds.replace(true));
    let _lock = (!nested).then(|| LOADER.lock());
    let result = work();
    HOLDS_LOADER.with(|holds| holds.set(nested));
    result
}

pub fn calls(name: &str) -> usize {
    CALLS.lock().unwrap().get(name).copied().unwrap_or(0)
}

fn count(name: &'static str) {
    *CALLS.lock().unwrap().entry(name).or_default() += 1;
    let_others_run();
}

fn let_others_run() {
    shuttle::thread::sleep(std::time::Duration::ZERO);
}

pub struct ModelPlugin;

impl Plugin for ModelPlugin {
    type Device = ModelDevice;

    const NAME: &'static str = "model";

    fn accepts(_: &[u8]) -> Result<()> {
        Ok(())
    }

    fn load() -> Result<Self> {
        with_loader_lock(|| Ok(Self))
    }

    fn devices(&self) -> Result<Vec<DeviceIdentity>> {
        count("devices");
        let identity = |index: i64| DeviceIdentity {
            class: DeviceClass::Cpu,
            name: "Model".into(),
            architecture: "none".into(),
            uid: index.to_string().into(),
        };
        Ok(DEVICES.map(identity).into())
    }

    fn rank(&self, _: u32, _: &[u8]) -> Result<u32> {
        Ok(0)
    }

    fn open(&'static self, index: u32, _: &DeviceOptions) -> Result<ModelDevice> {
        count("open");
        Ok(ModelDevice { immediate: index == 0 })
    }
}

pub struct ModelDevice {
    immediate: bool,
}

enum Work {
    Run(Box<dyn FnOnce() + Send>),
    After(Queue, usize),
}

/// How much work has been done, and the rest.
#[derive(Clone, Default)]
pub struct Queue(Arc<Mutex<(usize, VecDeque<Work>)>>);

impl Queue {
    fn end(&self) -> usize {
        let (done, pending) = &*self.0.lock().unwrap();
        done + pending.len()
    }

    /// Other threads do not run meanwhile.
    fn run_to(&self, position: usize) {
        while self.0.lock().unwrap().0 < position {
            let work = self.0.lock().unwrap().1.pop_front().expect("no queue waits for itself");
            match work {
                Work::Run(run) => run(),
                Work::After(other, position) => other.run_to(position),
            }
            self.0.lock().unwrap().0 += 1;
        }
    }
}

/// Its one variable, which its kernel holds weakly.
pub struct Module(Arc<AtomicU64>);

impl Drop for Module {
    fn drop(&mut self) {
        with_loader_lock(|| count("unload"));
    }
}

impl ModelDevice {
    fn submit(&self, queue: &Queue, work: Work) -> Result<()> {
        let_others_run();
        queue.0.lock().unwrap().1.push_back(work);
        if self.immediate { self.wait(queue) } else { Ok(()) }
    }
}

impl Device for ModelDevice {
    type Queue = Queue;
    type Event = Mutex<(Queue, usize)>;
    type Module = Module;
    type Kernel = std::sync::Weak<AtomicU64>;

    fn facts(&self) -> DeviceFacts {
        DeviceFacts { immediate: self.immediate, total_memory: 1 << 30, ..DeviceFacts::default() }
    }

    fn allocate(&self, _: MemoryKind, size: usize) -> Result<Address> {
        let memory = vec![0u8; size + ALLOCATION_ALIGNMENT].leak();
        Ok((memory.as_mut_ptr() as Address).next_multiple_of(ALLOCATION_ALIGNMENT))
    }

    unsafe fn free(&self, _: MemoryKind, _: Address, _: usize) -> Result<()> {
        Ok(())
    }

    fn available_memory(&self) -> Result<usize> {
        Ok(1 << 30)
    }

    unsafe fn pin(&self, host: Address, _: usize) -> Result<Address> {
        Ok(host)
    }

    unsafe fn unpin(&self, _: Address) -> Result<()> {
        Ok(())
    }

    fn create_queue(&'static self) -> Result<Queue> {
        Ok(Queue::default())
    }

    unsafe fn copy(&self, queue: &Queue, transfer: &Transfer) -> Result<()> {
        let transfer = *transfer;
        // SAFETY: the caller passes valid ranges, and this device's memory is the host's.
        let copy = move || unsafe { crate::memory::transfer::copy_on_host(&transfer) };
        self.submit(queue, Work::Run(Box::new(copy)))
    }

    unsafe fn fill(&self, queue: &Queue, start: Address, value: u8, size: usize) -> Result<()> {
        // SAFETY: the caller passes a valid range.
        let fill = move || unsafe { (start as *mut u8).write_bytes(value, size) };
        self.submit(queue, Work::Run(Box::new(fill)))
    }

    /// The kernel adds one to its module's variable and to the word that its argument points at.
    unsafe fn launch(&self, queue: &Queue, kernel: &Self::Kernel, launch: &Launch) -> Result<()> {
        let (variable, word) = (kernel.clone(), launch.arguments[1]);
        let run = move || {
            variable.upgrade().expect("the module is loaded").fetch_add(1, Relaxed);
            // SAFETY: the model maps a word for this argument.
            unsafe { *(word as *mut u64) += 1 };
        };
        self.submit(queue, Work::Run(Box::new(run)))
    }

    fn wait(&self, queue: &Queue) -> Result<()> {
        let_others_run();
        queue.run_to(queue.end());
        Ok(())
    }

    fn poll(&self, queue: &Queue) -> Result<bool> {
        self.wait(queue).map(|()| true)
    }

    fn create_event(&'static self) -> Result<Self::Event> {
        Ok(Mutex::default())
    }

    fn record(&self, queue: &Queue, event: &Self::Event) -> Result<()> {
        let_others_run();
        *event.lock().unwrap() = (queue.clone(), queue.end());
        Ok(())
    }

    fn order_after(&self, queue: &Queue, event: &Self::Event) -> Result<()> {
        let (other, position) = event.lock().unwrap().clone();
        self.submit(queue, Work::After(other, position))
    }

    fn wait_event(&self, event: &Self::Event) -> Result<()> {
        let (queue, position) = event.lock().unwrap().clone();
        queue.run_to(position);
        Ok(())
    }

    fn load_module(&'static self, _: &[u8]) -> Result<Module> {
        count("load_module");
        Ok(Module(Arc::default()))
    }

    fn start_module(&self, _: &Module) -> Result<()> {
        with_loader_lock(|| Ok(()))
    }

    fn global(&self, module: &Module, name: &CStr) -> Result<Option<Global>> {
        Ok((name == c"variable").then(|| Global { address: module.0.as_ptr() as Address, size: 8 }))
    }

    fn kernel(
        &'static self,
        module: &Module,
        _: &CStr,
    ) -> Result<Option<(Self::Kernel, KernelFacts)>> {
        Ok(Some((Arc::downgrade(&module.0), KernelFacts::default())))
    }
}
