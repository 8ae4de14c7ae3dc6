//! What `offload replay` prints for one recording.

use std::fmt::{self, Formatter};

use offload_formats::recording::{Execution, Geometry, Manifest, Recording};
use offload_symbols::names::{readable, title_of_kernel};

use super::Options;
use super::compare::{Difference, Numbers, Precision};
use super::run::Replayed;
use crate::style::{BAD, DOUBTFUL, GOOD, HEADING, bytes, plain, time};

const SHOWN_DIFFERENCES: usize = 20;

pub fn show(
    f: &mut Formatter,
    options: &Options,
    recording: &Recording,
    replayed: &Replayed,
) -> fmt::Result {
    let Manifest { kernel, location, launch, regions, .. } = &recording.manifest;
    let Replayed { differences, nanoseconds, .. } = replayed;
    writeln!(f, "{HEADING}{}{HEADING:#}", options.path.display())?;
    let title = match location {
        Some(place) => format!("{} at {place}", readable(kernel)),
        None => title_of_kernel(kernel),
    };
    writeln!(f, "  launch {launch} of {}", plain(&title))?;
    if options.program.is_some() {
        writeln!(f, "  as rebuilt: {}", plain(&title_of_kernel(&replayed.launch.kernel)))?;
    }
    write!(f, "  on {}", replayed.launch.device_title)?;
    if let Execution::Gpu(Geometry { blocks, threads, .. }) = replayed.launch.execution {
        write!(f, ", {} blocks of {} threads", dimensions(blocks), dimensions(threads))?;
    }
    write!(f, "\n  time: ")?;
    show_times(f, nanoseconds)?;
    let Some(recorded) = recording.nanoseconds else {
        return writeln!(
            f,
            "\n  {DOUBTFUL}not compared:{DOUBTFUL:#} the recorded kernel did not end"
        );
    };
    writeln!(f, "; {} when recorded", time(recorded))?;
    let compared = bytes(regions.iter().map(|region| region.size).sum());
    if differences.is_empty() {
        return writeln!(f, "  {GOOD}output matches{GOOD:#} ({compared})");
    }
    let (tolerated, others): (Vec<_>, Vec<_>) =
        differences.iter().partition(|it| it.is_tolerated());
    if others.is_empty() {
        writeln!(f, "  {GOOD}output matches{GOOD:#} within the tolerance ({compared})")?;
    } else {
        writeln!(f, "  {BAD}output differs{BAD:#} in run {}", nanoseconds.len())?;
    }
    if others.iter().any(|difference| difference.numbers.is_some()) {
        writeln!(f, "  help: if an array is read in the wrong precision, set --precision")?;
    }
    let differences = [others, tolerated].concat();
    differences.iter().take(SHOWN_DIFFERENCES).try_for_each(|one| show_difference(f, one))?;
    match differences.len().saturating_sub(SHOWN_DIFFERENCES) {
        0 => Ok(()),
        more => writeln!(f, "    and {more} more"),
    }
}

fn dimensions(sizes: [u32; 3]) -> String {
    match sizes {
        [x, 1, 1] => x.to_string(),
        [x, y, z] => format!("{x} x {y} x {z}"),
    }
}

fn show_times(f: &mut Formatter, runs: &[u64]) -> fmt::Result {
    let mut sorted = runs.to_vec();
    sorted.sort_unstable();
    match sorted[..] {
        [least, .., most] => {
            let [least, median, most] = [least, sorted[sorted.len() / 2], most].map(time);
            write!(f, "median {median} of {} runs, from {least} to {most}", runs.len())
        }
        _ => runs.iter().try_for_each(|&only| f.write_str(&time(only))),
    }
}

fn show_difference(f: &mut Formatter, difference: &Difference) -> fmt::Result {
    let Difference { name, address, size, differing_bytes, offset, recorded, replayed, numbers } =
        difference;
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!(" {byte:02x}")).collect::<String>();
    match name {
        Some(name) => write!(f, "    `{}`", plain(&readable(name)))?,
        None => write!(f, "    memory at {address:#x}")?,
    }
    let Some(Numbers { precision, beyond_tolerance, largest_error }) = *numbers else {
        writeln!(f, ": {differing_bytes} of {size} bytes, the first at offset {offset}")?;
        return writeln!(f, "      recorded{}\n      replayed{}", hex(recorded), hex(replayed));
    };
    let (name, width) = if precision == Precision::Single { ("single", 4) } else { ("double", 8) };
    write!(f, ", read in {name} precision: ")?;
    if beyond_tolerance == 0 {
        return writeln!(f, "the largest relative difference is {largest_error:.1e}");
    }
    let all = size.div_ceil(width);
    writeln!(f, "{beyond_tolerance} of {all} beyond the tolerance, the first at offset {offset}")?;
    for (side, bytes) in [("recorded", recorded), ("replayed", replayed)] {
        let bytes = &bytes[..width.min(bytes.len())];
        let value = match (bytes.try_into(), bytes.try_into()) {
            (Ok(single), _) => format!(" ({:e})", f32::from_le_bytes(single)),
            (_, Ok(double)) => format!(" ({:e})", f64::from_le_bytes(double)),
            _ => String::new(),
        };
        writeln!(f, "      {side}{}{value}", hex(bytes))?;
    }
    Ok(())
}
