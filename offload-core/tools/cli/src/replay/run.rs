//! Runs a recording in this process, which has done nothing else with the runtime.
//!
//! Any word may be a pointer, so a replay puts memory back at its recorded addresses. Only the image
//! cannot be placed: words that point into it are found by their value, and moved with it.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use offload_formats::launch::{Description, Entry, EntryKind, Image, LaunchBox, LaunchRef};
use offload_formats::observer::Span;
use offload_formats::recording::{Anchor, Execution, HostFunction, Library, Manifest, Recording};
use offload_formats::request::{Prepared, Replay, Requests};
use offload_symbols::variables::Variables;

use super::compare::{Comparison, Difference, Tolerance};
use super::moves::Moves;
use super::rebuilt::Rebuilt;
use super::{Options, namesakes};
use crate::runtime;

/// How many processes are tried for one whose own memory is not at the recorded addresses.
const ATTEMPTS: u32 = 5;

pub struct Replayed {
    pub launch: Description,
    /// For each run. The last is the first that differed beyond the tolerance, if any did.
    pub nanoseconds: Vec<u64>,
    pub differences: Vec<Difference>,
}

/// `None` asks for another process, whose own memory will lie elsewhere.
pub fn replay(
    recording: &Recording,
    rebuilt: Option<&Rebuilt>,
    options: &Options,
) -> Result<Option<Replayed>> {
    let (runtime, manifest) = (runtime::load()?, &recording.manifest);
    let for_gpu = matches!(manifest.execution, Execution::Gpu(_));
    let is_free = (runtime.reserve)(outside_the_image(manifest)[..].into(), for_gpu);
    if !is_free && options.attempt < ATTEMPTS {
        return Ok(None);
    }

    register(runtime, recording, rebuilt)?;
    let Prepared { mut launch, displaced } = (runtime.prepare)(&Replay {
        device: choose_device(runtime, recording, options.device)?,
        convention: manifest.convention,
        asked: manifest.asked,
        trips: manifest.trips,
        execution: manifest.execution,
        teams: options.teams.into(),
        threads: options.threads.into(),
    })
    .result()?;
    let mut moves = image_moves(&launch, manifest, rebuilt.is_none())?;
    displaced.iter().for_each(|it| moves.add(it.recorded.range(), it.address));
    let (mut lost, mut arguments) = (Vec::new(), &manifest.arguments);
    if let Some(rebuilt) = rebuilt {
        let image = launch.image(0).result()?;
        let launch: LaunchRef = launch.sabi_reborrow_mut();
        let anchors = Variables::find(&launch, 0, &image)?.anchors;
        let recorded = split_images(recording)?.0;
        lost = namesakes::add_moves(&mut moves, (recorded, manifest), (&image.bytes, &anchors))?;
        arguments = &rebuilt.arguments;
    }
    let arguments = Vec::from_iter(arguments.iter().map(|&argument| moves.apply(argument)));
    launch.set_arguments(arguments[..].into());

    let (mut nanoseconds, mut differences) = (Vec::new(), Vec::new());
    while nanoseconds.len() < options.repeat as usize
        && differences.iter().all(Difference::is_tolerated)
    {
        recording.for_each_input(|piece, bytes| {
            if lost.contains(&piece.region) {
                return Ok(());
            }
            moves.apply_within(piece.address, bytes);
            // SAFETY: each piece lies in the image or in memory that was reserved for it.
            unsafe { launch.write(moves.apply(piece.address), bytes[..].into()) }.result()
        })?;
        let start = Instant::now();
        launch.run().result()?;
        nanoseconds.push(start.elapsed().as_nanos() as u64);
        if recording.nanoseconds.is_some() {
            differences = compare(&mut launch, recording, (&moves, &lost), options.tolerance())?;
        }
    }
    Ok(Some(Replayed { launch: launch.describe(), nanoseconds, differences }))
}

fn outside_the_image(manifest: &Manifest) -> Vec<Span> {
    let image =
        BTreeMap::from_iter(manifest.all_anchors().map(|it| (it.address, it.address + it.size)));
    let is_outside = |span: &Span| {
        image.range(..=span.start).next_back().is_none_or(|(_, &end)| end < span.end())
    };
    let spans = manifest.regions.iter().map(|it| Span { start: it.address, size: it.size });
    spans.filter(is_outside).collect()
}

/// The kernel's own image, and those of the libraries.
fn split_images(recording: &Recording) -> Result<(&[u8], &[u8])> {
    let rest = |size: usize, library: &Library| size.checked_sub(library.image_size);
    let own_size = recording.manifest.libraries.iter().try_fold(recording.image.len(), rest);
    Ok(recording.image.split_at(own_size.context("the recording lacks a library's image")?))
}

fn register(runtime: &Requests, recording: &Recording, rebuilt: Option<&Rebuilt>) -> Result<()> {
    let register = |bytes: &[u8], host_functions: &[HostFunction], kernel: Option<&str>| {
        let entry = |it: &HostFunction| Entry {
            kind: if it.is_table { EntryKind::VirtualTable } else { EntryKind::Function },
            symbol: (*it.symbol).into(),
            address: it.address,
            size: it.size,
        };
        let image =
            Image { bytes: bytes.into(), entries: host_functions.iter().map(entry).collect() };
        (runtime.register)(image, kernel.map(Into::into).into()).result()
    };
    let manifest = &recording.manifest;
    let (own, mut others) = split_images(recording)?;
    for library in &manifest.libraries {
        let image;
        (image, others) = others.split_at(library.image_size);
        register(image, &library.host_functions, None)?;
    }
    let Some(rebuilt) = rebuilt else {
        return register(own, &manifest.host_functions, Some(&manifest.kernel));
    };
    let (image, host_functions) = namesakes::read(runtime, rebuilt, own, manifest)?;
    register(&image, &host_functions, Some(&rebuilt.kernel))
}

/// The device that was asked for, or else the recorded one, or else the most like it.
fn choose_device(runtime: &Requests, recording: &Recording, asked: Option<usize>) -> Result<usize> {
    let (names, recorded) = ((runtime.device_names)(), &recording.manifest.device);
    // Rebuilt bitcode runs on a real GPU and on the virtual one, so the recorded kind comes first.
    let distance = |&number: &usize| (names[number] != *recorded.name, number != recorded.number);
    let nearest = (0..names.len()).min_by_key(distance).with_context(|| {
        format!(
            "no device here can run this kernel, which was recorded on {} ({})\n  {}",
            recorded.name,
            recorded.architecture,
            (runtime.judge)(recording.image[..].into()).refusals.join("\n  ")
        )
    })?;
    let (number, last) = (asked.unwrap_or(nearest), names.len() - 1);
    ensure!(
        number <= last,
        "there is no device {number}: those that can run this kernel are 0 to {last}"
    );
    Ok(number)
}

fn image_moves(launch: &LaunchBox, manifest: &Manifest, with_own: bool) -> Result<Moves> {
    let libraries = manifest.libraries.iter().map(|library| &library.anchors);
    let images =
        [&manifest.anchors].into_iter().chain(libraries).take(launch.describe().image_count);
    let mut moves = Moves::default();
    for (image, anchors) in images.enumerate().skip(usize::from(!with_own)) {
        for Anchor { symbol, symbol_address, address, size } in anchors {
            let found = launch.find_symbol(image, (**symbol).into()).result()?.into_option();
            let found = found.with_context(|| format!("the image has no symbol {symbol}"))?;
            moves.add(
                *address..address + size,
                found.wrapping_add(address.wrapping_sub(*symbol_address)),
            );
        }
    }
    Ok(moves)
}

fn compare(
    launch: &mut LaunchBox,
    recording: &Recording,
    (moves, lost): (&Moves, &[usize]),
    tolerance: Option<Tolerance>,
) -> Result<Vec<Difference>> {
    let mut comparisons: Vec<(usize, Comparison)> = Vec::new();
    recording.for_each_output(|piece, recorded| {
        if lost.contains(&piece.region) {
            return Ok(());
        }
        moves.apply_within(piece.address, recorded);
        let mut replayed = vec![0; recorded.len()];
        // SAFETY: the input was written to the same piece.
        unsafe { launch.read(moves.apply(piece.address), false, (&mut replayed[..]).into()) }
            .result()?;
        if *recorded != *replayed {
            let known = comparisons.pop_if(|(region, _)| *region == piece.region);
            let mut comparison = known.unwrap_or_default().1;
            comparison.add(piece.address, [recorded, &replayed], tolerance);
            comparisons.push((piece.region, comparison));
        }
        Ok(())
    })?;
    let regions = &recording.manifest.regions;
    Ok(comparisons.into_iter().map(|(index, it)| it.finish(&regions[index], tolerance)).collect())
}
