//! Runs a target region while recording is on. A failure to record never fails the program.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use offload_formats::recording::{Manifest, Piece, Unfinished};

use super::contents::Contents;
use super::{choice, translate};
use crate::base::item::MapType;
use crate::base::report;
use crate::device::open::{Kernel, ThreadContext};
use crate::observe::pause;
use crate::openmp::construct::{self, Region};

/// Another thread's kernel may be waiting for this one.
const PATIENCE: Duration = Duration::from_secs(60);

#[cold]
#[inline(never)]
pub fn target(context: &mut ThreadContext, region: &Region) -> Result<()> {
    construct::target_with(context, region, |context, kernel| {
        let launch = choice::count(&kernel.name, context.list.location);
        let mut ran = None;
        if let Some(launch) = launch.filter(|_| pause::is_recording_process()) {
            context.work.queue.finish_early()?;
            if let Err(error) = record(context, kernel, region, launch, &mut ran) {
                report::warn(format_args!("kernel {} was not recorded: {error:#}", kernel.name));
            }
        }
        ran.unwrap_or_else(|| construct::execute(context, kernel, region))
    })
}

/// `ran` gets the kernel's own result, if it comes to running it.
fn record(
    context: &mut ThreadContext,
    kernel: &Kernel,
    region: &Region,
    launch: u64,
    ran: &mut Option<Result<()>>,
) -> Result<()> {
    let _pause = pause::others(PATIENCE).context("other work on the devices did not end")?;
    let contents = Contents::gather(context, kernel, region.id.get())?;
    let parameters = context.list.items.iter().filter(|item| item.is(MapType::PARAMETER));
    let listing = context.device.listing;
    let manifest = Manifest {
        kernel: kernel.name.clone(),
        location: context.list.location.place().map(|place| place.to_string()),
        launch,
        device: offload_formats::recording::Device {
            number: listing.number,
            name: listing.identity.name.to_string(),
            architecture: listing.identity.architecture.to_string(),
        },
        convention: translate::stored_convention(region.convention),
        argument_names: parameters
            .clone()
            .map(|it| it.name.expression().unwrap_or_default())
            .collect(),
        arguments: parameters.map(|item| item.device_base.0).collect(),
        asked: translate::geometry(region.sizes),
        trips: region.trips,
        execution: translate::execution(context, kernel, region),
        host_functions: contents.host_functions.clone(),
        anchors: contents.anchors.clone(),
        libraries: contents.libraries.clone(),
        regions: contents.regions(),
    };
    let stem = choice::stem(&kernel.name, launch)?;
    let cannot_write = || format!("cannot write {}", stem.display());
    let read = |piece: Piece, bytes: &mut [u8]| contents.read(context, piece, bytes);
    let file =
        Unfinished::create(&stem, &manifest, &contents.image, read).with_context(cannot_write)?;

    let start = Instant::now();
    if ran.insert(construct::execute(context, kernel, region)).is_err() {
        file.keep();
        return Ok(());
    }
    let nanoseconds = start.elapsed().as_nanos() as u64;
    let read = |piece: Piece, bytes: &mut [u8]| contents.read(context, piece, bytes);
    file.finish(nanoseconds, read).with_context(cannot_write).map(drop)
}
