//! Replays for a tool that has read a recording of its own, as LLVM's `llvm-omp-kernel-replay` has:
//! one block of memory, and arguments that include the launch environment.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use plugin_abi::Address;

use super::placement;
use crate::construct::{self, Region};
use crate::device::Lane;
use crate::span::Span;
use crate::sync::{Mutex, Rank};

#[derive(Clone, Copy)]
struct Arena {
    span: Span,
    saves_output: bool,
}

/// By device.
static ARENAS: Mutex<BTreeMap<usize, Arena>> = Mutex::new(Rank::Leaf, BTreeMap::new());

/// Allocates the block, and returns how far below the recorded address it starts.
pub fn prepare(lane: &Lane, recorded: Span, saves_output: bool) -> Result<usize> {
    ensure!(recorded.end >> 60 == 0, "{recorded} cannot be device memory");
    let mut start = recorded.start;
    let wanted = Some(recorded).filter(|span| !span.is_empty());
    for reservation in placement::reserve(wanted.into_iter(), lane.device.port.is_gpu()) {
        let offset = recorded.start - reservation.span.start;
        start = reservation.allocate(lane.device)? + offset;
    }
    let arena = Arena { span: Span::new(start, recorded.size()), saves_output };
    ARENAS.lock().insert(lane.device.port.number, arena);
    Ok(recorded.start.wrapping_sub(start))
}

pub fn run(
    lane: &mut Lane,
    region: &Region,
    memory: &[u8],
    arguments: impl Iterator<Item = Address>,
) -> Result<()> {
    let arena = ARENAS.lock().get(&lane.device.port.number).copied();
    let Arena { span, saves_output } =
        arena.context("__tgt_activate_record_replay has not prepared this device for a replay")?;
    ensure!(memory.len() <= span.size(), "{} bytes do not fit in the {span}", memory.len());
    let kernel = lane.kernel(region.id)?;
    if !memory.is_empty() {
        lane.data.channel.write(span.start, memory)?;
    }
    lane.list.pass_literals(arguments);
    construct::execute(lane, kernel, region)?;
    if saves_output {
        let (file, mut output) = (format!("{}.replay.output", kernel.name), vec![0; memory.len()]);
        lane.data.channel.read(span.start, &mut output)?;
        std::fs::write(&file, output).with_context(|| format!("cannot write {file}"))?;
    }
    Ok(())
}
