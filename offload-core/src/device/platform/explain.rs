//! Says why nothing can run the program.

use std::fmt::Write;

use super::listings;
use super::plugins::{self, Plugin};
use crate::base::sort;
use crate::code::{image, jit, registry};

#[cold]
pub fn no_device() -> String {
    let mut text =
        String::from("OMP_TARGET_OFFLOAD is mandatory, but no device can run this program");
    let mut line = |line: std::fmt::Arguments| write!(text, "\n  {line}").unwrap_or_default();
    let (_, binaries) = registry::snapshot();
    let images: Vec<_> = binaries.iter().flat_map(|binary| binary.image_descriptions()).collect();
    if images.is_empty() {
        line(format_args!("the program has no device images"));
        line(format_args!("help: build it with --offload-arch or -fopenmp-targets"));
        return text;
    }
    line(format_args!("its images: {}", images.join(", ")));

    let plugins = plugins::all();
    let none = if plugins.usable().next().is_none() { " none" } else { "" };
    let folders: Vec<_> = plugins.folders.iter().map(|folder| folder.to_string_lossy()).collect();
    line(format_args!("plugins in {}:{none}", folders.join(", ")));
    for plugin in plugins.usable() {
        let mut reasons = Vec::new();
        for binary in &binaries {
            binary.while_open(|descriptor| {
                reasons.extend(descriptor.images().flat_map(|image| refusals(plugin, image)))
            });
        }
        sort::by_text(&mut reasons, String::clone);
        reasons.dedup();
        reasons
            .iter()
            .for_each(|reason| line(format_args!("  {}: {reason}", plugin.client.name())));
    }
    plugins.skipped().for_each(|refusal| line(format_args!("  {refusal}")));
    line(format_args!(
        "help: build for a device that this machine has, install its plugin and driver, or unset \
         OMP_TARGET_OFFLOAD to run on the host"
    ));
    text
}

pub fn refusals(plugin: &'static Plugin, image: &[u8]) -> Vec<String> {
    let declined = |why: &dyn std::fmt::Display| {
        format!("declined the {} image: {why}", image::describe(image))
    };
    match (jit::accepts(plugin.client, image), plugin.started()) {
        (Err(error), _) => vec![declined(&error)],
        (Ok(()), None) => vec![declined(&"the plugin is still being loaded")],
        (Ok(()), Some(Err(error))) => vec![declined(error)],
        (Ok(()), Some(Ok(started))) if started.devices.is_empty() => {
            vec![declined(&"it found no devices")]
        }
        (Ok(()), Some(Ok(_))) => listings(plugin)
            .filter_map(|listing| listing.rank(image).err())
            .map(|error| declined(&error))
            .collect(),
    }
}
