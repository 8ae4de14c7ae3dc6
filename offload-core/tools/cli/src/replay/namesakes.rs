//! Puts a rebuilt program's image in place of a recording's own. Its variables and functions lie
//! elsewhere in it, so they are matched by name.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use offload_formats::recording::{Anchor, Convention, HostFunction, Manifest, Region};
use offload_formats::request::Requests;
use offload_images::elf::compiler_version;
use offload_images::embedded::Embedded;
use offload_symbols::names::KERNEL_PREFIX;
use offload_symbols::variables::places;

use super::moves::Moves;
use super::rebuilt::Rebuilt;
use crate::style;

/// The image for the devices that can run the `recorded` one, and its host functions.
pub fn read(
    runtime: &Requests,
    rebuilt: &Rebuilt,
    recorded: &[u8],
    manifest: &Manifest,
) -> Result<(Vec<u8>, Vec<HostFunction>)> {
    let path = rebuilt.path.display();
    let Embedded { images, contents } = Embedded::read(&rebuilt.file)?;
    let devices = (runtime.judge)(recorded.into()).runs_on;
    let suits = |image: &&[u8]| {
        (runtime.judge)((*image).into()).runs_on.iter().any(|it| devices.contains(it))
    };
    let image = images.into_iter().find(suits).with_context(|| {
        let device = &manifest.device;
        format!("{path} has no image that runs here on {} ({})", device.name, device.architecture)
    })?;
    let was_new = manifest.convention == Convention::EnvironmentLast;
    ensure!(
        compiler_version(image).is_none_or(|release| (release >= 23) == was_new),
        "{path} passes a kernel's arguments in another way than the recorded program, because that \
         changed in clang 23\n  help: build it with the same compiler"
    );

    let names = contents.globals.iter().map(|entry| entry.name.to_string_lossy());
    let names = Vec::from_iter(names);
    let mut names = by_lasting_name(names.iter().map(|name| (&**name, &**name)));
    let functions = manifest.host_functions.iter().filter_map(|function| {
        let symbol = names.get_mut(lasting_name(&function.symbol))?.pop()?.into();
        Some(HostFunction { symbol, ..function.clone() })
    });
    Ok((image.to_vec(), functions.collect()))
}

/// Moves each symbol of the recorded image to its namesake. Returns the indices of the regions that
/// have none, and so no place.
pub fn add_moves(
    moves: &mut Moves,
    recorded: (&[u8], &Manifest),
    rebuilt: (&[u8], &[Anchor]),
) -> Result<Vec<usize>> {
    let (image, Manifest { anchors, regions, .. }) = recorded;
    let mut namesakes = by_lasting_name(places(rebuilt.0, rebuilt.1)?.into_iter());
    let mut new_sizes = HashMap::new();
    for (name, old) in places(image, anchors)? {
        if let Some(new) = namesakes.get_mut(lasting_name(name)).and_then(Vec::pop) {
            moves.add(old.start..old.start + old.len().min(new.len()), new.start);
            new_sizes.insert(old.start, new.len());
        }
    }
    let mut lost = Vec::new();
    for (index, Region { name, address, size }) in regions.iter().enumerate() {
        if !anchors.iter().any(|one| (one.address..one.address + one.size).contains(address)) {
            continue;
        }
        let name = name.as_deref().unwrap_or_default();
        match new_sizes.get(address) {
            Some(new_size) => ensure!(
                new_size == size,
                "the variable {name} had {size} bytes when it was recorded, and now has {new_size}"
            ),
            None => {
                style::warning(format_args!("the rebuilt program lacks the variable {name}"));
                lost.push(index);
            }
        }
    }
    Ok(lost)
}

/// Each list is reversed, so that `pop` pairs the namesakes of two images in order.
fn by_lasting_name<'a, T>(
    named: impl DoubleEndedIterator<Item = (&'a str, T)>,
) -> HashMap<&'a str, Vec<T>> {
    let mut all = HashMap::<_, Vec<_>>::default();
    named.rev().for_each(|(name, value)| all.entry(lasting_name(name)).or_default().push(value));
    all
}

/// The compiler's own names hold their file's inode and their line, which an edit changes.
fn lasting_name(name: &str) -> &str {
    let own = name.strip_prefix(KERNEL_PREFIX).and_then(|rest| rest.splitn(3, '_').nth(2));
    own.map_or(name, |own| own.rsplit_once("_l").map_or(own, |(function, _)| function))
}
