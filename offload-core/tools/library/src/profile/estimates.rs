//! What the program would do in other conditions: with its transfers on PCIe, and with run-ahead.

use offload_formats::profile::{
    PCIE_BYTES_PER_NANOSECOND, PCIE_LATENCY, RunAhead, USUAL_COST_OF_A_WAIT,
};
use plugin_abi::Direction;
use plugin_abi::extension::Interval;
use rustc_hash::FxHashMap;

use super::Nanoseconds;
use super::call::{Call, CallKind};

/// On a GPU, the runtime packs a construct's copies of up to this size into one transfer.
const LARGEST_PACKED: usize = 256 << 10;

pub fn one_transfer_over_pcie(size: usize) -> Nanoseconds {
    PCIE_LATENCY + size as u64 / PCIE_BYTES_PER_NANOSECOND
}

/// How long a call's copies to and from the host would take.
pub fn over_pcie(call: &Call) -> Nanoseconds {
    let one_way = |direction| {
        let (mut packed, mut time) = (0, 0);
        for copy in call.operations.iter().filter(|operation| operation.is_copy(direction)) {
            match copy.host.size {
                size @ ..=LARGEST_PACKED => packed += size,
                size => time += one_transfer_over_pcie(size),
            }
        }
        time + if packed > 0 { one_transfer_over_pcie(packed) } else { 0 }
    };
    one_way(Direction::ToDevice) + one_way(Direction::ToHost)
}

/// Replays each thread's calls as they would go with run-ahead. A construct that copies nothing back
/// would return when its work can start, and the device would take its work with no gaps.
#[derive(Default)]
pub struct RunAheadModel {
    /// It is on already, or unified memory would make every construct wait.
    pub is_pointless: bool,
    /// Run-ahead pauses while the program has one, which is taken to be for good.
    pub has_device_address: bool,
    totals: RunAhead,
    /// `None` stands for the chains of `nowait` constructs, which pass from thread to thread.
    threads: FxHashMap<Option<i32>, Replay>,
}

#[derive(Default)]
struct Replay {
    /// How much sooner the thread would have got to where it is.
    lead: Nanoseconds,
    /// When the device would have finished the thread's work so far.
    device_free: Nanoseconds,
    /// How much sooner that is than when it did.
    saving: Nanoseconds,
}

impl RunAheadModel {
    /// `work` is when the device worked on the call.
    pub fn add(&mut self, call: &Call, work: Option<Interval>) {
        self.has_device_address |= call.kind == CallKind::Allocate;
        let Some(work) = work.filter(|_| !call.is_nowait || call.is_in_sequence) else { return };
        let runs_ahead = call.is_in_sequence
            && !self.has_device_address
            && !call.operations.iter().any(|operation| operation.is_copy(Direction::ToHost));
        self.totals.waits += 1;
        self.totals.needless_waits += u64::from(runs_ahead);
        let replay = self.threads.entry((!call.is_nowait).then_some(call.part.thread)).or_default();
        if call.is_immediate {
            replay.saving += if runs_ahead { USUAL_COST_OF_A_WAIT } else { 0 };
            return;
        }
        self.totals.is_from_device_times = true;
        let ready = work.start.saturating_sub(replay.lead);
        replay.device_free = replay.device_free.max(ready) + (work.end - work.start);
        replay.saving = work.end.saturating_sub(replay.device_free);
        replay.lead = if runs_ahead { call.part.end.saturating_sub(ready) } else { replay.saving };
    }

    pub fn result(&self) -> Option<RunAhead> {
        let saving_ns = self.threads.values().map(|replay| replay.saving).max()?;
        (!self.is_pointless).then_some(RunAhead { saving_ns, ..self.totals })
    }
}
