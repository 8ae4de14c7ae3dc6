//! What a kernel has done to a buffer, for `unordered` to compare with copies.
//!
//! Only an examined launch shows that. Its writes are the bytes that differ from a *snapshot*, which is
//! taken when it first touches the buffer. Its reads are known only for bytes that it was told to watch.
//!
//! Any other launch is judged by *samples*: a few of the words that examined launches have changed. One
//! that changes again is a certain write. If all of an earlier launch's samples do, and the arguments
//! are the same, the rest of its footprint is *inferred*. Mapped data can still make the kernel do
//! something else, so a race that rests on that is only a note, and has the next launch examined.
//!
//! A snapshot or a sample proves nothing if others may write there meanwhile: the host, MPI, or another
//! thread's copy. The kernel is then known only to have used the buffer.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use plugin_abi::Address;
use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::budget::{self, Account};
use super::buffer::{Buffer, BufferKey, Role};
use super::choice::{Input, hash};
use super::construct::{Construct, this_thread};
use super::contents::{Bytes, chunks, overlap, parts_in, within};
use super::{Checker, unordered};

/// For how many different launches a kernel's footprints are kept.
const MOST_REMEMBERED: usize = 4;
/// There is a sample in each of so many even parts of a buffer, and in as many that have been copied.
const SAMPLED_PARTS: usize = 6;
const WORD: usize = 8;

#[derive(Default)]
pub struct Footprint {
    pub key: BufferKey,
    /// The pieces in which it has changed something, in order: a start, and a bit for each byte.
    changed: Vec<(Address, Vec<u8>)>,
    samples: Vec<Bytes>,
    pub read: RangeSet<Address>,
    /// It has used something in these bytes.
    pub scope: Option<Bytes>,
    /// A race has been inferred from it, and no launch has been examined since.
    is_suspected: AtomicBool,
}

/// What is known of a kernel from its earlier launches.
#[derive(Default)]
pub struct Memory {
    /// Those of each examined launch, with the hash of its arguments, the latest last.
    footprints: Vec<(u64, Vec<Arc<Footprint>>)>,
    /// The bytes of a buffer that a copy has overwritten while the kernel was unfinished. Its next
    /// examined launch shows whether it reads them.
    pub overwritten: Vec<(BufferKey, Bytes)>,
}

impl Memory {
    fn all(&self) -> impl Iterator<Item = &Arc<Footprint>> {
        self.footprints.iter().flat_map(|(_, footprints)| footprints)
    }

    /// Whether a race has been inferred since the last call.
    pub fn take_suspicion(&self) -> bool {
        self.all().filter(|it| it.is_suspected.swap(false, Relaxed)).count() > 0
    }

    fn remember(&mut self, arguments: u64, footprints: &[Arc<Footprint>]) {
        let shape = |all: &[Arc<Footprint>]| {
            all.iter().fold(0, |sum: u64, it| sum.wrapping_add(hash((it.key, &it.samples))))
        };
        self.footprints
            .retain(|(other, old)| (*other, shape(old)) != (arguments, shape(footprints)));
        self.footprints.drain(..self.footprints.len().saturating_sub(MOST_REMEMBERED - 1));
        self.footprints.push((arguments, footprints.into()));
    }
}

impl Buffer {
    /// Notes bytes that a copy or a message uses. A later one that races is likely to use them too.
    pub fn note_copied_part(&mut self, bytes: &Bytes) {
        self.copied_parts.retain(|part| part != bytes);
        self.copied_parts.drain(..self.copied_parts.len().saturating_sub(SAMPLED_PARTS - 1));
        self.copied_parts.push(bytes.clone());
    }
}

impl Footprint {
    fn new(key: BufferKey, buffer: &Buffer, snapshot: &[u8], construct: &Construct) -> Self {
        let reads = construct.reads.iter().filter(|(other, _)| *other == key);
        let section = construct.section_of(key).map(|section| buffer.on_device(&section.host));
        // A kernel's use of a variable cannot be seen.
        let scope = key.variable_of.is_none().then(|| section.unwrap_or(buffer.bytes()));
        let read = reads.map(|(_, bytes)| bytes.clone()).collect();
        let mut this = Self { key, read, scope, ..Self::default() };
        for chunk in chunks(buffer.bytes()).filter(|_| !snapshot.is_empty()) {
            this.compare(buffer, &chunk, within(snapshot, buffer.span.start, &chunk));
        }
        this.choose_samples(buffer);
        this
    }

    /// Adds the changes in bytes that lie after the earlier pieces.
    fn compare(&mut self, buffer: &Buffer, bytes: &Bytes, old: &[u8]) {
        let Some(mut new) = buffer.read(bytes) else { return };
        for part in parts_in(&buffer.message_bytes, bytes) {
            new[part.start - bytes.start..part.end - bytes.start].copy_from_slice(within(
                old,
                bytes.start,
                &part,
            ));
        }
        if new != old {
            let bits = old.chunks(WORD).zip(new.chunks(WORD)).map(differences);
            self.changed.push((bytes.start, bits.collect()));
        }
    }

    fn choose_samples(&mut self, buffer: &Buffer) {
        // A variable lies in the kernels' process, which would have to be asked for each.
        if buffer.role == Role::Variable {
            return;
        }
        let (whole, step) = (buffer.bytes(), buffer.span.size.div_ceil(SAMPLED_PARTS).max(1));
        let even = whole.clone().step_by(step).map(|start| start..start + step);
        let parts = even.chain(buffer.copied_parts.iter().cloned());
        let firsts = parts.filter_map(|part| self.changes(&part).next());
        let places = firsts.chain(self.changes(&whole).next_back());
        let starts = places.map(|at| at - (at - whole.start) % WORD).collect::<BTreeSet<_>>();
        self.samples = starts.into_iter().map(|at| overlap(&(at..at + WORD), &whole)).collect();
    }

    /// The addresses among these that it has changed, in order.
    fn changes(&self, bytes: &Bytes) -> impl DoubleEndedIterator<Item = Address> + use<'_> {
        let (first, end) = (bytes.start, bytes.end);
        let passed =
            self.changed.partition_point(|(start, bits)| start + WORD * bits.len() <= first);
        let reached = self.changed.partition_point(|&(start, _)| start < end).max(passed);
        let words = self.changed[passed..reached].iter().flat_map(move |(start, bits)| {
            let words =
                first.saturating_sub(*start) / WORD..(end - start).div_ceil(WORD).min(bits.len());
            words.filter(|&word| bits[word] != 0).map(move |word| (start + WORD * word, bits[word]))
        });
        let places = words.flat_map(|(start, bits)| {
            (0..WORD).filter(move |bit| bits >> bit & 1 != 0).map(move |bit| start + bit)
        });
        places.filter(move |at| (first..end).contains(at))
    }

    pub fn has_changed(&self, bytes: &Bytes) -> bool {
        self.changes(bytes).next().is_some()
    }

    /// Whether it has used all the words that the other has, in the same way.
    pub fn includes(&self, other: &Self) -> bool {
        let has_piece = |(start, bits): &(Address, Vec<u8>)| {
            let own = self.changed.binary_search_by_key(start, |piece| piece.0);
            let own = own.map_or(&[][..], |place| &self.changed[place].1);
            own.len() >= bits.len() && bits.iter().zip(own).all(|(&it, &own)| it == 0 || own != 0)
        };
        std::ptr::eq(self, other)
            || self.scope == other.scope
                && other.read.iter().all(|run| self.read.gaps(run).next().is_none())
                && other.changed.iter().all(has_piece)
    }

    pub fn suspect(&self) {
        self.is_suspected.store(true, Relaxed);
    }
}

/// A bit for each byte in which two words differ.
fn differences((old, new): (&[u8], &[u8])) -> u8 {
    old.iter().zip(new).rev().fold(0, |bits, (old, new)| bits << 1 | u8::from(old != new))
}

/// Whether this thread's kernel is now alone in writing a buffer.
fn is_quiet(
    key: BufferKey,
    buffer: &Buffer,
    targets: &FxHashMap<libc::pthread_t, BufferKey>,
) -> bool {
    let is_copied_to = |(&thread, &target)| thread != this_thread() && target == key;
    buffer.role != Role::Shared && !targets.iter().any(is_copied_to)
}

/// What a launch has in common with those that are likely to do the same. The buffers that its own
/// construct has made are new each time.
fn arguments_of(construct: &Construct) -> u64 {
    let lasting =
        construct.expected.iter().filter(|key| construct.created.binary_search(key).is_err());
    let items = construct.inputs.iter().filter(|(input, _)| matches!(input, Input::Item(_)));
    items.fold(lasting.fold(0, |all, key| hash((all, key))), |all, input| hash((all, input)))
}

impl Checker {
    /// Called before a `nowait` kernel runs without being examined.
    pub(super) fn take_samples(&self, construct: &mut Construct, memory: &Memory) {
        let mut words: Vec<_> =
            memory.all().flat_map(|it| it.samples.iter().map(|word| (it.key, word))).collect();
        words.sort_unstable_by_key(|(key, word)| (*key, word.start));
        words.dedup_by_key(|(key, word)| (*key, word.start));
        for (key, word) in words {
            // The address may have gone to another buffer, which gets its poison during the launch.
            if construct.expected.binary_search(&key).is_ok()
                && let Some(buffer) = self.buffers.get(&key).filter(|it| it.contents.is_poisoned)
                && word.end <= buffer.span.end()
                && is_quiet(key, buffer, &self.copy_targets)
            {
                construct.samples.extend(buffer.read(word).map(|old| (key, word.clone(), old)));
            }
        }
    }

    /// Called before this thread's kernel touches a buffer.
    pub(super) fn take_snapshot(&mut self, key: BufferKey) {
        let (Some(construct), Some(buffer)) =
            (self.constructs.get_mut(&this_thread()), self.buffers.get(&key))
        else {
            return;
        };
        let outlives_it =
            buffer.role != Role::Temporary && construct.created.binary_search(&key).is_err();
        if construct.examination.steps > 0
            && outlives_it
            && (construct.id != 0 || construct.hazards.iter().any(|hazard| hazard.key == key))
            && construct.examination.may_compare(buffer.span.size)
        {
            self.budget.spend(Account::Launches, 2 * budget::comparison(buffer.span.size));
            let is_quiet = is_quiet(key, buffer, &self.copy_targets);
            let snapshot = is_quiet.then(|| buffer.read(&buffer.bytes())).flatten();
            construct.snapshots.push((key, snapshot.unwrap_or_default()));
        }
    }

    /// Called before this thread writes to a buffer. The write lasts until its next one, or [`Self::end_write`].
    pub(super) fn spoil_snapshots(&mut self, key: BufferKey) {
        self.copy_targets.insert(this_thread(), key);
        for construct in self.constructs.values_mut() {
            let snapshots = construct.snapshots.iter_mut().filter(|(other, _)| *other == key);
            snapshots.for_each(|(_, bytes)| *bytes = Vec::new());
            construct.samples.retain(|(other, ..)| *other != key);
        }
    }

    pub(super) fn end_write(&mut self) {
        self.copy_targets.remove(&this_thread());
    }

    /// Called when this thread's kernel has ended.
    pub(super) fn take_footprints(&mut self) {
        let Some(construct) = self.constructs.get_mut(&this_thread()) else { return };
        let snapshots = std::mem::take(&mut construct.snapshots);
        let mut footprints = Vec::<Arc<_>>::new();
        for (key, snapshot) in snapshots {
            let buffer = self.buffers.get(&key);
            footprints
                .extend(buffer.map(|it| Footprint::new(key, it, &snapshot, construct).into()));
        }
        for footprint in &footprints {
            let races = unordered::races_of_writes(construct, footprint, &self.buffers);
            races.for_each(|finding| self.log.report(finding));
        }
        let Some(kernel) = self.kernels.get_mut(&construct.kernel).filter(|_| construct.id != 0)
        else {
            return;
        };
        let arguments = arguments_of(construct);
        if construct.examination.steps > 0 {
            kernel.memory.remember(arguments, &footprints);
        }
        for samples in construct.samples.chunk_by(|one, other| one.0 == other.0) {
            let mut sampled = Footprint { key: samples[0].0, ..Footprint::default() };
            for (key, word, old) in samples {
                self.buffers.get(key).inspect(|buffer| sampled.compare(buffer, word, old));
            }
            footprints.extend((!sampled.changed.is_empty()).then(|| sampled.into()));
        }
        let is_repeated = |earlier: &Arc<Footprint>| {
            let now = footprints.iter().find(|now| now.key == earlier.key);
            earlier.samples.iter().all(|word| now.is_some_and(|now| now.has_changed(word)))
        };
        let alike = kernel.memory.footprints.iter().rev().find(|(other, earlier)| {
            construct.examination.steps == 0
                && *other == arguments
                && earlier.iter().all(is_repeated)
        });
        for footprint in alike.into_iter().flat_map(|(_, earlier)| earlier) {
            self.unfinished.add_kernel(construct, footprint.clone(), true);
        }
        footprints.into_iter().for_each(|it| self.unfinished.add_kernel(construct, it, false));
    }
}
