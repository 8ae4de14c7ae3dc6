//! Finds transfers and allocations that the program could do without.

use plugin_abi::Direction;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Nanoseconds;
use super::fingerprint::Fingerprint;
use super::frame::{Action, Step};
use super::ledger::Text;

/// Buffers remembered. A loop over more than this many looks as if it never repeats.
const MAX_BUFFERS: usize = 50_000;
/// Reading whole buffers may take this part of the run, after a small allowance.
const HASHING_SHARE: Nanoseconds = 250;
const HASHING_ALLOWANCE: Nanoseconds = 1_000_000;
/// Mapping the same buffer at the same line this often is taken for a loop.
const LOOP: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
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

impl Kind {
    /// Its name in the profile, what happened to the data, and the remedy, with `{}` for the item.
    pub fn words(self) -> [&'static str; 3] {
        match self {
            Self::SentAgain => [
                "sent-again",
                "was sent again with the same bytes",
                "unless a kernel changes it, send it once, with `target data map(to: {})` around the loop",
            ],
            Self::FetchedAgain => [
                "fetched-again",
                "was copied back again with the same bytes",
                "copy it back only when it has changed, with `target update from({})`",
            ],
            Self::ReturnedUnchanged => [
                "round-trip",
                "was copied back exactly as it had been sent",
                "use `map(to: {})` for data that kernels only read",
            ],
            Self::SentBackUnchanged => [
                "round-trip",
                "was sent back exactly as it had come from the device",
                "leave it there, with `target data map(tofrom: {})` around these constructs",
            ],
            Self::MappedInLoop => [
                "mapped-in-loop",
                "was allocated and freed again",
                "map it once, with `target data map(alloc: {})` around the loop, and move it with \
                 `target update` where it has to move",
            ],
            Self::NeverUsed => [
                "unused",
                "was sent, and then replaced or unmapped before any kernel ran",
                "use `map(alloc: {})`, or remove the transfer",
            ],
            Self::NeverWritten => [
                "unused",
                "was copied back, though nothing had been sent and no kernel had run",
                "use `map(release: {})` or `map(alloc: {})`, or remove the transfer",
            ],
        }
    }
}

/// A list item of one construct.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Culprit {
    pub site: usize,
    pub name: Text,
}

#[derive(Clone, Copy, Default)]
pub struct Finding {
    pub count: u64,
    pub bytes: u64,
    time: Nanoseconds,
    /// Of the transfers that looked unchanged, those that were read whole.
    confirmed: u64,
    refuted: u64,
}

impl Finding {
    /// The share of the suspected cases to report. Those that were checked are no fair sample, so
    /// the rest are believed only while none has been refuted.
    fn share(&self) -> f64 {
        match self.refuted {
            0 => self.confirmed.min(1) as f64,
            _ => self.confirmed as f64 / self.count as f64,
        }
    }

    pub fn saving(&self) -> Nanoseconds {
        (self.time as f64 * self.share()) as Nanoseconds
    }

    pub fn scaled(&self, amount: u64) -> u64 {
        (amount as f64 * self.share()).round() as u64
    }

    pub fn is_estimate(&self) -> bool {
        self.refuted == 0 && self.confirmed < self.count
    }
}

#[derive(Default)]
struct Buffer {
    /// What the last transfer carried, and which way.
    last: Option<(Fingerprint, Direction)>,
    /// For each direction, the transfers that looked unchanged. The 1st, 2nd, 4th and so on are read
    /// whole whatever the budget, until one turns out to differ.
    repeats: [u32; 2],
    samples_mislead: bool,
    /// An upload that nothing is known to have needed: who made it, its time, and the readers ended.
    unneeded: Option<(Culprit, Nanoseconds, u64)>,
    /// The readers that had ended when it was mapped, until something is sent to it.
    blank_since: Option<u64>,
    mapped_by: Option<(Culprit, u32)>,
}

#[derive(Default)]
pub struct Waste {
    buffers: FxHashMap<(usize, usize, usize), Buffer>,
    pub findings: FxHashMap<(Culprit, Kind), Finding>,
    /// Transfers, with whether they are uploads, that have at some time carried a change.
    needed: FxHashSet<(Culprit, bool)>,
    pub hashing_time: Nanoseconds,
    /// Counts uploads, since one to part of a buffer is not filed under the whole.
    uploads: u64,
}

impl Waste {
    pub fn wants_whole(
        &self,
        device: usize,
        step: &Step,
        print: &Fingerprint,
        now: Nanoseconds,
    ) -> bool {
        let affordable = self.hashing_time < HASHING_ALLOWANCE + now / HASHING_SHARE;
        match self.buffers.get(&(device, step.host.start, step.host.end)) {
            Some(Buffer { last: Some((last, _)), repeats, samples_mislead, .. }) => {
                let is_due = (repeats[usize::from(step.is_upload())] + 1).is_power_of_two();
                last.sample == print.sample && (affordable || (is_due && !samples_mislead))
            }
            _ => affordable,
        }
    }

    /// Dropping a transfer that is only sometimes idle would change the program's result.
    pub fn remedy(&self, culprit: Culprit, kind: Kind) -> &'static str {
        let is_upload = matches!(kind, Kind::SentAgain | Kind::SentBackUnchanged);
        let is_download = matches!(kind, Kind::FetchedAgain | Kind::ReturnedUnchanged);
        match (is_upload || is_download) && self.needed.contains(&(culprit, is_upload)) {
            true => {
                "it does change at times: keep it on the device with `target data map({})`, and use `target update` only when the other side needs it"
            }
            false => kind.words()[2],
        }
    }

    /// `memory_time` is what the construct spent to allocate and release one item.
    pub fn examine(
        &mut self,
        device: usize,
        culprit: Culprit,
        step: &Step,
        memory_time: Nanoseconds,
    ) {
        if self.buffers.len() == MAX_BUFFERS {
            self.buffers.clear();
        }
        let buffer = self.buffers.entry((device, step.host.start, step.host.end)).or_default();
        // `verdict` is `None` for a transfer of which only samples were compared.
        let mut find = |culprit, kind, time, verdict: Option<bool>| {
            let finding = self.findings.entry((culprit, kind)).or_default();
            finding.count += 1;
            finding.bytes += step.host.size() as u64;
            finding.time += time;
            finding.confirmed += u64::from(verdict == Some(true));
            finding.refuted += u64::from(verdict == Some(false));
        };
        let replaces = matches!(
            step.action,
            Action::Removed | Action::Copy { direction: Direction::ToDevice, comparable: true }
        );
        if let Some((sender, time, readers)) = buffer.unneeded.take()
            && replaces
            && readers == step.readers_begun
        {
            find(sender, Kind::NeverUsed, time, Some(true));
        }
        match step.action {
            Action::Removed => {}
            Action::Created => {
                buffer.blank_since = Some(step.readers_ended + self.uploads);
                let earlier = buffer.mapped_by.filter(|(mapper, _)| *mapper == culprit);
                let times = earlier.map_or(1, |(_, times)| times.saturating_add(1));
                buffer.mapped_by = Some((culprit, times));
                if times >= LOOP {
                    find(culprit, Kind::MappedInLoop, memory_time, Some(true));
                }
            }
            Action::Copy { direction, .. } => {
                let is_upload = step.is_upload();
                self.uploads += u64::from(is_upload);
                let Some(mut print) = step.print else { return };
                let repeated = buffer.last.filter(|(last, _)| last.sample == print.sample);
                if buffer.last.is_some_and(|(last, _)| last.differs_from(&print)) {
                    self.needed.insert((culprit, is_upload));
                }
                if !is_upload && buffer.blank_since == Some(step.readers_begun + self.uploads) {
                    find(culprit, Kind::NeverWritten, step.duration, Some(true));
                } else if let Some((last, last_direction)) = repeated {
                    let verdict = last.whole.zip(print.whole).map(|(before, now)| before == now);
                    buffer.repeats[usize::from(is_upload)] =
                        buffer.repeats[usize::from(is_upload)] % (1 << 30) + 1;
                    buffer.samples_mislead |= verdict == Some(false);
                    print.whole = print.whole.or(last.whole);
                    let kind = match (last_direction == Direction::ToDevice, is_upload) {
                        (true, true) => Kind::SentAgain,
                        (true, false) => Kind::ReturnedUnchanged,
                        (false, true) => Kind::SentBackUnchanged,
                        (false, false) => Kind::FetchedAgain,
                    };
                    find(culprit, kind, step.duration, verdict);
                } else if is_upload {
                    buffer.unneeded = Some((culprit, step.duration, step.readers_ended));
                }
                buffer.last = Some((print, direction));
            }
        }
    }
}
