//! Finds transfers and allocations that the program could do without.
//!
//! A *buffer* here is one range of host addresses on one device. Each has a short history, with which
//! every operation on it is compared: the fingerprint of its last transfer, the site that mapped it
//! last, and whether anything on the device can have used it. A suspect operation adds to the
//! evidence against its list item, from which the advice is made.

use offload_formats::observer::Span;
use plugin_abi::Direction;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Nanoseconds;
use super::call::{Action, Operation};
use super::fingerprint::Fingerprint;
use super::totals::NameId;

/// How many buffers are remembered. A loop over more looks as if it never repeats.
const MAX_BUFFERS: usize = 50_000;
/// Reading whole buffers may take one part in this many of the run, after this many bytes. An
/// allowance of time would make a short run's advice depend on the machine's load.
const HASHING_SHARE: Nanoseconds = 250;
const HASHING_ALLOWANCE: usize = 32 << 20;
/// Mapping the same buffer at the same line this often is taken for a loop.
const LOOP_MAPPINGS: u32 = 3;
/// A flag or a sum may well keep its value once, and its one transfer costs next to nothing.
const FEW_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WasteKind {
    SentAgain,
    FetchedAgain,
    /// It comes back as it was sent.
    ReturnedUnchanged,
    /// It is sent as it came back.
    SentBackUnchanged,
    MappedInLoop,
    NeverUsed,
    NeverWritten,
}

impl WasteKind {
    pub fn is_upload(self) -> bool {
        matches!(self, Self::SentAgain | Self::SentBackUnchanged | Self::NeverUsed)
    }
}

/// A list item of one site. `site` is an index into the totals.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SiteItem {
    pub site: usize,
    pub name: NameId,
}

/// The operations of one list item that looked like one kind of waste.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    pub count: u64,
    pub bytes: u64,
    time: Nanoseconds,
    /// Of those whose bytes were compared in full, how many were waste and how many were not.
    confirmed: u64,
    refuted: u64,
}

impl Evidence {
    /// The share of the suspect operations to report. Those that were compared in full are no fair
    /// sample, so the rest are believed only while none has been refuted.
    fn share(&self) -> f64 {
        match self.refuted {
            0 => self.confirmed.min(1) as f64,
            _ => self.confirmed as f64 / self.count as f64,
        }
    }

    pub fn saving(&self) -> Nanoseconds {
        (self.time as f64 * self.share()) as Nanoseconds
    }

    pub fn deserves_advice(&self) -> bool {
        self.saving() > 0 && (self.scaled(self.count) > 1 || self.scaled(self.bytes) > FEW_BYTES)
    }

    pub fn is_few_bytes_each(&self) -> bool {
        self.bytes <= self.count * FEW_BYTES
    }

    pub fn scaled(&self, amount: u64) -> u64 {
        (amount as f64 * self.share()).round() as u64
    }

    pub fn is_estimate(&self) -> bool {
        self.refuted == 0 && self.confirmed < self.count
    }
}

#[derive(Default)]
struct History {
    /// What the last transfer carried, and which way.
    last: Option<(Fingerprint, Direction)>,
    /// For each direction, the transfers that looked unchanged. The 1st, 2nd, 4th and so on are read
    /// whole whatever the budget, until one turns out to differ.
    repeats: [u32; 2],
    /// Equal samples have once hidden a change.
    samples_mislead: bool,
    /// How many of the next transfers are read whole whatever the budget. A round trip can be
    /// confirmed only if both of its transfers were, and the first does not look like a repeat.
    whole_reads_due: u8,
    /// The last upload, while nothing is known to have needed it: its list item, how long it took,
    /// and how many uses of device memory had ended by then.
    unused_upload: Option<(SiteItem, Nanoseconds, u64)>,
    /// The sum of ended uses and of uploads when it was mapped. While that sum has not grown,
    /// nothing can have written it.
    unwritten_since: Option<u64>,
    /// The list item that mapped it last, and how many times in a row.
    mapped_by: Option<(SiteItem, u32)>,
}

#[derive(Default)]
pub struct Waste {
    buffers: FxHashMap<(usize, Span), History>,
    pub evidence: FxHashMap<(SiteItem, WasteKind), Evidence>,
    /// The list items whose uploads (`true`) or downloads have at some time carried a change.
    needed: FxHashSet<(SiteItem, bool)>,
    /// The list items that have been uploaded (`true`) or downloaded.
    moved: FxHashSet<(SiteItem, bool)>,
    /// The list items that a construct has sent without mapping them.
    pub forced: FxHashSet<SiteItem>,
    hashed_bytes: usize,
    hashing_time: Nanoseconds,
    /// All uploads are counted, because one to a part of a buffer is not in the history of the
    /// whole.
    uploads: u64,
}

impl Waste {
    /// Whether it is worth hashing all the bytes of a copy of which only samples have been hashed.
    pub fn wants_whole(
        &self,
        device: usize,
        operation: &Operation,
        fingerprint: &Fingerprint,
        now: Nanoseconds,
    ) -> bool {
        let affordable =
            self.hashed_bytes < HASHING_ALLOWANCE || self.hashing_time < now / HASHING_SHARE;
        match self.buffers.get(&(device, operation.host)) {
            Some(History { whole_reads_due: 1.., .. }) => true,
            Some(History { last: Some((last, _)), repeats, samples_mislead, .. }) => {
                let is_due = (repeats[usize::from(operation.is_copy(Direction::ToDevice))] + 1)
                    .is_power_of_two();
                last.sample == fingerprint.sample && (affordable || (is_due && !samples_mislead))
            }
            _ => affordable,
        }
    }

    pub fn count_hashing(&mut self, bytes: usize, time: Nanoseconds) {
        self.hashed_bytes = self.hashed_bytes.saturating_add(bytes);
        self.hashing_time += time;
    }

    /// Whether the transfers that were wasted in this way have at other times carried a change.
    pub fn is_needed_at_times(&self, item: SiteItem, kind: WasteKind) -> bool {
        use WasteKind::*;
        !matches!(kind, MappedInLoop | NeverUsed | NeverWritten)
            && self.needed.contains(&(item, kind.is_upload()))
    }

    pub fn has_moved(&self, item: SiteItem, is_upload: bool) -> bool {
        self.moved.contains(&(item, is_upload))
    }

    /// Compares an operation with its buffer's history, and then adds it to that. `memory_time` is
    /// what its call spent to allocate and free one item.
    pub fn examine(
        &mut self,
        device: usize,
        item: SiteItem,
        operation: &Operation,
        memory_time: Nanoseconds,
    ) {
        if self.buffers.len() == MAX_BUFFERS {
            self.buffers.clear();
        }
        let buffer = self.buffers.entry((device, operation.host)).or_default();
        // `is_confirmed` is `None` for a transfer of which only samples were compared.
        let mut suspect = |item, kind, time, is_confirmed: Option<bool>| {
            let evidence = self.evidence.entry((item, kind)).or_default();
            evidence.count += 1;
            evidence.bytes += operation.host.size as u64;
            evidence.time += time;
            evidence.confirmed += u64::from(is_confirmed == Some(true));
            evidence.refuted += u64::from(is_confirmed == Some(false));
        };
        let replaces = matches!(
            operation.action,
            Action::Unmapped | Action::Copy { direction: Direction::ToDevice, is_comparable: true }
        );
        if let Some((sender, time, uses_ended)) = buffer.unused_upload.take()
            && replaces
            && uses_ended == operation.uses_begun
        {
            suspect(sender, WasteKind::NeverUsed, time, Some(true));
        }
        match operation.action {
            Action::Unmapped | Action::Fill | Action::CopyFromPeer => {}
            Action::Mapped => {
                buffer.unwritten_since = Some(operation.uses_ended + self.uploads);
                let earlier = buffer.mapped_by.filter(|(mapper, _)| *mapper == item);
                let times = earlier.map_or(1, |(_, times)| times.saturating_add(1));
                buffer.mapped_by = Some((item, times));
                if times >= LOOP_MAPPINGS {
                    suspect(item, WasteKind::MappedInLoop, memory_time, Some(true));
                }
            }
            Action::Copy { direction, .. } => {
                let is_upload = operation.is_copy(Direction::ToDevice);
                self.uploads += u64::from(is_upload);
                self.moved.insert((item, is_upload));
                let Some(mut fingerprint) = operation.fingerprint else { return };
                buffer.whole_reads_due = buffer.whole_reads_due.saturating_sub(1);
                let repeated = buffer.last.filter(|(last, _)| last.sample == fingerprint.sample);
                if buffer.last.is_some_and(|(last, _)| last.differs_from(&fingerprint)) {
                    self.needed.insert((item, is_upload));
                }
                if !is_upload && buffer.unwritten_since == Some(operation.uses_begun + self.uploads)
                {
                    suspect(item, WasteKind::NeverWritten, operation.cost, Some(true));
                } else if let Some((last, last_direction)) = repeated {
                    let is_confirmed =
                        last.whole.zip(fingerprint.whole).map(|(before, now)| before == now);
                    buffer.repeats[usize::from(is_upload)] =
                        buffer.repeats[usize::from(is_upload)] % (1 << 30) + 1;
                    buffer.samples_mislead |= is_confirmed == Some(false);
                    if fingerprint.is_whole() && !last.is_whole() && last_direction != direction {
                        buffer.whole_reads_due = 2;
                    }
                    fingerprint.whole = fingerprint.whole.or(last.whole);
                    let kind = match (last_direction == Direction::ToDevice, is_upload) {
                        (true, true) => WasteKind::SentAgain,
                        (true, false) => WasteKind::ReturnedUnchanged,
                        (false, true) => WasteKind::SentBackUnchanged,
                        (false, false) => WasteKind::FetchedAgain,
                    };
                    suspect(item, kind, operation.cost, is_confirmed);
                } else if is_upload {
                    buffer.unused_upload = Some((item, operation.cost, operation.uses_ended));
                }
                buffer.last = Some((fingerprint, direction));
            }
        }
    }
}
