//! Puts a rebuilt program's image in place of a recording's own. Its variables and functions lie
//! elsewhere in it, so they are matched by name.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use offload_formats::recording::{Anchor, Convention, HostFunction, Manifest, Region};
use offload_formats::request::Rebuilt;
use offload_images::elf::compiler_version;
use rustc_hash::FxHashMap;

use super::moves::Moves;
use super::variables::places;
use crate::base::report;
use crate::base::span::Span;
use crate::code::image::Embedded;
use crate::device::platform;

/// The image for the devices that can run the `recorded` one, and its host functions.
pub fn read(
    rebuilt: &Rebuilt,
    recorded: &[u8],
    manifest: &Manifest,
) -> Result<(Vec<u8>, Vec<HostFunction>)> {
    let path = Path::new(&rebuilt.file).display();
    let file = std::fs::read(&rebuilt.file).with_context(|| format!("cannot read {path}"))?;
    let Embedded { images, contents } = Embedded::read(&file)?;
    let devices = platform::judge(recorded).runs_on;
    let suits =
        |image: &&[u8]| platform::judge(image).runs_on.iter().any(|it| devices.contains(it));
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
    let mut new_sizes = FxHashMap::default();
    for (name, old) in places(image, anchors)? {
        if let Some(new) = namesakes.get_mut(lasting_name(name)).and_then(Vec::pop) {
            moves.add(Span::new(old.start, old.size().min(new.size())), new.start);
            new_sizes.insert(old.start, new.size());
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
                report::warn(format_args!("the rebuilt program lacks the variable {name}"));
                lost.push(index);
            }
        }
    }
    Ok(lost)
}

/// Each list is reversed, so that `pop` pairs the namesakes of two images in order.
fn by_lasting_name<'a, T>(
    named: impl DoubleEndedIterator<Item = (&'a str, T)>,
) -> FxHashMap<&'a str, Vec<T>> {
    let mut all = FxHashMap::<_, Vec<_>>::default();
    named.rev().for_each(|(name, value)| all.entry(lasting_name(name)).or_default().push(value));
    all
}

/// The compiler's own names hold their file's inode and their line, which an edit changes.
fn lasting_name(name: &str) -> &str {
    let own = name.strip_prefix("__omp_offloading_").and_then(|rest| rest.splitn(3, '_').nth(2));
    own.map_or(name, |own| own.rsplit_once("_l").map_or(own, |(function, _)| function))
}
