//! The plugins and devices as the `offload` command shows them, whatever is registered.

use offload_formats::observer::{RString, RVec};
use offload_formats::request::{Device, Info, Plugin, Properties, Verdict};
use plugin_abi::DeviceFacts;

use super::{explain, listings, plugins};
use crate::base::config::CONFIG;
use crate::code::jit;
use crate::device::open::Listing;

pub fn info() -> Info {
    let found = plugins::all();
    let describe = |plugin: &'static plugins::Plugin| {
        plugin.start();
        let devices: RVec<_> = listings(plugin).map(|listing| describe_device(&listing)).collect();
        let problem = match plugin.started() {
            Some(Err(error)) => Some(error.to_string().into()),
            _ => devices.is_empty().then(|| "it found no devices".into()),
        };
        Plugin { name: plugin.client.name().into(), devices, problem: problem.into() }
    };
    Info {
        version: env!("CARGO_PKG_VERSION").into(),
        plugin_folders: found
            .folders
            .iter()
            .map(|folder| folder.display().to_string().into())
            .collect(),
        plugins: found.usable().map(describe).collect(),
        skipped: skipped().collect(),
    }
}

fn skipped() -> impl Iterator<Item = RString> {
    plugins::all().skipped().map(|why| why.as_str().into())
}

fn facts(listing: &Listing) -> plugin_abi::Result<DeviceFacts> {
    listing.driver.open(listing.index, &CONFIG.device_options)?.facts()
}

fn describe_device(listing: &Listing) -> Device {
    let facts = facts(listing);
    Device {
        name: listing.identity.name.clone(),
        architecture: listing.identity.architecture.clone(),
        uid: listing.identity.uid.clone(),
        is_gpu: listing.is_gpu(),
        problem: facts.as_ref().err().map(|error| error.to_string().into()).into(),
        properties: facts
            .ok()
            .map(|facts| Properties {
                memory_bytes: facts.total_memory,
                reaches_host_memory: facts.reaches_host_memory,
                compute_units: facts.compute_units,
                warp_size: facts.warp_size,
                max_threads_per_block: facts.max_threads_per_block,
                max_blocks: facts.max_blocks,
                max_shared_bytes: facts.max_shared_bytes,
            })
            .into(),
    }
}

/// Which devices can run an image, and why the others cannot. No device is opened.
pub fn judge(bytes: &[u8]) -> Verdict {
    let (mut runs_on, mut refusals) = (Vec::new(), Vec::new());
    for plugin in plugins::all().usable() {
        let name = plugin.client.name();
        if plugin.accepts(bytes) {
            plugin.start();
        }
        for listing in listings(plugin).filter(|listing| listing.rank(bytes).is_ok()) {
            match jit::check_tools(bytes, listing.jit_target()) {
                Ok(()) => runs_on.push(label(&listing)),
                Err(error) => refusals.push(format!("{name}: cannot compile it: {error:#}").into()),
            }
        }
        refusals.extend(
            explain::refusals(plugin, bytes).iter().map(|why| format!("{name}: {why}").into()),
        );
    }
    refusals.dedup();
    refusals.extend(skipped());
    if runs_on.is_empty() && refusals.is_empty() {
        refusals.push("no plugin is installed".into());
    }
    Verdict { runs_on: runs_on.into(), refusals: refusals.into() }
}

/// Those of the devices that [`judge`] has named which cannot use host memory. It opens them.
pub fn without_unified_memory(named: &[RString]) -> RVec<RString> {
    let all = plugins::all().usable().flat_map(listings);
    let lacks_it = |listing: &Listing| facts(listing).is_ok_and(|facts| !facts.reaches_host_memory);
    all.filter(|listing| named.contains(&label(listing)) && lacks_it(listing))
        .map(|listing| label(&listing))
        .collect()
}

fn label(listing: &Listing) -> RString {
    format!("{} {} ({})", listing.plugin.name(), listing.index, listing.identity.name).into()
}
