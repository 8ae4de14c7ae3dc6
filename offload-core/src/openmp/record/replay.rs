//! Runs a recording in a process that has done nothing else with the runtime.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use offload_formats::recording::{Anchor, Execution, HostFunction, Library, Manifest, Recording};
use offload_formats::request::{Difference, ReplayOptions, Replayed};
use plugin_abi::Address;

use super::moves::Moves;
use super::{placement, translate};
use crate::base::memory::DeviceMemory;
use crate::base::span::Span;
use crate::code::image::{Contents, Entry, EntryKind};
use crate::code::registry;
use crate::device::open::{KernelId, Lease, ThreadContext};
use crate::device::platform;
use crate::openmp::construct;

/// Any number serves, since there is one kernel.
const KERNEL_ID: Address = 1;
/// How much of a difference is shown.
const SHOWN_BYTES: usize = 8;

/// `None` asks for another process, whose own memory will lie elsewhere.
pub fn replay(path: &Path, options: &ReplayOptions) -> Result<Option<Replayed>> {
    let recording = Recording::open(path)?;
    let manifest = &recording.manifest;
    let for_gpu = matches!(manifest.execution, Execution::Gpu(_));
    let reservations = placement::reserve(outside_the_image(manifest), for_gpu);
    if options.can_retry && !reservations.iter().all(|reservation| reservation.is_held) {
        return Ok(None);
    }

    let mut context = load(&recording, options.device)?;
    let mut moves = image_moves(&context, manifest)?;
    for reservation in reservations {
        let recorded = reservation.span;
        let start = reservation.allocate(context.device)?;
        if start != recorded.start {
            moves.add(recorded, start);
        }
    }
    // SAFETY: a replay never unregisters its image.
    let [id, region_id] = [KERNEL_ID; 2].map(|id| unsafe { KernelId::new(id) });
    let kernel = context.kernel(&id)?;
    let region = translate::prepare_region(&context, kernel, region_id, manifest, options)?;
    context.list.pass_literals(manifest.arguments.iter().map(|&argument| moves.apply(argument)));

    let (mut nanoseconds, mut differences) = (Vec::new(), Vec::new());
    while nanoseconds.len() < options.repeat as usize && differences.is_empty() {
        recording.for_each_input(|piece, bytes| {
            moves.apply_within(piece.address, bytes);
            // SAFETY: each piece lies in the image or in memory that was reserved for it.
            let memory = unsafe { DeviceMemory::at(moves.apply(piece.address), bytes.len()) };
            context.data.queue.write(memory, bytes)
        })?;
        let start = Instant::now();
        construct::execute(&mut context, kernel, &region)?;
        nanoseconds.push(start.elapsed().as_nanos() as u64);
        if recording.nanoseconds.is_some() {
            differences = compare(&mut context, &recording, &moves)?;
        }
    }
    Ok(Some(Replayed {
        kernel: manifest.kernel.clone(),
        location: manifest.location.clone(),
        launch: manifest.launch,
        device: context.device.listing.to_string(),
        grid: match translate::execution(&context, kernel, &region) {
            Execution::Gpu(chosen) => Some([chosen.blocks, chosen.threads]),
            Execution::Cpu { .. } => None,
        },
        recorded_nanoseconds: recording.nanoseconds,
        nanoseconds,
        compared_bytes: manifest.regions.iter().map(|region| region.size).sum(),
        differences,
    }))
}

fn outside_the_image(manifest: &Manifest) -> impl Iterator<Item = Span> {
    let anchors = manifest.all_anchors().map(|one| (one.address, Span::new(one.address, one.size)));
    let mut image = BTreeMap::new();
    image.extend(anchors);
    let spans = manifest.regions.iter().map(|region| Span::new(region.address, region.size));
    spans.filter(move |&span| {
        !image.range(..=span.start).next_back().is_some_and(|(_, part)| part.contains(span))
    })
}

fn register(image: &[u8], mut contents: Contents, host_functions: &[HostFunction]) -> Result<()> {
    for HostFunction { symbol, is_table, address, size } in host_functions.iter().cloned() {
        let kind = if is_table { EntryKind::VirtualTable } else { EntryKind::Indirect };
        contents.globals.push(Entry { kind, address, size, name: CString::new(symbol)? });
    }
    registry::register_image(image.into(), contents);
    Ok(())
}

/// Registers the images as a program would, and takes the recorded device if there is one.
fn load(recording: &Recording, device: Option<usize>) -> Result<Lease> {
    let Manifest { kernel, host_functions, libraries, device: recorded, .. } = &recording.manifest;
    let rest = |size: usize, library: &Library| size.checked_sub(library.image_size);
    let own_size = libraries.iter().try_fold(recording.image.len(), rest);
    let (own, mut others) =
        recording.image.split_at(own_size.context("the recording lacks a library's image")?);
    for library in libraries {
        let image;
        (image, others) = others.split_at(library.image_size);
        register(image, Contents::default(), &library.host_functions)?;
    }
    let mut contents = Contents::default();
    contents.kernels.insert(KERNEL_ID, CString::new(&**kernel)?);
    register(own, contents, host_functions)?;

    let count = platform::count();
    ensure!(
        count > 0,
        "no device here can run this kernel, which was recorded on {} ({})\n  {}",
        recorded.name,
        recorded.architecture,
        platform::judge(&recording.image).refusals.join("\n  ")
    );
    let number = device.unwrap_or(if recorded.number < count { recorded.number } else { 0 });
    let device = platform::numbered().nth(number);
    let device = device.with_context(|| {
        format!(
            "there is no device {number}: those that can run this kernel are 0 to {}",
            count - 1
        )
    })?;
    Lease::on(device.open()?)
}

fn image_moves(context: &ThreadContext, manifest: &Manifest) -> Result<Moves> {
    let anchors = manifest.libraries.iter().map(|library| &library.anchors);
    let mut moves = Moves::default();
    for (program, anchors) in
        context.device.programs().iter().zip(anchors.chain([&manifest.anchors]))
    {
        for Anchor { symbol, symbol_address, address, size } in anchors {
            let global = program.global(&CString::new(&**symbol)?)?;
            let global = global.with_context(|| format!("the image has no symbol {symbol}"))?;
            let start = global.address.wrapping_add(address.wrapping_sub(*symbol_address));
            moves.add(Span::new(*address, *size), start);
        }
    }
    Ok(moves)
}

fn compare(
    context: &mut ThreadContext,
    recording: &Recording,
    moves: &Moves,
) -> Result<Vec<Difference>> {
    let mut differences = BTreeMap::new();
    recording.for_each_output(|piece, recorded| {
        moves.apply_within(piece.address, recorded);
        let mut replayed = vec![0; recorded.len()];
        // SAFETY: the input was written to the same piece.
        let memory = unsafe { DeviceMemory::at(moves.apply(piece.address), replayed.len()) };
        context.data.queue.read(memory, &mut replayed)?;
        if *recorded == *replayed {
            return Ok(());
        }
        let region = &recording.manifest.regions[piece.region];
        for at in (0..replayed.len()).filter(|&at| recorded[at] != replayed[at]) {
            let shown = |bytes: &[u8]| bytes[at..].iter().copied().take(SHOWN_BYTES).collect();
            let first = || Difference {
                name: region.name.clone(),
                address: region.address,
                size: region.size,
                differing_bytes: 0,
                offset: piece.address + at - region.address,
                recorded: shown(recorded),
                replayed: shown(&replayed),
            };
            differences.entry(piece.region).or_insert_with(first).differing_bytes += 1;
        }
        Ok(())
    })?;
    Ok(differences.into_values().collect())
}
