//! The copies that unfinished constructs may still be making, by the host bytes that they use.

use std::collections::BTreeMap;
use std::sync::Arc;

use offload_formats::findings::Site;
use offload_formats::host::Reason;
use plugin_abi::Address;
use rangemap::{RangeMap, RangeSet};

use super::buffer::BufferKey;
use super::contents::{Bytes, overlap};
use super::heap;
use super::preloaded::watcher;
use super::unfinished::is_unordered;

/// How many copies are kept for one byte and direction.
const MOST_COPIES: usize = 16;

/// What one construct or `_async` routine copies of one buffer, in one direction.
#[derive(Clone, Default)]
pub struct Copy {
    pub key: BufferKey,
    pub is_back: bool,
    pub host: RangeSet<Address>,
    /// Some of the bytes have changed since they were last copied.
    pub has_news: bool,
    /// It is made because the mapping begins or ends.
    pub is_of_mapping: bool,
    pub is_of_routine: bool,
    /// These are known at the construct's end. The buffer may be gone when they are needed.
    pub is_both_ways: bool,
    pub device: usize,
    pub name: Option<String>,
    pub site: Arc<Site>,
}

impl Copy {
    /// What makes it, for a message and for the label of its place.
    pub fn maker(&self) -> (&'static str, &'static str) {
        match self.is_of_routine {
            true => ("an `_async` routine", "copied by this call"),
            false => ("a `nowait` construct", "copied by this construct"),
        }
    }
}

/// Why the bytes of a copy are watched.
pub fn reason(is_back: bool) -> Reason {
    if is_back { Reason::CopyingBack } else { Reason::CopyingIn }
}

/// One copy's use of some bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Entry {
    id: u64,
    /// Its place among the copies with that id.
    place: usize,
    /// A later copy of the same bytes has finished.
    is_overtaken: bool,
}

/// The part of a copy that uses the bytes in question.
pub struct Part<'a> {
    pub id: u64,
    pub copy: &'a Copy,
    pub host: Bytes,
    /// The calling task does not depend on it.
    pub is_unordered: bool,
    /// That task comes after a later copy of the same bytes, so it gets their values in any case.
    pub is_overtaken: bool,
}

#[derive(Default)]
pub struct Pending {
    /// The copies of each host byte, the latest last: first those to a device, and then those back.
    bytes: [RangeMap<Address, Vec<Entry>>; 2],
    /// By the ids of their constructs.
    copies: BTreeMap<u64, Vec<Copy>>,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.copies.is_empty()
    }

    pub fn uses(&self, host: &Bytes) -> bool {
        self.bytes.iter().any(|bytes| bytes.overlaps(host))
    }

    /// The copies of these host bytes: first those back, and the latest first.
    pub fn parts(&self, host: &Bytes) -> Vec<Part<'_>> {
        let mut parts = Vec::new();
        for (run, entries) in self.bytes.iter().rev().flat_map(|bytes| bytes.overlapping(host)) {
            let mut follows_later = false;
            for &Entry { id, place, is_overtaken } in entries.iter().rev() {
                let (copy, is_unordered) = (&self.copies[&id][place], is_unordered(id));
                let is_overtaken = is_overtaken || follows_later;
                parts.push(Part { id, copy, host: overlap(run, host), is_unordered, is_overtaken });
                follows_later |= !is_unordered;
            }
        }
        parts
    }

    /// The caller has the bytes watched.
    pub fn add(&mut self, id: u64, copy: Copy) {
        let place = self.copies.get(&id).map_or(0, Vec::len);
        self.edit(&copy, |entries| {
            // Whatever races with a copy that this one follows, races with this one too.
            entries.retain(|entry| is_unordered(entry.id));
            entries.drain(..entries.len().saturating_sub(MOST_COPIES - 1));
            entries.push(Entry { id, place, is_overtaken: false });
        });
        heap::lock_mappings().extend(copy.host.iter().map(|run| (run.start, 0)));
        self.copies.entry(id).or_default().push(copy);
    }

    /// Notes a copy that the program has waited for at once.
    pub fn overtake(&mut self, copy: &Copy) {
        self.edit(copy, |entries| entries.iter_mut().for_each(|entry| entry.is_overtaken = true));
    }

    /// Forgets the copies that the program has waited for.
    pub fn finish(&mut self, ids: std::ops::Range<u64>) {
        for (id, copies) in self.copies.extract_if(ids, |_, _| true).collect::<Vec<_>>() {
            for copy in &copies {
                self.edit(copy, |entries| {
                    let earlier = entries.iter().position(|it| it.id == id).unwrap_or_default();
                    entries[..earlier].iter_mut().for_each(|entry| entry.is_overtaken = true);
                    entries.retain(|entry| entry.id != id);
                });
            }
        }
    }

    /// Stops watching what one construct copies of one buffer.
    pub fn give_up(&mut self, id: u64, key: BufferKey) {
        let copies = self.copies.get(&id).into_iter().flatten().filter(|copy| copy.key == key);
        for copy in copies.cloned().collect::<Vec<_>>() {
            self.edit(&copy, |entries| entries.retain(|entry| entry.id != id));
        }
    }

    /// Changes the entries for a copy's bytes and direction. Bytes that lose their last one are no
    /// longer watched.
    fn edit(&mut self, copy: &Copy, change: impl Fn(&mut Vec<Entry>)) {
        let all = &mut self.bytes[usize::from(copy.is_back)];
        for host in copy.host.iter() {
            let used = all.overlapping(host).map(|(run, old)| (overlap(run, host), old.clone()));
            let runs: Vec<_> = used.chain(all.gaps(host).map(|gap| (gap, Vec::new()))).collect();
            for (run, mut entries) in runs {
                let was_used = !entries.is_empty();
                change(&mut entries);
                if !entries.is_empty() {
                    all.insert(run, entries);
                } else if was_used {
                    all.remove(run.clone());
                    let marks = (run.start, 0)..(run.end, 0);
                    heap::lock_mappings().extract_if(marks, |mark| mark.1 == 0).for_each(drop);
                    watcher().inspect(|it| (it.unwatch)(reason(copy.is_back), run.into()));
                }
            }
        }
    }
}
