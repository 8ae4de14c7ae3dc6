//! Replays for a tool that has read a recording of its own, as LLVM's `llvm-omp-kernel-replay` has:
//! one block of memory, and arguments that include the launch environment.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use plugin_abi::Address;

use super::placement;
use crate::base::memory::DeviceMemory;
use crate::base::span::Span;
use crate::base::sync::{Mutex, Rank};
use crate::device::open::ThreadContext;
use crate::openmp::construct::{self, Region};

#[derive(Clone, Copy)]
struct Arena {
    span: DeviceMemory,
    saves_output: bool,
}

/// By device.
static ARENAS: Mutex<BTreeMap<usize, Arena>> = Mutex::new(Rank::Leaf, BTreeMap::new());

/// Allocates the block, and returns how far below the recorded address it starts.
pub fn prepare(context: &ThreadContext, recorded: Span, saves_output: bool) -> Result<usize> {
    ensure!(recorded.end >> 60 == 0, "{recorded} cannot be device memory");
    let mut start = recorded.start;
    let wanted = Some(recorded).filter(|span| !span.is_empty());
    for reservation in placement::reserve(wanted.into_iter(), context.device.listing.is_gpu()) {
        let offset = recorded.start - reservation.span.start;
        start = reservation.allocate(context.device)? + offset;
    }
    // SAFETY: it has just been allocated, and is never freed.
    let arena = Arena { span: unsafe { DeviceMemory::at(start, recorded.size()) }, saves_output };
    ARENAS.lock().insert(context.device.listing.number, arena);
    Ok(recorded.start.wrapping_sub(start))
}

pub fn run(
    context: &mut ThreadContext,
    region: &Region,
    memory: &[u8],
    arguments: impl Iterator<Item = Address>,
) -> Result<()> {
    let arena = ARENAS.lock().get(&context.device.listing.number).copied();
    let Arena { span, saves_output } =
        arena.context("__tgt_activate_record_replay has not prepared this device for a replay")?;
    ensure!(memory.len() <= span.size(), "{} bytes do not fit in the {span}", memory.len());
    let kernel = context.kernel(&region.id)?;
    if !memory.is_empty() {
        context.work.queue.write(span, memory)?;
    }
    context.list.pass_literals(arguments);
    construct::execute(context, kernel, region)?;
    if saves_output {
        let (file, mut output) = (format!("{}.replay.output", kernel.name), vec![0; memory.len()]);
        context.work.queue.read(span, &mut output)?;
        std::fs::write(&file, output).with_context(|| format!("cannot write {file}"))?;
    }
    Ok(())
}
