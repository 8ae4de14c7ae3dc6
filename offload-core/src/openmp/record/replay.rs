//! Runs a recording in a process that has done nothing else with the runtime.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use offload_formats::recording::{Anchor, Execution, HostFunction, Library, Manifest, Recording};
use offload_formats::request::{Difference, ReplayOptions, Replayed, Tolerance};
use plugin_abi::Address;

use super::compare::Comparison;
use super::moves::Moves;
use super::variables::Variables;
use super::{placement, rebuilt, translate};
use crate::base::memory::DeviceMemory;
use crate::base::span::Span;
use crate::code::image::{Contents, Entry, EntryKind};
use crate::code::registry;
use crate::device::open::{KernelId, Lease, ThreadContext};
use crate::device::platform;
use crate::openmp::construct;

/// Any number serves, since there is one kernel.
const KERNEL_ID: Address = 1;

/// `None` asks for another process, whose own memory will lie elsewhere.
pub fn replay(path: &Path, options: &ReplayOptions) -> Result<Option<Replayed>> {
    let recording = Recording::open(path)?;
    let manifest = &recording.manifest;
    let for_gpu = matches!(manifest.execution, Execution::Gpu(_));
    let reservations = placement::reserve(outside_the_image(manifest), for_gpu);
    if options.can_retry && !reservations.iter().all(|reservation| reservation.is_held) {
        return Ok(None);
    }

    let mut context = load(&recording, options)?;
    let mut moves = image_moves(&context, manifest, options.rebuilt.is_none())?;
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
    let (mut lost, mut arguments) = (Vec::new(), &manifest.arguments);
    if let Some(substitute) = &options.rebuilt {
        let program = context.device.programs().pop().context("the image is not loaded")?;
        let image = program.linked_image(context.device)?.context("the image is not loaded")?;
        let anchors = Variables::find(&image, &program, kernel)?.anchors;
        let recorded = split_images(&recording)?.0;
        lost = rebuilt::add_moves(&mut moves, (recorded, manifest), (&image, &anchors))?;
        arguments = &substitute.arguments;
    }
    context.list.pass_literals(arguments.iter().map(|&argument| moves.apply(argument)));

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
            let memory = unsafe { DeviceMemory::at(moves.apply(piece.address), bytes.len()) };
            context.work.queue.write(memory, bytes)
        })?;
        let start = Instant::now();
        construct::execute(&mut context, kernel, &region)?;
        nanoseconds.push(start.elapsed().as_nanos() as u64);
        if recording.nanoseconds.is_some() {
            differences = compare(&mut context, &recording, (&moves, &lost), options.tolerance)?;
        }
    }
    Ok(Some(Replayed {
        kernel: manifest.kernel.clone(),
        rebuilt_kernel: options.rebuilt.as_ref().map(|rebuilt| rebuilt.kernel.clone()),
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

/// The kernel's own image, and those of the libraries.
fn split_images(recording: &Recording) -> Result<(&[u8], &[u8])> {
    let rest = |size: usize, library: &Library| size.checked_sub(library.image_size);
    let own_size = recording.manifest.libraries.iter().try_fold(recording.image.len(), rest);
    Ok(recording.image.split_at(own_size.context("the recording lacks a library's image")?))
}

/// Registers the images as a program would, and takes the recorded device if there is one.
fn load(recording: &Recording, options: &ReplayOptions) -> Result<Lease> {
    let Manifest { kernel, host_functions, libraries, device: recorded, .. } = &recording.manifest;
    let (own, mut others) = split_images(recording)?;
    for library in libraries {
        let image;
        (image, others) = others.split_at(library.image_size);
        register(image, Contents::default(), &library.host_functions)?;
    }
    let mut contents = Contents::default();
    let kernel = options.rebuilt.as_ref().map_or(kernel, |rebuilt| &rebuilt.kernel);
    contents.kernels.insert(KERNEL_ID, CString::new(&**kernel)?);
    match &options.rebuilt {
        None => register(own, contents, host_functions)?,
        Some(rebuilt) => {
            let (image, host_functions) = rebuilt::read(rebuilt, own, &recording.manifest)?;
            register(&image, contents, &host_functions)?;
        }
    }

    let count = platform::count();
    ensure!(
        count > 0,
        "no device here can run this kernel, which was recorded on {} ({})\n  {}",
        recorded.name,
        recorded.architecture,
        platform::judge(&recording.image).refusals.join("\n  ")
    );
    // Rebuilt bitcode runs on a real GPU and on the virtual one, so the recorded kind comes first.
    let distance = |device: &&platform::Numbered| {
        (device.listing.identity.name != *recorded.name, device.listing.number != recorded.number)
    };
    let nearest = platform::numbered().min_by_key(distance).map(|device| device.listing.number);
    let number = options.device.or(nearest).unwrap_or(0);
    let device = platform::numbered().nth(number);
    let device = device.with_context(|| {
        format!(
            "there is no device {number}: those that can run this kernel are 0 to {}",
            count - 1
        )
    })?;
    Lease::on(device.open()?)
}

fn image_moves(context: &ThreadContext, manifest: &Manifest, with_own: bool) -> Result<Moves> {
    let anchors = manifest.libraries.iter().map(|library| &library.anchors);
    let mut moves = Moves::default();
    for (program, anchors) in
        context.device.programs().iter().zip(anchors.chain(with_own.then_some(&manifest.anchors)))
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
        let memory = unsafe { DeviceMemory::at(moves.apply(piece.address), replayed.len()) };
        context.work.queue.read(memory, &mut replayed)?;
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
