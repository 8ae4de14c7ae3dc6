//! What a buffer holds: which bytes nothing has written, and which differ from their originals.
//!
//! The device does not stop at every access, so the checker judges by values, with three aids:
//! - Before a kernel first uses a buffer, its unwritten bytes are filled with a *poison* pattern.
//!   Bytes that still hold it later have not been written.
//! - The *redzones*, which are the rest of the buffer's first and last page, are filled with a
//!   *canary* pattern. A change there shows a write out of bounds.
//! - Each copy between a buffer and its original saves the bytes as a *baseline*. Comparing both
//!   sides with that shows which one has changed since, and `newer` decides if both have.

use std::ops::Range;

use offload_formats::host::OPEN_VIEW_DISTANCE;
pub use offload_formats::host::overlap;
use plugin_abi::Address;
use rangemap::RangeSet;

use super::buffer::{Buffer, Role};
use super::buffers::is_in_device_range;
use super::newer::Order;
use super::{INSPECTOR, host};

/// It is NaN as a `float` or a `double`, and no valid address.
const POISON: Pattern = Pattern(0xfffa_d5b9);
/// An ordinary number, so that arithmetic on it leaves a trace.
const CANARY: Pattern = Pattern(0x3e5b_a7c9);

/// Buffers are read and compared in pieces of this size.
pub const CHUNK: usize = 64 << 10;
/// A search gives up being exact when it has found so many separate runs.
pub const MOST_RUNS: usize = 4096;

pub type Bytes = Range<Address>;

/// All ranges are of device addresses.
#[derive(Default)]
pub struct Contents {
    /// No copy has written these, and no kernel is known to have.
    pub unwritten: RangeSet<Address>,
    /// These bytes have been copied between the two sides, and `baseline` has what was copied.
    pub synced: RangeSet<Address>,
    baseline: Vec<u8>,
    /// Since then, these have been copied to some other place, so a result in them is not lost.
    pub saved_elsewhere: RangeSet<Address>,
    pub order: Order,
    /// The poison and the canaries are in place, because a kernel has used the buffer.
    pub is_poisoned: bool,
}

#[derive(Clone, Copy)]
struct Pattern(u32);

impl Pattern {
    fn word_at(self, address: Address) -> [u8; 4] {
        self.0.rotate_right(8 * (address % 4) as u32).to_le_bytes()
    }

    /// The pattern as it lies in memory from `address`, for `size` bytes but at most [`CHUNK`].
    fn bytes_at(self, address: Address, size: usize) -> Vec<u8> {
        let mut bytes = self.word_at(address).repeat(size.min(CHUNK).div_ceil(4));
        bytes.truncate(size);
        bytes
    }
}

/// What at most a [`CHUNK`] of unwritten bytes holds.
pub fn poison_at(bytes: &Bytes) -> Vec<u8> {
    POISON.bytes_at(bytes.start, bytes.len())
}

/// Whether a pointer was loaded from unwritten memory.
pub fn is_poison(word: Address) -> bool {
    // An index or a member's offset may have been added to it.
    (word >> 32).abs_diff(POISON.0 as usize) <= 1
}

pub fn chunks(bytes: Bytes) -> impl Iterator<Item = Bytes> {
    bytes.clone().step_by(CHUNK).map(move |start| start..bytes.end.min(start + CHUNK))
}

/// The parts of `bytes` that lie in each aligned word.
pub fn words(bytes: Bytes, size: usize) -> impl Iterator<Item = Bytes> {
    let starts = (bytes.start / size * size..bytes.end).step_by(size);
    starts.map(move |start| overlap(&(start..start + size), &bytes))
}

/// The parts of `bytes` that are in the set.
pub fn parts_in(set: &RangeSet<Address>, bytes: &Bytes) -> Vec<Bytes> {
    set.overlapping(bytes).map(|run| overlap(run, bytes)).collect()
}

/// The part of `data`, which was read from `start`, that came from `bytes`.
pub fn within<'a>(data: &'a [u8], start: Address, bytes: &Bytes) -> &'a [u8] {
    &data[bytes.start - start..bytes.end - start]
}

/// Adds a range after the others, and joins it to the last if they touch.
pub fn extend(runs: &mut Vec<Bytes>, bytes: Bytes) {
    match runs.last_mut() {
        Some(last) if last.end == bytes.start => last.end = bytes.end,
        _ => runs.push(bytes),
    }
}

impl Buffer {
    pub fn bytes(&self) -> Bytes {
        self.span.start..self.span.end()
    }

    pub fn read(&self, bytes: &Bytes) -> Option<Vec<u8>> {
        let mut data = vec![0; bytes.len()];
        INSPECTOR.get()?.read(self.device, bytes.start, (&mut data[..]).into()).then_some(data)
    }

    pub fn read_original(&self, bytes: &Bytes) -> Option<Vec<u8>> {
        let mut data = vec![0; bytes.len()];
        host::read(self.original(bytes.start)?, &mut data).then_some(data)
    }

    pub fn baseline(&self, bytes: &Bytes) -> &[u8] {
        within(&self.contents.baseline, self.span.start, bytes)
    }

    fn fill(&self, bytes: Bytes, pattern: Pattern) {
        let (Some(inspector), filling) =
            (INSPECTOR.get(), pattern.bytes_at(bytes.start, bytes.len()))
        else {
            return;
        };
        for chunk in chunks(bytes) {
            inspector.write(self.device, chunk.start, filling[..chunk.len()].into());
        }
    }

    fn holds(&self, bytes: Bytes, pattern: Pattern) -> bool {
        let word = pattern.word_at(bytes.start);
        // Data that starts with the word, and equals itself shifted by a word, is all such words.
        let is_pattern = |data: &[u8]| {
            let (first, others) = data.split_at(data.len().min(word.len()));
            first.iter().eq(&word[..first.len()]) && (others.is_empty() || data.starts_with(others))
        };
        if self.role == Role::Variable {
            return chunks(bytes).all(|it| self.read(&it).is_some_and(|read| is_pattern(&read)));
        }
        // Redzones are checked after every launch, so they are compared where they lie.
        let start = bytes.start.wrapping_sub(OPEN_VIEW_DISTANCE) as *const u8;
        // SAFETY: the open view of a strict device's allocations is always mapped.
        is_in_device_range(bytes.start)
            && is_pattern(unsafe { std::slice::from_raw_parts(start, bytes.len()) })
    }

    /// The rest of its first page and of its last.
    fn redzones(&self) -> [Bytes; 2] {
        let pages = self.extent().pages();
        [pages.start..self.span.start, self.span.end()..pages.end]
    }

    /// Writes the poison and the canaries, before a kernel first uses the buffer.
    pub fn poison(&mut self) {
        if !std::mem::replace(&mut self.contents.is_poisoned, true) {
            self.contents.unwritten.iter().for_each(|run| self.fill(run.clone(), POISON));
            self.redzones().into_iter().for_each(|redzone| self.fill(redzone, CANARY));
        }
    }

    /// Whether the redzone before the buffer, and the one after it, has damage that is not yet
    /// reported. It repairs them.
    pub fn take_overruns(&mut self) -> [bool; 2] {
        let is_known = std::mem::take(&mut self.has_reported_overrun);
        self.redzones().map(|redzone| {
            let is_damaged = self.contents.is_poisoned && !self.holds(redzone.clone(), CANARY);
            if is_damaged {
                self.fill(redzone, CANARY);
            }
            is_damaged && !is_known
        })
    }

    /// Learns which of the unwritten bytes among these a kernel has written meanwhile.
    pub fn find_writes(&mut self, bytes: &Bytes) {
        if !self.contents.is_poisoned {
            return;
        }
        let (suspects, mut intact) = (parts_in(&self.contents.unwritten, bytes), Vec::new());
        for chunk in suspects.iter().cloned().flat_map(chunks) {
            let Some(read) = self.read(&chunk).filter(|_| intact.len() < MOST_RUNS) else { break };
            let poison = POISON.bytes_at(chunk.start, chunk.len());
            let is_intact = |bytes: &Bytes| {
                within(&read, chunk.start, bytes) == within(&poison, chunk.start, bytes)
            };
            if read == poison {
                extend(&mut intact, chunk);
            } else if chunk.len() < 8 || has_poison(&read[chunk.start.wrapping_neg() % 4..]) {
                words(chunk.clone(), 4)
                    .filter(is_intact)
                    .for_each(|word| extend(&mut intact, word));
            }
        }
        suspects.into_iter().for_each(|run| self.contents.unwritten.remove(run));
        self.contents.unwritten.extend(intact);
    }

    /// Whether all these bytes are still unwritten, as far as values can tell.
    pub fn is_unwritten(&self, bytes: &Bytes) -> bool {
        self.contents.unwritten.gaps(bytes).next().is_none() && self.holds_poison(bytes)
    }

    pub fn holds_poison(&self, bytes: &Bytes) -> bool {
        self.holds(bytes.clone(), POISON)
    }

    /// Saves the baseline for a copy of these bytes that is about to be made, to the device or from
    /// it. Returns whether the source can be read.
    pub fn sync(&mut self, bytes: Bytes, to_device: bool) -> bool {
        let mut baseline = std::mem::take(&mut self.contents.baseline);
        baseline = if baseline.is_empty() { vec![0; self.span.size] } else { baseline };
        let part = &mut baseline[bytes.start - self.span.start..bytes.end - self.span.start];
        let is_read = match to_device {
            true => self.original(bytes.start).is_some_and(|original| host::read(original, part)),
            false => INSPECTOR
                .get()
                .is_some_and(|inspector| inspector.read(self.device, bytes.start, part.into())),
        };
        self.contents.baseline = baseline;
        self.contents.order.forget(&bytes);
        self.contents.saved_elsewhere.remove(bytes.clone());
        if is_read {
            self.contents.synced.insert(bytes);
        } else {
            self.contents.synced.remove(bytes);
        }
        is_read
    }

    /// Whether a copy of these bytes would carry anything that the last one did not.
    pub fn has_news(&self, bytes: &Bytes, is_back: bool) -> bool {
        self.contents.order.unrelated.gaps(bytes).flat_map(chunks).any(|chunk| {
            let read = || if is_back { self.read(&chunk) } else { self.read_original(&chunk) };
            self.contents.synced.gaps(&chunk).next().is_some()
                || read().is_some_and(|source| source != self.baseline(&chunk))
        })
    }

    /// Saves the first baseline of a `declare target` variable. It starts with the same value on
    /// both sides, except for words that look like addresses.
    pub fn sync_variable(&mut self) {
        debug_assert!(self.role == Role::Variable);
        self.sync(self.bytes(), false);
        let is_address = |word: &Bytes| {
            let value = self.baseline(word).try_into().map(u64::from_le_bytes);
            value.is_ok_and(|value| (1 << 40..1 << 47).contains(&value))
        };
        let has_addresses = self.contents.baseline.iter().any(|&byte| byte != 0);
        let addresses: Vec<_> =
            words(self.bytes(), 8).take_while(|_| has_addresses).filter(is_address).collect();
        addresses.into_iter().for_each(|word| self.separate(word));
    }

    /// Notes bytes that are meant to differ between the two sides, as an attached pointer is.
    pub fn separate(&mut self, bytes: Bytes) {
        self.contents.order.forget(&bytes);
        self.contents.synced.remove(bytes.clone());
        self.contents.order.unrelated.insert(bytes);
    }

    /// Whether a byte is part of a pointer to device memory. A kernel that stores one attaches it by
    /// hand, and the host is right to keep its own.
    pub fn holds_device_pointer(&self, address: Address) -> bool {
        let start = address - address % size_of::<Address>();
        let word = self.read(&overlap(&(start..start + size_of::<Address>()), &self.bytes()));
        let value = word.and_then(|word| word.try_into().ok()).map(Address::from_le_bytes);
        value.is_some_and(is_in_device_range)
    }

    /// The first of these bytes that the device has changed, to a value that the host lacks.
    pub fn first_unseen_change(&self, bytes: &Bytes) -> Option<Address> {
        let synced = parts_in(&self.contents.synced, bytes);
        let unsaved = synced.iter().flat_map(|part| self.contents.saved_elsewhere.gaps(part));
        unsaved.flat_map(chunks).find_map(|chunk| {
            let copy = self.read(&chunk).filter(|copy| copy != self.baseline(&chunk))?;
            let (old, original) = (self.baseline(&chunk), self.read_original(&chunk)?);
            let is_unseen = |&at: &usize| copy[at] != old[at] && copy[at] != original[at];
            let unseen = (0..chunk.len()).filter(is_unseen);
            unseen.map(|at| chunk.start + at).find(|&at| !self.holds_device_pointer(at))
        })
    }
}

/// Written without an early exit, so that it is vectorised.
fn has_poison(bytes: &[u8]) -> bool {
    bytes
        .as_chunks()
        .0
        .iter()
        .fold(false, |found, &word| found | (u32::from_le_bytes(word) == POISON.0))
}
