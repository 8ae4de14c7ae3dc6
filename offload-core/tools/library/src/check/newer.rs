//! Decides which side has the newer value, where a buffer and its original differ.
//!
//! Values alone cannot tell if both sides have changed, so order has to. The checker remembers what
//! each side held when it last *looked*. That is the baseline, until it looks again before a kernel.
//! - If the host's byte has changed at such a look, it is newer than anything that kernels have
//!   written. It stays so until the device's word changes.
//! - If only the device's byte has changed since the last look, the device's is newer.

use std::borrow::Cow;

use plugin_abi::Address;
use rangemap::RangeSet;

use super::buffer::{Buffer, Role};
use super::contents::{
    Bytes, MOST_RUNS, chunks, extend, overlap, parts_in, poison_at, within, words,
};

const WORD: usize = 8;

/// All ranges are of device addresses.
#[derive(Default)]
pub struct Order {
    host: Sight,
    device: Sight,
    /// The host has changed these last. They include unchanged bytes of the same words.
    pub host_newer: RangeSet<Address>,
    /// These differ between the sides by design, as an attached pointer does.
    pub unrelated: RangeSet<Address>,
}

/// What one side held at the last look, where that differs from the baseline.
#[derive(Default)]
struct Sight {
    bytes: RangeSet<Address>,
    /// As long as the buffer, once it is used. The system gives it pages only where it is written.
    values: Vec<u8>,
}

impl Sight {
    fn note(&mut self, buffer: &Bytes, bytes: &Bytes, values: &[u8]) {
        if self.values.is_empty() {
            self.values = vec![0; buffer.len()];
        }
        self.values[bytes.start - buffer.start..bytes.end - buffer.start].copy_from_slice(values);
        self.bytes.insert(bytes.clone());
    }
}

impl Order {
    /// Forgets bytes whose two sides a copy has made equal.
    pub fn forget(&mut self, bytes: &Bytes) {
        for set in [
            &mut self.host.bytes,
            &mut self.device.bytes,
            &mut self.host_newer,
            &mut self.unrelated,
        ] {
            set.remove(bytes.clone());
        }
    }
}

impl Buffer {
    /// What a side held at the last look. `unknown` gives the bytes that were never copied or seen.
    fn last_seen(
        &self,
        side: &Sight,
        bytes: &Bytes,
        unknown: impl FnOnce() -> Vec<u8>,
    ) -> Cow<'_, [u8]> {
        let synced = &self.contents.synced;
        if synced.gaps(bytes).next().is_none() && !side.bytes.overlaps(bytes) {
            return self.baseline(bytes).into();
        }
        let mut seen = unknown();
        let mut put = |part: &Bytes, values: &[u8]| {
            seen[part.start - bytes.start..part.end - bytes.start].copy_from_slice(values);
        };
        parts_in(synced, bytes).iter().for_each(|part| put(part, self.baseline(part)));
        for part in parts_in(&side.bytes, bytes) {
            put(&part, within(&side.values, self.span.start, &part));
        }
        seen.into()
    }

    fn seen_on_host(&self, bytes: &Bytes, now: &[u8]) -> Cow<'_, [u8]> {
        self.last_seen(&self.contents.order.host, bytes, || now.into())
    }

    fn seen_on_device(&self, bytes: &Bytes) -> Cow<'_, [u8]> {
        self.last_seen(&self.contents.order.device, bytes, || poison_at(bytes))
    }

    /// Whether the original of at most a chunk has changed since the last look.
    pub fn has_host_changed(&self, chunk: &Bytes) -> bool {
        self.read_original(chunk).is_some_and(|host| *self.seen_on_host(chunk, &host) != host)
    }

    /// Looks at both sides of bytes that the host may have written, and returns whether it has changed
    /// any. `is_host_last` says that no kernel has used the buffer since the host could have.
    pub fn look(&mut self, bytes: &Bytes, is_host_last: bool) -> bool {
        let (mut has_changed, whole) = (false, self.bytes());
        let is_used = self.contents.is_poisoned || self.role == Role::Variable;
        let parts: Vec<_> = match is_used {
            true => vec![bytes.clone()],
            false => self.contents.unwritten.gaps(bytes).collect(),
        };
        for chunk in parts.into_iter().flat_map(chunks) {
            let Some(host) = self.read_original(&chunk) else { continue };
            let old_host = self.seen_on_host(&chunk, &host);
            let is_host_same = *old_host == host;
            let is_as_copied = !is_used && self.contents.synced.gaps(&chunk).next().is_none();
            let Some(device) =
                (!is_as_copied || !is_host_same).then(|| self.read(&chunk)).flatten()
            else {
                continue;
            };
            let old_device = self.seen_on_device(&chunk);
            let is_device_same = *old_device == device;
            let sides = [&host[..], &old_host, &device, &old_device];
            let overwritten =
                if is_device_same { Vec::new() } else { self.overwritten(&chunk, sides) };
            let newer =
                if is_host_same { Vec::new() } else { host_changes(&chunk, sides, is_host_last) };
            has_changed |= !newer.is_empty();
            let (order, synced) = (&mut self.contents.order, &self.contents.synced);
            overwritten.into_iter().for_each(|run| order.host_newer.remove(run));
            let room = MOST_RUNS.saturating_sub(order.host_newer.len());
            order.host_newer.extend(newer.iter().flat_map(|run| parts_in(synced, run)).take(room));
            if !is_host_same {
                order.host.note(&whole, &chunk, &host);
            }
            if !is_device_same {
                order.device.note(&whole, &chunk, &device);
            }
        }
        has_changed
    }

    /// The words in which the host was newer, and that the device has changed since.
    fn overwritten(&self, chunk: &Bytes, [.., device, old_device]: [&[u8]; 4]) -> Vec<Bytes> {
        let mut runs = Vec::new();
        let suspects = parts_in(&self.contents.order.host_newer, chunk);
        for word in suspects.into_iter().flat_map(|run| words(run, WORD)) {
            if within(device, chunk.start, &word) != within(old_device, chunk.start, &word) {
                extend(&mut runs, word);
            }
        }
        runs
    }

    /// The bytes in which the host is newer. It is called before an examined kernel uses the buffer.
    pub fn find_stale(&mut self) -> Vec<Bytes> {
        for chunk in
            parts_in(&self.contents.order.host_newer, &self.bytes()).into_iter().flat_map(chunks)
        {
            let Some(device) = self.read(&chunk) else { continue };
            let overwritten =
                self.overwritten(&chunk, [&[], &[], &device, &self.seen_on_device(&chunk)]);
            overwritten.into_iter().for_each(|run| self.contents.order.host_newer.remove(run));
        }
        self.contents.order.host_newer.iter().cloned().collect()
    }

    /// The first of these bytes that the host has changed, and no kernel has since.
    pub fn first_stale(&self, bytes: &Bytes) -> Option<Address> {
        let suspects = parts_in(&self.contents.order.host_newer, bytes);
        suspects.into_iter().flat_map(chunks).find_map(|part| {
            let device =
                self.read(&part).filter(|device| *self.seen_on_device(&part) == *device)?;
            let host = self.seen_on_host(&part, &device);
            Some(part.start + host.iter().zip(&device).position(|(host, device)| host != device)?)
        })
    }

    /// The first of a few bytes in which the device was newer, until the host wrote them just now.
    pub fn newer_before_write(&self, bytes: &Bytes) -> Option<Address> {
        let is_used = self.contents.is_poisoned || self.role == Role::Variable;
        let (device, host) = (self.read(bytes).filter(|_| is_used)?, self.read_original(bytes)?);
        let (old_device, old_host) = (self.seen_on_device(bytes), self.seen_on_host(bytes, &host));
        bytes.clone().find(|address| {
            let at = address - bytes.start;
            device[at] != old_device[at]
                && device[at] != old_host[at]
                && !self.contents.order.unrelated.contains(address)
                && !self.holds_device_pointer(*address)
        })
    }

    /// The bytes of one chunk in which the device is newer, in order.
    pub fn newer_on_device(
        &self,
        chunk: &Bytes,
    ) -> impl DoubleEndedIterator<Item = Address> + use<'_> {
        let is_used = self.contents.is_poisoned || self.role == Role::Variable;
        let old_device = self.seen_on_device(chunk);
        let device = is_used.then(|| self.read(chunk)).flatten().filter(|now| *old_device != *now);
        let sides = device.and_then(|device| Some((self.read_original(chunk)?, device)));
        let (host, device) = sides.unwrap_or_default();
        let old_host =
            if host.is_empty() { Cow::default() } else { self.seen_on_host(chunk, &host) };
        let (start, length) = (chunk.start, device.len());
        let is_newer = move |&at: &usize| {
            // A write of the host's that nothing saw, such as a network card's, shows in its word.
            let word = || {
                overlap(
                    &(at.saturating_sub((start + at) % 4)..at + 4 - (start + at) % 4),
                    &(0..host.len()),
                )
            };
            device[at] != old_device[at]
                && device[at] != host[at]
                && host[word()] == old_host[word()]
                && !self.contents.order.unrelated.contains(&(start + at))
                && !self.holds_device_pointer(start + at)
        };
        (0..length).filter(is_newer).map(move |at| start + at)
    }
}

/// The bytes of a chunk that the host has changed after the device, with those of the same words that
/// are equal on both sides.
fn host_changes(
    chunk: &Bytes,
    [host, old_host, device, old_device]: [&[u8]; 4],
    is_host_last: bool,
) -> Vec<Bytes> {
    let mut runs = Vec::new();
    for word in words(chunk.clone(), WORD) {
        let at = word.start - chunk.start..word.end - chunk.start;
        let has_changed = |new: &[u8], old: &[u8]| new[at.clone()] != old[at.clone()];
        if has_changed(host, old_host) && (is_host_last || !has_changed(device, old_device)) {
            for at in at.clone().filter(|&at| host[at] != old_host[at] || host[at] == device[at]) {
                extend(&mut runs, chunk.start + at..chunk.start + at + 1);
            }
        }
    }
    runs
}
