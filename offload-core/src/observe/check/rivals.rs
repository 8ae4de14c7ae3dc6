//! Decides which side is the newer where both the host and a kernel have changed a word.
//!
//! The host's side is looked at before each examined kernel uses a block. What has changed since
//! the last look is newer than all that kernels wrote, unless one of them ran without a look.

use std::collections::BTreeMap;

use plugin_abi::Address;

use super::contents::Bytes;

pub const WORD: usize = 8;
const MOST_WORDS: usize = 4096;

/// A word's bytes, from its first that belongs to the block.
type Value = [u8; WORD];

#[derive(Default)]
pub struct Rivals {
    /// The words that the host had changed at the last look, by their starts.
    words: BTreeMap<Address, Word>,
    /// The count of unexamined launches when `words` was last known to be complete.
    pub complete_at: Option<u64>,
}

struct Word {
    original: Value,
    copy: Value,
    is_host_newer: [bool; WORD],
}

/// A look in progress.
pub struct Look {
    last: Rivals,
    next: Rivals,
    follows_last: bool,
    /// Words that the host has changed since the last kernel.
    pub fresh: Vec<Bytes>,
}

impl Look {
    pub fn new(last: Rivals, unexamined: u64) -> Self {
        let next = Rivals { words: BTreeMap::new(), complete_at: Some(unexamined) };
        Self { follows_last: last.complete_at == next.complete_at, last, next, fresh: Vec::new() }
    }

    /// Notes a word whose original differs from the baseline, and returns whether it is the newer.
    pub fn see(&mut self, word: &Bytes, sides: [&[u8]; 3]) -> bool {
        if self.next.words.len() == MOST_WORDS {
            return false;
        }
        let [baseline, original, copy] = sides.map(value);
        let last = self.last.words.get(&word.start);
        let before = last.map_or(baseline, |last| last.original);
        let is_host_newer = std::array::from_fn(|at| {
            let is_fresh = self.follows_last && original[at] != before[at];
            let still_is = last.is_some_and(|last| last.is_host_newer[at] && last.copy == copy);
            original[at] != copy[at] && (is_fresh || still_is)
        });
        if self.follows_last && original != before {
            self.fresh.push(word.clone());
        }
        self.next.words.insert(word.start, Word { original, copy, is_host_newer });
        is_host_newer.contains(&true)
    }

    pub fn finish(mut self) -> Rivals {
        self.next.complete_at.take_if(|_| self.next.words.len() == MOST_WORDS);
        self.next
    }
}

impl Rivals {
    /// The two sides of these bytes have been made equal.
    pub fn forget(&mut self, bytes: &Bytes) {
        let starts = bytes.start / WORD * WORD..bytes.end;
        let is_cut = !bytes.start.is_multiple_of(WORD) || !bytes.end.is_multiple_of(WORD);
        // The rest of such a word would seem to have just changed.
        if self.words.extract_if(starts, |_, _| true).count() > 0 && is_cut {
            self.complete_at = None;
        }
    }

    /// Those of the bytes in which the host was the newer, each with what the copy then held.
    pub fn stale_bytes(&self, bytes: &Bytes) -> impl Iterator<Item = (Address, u8)> {
        let words = self.words.range(bytes.start / WORD * WORD..bytes.end);
        let stale = words.flat_map(|(start, word)| {
            (0..WORD)
                .filter(|&at| word.is_host_newer[at])
                .map(move |at| (start + at, word.copy[at]))
        });
        stale.filter(|(address, _)| bytes.contains(address))
    }
}

fn value(bytes: &[u8]) -> Value {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or_default())
}
