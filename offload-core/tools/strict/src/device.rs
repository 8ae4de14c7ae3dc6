//! One strict device. It finishes all work in the call that asks for it.

use std::ffi::{CStr, CString};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Mutex, OnceLock};

use host_loader::machine;
use plugin_abi::extension::Parameter;
use plugin_abi::strict::{
    Access, Action, Extent, InspectorBox, MonitorBox, PAGE, TD_Opaque, Verdict,
};
use plugin_abi::threads::{Hazard, ThreadMonitorBox};
use plugin_abi::{
    Address, Device, DeviceFacts, Direction, Error, Global, KernelFacts, Launch, MemoryKind,
    Result, Transfer,
};
use virtual_gpu_engine::{Description, Model};

use crate::inspector::StrictInspector;
use crate::pins::Pins;
use crate::process::{self, Control, Worker};
use crate::scalars::UsedScalars;
use crate::shared::layout::{ARENA, open_view};
use crate::shared::message::{ByteBuf, Query, Reply, Work};
use crate::{StrictPlugin, gpu, host_faults, imports, lock};

/// The locks are taken in the order of the fields, and the arena's after them.
pub struct StrictDevice {
    plugin: &'static StrictPlugin,
    /// Set for a virtual GPU.
    model: Option<Model>,
    number: OnceLock<usize>,
    thread_monitor: OnceLock<ThreadMonitorBox>,
    /// Held while device code runs. It is `None` until the first module starts the kernel process.
    pub worker: Mutex<Option<Worker>>,
    pub pins: Mutex<Pins>,
    /// Null until the kernel process has started. It is never freed, and is replaced in the child
    /// of a fork.
    control: AtomicPtr<Control>,
    /// How many modules have been loaded, which gives each its id.
    modules: AtomicU64,
}

pub struct Module {
    device: &'static StrictDevice,
    id: u64,
    image: Vec<u8>,
    is_started: AtomicBool,
}

pub enum Kernel {
    Cpu { address: Address, scalars: UsedScalars },
    Gpu { module: u64, name: CString, description: Description },
}

impl Drop for Module {
    fn drop(&mut self) {
        let (module, is_started) = (self.id, self.is_started.load(Relaxed));
        let work = match self.device.model {
            Some(_) if is_started => Work::UnloadGpu { module },
            _ => Work::Unload { module },
        };
        // It fails only if the process has gone, and the module with it.
        let _ = self.device.run(&mut lock(&self.device.worker), &work);
    }
}

impl StrictDevice {
    pub fn new(plugin: &'static StrictPlugin, model: Option<Model>) -> Self {
        let (number, thread_monitor, worker, pins, control, modules) = Default::default();
        Self { plugin, model, number, thread_monitor, worker, pins, control, modules }
    }

    fn number(&self) -> usize {
        self.number.get().copied().unwrap_or_default()
    }

    pub fn control(&self) -> Result<&Control> {
        // SAFETY: it is null or leaked.
        unsafe { self.control.load(Acquire).as_ref() }.ok_or_else(no_process)
    }

    pub fn set_control(&self, control: Option<Control>) {
        let leaked = control.map_or(std::ptr::null_mut(), |control| Box::leak(Box::new(control)));
        self.control.store(leaked, Release);
    }

    fn unadopted(&self, address: Address) -> Option<Extent> {
        self.plugin.arena().ok()?.unadopted(address)
    }

    fn judge(&self, monitor: &MonitorBox, access: &Access) -> Verdict {
        match self.unadopted(access.bytes.start) {
            Some(valid) => Verdict::Grant { valid, watched: Default::default() },
            None => monitor.kernel_fault(self.number(), access),
        }
    }

    /// Asks for the scalars that a launch is expected to use, as its faults would.
    fn grant_ahead(
        &self,
        monitor: &MonitorBox,
        scalars: &UsedScalars,
        arguments: &[u64],
    ) -> Vec<Extent> {
        let is_new =
            |at| self.plugin.arena().is_ok_and(|mut it| it.take_new_page(self.number(), at));
        let ask = |start: Address| {
            let (bytes, action, file) = ((start..start + 1).into(), Action::Read, "".into());
            match self.judge(monitor, &Access { bytes, action, is_first: true, file, code: 0 }) {
                Verdict::Grant { valid, .. } => Some(valid),
                _ => None,
            }
        };
        scalars.expect(arguments, is_new).into_iter().filter_map(ask).collect()
    }

    pub fn run(&self, worker: &mut Option<Worker>, work: &Work) -> Result<Reply> {
        self.run_noting_grants(worker, work, |_| ())
    }

    /// Has the kernel process do some work, and takes each of its faults to the monitor.
    fn run_noting_grants(
        &self,
        worker: &mut Option<Worker>,
        work: &Work,
        note: impl Fn(Extent),
    ) -> Result<Reply> {
        let monitor = self.plugin.monitor()?;
        let judge = |access: &Access| {
            let verdict = self.judge(monitor, access);
            if let Verdict::Grant { valid, .. } = verdict {
                note(valid);
            }
            verdict
        };
        let hear = |hazard: &Hazard| {
            self.thread_monitor.get().inspect(|monitor| monitor.hazard(self.number(), hazard));
        };
        worker.as_mut().ok_or_else(no_process)?.run(work, judge, hear)
    }

    /// # Safety
    /// `host` is valid for `size` bytes.
    pub unsafe fn read(&self, address: Address, host: *mut u8, size: usize) -> Result<()> {
        let reply;
        let source = if is_in_arena(address, size) {
            open_view(address) as *const u8
        } else {
            reply = self.control()?.ask(&Query::Read { address, size })?;
            let Reply::Bytes(bytes) = &reply else { return Err(no_process()) };
            bytes.as_ptr()
        };
        // SAFETY: the caller's promise. The open view is always mapped.
        unsafe { source.copy_to(host, size) };
        Ok(())
    }

    /// # Safety
    /// `host` is valid for `size` bytes.
    pub unsafe fn write(&self, address: Address, host: *const u8, size: usize) -> Result<()> {
        // SAFETY: the caller's promise. The open view is always mapped.
        unsafe {
            if is_in_arena(address, size) {
                host.copy_to(open_view(address) as *mut u8, size);
                return Ok(());
            }
            let bytes = ByteBuf::from(std::slice::from_raw_parts(host, size));
            self.control()?.ask(&Query::Write { address, bytes }).map(drop)
        }
    }
}

fn is_in_arena(address: Address, size: usize) -> bool {
    ARENA.contains(&address) && size <= ARENA.end - address
}

fn no_process() -> Error {
    Error::failed("the device has no process")
}

impl Device for StrictDevice {
    type Queue = ();
    type Event = ();
    type Module = Module;
    type Kernel = Kernel;

    fn facts(&self) -> DeviceFacts {
        let total_memory = machine::total_memory();
        let cpu = DeviceFacts { immediate: true, total_memory, ..Default::default() };
        self.model.map_or(cpu, gpu::facts)
    }

    fn attach_monitor(&'static self, number: usize, monitor: MonitorBox) -> Result<InspectorBox> {
        let place =
            self.plugin.devices.get(number).ok_or_else(|| Error::failed("too many devices"))?;
        self.number.get_or_init(|| number);
        place.get_or_init(|| self);
        host_faults::watch(self.plugin.monitor.get_or_init(|| monitor));
        Ok(InspectorBox::from_value(StrictInspector(self.plugin), TD_Opaque))
    }

    fn attach_thread_monitor(&self, monitor: ThreadMonitorBox) -> Result<()> {
        self.model.ok_or_else(|| Error::unsupported("a CPU device does not check its threads"))?;
        self.thread_monitor.get_or_init(|| monitor);
        Ok(())
    }

    fn allocate(&self, kind: MemoryKind, size: usize) -> Result<Address> {
        self.plugin.arena()?.allocate(self.number(), size, kind != MemoryKind::Device)
    }

    unsafe fn free(&self, _kind: MemoryKind, address: Address, _size: usize) -> Result<()> {
        self.plugin.arena()?.free(address)
    }

    fn available_memory(&self) -> Result<usize> {
        machine::available_memory()
    }

    unsafe fn pin(&self, host: Address, size: usize) -> Result<Address> {
        let start =
            self.plugin.arena()?.allocate(self.number(), host % PAGE + size, false)? + host % PAGE;
        lock(&self.pins).0.insert(host, Extent { start, end: start + size });
        Ok(start)
    }

    unsafe fn unpin(&self, host: Address) -> Result<()> {
        let copy = lock(&self.pins).0.remove(&host);
        copy.map_or(Ok(()), |copy| self.plugin.arena()?.free(copy.pages().start))
    }

    unsafe fn copy(&self, _queue: &(), transfer: &Transfer) -> Result<()> {
        if self.unadopted(transfer.source).or(self.unadopted(transfer.destination)).is_none() {
            self.plugin.monitor()?.transfer(self.number(), transfer);
        }
        let width = transfer.width;
        (0..transfer.rows).try_for_each(|row| {
            let source = transfer.source + row * transfer.source_pitch;
            let destination = transfer.destination + row * transfer.destination_pitch;
            // SAFETY: the caller vouches for the host's side.
            unsafe {
                match transfer.direction {
                    Direction::ToDevice => self.write(destination, source as *const u8, width),
                    Direction::ToHost => self.read(source, destination as *mut u8, width),
                    Direction::WithinDevice => {
                        let mut bytes = vec![0; width];
                        self.read(source, bytes.as_mut_ptr(), width)?;
                        self.write(destination, bytes.as_ptr(), width)
                    }
                }
            }
        })
    }

    unsafe fn fill(&self, _queue: &(), start: Address, value: u8, size: usize) -> Result<()> {
        let bytes = vec![value; size.min(1 << 20)];
        (0..size).step_by(bytes.len()).try_for_each(|offset| {
            // SAFETY: the buffer is at least as long.
            unsafe { self.write(start + offset, bytes.as_ptr(), bytes.len().min(size - offset)) }
        })
    }

    unsafe fn launch(&self, _queue: &(), kernel: &Kernel, launch: &Launch) -> Result<()> {
        let (monitor, number) = (self.plugin.monitor()?, self.number());
        let mut worker = lock(&self.worker);
        let freed = self.plugin.arena()?.take_freed(number);
        let sent = lock(&self.pins).send();
        let (arguments, plan) = (launch.arguments.to_vec(), monitor.plan(number));
        let work = match kernel {
            Kernel::Cpu { address, scalars } => {
                // An examined launch asks for everything again.
                if plan.steps > 0 {
                    scalars.forget();
                }
                let granted = self.grant_ahead(monitor, scalars, &arguments);
                Work::Launch { kernel: *address, arguments, plan, freed, granted }
            }
            Kernel::Gpu { module, name, .. } => {
                let concurrency = self.thread_monitor.get().map(|it| it.concurrency(number));
                let (grid, concurrency) =
                    (gpu::grid(*module, name, launch), concurrency.unwrap_or_default());
                Work::LaunchGrid { grid, arguments, plan, freed, concurrency }
            }
        };
        let note = |valid: Extent| {
            if let Kernel::Cpu { scalars, .. } = kernel {
                scalars.note(&launch.arguments, valid);
            }
        };
        if let Reply::Launched(tally) = self.run_noting_grants(&mut worker, &work, note)? {
            monitor.kernel_ended(number, &tally);
        }
        lock(&self.pins).bring_back(&sent);
        Ok(())
    }

    fn load_module(&'static self, image: &[u8]) -> Result<Module> {
        let id = self.modules.fetch_add(1, Relaxed);
        Ok(Module { device: self, id, image: image.into(), is_started: AtomicBool::new(false) })
    }

    fn start_module(&self, module: &Module) -> Result<()> {
        let imports = match self.model {
            None => Some(imports::of(&module.image, self.plugin.monitor()?.wrapper())?),
            Some(_) => None,
        };
        let mut worker = lock(&self.worker);
        if worker.is_none() {
            let (started, control) =
                process::spawn(&self.plugin.executable, &self.plugin.arena()?.file)?;
            self.set_control(Some(control));
            *worker = Some(started);
        }
        if !module.is_started.load(Relaxed) {
            let image = ByteBuf::from(module.image.clone());
            let work = match imports {
                Some(imports) => Work::Load { module: module.id, image, imports },
                None => Work::LoadGpu { module: module.id, image },
            };
            self.run(&mut worker, &work)?;
            module.is_started.store(true, Relaxed);
        }
        Ok(())
    }

    fn global(&self, module: &Module, name: &CStr) -> Result<Option<Global>> {
        Ok(match self.control()?.ask(&Query::Symbol { module: module.id, name: name.into() })? {
            Reply::Symbol(Some((address, size))) => Some(Global { address, size }),
            _ => None,
        })
    }

    fn kernel(
        &'static self,
        module: &Module,
        name: &CStr,
    ) -> Result<Option<(Kernel, KernelFacts)>> {
        let Some(Global { address, .. }) = self.global(module, name)? else { return Ok(None) };
        if self.model.is_none() {
            let kernel = Kernel::Cpu { address, scalars: UsedScalars::default() };
            return Ok(Some((kernel, KernelFacts::default())));
        }
        let contents = |name: &CStr| {
            let Global { address, size } = self.global(module, name).ok()??;
            let mut bytes = vec![0; size];
            // SAFETY: the vector has that size.
            unsafe { self.read(address, bytes.as_mut_ptr(), size) }.ok().map(|()| bytes)
        };
        let found = Description::read(name, address, contents).map(Description::with_limits);
        Ok(found.map(|(description, limits)| {
            (Kernel::Gpu { module: module.id, name: name.into(), description }, limits)
        }))
    }

    fn static_shared_bytes(&self, kernel: &Kernel) -> u32 {
        match kernel {
            Kernel::Cpu { .. } => 0,
            Kernel::Gpu { description, .. } => description.facts.static_shared_bytes,
        }
    }

    fn parameters(&self, kernel: &Kernel) -> Result<Vec<Parameter>> {
        match kernel {
            Kernel::Cpu { .. } => Err(Error::unsupported("a CPU's image does not list them")),
            Kernel::Gpu { description, .. } => description.parameters(),
        }
    }

    host_loader::immediate_queues!();
}
