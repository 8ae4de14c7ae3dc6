//! A registered binary as it exists on one device: loading its image, and unloading it again.

mod kernels;
mod variables;

use std::ffi::CStr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use plugin_abi::{Address, ErrorKind, Global, client};
use rustc_hash::FxHashMap;

pub use self::kernels::Kernel;
use super::Device;
use super::links::Links;
use crate::base::address::HostAddress;
use crate::base::span::Span;
use crate::base::summary::Lifetime;
use crate::base::sync::{self, Mutex, Once, Rank};
use crate::code::cpu::{self, Reach};
use crate::code::image::{self, Contents};
use crate::code::jit;
use crate::code::registry::Binary;
use crate::device::gpu::{self, GpuImage};
use crate::device::open::ThreadContext;
use crate::device::rpc;
use crate::memory::pool::Storage;
use crate::observe::{self, Event};

pub struct Program {
    pub(super) binary: Arc<Binary>,
    /// Declared before the module, because kernels must go first.
    state: Mutex<State>,
    /// The image, until it is loaded. `None` inside if the binary has none for this device.
    unloaded: Once<Result<Option<Mutex<Vec<u8>>>>>,
    loaded: Once<Result<Loaded>>,
    /// Declared after the module, whose destructors may use other programs.
    pub(super) links: Links,
}

struct Loaded {
    module: client::Module,
    gpu: Option<GpuImage>,
    /// A CPU image's code, from which each kernel's [`Reach`] is worked out. `Err` holds the one
    /// answer for all the kernels, where there is no need to look.
    code: Result<cpu::Code, Reach>,
}

#[derive(Default)]
struct State {
    progress: Progress,
    /// Found at first launch. Boxed, because contexts point at them.
    kernels: FxHashMap<Address, Box<Kernel>>,
    mapped_globals: Vec<HostAddress>,
    /// What a CPU device has added to `image::indirect`.
    indirect: Vec<[Address; 2]>,
    /// The memory that was allocated for LLVM's device runtime in this image.
    memory: Vec<Storage>,
    server: Option<Arc<rpc::Server>>,
}

#[derive(Clone, Default, PartialEq, Eq)]
enum Progress {
    #[default]
    New,
    Running,
    Failed(String),
    Ended,
}

impl Program {
    pub fn new(binary: Arc<Binary>) -> Self {
        Self {
            binary,
            state: Mutex::new(Rank::Installation, State::default()),
            unloaded: Once::new(),
            loaded: Once::new(),
            links: Links::new(),
        }
    }

    pub fn is_of(&self, binary: &Arc<Binary>) -> bool {
        Arc::ptr_eq(&self.binary, binary)
    }

    /// Loads the image, maps its variables and runs its constructors, unless that has been done.
    pub fn install(
        self: &Arc<Self>,
        device: &'static Device,
        context: &mut ThreadContext,
    ) -> Result<()> {
        sync::while_loading(|| self.try_install(device, context))
            .with_context(|| format!("cannot load the program on {}", device.listing))
    }

    fn try_install(
        self: &Arc<Self>,
        device: &'static Device,
        context: &mut ThreadContext,
    ) -> Result<()> {
        let again = |error: &anyhow::Error| anyhow!("{error:#}");
        let read = || Ok(self.image(device)?.map(|image| Mutex::new(Rank::Leaf, image)));
        let Some(image) = self.unloaded.get_or_init(read).as_ref().map_err(again)? else {
            return Ok(());
        };
        self.plan_links(device, image)?;
        let statics = self.links.function_statics();
        let load = || {
            let image = std::mem::take(&mut *image.lock());
            self.load(device, image)
        };
        let loaded = self.loaded.get_or_init(load).as_ref().map_err(again)?;
        if self.state.lock().progress == Progress::New {
            // Takes the loader's lock, so it runs under none of ours.
            loaded.module.start()?;
            self.link_earlier_users(device, context)?;
        }
        if let Some(server) = self.connect_server(loaded, device, context)? {
            server.start()?;
        }
        let mut state = self.state.lock();
        if state.progress == Progress::New {
            state.progress = match self.initialise(loaded, statics, &mut state, device, context) {
                Ok(()) => Progress::Running,
                Err(error) => Progress::Failed(format!("{error:#}")),
            };
        }
        match &state.progress {
            Progress::Failed(why) => bail!("{why}"),
            _ => Ok(()),
        }
    }

    fn connect_server(
        &self,
        loaded: &Loaded,
        device: &'static Device,
        context: &mut ThreadContext,
    ) -> Result<Option<Arc<rpc::Server>>> {
        let mut state = self.state.lock();
        if state.progress == Progress::New && state.server.is_none() {
            let Device { listing, driver, facts, heap, .. } = device;
            let owner = rpc::Owner { name: listing, driver, facts, heap };
            let contents = self.binary.contents()?;
            let server =
                rpc::Server::for_module(owner, &loaded.module, contents, &mut context.work.queue);
            state.server = server?.map(Arc::new);
        }
        state.server.iter().try_for_each(|server| server.connect(&mut context.work.queue))?;
        Ok(state.server.clone())
    }

    /// The image that suits the device best, in its own code.
    pub fn image(&self, device: &Device) -> Result<Option<Vec<u8>>> {
        let mut fault = None;
        // A copy, because the library may be closed at any moment.
        let best = self.binary.while_open(|descriptor| {
            let ranked = descriptor.images().filter_map(|image| match device.listing.rank(image) {
                Ok(rank) => Some((rank, image)),
                Err(error) if error.kind() == ErrorKind::UNSUPPORTED => None,
                Err(error) => {
                    fault = Some(error);
                    None
                }
            });
            ranked.max_by_key(|(rank, _)| *rank).map(|(_, image)| image.to_vec())
        });
        let Some(image) = best.flatten() else {
            return fault.map_or(Ok(None), |error| Err(error.into()));
        };
        jit::make_native(image, device.listing.jit_target(), self.binary.address).map(Some)
    }

    pub fn contents(&self) -> Result<&Contents> {
        self.binary.contents()
    }

    /// The image's variable of this name. `None` if it has none, or if no image is loaded.
    pub fn global(&self, name: &CStr) -> Result<Option<Global>> {
        self.loaded().map_or(Ok(None), |loaded| Ok(loaded.module.global(name)?))
    }

    pub(super) fn has_started(&self) -> bool {
        self.state.lock().progress == Progress::Running
    }

    fn load(&self, device: &Device, mut image: Vec<u8>) -> Result<Loaded> {
        let gpu = match device.listing.is_gpu() {
            true => GpuImage::parse(&image, device.listing.plugin.launch_contract(&image)?)?,
            false => None,
        };
        if gpu.is_none() {
            image::bind_device_queries(&mut image, device.listing.number)?;
            self.links.apply(&mut image)?;
        }
        let (module, contents) = (device.driver.load_module(&image)?, self.binary.contents()?);
        let event = || Event::ImageLoaded { id: self.id(), bytes: &image, contents };
        observe::note(device.listing.number, event);
        let code = match gpu.is_none() && device.facts.immediate {
            // Only a kernel that runs on the launching thread can meet that thread's state.
            false => Err(Reach::Nowhere),
            true if observe::tools::needs().monitor.is_some() => Err(Reach::OtherProcess),
            true => cpu::Code::of(&image),
        };
        Ok(Loaded { module, gpu, code })
    }

    /// A number that no other loaded program has.
    fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn loaded(&self) -> Option<&Loaded> {
        self.loaded.get()?.as_ref().ok()
    }

    pub fn has_destructors(&self) -> bool {
        self.loaded()
            .is_some_and(|loaded| loaded.gpu.as_ref().is_some_and(GpuImage::has_destructors))
    }

    /// Runs the device destructors, once. Nothing is installed after this.
    pub fn finalise(&self, device: &Device, context: &mut ThreadContext) -> Result<()> {
        let mut state = self.state.lock();
        let was_running =
            std::mem::replace(&mut state.progress, Progress::Ended) == Progress::Running;
        match self.loaded() {
            Some(loaded @ Loaded { gpu: Some(image), .. }) if was_running => {
                rpc::serving(state.server.clone().as_deref(), || {
                    image.stop(&mut gpu_context(loaded, &mut state, device, context))
                })
            }
            _ => Ok(()),
        }
    }

    pub fn uninstall(&self, device: &Device, context: &mut ThreadContext) -> Result<()> {
        let finalised = self.finalise(device, context);
        if self.loaded().is_some() {
            observe::note(device.listing.number, || Event::ImageUnloaded { id: self.id() });
        }
        let mut state = self.state.lock();
        image::indirect::remove(device.listing.number, &std::mem::take(&mut state.indirect));
        device.duplicates.remove(self.id());
        // flang lists some variables twice, so one may be gone already.
        for host in state.mapped_globals.drain(..) {
            if let Ok(address) = context.data.uninstall(host, Lifetime::Declared) {
                observe::note(device.listing.number, || Event::Undeclared { device: address.0 });
            }
        }
        // Another library, or this one afresh, may get the same addresses.
        let Span { start, end } = self.binary.memory;
        context.data.discard(Span { start: HostAddress(start), end: HostAddress(end) })?;
        state.memory.drain(..).try_for_each(|storage| context.data.memory.release(storage))?;
        finalised
    }
}

fn gpu_context<'a>(
    loaded: &'a Loaded,
    state: &'a mut State,
    device: &'a Device,
    context: &'a mut ThreadContext,
) -> gpu::Context<'a> {
    gpu::Context {
        driver: &device.driver,
        module: &loaded.module,
        facts: &device.facts,
        number: device.listing.number,
        devices: device.peers,
        queue: &mut context.work.queue,
        allocator: &mut context.data.memory,
        memory: &mut state.memory,
    }
}
