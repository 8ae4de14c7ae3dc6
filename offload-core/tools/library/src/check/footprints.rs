//! What a kernel has done to a buffer, for `unordered` to compare with copies.
//!
//! Only an examined launch shows that. Its writes are the bytes that differ from a *snapshot*, which is
//! taken when it first touches the buffer. Its reads are known only for bytes that it was told to watch.
//! A launch that is not examined is taken to do the same as an earlier one with the same arguments.
//!
//! A snapshot proves nothing if others may write the buffer meanwhile: the host, MPI, or another thread's
//! copy. The kernel is then known only to have used it.

use std::sync::Arc;

use plugin_abi::Address;
use rangemap::RangeSet;

use super::budget::{self, Account};
use super::buffer::{Buffer, BufferKey, Role};
use super::choice::{Input, hash};
use super::construct::{Construct, this_thread};
use super::contents::{Bytes, chunks, overlap, within};
use super::{Checker, unordered};

/// For how many sets of arguments a kernel's footprints are kept.
const MOST_REMEMBERED: usize = 4;

pub struct Footprint {
    pub key: BufferKey,
    start: Address,
    /// A bit for each byte that it has changed. It is empty if there is none.
    changed: Vec<u8>,
    pub read: RangeSet<Address>,
    /// It has used something in these bytes.
    pub scope: Option<Bytes>,
}

/// What is known of a kernel from its earlier launches.
#[derive(Default)]
pub struct Memory {
    /// By the hash of a launch's arguments, the latest last.
    footprints: Vec<(u64, Vec<Arc<Footprint>>)>,
    /// The bytes of a buffer that a copy has overwritten while the kernel was unfinished. Its next
    /// examined launch shows whether it reads them.
    pub overwritten: Vec<(BufferKey, Bytes)>,
}

impl Footprint {
    fn new(key: BufferKey, buffer: &Buffer, snapshot: &[u8], construct: &Construct) -> Self {
        let (start, mut changed) = (buffer.span.start, Vec::new());
        let is_sole_writer = !snapshot.is_empty() && !buffer.receives_messages;
        for chunk in chunks(buffer.bytes()).filter(|_| is_sole_writer) {
            let old = within(snapshot, start, &chunk);
            let Some(new) = buffer.read(&chunk).filter(|new| new != old) else { continue };
            changed.resize((chunk.start - start) / 8, 0);
            changed.extend(old.chunks(8).zip(new.chunks(8)).map(differences));
        }
        let reads = construct.reads.iter().filter(|(other, _)| *other == key);
        let section = construct.section_of(key).map(|item| buffer.on_device(&item.host.range()));
        // A kernel's use of a variable cannot be seen.
        let scope = key.variable_of.is_none().then(|| section.unwrap_or(buffer.bytes()));
        Self { key, start, changed, read: reads.map(|(_, bytes)| bytes.clone()).collect(), scope }
    }

    pub fn has_changed(&self, bytes: &Bytes) -> bool {
        let known = overlap(bytes, &(self.start..self.start + 8 * self.changed.len()));
        let (first, end) = (known.start - self.start, known.end - self.start);
        let has_bit = |word: usize| {
            let mut bits = overlap(&(8 * word..8 * word + 8), &(first..end));
            self.changed[word] != 0 && bits.any(|bit| self.changed[word] >> (bit % 8) & 1 != 0)
        };
        first < end && (first / 8..end.div_ceil(8)).any(has_bit)
    }
}

/// A bit for each byte in which two words differ.
fn differences((old, new): (&[u8], &[u8])) -> u8 {
    old.iter().zip(new).rev().fold(0, |bits, (old, new)| bits << 1 | u8::from(old != new))
}

impl Checker {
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
            let is_copied_to = |(&thread, &target)| thread != this_thread() && target == key;
            let is_quiet =
                buffer.role != Role::Shared && !self.copy_targets.iter().any(is_copied_to);
            let snapshot = is_quiet.then(|| buffer.read(&buffer.bytes())).flatten();
            construct.snapshots.push((key, snapshot.unwrap_or_default()));
        }
    }

    /// Called before this thread writes to a buffer. The write lasts until its next one, or its copy's end.
    pub(super) fn spoil_snapshots(&mut self, key: BufferKey) {
        self.copy_targets.insert(this_thread(), key);
        let snapshots = self.constructs.values_mut().flat_map(|it| &mut it.snapshots);
        snapshots.filter(|(other, _)| *other == key).for_each(|(_, bytes)| *bytes = Vec::new());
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
        let items = construct.inputs.iter().filter(|(input, _)| matches!(input, Input::Item(_)));
        let arguments = items.fold(hash(&construct.expected), |all, input| hash((all, input)));
        let (known, is_examined) = (&mut kernel.memory.footprints, construct.examination.steps > 0);
        if is_examined {
            known.retain(|(other, _)| *other != arguments);
            known.drain(..known.len().saturating_sub(MOST_REMEMBERED - 1));
            known.push((arguments, footprints));
        }
        let footprints = known.iter().filter(|(other, _)| *other == arguments);
        for footprint in footprints.flat_map(|(_, footprints)| footprints) {
            self.unfinished.add_kernel(construct, footprint.clone(), !is_examined);
        }
    }
}
