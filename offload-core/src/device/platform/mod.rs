//! Which devices there are, and their numbers.
//!
//! A device gets a number when some registered image can run on it. Numbers never change: of the
//! devices found together GPUs come first, unless the user has ordered the plugins, and those found
//! later come after.

mod binding;
#[cfg_attr(all(test, feature = "model-check"), path = "../../model/discovery.rs")]
mod discovery;
mod explain;
mod inventory;
mod plugins;
mod select;

use std::cell::Cell;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use plugin_abi::DeviceIdentity;

pub use self::inventory::{info, judge, without_unified_memory};
use self::plugins::{Plugin, Plugins};
pub use self::select::{for_construct, for_routine, resolve};
use crate::base::libomp::{self, OffloadPolicy};
use crate::base::sync::{
    self, AtomicBool, AtomicU64, AtomicUsize, Mutex, Once, Ordering, Rank, per_process, per_thread,
};
use crate::base::{config, report, shutdown};
use crate::code::image::Descriptor;
use crate::code::registry::{self, Binary};
use crate::device::open::{Device, Listing, MAX_DEVICES};
use crate::observe;

per_process! {
    static DEVICES: [Once<Numbered>; MAX_DEVICES] = [const { Once::new() }; MAX_DEVICES];
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    /// The registry's generation when devices were last looked for.
    static SURVEYED: AtomicU64 = AtomicU64::new(0);
    /// Devices get numbers whether or not an image can run on them.
    static ADMIT_ALL: AtomicBool = AtomicBool::new(false);
    static NUMBERING: Mutex<()> = Mutex::new(Rank::Numbering, ());
}

per_thread! {
    static LOADING: Cell<bool> = const { Cell::new(false) };
}

/// A device, which stays closed until it is used.
pub struct Numbered {
    pub listing: Listing,
    opened: Once<Result<Device>>,
}

impl Numbered {
    pub fn open(&'static self) -> Result<&'static Device> {
        let listing = &self.listing;
        ensure!(
            !self.is_lost(),
            "{listing} cannot be used after fork, because {}\n  \
             help: fork before the first use of any device, or start a new program in the child",
            match sync::is_damaged_by_fork() {
                true => "the parent forked in the middle of an operation that did not end",
                false => "its driver was started in the parent",
            }
        );
        if self.opened.get().is_none() {
            observe::start();
        }
        let open = || {
            let device = Device::open(listing, COUNT.load(Ordering::Acquire))?;
            observe::tools::attach(listing.number, &device.driver);
            shutdown::watch();
            observe::note(listing.number, || {
                observe::Event::DeviceOpened(listing.identity, &device.facts)
            });
            Ok(device)
        };
        let opened = self.opened.get_or_init(|| observe::tools::during_setup(open));
        opened.as_ref().map_err(|error| anyhow!("cannot initialise {listing}: {error:#}"))
    }

    fn device(&self) -> Option<&Device> {
        self.opened.get()?.as_ref().ok()
    }

    /// Whether it was left behind in the parent of a fork.
    fn is_lost(&self) -> bool {
        let survives = self.listing.plugin.survives_fork()
            || self.device().map_or(!self.listing.is_gpu(), Device::survives_fork);
        sync::is_damaged_by_fork() || (self.listing.forks != sync::forks() && !survives)
    }
}

/// The number of devices, which is also the host's number.
pub fn count() -> usize {
    shutdown::note_thread();
    libomp::renew_helper_guard();
    if SURVEYED.load(Ordering::Acquire) != registry::generation() {
        unless_loading(survey);
    }
    COUNT.load(Ordering::Acquire)
}

/// The devices that have numbers, without looking for more.
pub fn numbered() -> impl Iterator<Item = &'static Numbered> {
    DEVICES.iter().map_while(Once::get)
}

pub fn open_devices() -> impl Iterator<Item = &'static Device> {
    numbered().filter(|device| !device.is_lost()).filter_map(Numbered::device)
}

/// Called when a binary registers an image for a GPU, so that its driver ends after the program's
/// exit handlers. No driver is started, unless the program has loaded it itself.
pub fn load_drivers_for(images: &[&[u8]]) {
    // libomp knows this too, but starting it is the program's choice.
    if config::read::<String>("OMP_TARGET_OFFLOAD").is_some_and(|policy| policy == "disabled") {
        return;
    }
    unless_loading(|| {
        for plugin in plugins::all().usable() {
            if !plugin.is_loaded() && images.iter().any(|image| plugin.accepts(image)) {
                shutdown::load_driver(|| plugin.load().is_ok(), || plugin.start());
            }
        }
    });
}

/// A plugin's constructor may call back while it is being loaded. It sees the devices so far.
fn unless_loading(load: impl FnOnce()) {
    if !LOADING.with(|loading| loading.replace(true)) {
        sync::while_loading(load);
        LOADING.with(|loading| loading.set(false));
    }
}

pub fn admit_every_device() {
    ADMIT_ALL.store(true, Ordering::Relaxed);
    registry::begin_generation();
}

fn survey() {
    let (mut generation, mut binaries) = registry::snapshot();
    let any_wanted = !binaries.is_empty() || ADMIT_ALL.load(Ordering::Relaxed);
    if any_wanted && libomp::offload_policy() != OffloadPolicy::Disabled {
        // Loading a plugin or a driver may register or unregister more.
        let plugins = plugins::all();
        loop {
            (generation, binaries) = registry::snapshot();
            let needed = |plugin: &&Plugin| {
                plugin.started().is_none() && is_wanted(&binaries, |image| plugin.accepts(image))
            };
            let gpu_images =
                is_any(&binaries, |descriptor| descriptor.gpu_images().next().is_some());
            match plugins.usable_for(gpu_images).find(needed) {
                Some(plugin) => observe::tools::during_setup(|| plugin.start()),
                None if generation == registry::generation() => break,
                None => {}
            }
        }
        number_devices(plugins, &binaries);
    }
    SURVEYED.fetch_max(generation, Ordering::AcqRel);
}

fn is_wanted(binaries: &[Arc<Binary>], fits: impl Fn(&[u8]) -> bool) -> bool {
    is_any(binaries, |descriptor| descriptor.images().any(&fits))
}

/// Also true if every device is admitted.
fn is_any(binaries: &[Arc<Binary>], test: impl Fn(&Descriptor) -> bool) -> bool {
    ADMIT_ALL.load(Ordering::Relaxed)
        || binaries.iter().any(|binary| binary.while_open(&test) == Some(true))
}

fn number_devices(plugins: &'static Plugins, binaries: &[Arc<Binary>]) {
    let _numbering = NUMBERING.lock();
    let is_new = |listing: &Listing| {
        !numbered().any(|known| std::ptr::eq(known.listing.identity, listing.identity))
    };
    let runs = |listing: &Listing, image: &[u8]| {
        listing
            .rank(image)
            .inspect_err(|error| plugins::warn_of_fault(listing.plugin, error))
            .is_ok()
    };
    let fits = |listing: &Listing| is_wanted(binaries, |image| runs(listing, image));
    let offered = |plugin| binding::narrow(listings(plugin).filter(is_new).filter(fits).collect());
    let mut found: Vec<_> = plugins.opened().flat_map(offered).collect();
    if !plugins.is_ordered {
        found.sort_by_key(|listing| listing.identity.class);
    }
    let mut count = COUNT.load(Ordering::Relaxed);
    for listing in found {
        let Some(place) = DEVICES.get(count) else {
            report::warn(format_args!("only the first {MAX_DEVICES} devices are used"));
            break;
        };
        place.get_or_init(|| Numbered {
            listing: Listing { number: count, ..listing },
            opened: Once::new(),
        });
        count += 1;
    }
    observe::ompt::set_host_number(count);
    COUNT.store(count, Ordering::Release);
}

/// A plugin's devices, not yet numbered.
fn listings(plugin: &'static Plugin) -> impl Iterator<Item = Listing> {
    plugin.started().into_iter().flatten().flat_map(|started| {
        let listing = |(index, identity): (u32, &'static DeviceIdentity)| Listing {
            number: 0,
            plugin: plugin.client,
            driver: started.driver,
            index,
            identity,
            forks: started.forks,
        };
        (0..).zip(&started.devices).map(listing)
    })
}
