//! Which devices there are, and their numbers.
//!
//! A device gets a number when some registered image can run on it. Numbers never change: of the
//! devices found together GPUs come first, and those found later come after.

mod binding;
mod explain;
mod plugins;
mod select;

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use plugin_abi::DeviceIdentity;

use self::plugins::Plugin;
pub use self::select::{for_construct, for_routine, resolve};
use crate::device::{Device, MAX_DEVICES, Port};
use crate::libomp::{self, OffloadPolicy};
use crate::registry::{self, Binary};
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Mutex, Ordering, Rank};
use crate::{lifecycle, observe, report};

static DEVICES: [OnceLock<Box<Numbered>>; MAX_DEVICES] = [const { OnceLock::new() }; MAX_DEVICES];
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// The registry's generation when devices were last looked for.
static SURVEYED: AtomicU64 = AtomicU64::new(0);
/// Devices get numbers whether or not an image can run on them.
static ADMIT_ALL: AtomicBool = AtomicBool::new(false);
pub static NUMBERING: Mutex<()> = Mutex::new(Rank::Numbering, ());

thread_local! {
    static SURVEYING: Cell<bool> = const { Cell::new(false) };
}

/// A device, which stays closed until it is used.
pub struct Numbered {
    pub port: Port,
    opened: OnceLock<Result<Device>>,
}

impl Numbered {
    pub fn open(&'static self) -> Result<&'static Device> {
        if self.opened.get().is_none() {
            observe::start();
        }
        let opened = self.opened.get_or_init(|| {
            let device = Device::open(&self.port, COUNT.load(Ordering::Acquire))?;
            observe::note(self.port.number, || observe::Event::DeviceOpened(self.port.identity));
            Ok(device)
        });
        opened.as_ref().map_err(|error| anyhow!("cannot initialise {}: {error:#}", self.port))
    }
}

/// The number of devices, which is also the host's number.
pub fn count() -> usize {
    // A plugin's constructor may call back while it is being loaded. It sees the devices so far.
    if SURVEYED.load(Ordering::Acquire) != registry::generation() && !SURVEYING.replace(true) {
        survey();
        SURVEYING.set(false);
    }
    COUNT.load(Ordering::Acquire)
}

/// The devices that have numbers, without looking for more.
pub fn numbered() -> impl Iterator<Item = &'static Numbered> {
    DEVICES.iter().map_while(|device| device.get().map(Box::as_ref))
}

pub fn open_devices() -> impl Iterator<Item = &'static Device> {
    numbered().filter_map(|device| device.opened.get()?.as_ref().ok())
}

/// Whether a GPU has been found, and so its driver started.
pub fn has_gpu() -> bool {
    numbered().any(|device| device.port.is_gpu())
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
        let plugins = &plugins::all().usable;
        loop {
            (generation, binaries) = registry::snapshot();
            let needed = |plugin: &&Plugin| {
                plugin.started().is_none()
                    && is_wanted(&binaries, |image| plugin.client.accepts(image).is_ok())
            };
            let Some(plugin) = plugins.iter().find(needed) else { break };
            plugin.start();
        }
        number_devices(plugins, &binaries);
        lifecycle::watch_for_exit();
    }
    SURVEYED.fetch_max(generation, Ordering::AcqRel);
}

fn is_wanted(binaries: &[Arc<Binary>], fits: impl Fn(&[u8]) -> bool) -> bool {
    ADMIT_ALL.load(Ordering::Relaxed)
        || binaries.iter().any(|binary| {
            binary.while_open(|descriptor| descriptor.images().any(&fits)) == Some(true)
        })
}

fn number_devices(plugins: &'static [Plugin], binaries: &[Arc<Binary>]) {
    let _numbering = NUMBERING.lock();
    let is_new =
        |port: &Port| !numbered().any(|known| std::ptr::eq(known.port.identity, port.identity));
    let fits = |port: &Port| is_wanted(binaries, |image| port.rank(image).is_ok());
    let offered = |plugin| binding::narrow(ports(plugin).filter(is_new).filter(fits).collect());
    let mut found: Vec<_> = plugins.iter().flat_map(offered).collect();
    found.sort_by_key(|port| port.identity.class);
    let mut count = COUNT.load(Ordering::Relaxed);
    for port in found {
        let Some(place) = DEVICES.get(count) else {
            report::warn(format_args!("only the first {MAX_DEVICES} devices are used"));
            break;
        };
        place.get_or_init(|| {
            Box::new(Numbered { port: Port { number: count, ..port }, opened: OnceLock::new() })
        });
        count += 1;
    }
    COUNT.store(count, Ordering::Release);
}

/// A plugin's devices, not yet numbered.
fn ports(plugin: &'static Plugin) -> impl Iterator<Item = Port> {
    plugin.started().into_iter().flatten().flat_map(|started| {
        let port = |(index, identity): (u32, &'static DeviceIdentity)| Port {
            number: 0,
            plugin: plugin.client,
            driver: started.driver,
            index,
            identity,
        };
        (0..).zip(&started.devices).map(port)
    })
}
