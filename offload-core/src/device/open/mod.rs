//! An open device: its memory, its data environment, and the programs loaded on it.
//! A device is never closed, so nothing depends on the order in which libraries end.

mod context;
mod duplicates;
mod in_flight;
mod launched;
mod lease;
mod links;
mod pins;
mod program;
mod scope;
mod unified;

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use plugin_abi::{Address, DeviceClass, DeviceFacts, DeviceIdentity, MemoryKind, client};

pub use self::context::{KernelId, ThreadContext};
use self::duplicates::Duplicates;
pub use self::in_flight::InFlight;
pub use self::launched::Launched;
pub use self::lease::Lease;
use self::pins::Pins;
pub use self::program::{Kernel, Program};
use crate::base::config::CONFIG;
use crate::base::span::Span;
use crate::base::sync::{AtomicUsize, Mutex, Rank};
use crate::code::jit;
use crate::code::registry::{self, Binary};
use crate::device::rpc;
use crate::mapping::{ForkGuard, Table};
use crate::memory::backlog::Backlog;
use crate::memory::pool::Pool;
use crate::memory::submission::Submission;
use crate::memory::transfer::{PinnedStore, RunningKernels, WorkQueue};
use crate::observe;

pub const MAX_DEVICES: usize = crate::code::image::CONSTANTS;

/// A device as its plugin lists it, with its number. This exists before the device is opened.
pub struct Listing {
    pub number: usize,
    pub plugin: client::Plugin,
    pub driver: client::Driver,
    pub index: u32,
    pub identity: &'static DeviceIdentity,
    /// What [`crate::base::sync::forks`] was when the driver was loaded.
    pub forks: u32,
}

impl Listing {
    pub fn rank(&self, image: &[u8]) -> plugin_abi::Result<u32> {
        jit::accepts(self.plugin, image)?;
        jit::rank(image, &self.identity.architecture, || self.driver.rank(self.index, image))
    }

    pub fn jit_target(&self) -> jit::Target {
        jit::Target { architecture: &self.identity.architecture, driver: self.driver }
    }

    pub fn is_gpu(&self) -> bool {
        self.identity.class == DeviceClass::Gpu
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device {} ({}, {})", self.number, self.identity.name, self.identity.architecture)
    }
}

pub struct Device {
    pub listing: &'static Listing,
    pub driver: client::Device,
    pub facts: DeviceFacts,
    pub pins: Pins,
    /// What kernels allocate through calls to the host.
    heap: rpc::Heap,
    /// The running kernels. Tracked only if the driver's memory calls wait for them.
    kernels: Option<&'static RunningKernels>,
    /// How many devices there were when this one was opened.
    peers: usize,
    table: Table,
    /// By `MemoryKind`.
    pools: [Pool; 3],
    programs: Mutex<Vec<Arc<Program>>>,
    duplicates: Duplicates,
    /// Left by threads that have ended, and by nested calls.
    idle_contexts: Mutex<Vec<&'static mut ThreadContext>>,
    pinned: &'static PinnedStore,
    /// Only with run-ahead, on a device that queues its work.
    pub backlog: Option<&'static Backlog>,
    /// Unused records for constructs in flight.
    #[expect(clippy::vec_box, reason = "a record keeps its address")]
    spare_records: Mutex<Vec<Box<InFlight>>>,
    room_taken: AtomicUsize,
}

const MEMORY_KINDS: [MemoryKind; 3] = [MemoryKind::Device, MemoryKind::Host, MemoryKind::Shared];

impl Device {
    pub fn open(listing: &'static Listing, peers: usize) -> Result<Self> {
        let driver = listing.driver.open(listing.index, &CONFIG.device_options)?;
        let facts = driver.facts()?;
        let kernels = driver.memory_calls_wait()?.then(RunningKernels::new);
        let largest_pooled =
            if observe::tools::needs().separate_allocations { 0 } else { CONFIG.largest_pooled };
        Ok(Self {
            listing,
            driver,
            facts,
            pins: Pins::new(driver),
            heap: rpc::Heap::new(driver, kernels.is_some()),
            kernels,
            peers,
            table: Table::default(),
            pools: MEMORY_KINDS
                .map(|kind| Pool::new(driver, kind, facts.total_memory, largest_pooled, kernels)),
            programs: Mutex::new(Rank::Programs, Vec::new()),
            duplicates: Duplicates::new(),
            idle_contexts: Mutex::new(Rank::Leaf, Vec::new()),
            pinned: PinnedStore::new(driver),
            backlog: (CONFIG.runs_ahead && !facts.immediate).then(Backlog::new),
            spare_records: Mutex::new(Rank::Leaf, Vec::new()),
            room_taken: AtomicUsize::new(0),
        })
    }

    fn new_submission(&self) -> Result<Submission> {
        let queue = WorkQueue::new(self.pinned, self.facts.immediate, self.kernels)?;
        Ok(Submission::new(queue, self.backlog))
    }

    /// Whether the device has no state but this process's memory.
    pub fn survives_fork(&self) -> bool {
        self.facts.immediate && !self.listing.is_gpu()
    }

    pub fn freeze(&'static self) -> ForkGuard {
        ForkGuard::new(&self.table)
    }

    /// Whether kernels can use these addresses as they are.
    pub fn reaches(&self, span: Span) -> Result<bool> {
        Ok(self.facts.reaches_host_memory
            || self.has_given_out(span)
            || self.driver_reaches(span)?)
    }

    /// Whether the program has allocated or pinned this memory through the runtime.
    pub fn has_given_out(&self, span: Span) -> bool {
        self.pins.covers(span) || self.pools.iter().any(|pool| pool.has_lent(span))
    }

    /// The kind of memory at this address, if the runtime took it from this device.
    pub fn kind_at(&self, address: Address) -> Option<MemoryKind> {
        let mut pools = MEMORY_KINDS.into_iter().zip(&self.pools);
        pools.find_map(|(kind, pool)| pool.owns(address).then_some(kind))
    }

    /// Whether maps use the host's storage even in a program that did not ask for that.
    pub fn maps_in_place(&self) -> bool {
        self.facts.reaches_host_memory
            && (self.facts.prefers_host_memory || CONFIG.gpu.apu_maps && self.listing.is_gpu())
    }

    /// All the memory that the program has allocated on this device.
    pub fn lent(&self) -> impl Iterator<Item = (MemoryKind, Span)> {
        let pools = MEMORY_KINDS.into_iter().zip(&self.pools);
        pools.flat_map(|(kind, pool)| pool.lent().into_iter().map(move |span| (kind, span)))
    }

    /// In order of registration.
    pub fn programs(&self) -> Vec<Arc<Program>> {
        self.programs.lock().clone()
    }

    /// Loads whatever has been registered, and returns the generation that this brings it to.
    fn catch_up(&'static self, context: &mut ThreadContext) -> Result<u64> {
        let (generation, binaries) = registry::snapshot();
        let required = registry::requires_unified_memory(&binaries)?;
        if required {
            self.check_unified_memory()?;
        }
        context.data.rules.unified = required || self.maps_in_place();
        for binary in &binaries {
            let Some(program) = binary.while_open(|_| self.program_of(binary)) else { continue };
            // Another thread may close a library meanwhile, and take away what its image needs.
            if let Err(error) = program.install(self, context)
                && binary.while_open(|_| ()).is_some()
            {
                return Err(error);
            }
        }
        Ok(generation)
    }

    fn program_of(&self, binary: &Arc<Binary>) -> Arc<Program> {
        let mut programs = self.programs.lock();
        programs.iter().find(|program| program.is_of(binary)).cloned().unwrap_or_else(|| {
            let program = Arc::new(Program::new(binary.clone()));
            programs.push(program.clone());
            program
        })
    }

    fn find_kernel(&'static self, id: Address) -> Result<*const Kernel> {
        let programs = self.programs();
        let mut found = programs.iter().filter_map(|program| program.kernel(self, id).transpose());
        found.next().unwrap_or_else(|| {
            Err(anyhow::anyhow!(
                "this target region is in no registered device image\n  \
                 help: compile and link every file that has one with the same offload options"
            ))
        })
    }

    pub fn kernel_name(&'static self, id: Address) -> Option<String> {
        let name_in = |program: &Arc<Program>| {
            Some(program.contents().ok()?.kernels.get(&id)?.to_string_lossy().into_owned())
        };
        self.programs().iter().find_map(name_in)
    }

    /// Takes an unregistered binary off the device. Whoever is last to be using it unloads it.
    pub fn unload(&'static self, binary: &Arc<Binary>) -> Result<()> {
        let program = self.programs.lock().extract_if(.., |program| program.is_of(binary)).next();
        let Some(program) = program else { return Ok(()) };
        let mut lease = Lease::without_loading(self)?;
        let result = program.uninstall(self, &mut lease);
        drop(program);
        result
    }

    /// Runs a binary's device destructors at exit, and leaves it loaded.
    pub fn finalise(&'static self, binary: &Arc<Binary>) -> Result<()> {
        let program = self.programs.lock().iter().find(|program| program.is_of(binary)).cloned();
        match program.filter(|program| program.has_destructors()) {
            Some(program) => program.finalise(self, &mut *Lease::without_loading(self)?),
            None => Ok(()),
        }
    }
}
