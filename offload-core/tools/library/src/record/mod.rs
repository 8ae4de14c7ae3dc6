//! The recorder, which saves a launch so that `offload replay` can run it without its program.
//! `docs/record-replay.md` has the limits.

mod choice;
mod contents;

use std::time::Instant;

use anyhow::{Context, Result};
use offload_formats::launch::{LaunchRef, Outcome};
use offload_formats::recording::{Device, Manifest, Piece, Unfinished};

pub use self::choice::{choose_launch, start};
use self::contents::Contents;

pub extern "C" fn record(number: u64, mut launch: LaunchRef) -> Outcome<()> {
    Outcome::of(|| save(number, &mut launch))
}

fn save(number: u64, launch: &mut LaunchRef) -> Result<()> {
    let it = launch.describe();
    let contents = Contents::gather(launch, &it)?;
    let manifest = Manifest {
        kernel: it.kernel.into(),
        location: it.location.into_option().map(Into::into),
        launch: number,
        device: Device {
            number: it.device_number,
            name: it.device_name.into(),
            architecture: it.architecture.into(),
        },
        convention: it.convention,
        arguments: it.arguments.iter().map(|argument| argument.value).collect(),
        argument_names: it
            .arguments
            .into_iter()
            .map(|it| it.name.unwrap_or_default().into())
            .collect(),
        asked: it.asked,
        trips: it.trips,
        execution: it.execution,
        host_functions: contents.own.host_functions.clone(),
        anchors: contents.own.anchors.clone(),
        libraries: contents.libraries.clone(),
        regions: contents.regions(),
    };
    let stem = choice::stem(&manifest.kernel, number)?;
    let cannot_write = || format!("cannot write {}", stem.display());
    let read = |piece: Piece, bytes: &mut [u8]| contents.read(launch, piece, bytes);
    let file =
        Unfinished::create(&stem, &manifest, &contents.images, read).with_context(cannot_write)?;

    let start = Instant::now();
    if launch.run().result().is_err() {
        // The runtime reports the kernel's failure.
        file.keep();
        return Ok(());
    }
    let nanoseconds = start.elapsed().as_nanos() as u64;
    let read = |piece: Piece, bytes: &mut [u8]| contents.read(launch, piece, bytes);
    file.finish(nanoseconds, read).with_context(cannot_write).map(drop)
}
