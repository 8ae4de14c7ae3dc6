//! Carves blocks out of chunks, best fit first, and joins them again when they come back, whole or
//! in parts. The bookkeeping is all on the host, which cannot read a GPU's memory.

use std::collections::{BTreeMap, BTreeSet};

use plugin_abi::Address;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::span::Span;

const PAGE: usize = 4096;
/// How far the free bytes may exceed half of those in use. Past `SPARE_ROOM`, packed items are spread
/// over the holes. Past `SPARE_PAGES`, the holes' pages are given up, which is slow to undo.
const SPARE_ROOM: usize = 4 << 20;
const SPARE_PAGES: usize = 32 << 20;

pub struct Arena {
    /// Every block starts at a multiple of this.
    granule: usize,
    /// The start and end of each chunk, and of each *run* of free bytes.
    chunks: FxHashMap<Address, Address>,
    free: BTreeMap<Address, Address>,
    /// The largest block that each free run can give, and the run's start.
    free_by_size: BTreeSet<(usize, Address)>,
    chunk_bytes: usize,
    free_bytes: usize,
    /// The starts of the free runs whose pages were given up, and the bytes put back since.
    discarded: FxHashSet<Address>,
    bytes_since_discard: usize,
}

impl Arena {
    pub fn new(granule: usize) -> Self {
        Self {
            granule,
            chunks: FxHashMap::default(),
            free: BTreeMap::new(),
            free_by_size: BTreeSet::new(),
            chunk_bytes: 0,
            free_bytes: 0,
            discarded: FxHashSet::default(),
            bytes_since_discard: 0,
        }
    }

    pub fn add_chunk(&mut self, chunk: Span) {
        self.chunks.insert(chunk.start, chunk.end);
        self.chunk_bytes += chunk.size();
        self.list(chunk);
    }

    /// `alignment` is a multiple of the granule. If it is just the granule, the first run tried fits.
    pub fn carve(&mut self, size: usize, alignment: usize) -> Option<Span> {
        // Many runs may be large enough but misaligned, so after a few, try those that are sure to fit.
        let from = |size| self.free_by_size.range((size, 0)..);
        let sure = size.saturating_add(alignment.saturating_sub(self.granule));
        let others = [sure, size].into_iter().flat_map(from);
        let (run, block) = from(size).take(8).chain(others).find_map(|&(_, start)| {
            let run = Span { start, end: self.free[&start] };
            let block = Span::new(start.next_multiple_of(alignment), size);
            run.contains(block).then_some((run, block))
        })?;
        self.unlist(run);
        self.list(Span { end: block.start, ..run });
        self.list(Span { start: block.end, ..run });
        Some(block)
    }

    /// Returns the chunk, if all of it is now free.
    pub fn put_back(&mut self, span: Span) -> Option<Span> {
        self.bytes_since_discard += span.size();
        self.join(span)
    }

    /// Chunks are separate allocations of the driver, so runs never join across them.
    fn join(&mut self, mut span: Span) -> Option<Span> {
        if let Some(&end) = self.free.get(&span.end)
            && !self.chunks.contains_key(&span.end)
        {
            self.unlist(Span { start: span.end, end });
            span.end = end;
        }
        if let Some((&start, &end)) = self.free.range(..span.start).next_back()
            && end == span.start
            && !self.chunks.contains_key(&span.start)
        {
            self.unlist(Span { start, end });
            span.start = start;
        }
        if self.chunks.get(&span.start) == Some(&span.end) {
            return Some(self.remove_chunk(span));
        }
        self.list(span);
        None
    }

    /// Removes the chunks from which nothing has been carved since they were added.
    pub fn take_unused_chunks(&mut self) -> Vec<Span> {
        let unused = self.chunks.iter().filter(|&(start, end)| self.free.get(start) == Some(end));
        let unused: Vec<_> = unused.map(|(&start, &end)| Span { start, end }).collect();
        for &chunk in &unused {
            self.unlist(chunk);
            self.remove_chunk(chunk);
        }
        unused
    }

    /// The largest block that can be carved, if so much is free that the arena should not grow.
    pub fn room_to_use_up(&self) -> Option<usize> {
        let &(largest, _) = self.free_by_size.last()?;
        (self.free_bytes > self.allowance(SPARE_ROOM)).then_some(largest)
    }

    /// If too much is free, lends out the runs whose pages should be given up. Each comes back
    /// through [`Self::put_back_discarded`].
    pub fn take_runs_to_discard(&mut self) -> Vec<Span> {
        if self.free_bytes.min(self.bytes_since_discard) <= self.allowance(SPARE_PAGES) {
            return Vec::new();
        }
        self.bytes_since_discard = 0;
        let starts = self.free_by_size.range((PAGE, 0)..).map(|&(_, start)| start);
        let starts = starts.filter(|start| !self.discarded.contains(start));
        let runs: Vec<_> = starts.map(|start| Span { start, end: self.free[&start] }).collect();
        runs.iter().for_each(|&run| self.unlist(run));
        runs
    }

    /// As [`Self::put_back`].
    pub fn put_back_discarded(&mut self, run: Span) -> Option<Span> {
        let chunk = self.join(run);
        if self.free.get(&run.start) == Some(&run.end) {
            self.discarded.insert(run.start);
        }
        chunk
    }

    fn allowance(&self, spare: usize) -> usize {
        (self.chunk_bytes - self.free_bytes) / 2 + spare
    }

    fn remove_chunk(&mut self, chunk: Span) -> Span {
        self.chunks.remove(&chunk.start);
        self.chunk_bytes -= chunk.size();
        chunk
    }

    fn size_key(&self, run: Span) -> (usize, Address) {
        (run.end.saturating_sub(run.start.next_multiple_of(self.granule)), run.start)
    }

    fn list(&mut self, run: Span) {
        if !run.is_empty() {
            self.free.insert(run.start, run.end);
            self.free_by_size.insert(self.size_key(run));
            self.free_bytes += run.size();
        }
    }

    fn unlist(&mut self, run: Span) {
        self.free.remove(&run.start);
        self.free_by_size.remove(&self.size_key(run));
        self.free_bytes -= run.size();
        self.discarded.remove(&run.start);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arena_of(chunks: &[Span]) -> Arena {
        let mut arena = Arena::new(256);
        chunks.iter().for_each(|&chunk| arena.add_chunk(chunk));
        arena
    }

    #[test]
    fn freed_neighbours_serve_a_larger_size() {
        let mut arena = arena_of(&[Span::new(4096, 1024)]);
        let [first, second, third] = [256, 256, 512].map(|size| arena.carve(size, 256).unwrap());
        assert_eq!(arena.carve(256, 256), None);
        assert_eq!((arena.put_back(first), arena.put_back(second)), (None, None));
        let joined = arena.carve(512, 256).unwrap();
        assert_eq!(joined, Span::new(4096, 512));
        assert_eq!(arena.put_back(third), None);
        assert_eq!(arena.put_back(joined), Some(Span::new(4096, 1024)));
    }

    #[test]
    fn adjacent_chunks_stay_apart() {
        let mut arena = arena_of(&[Span::new(0x1000, 512), Span::new(0x1200, 512)]);
        let blocks = [(); 4].map(|()| arena.carve(256, 256).unwrap());
        arena.put_back(blocks[1]);
        arena.put_back(blocks[2]);
        assert_eq!(arena.carve(512, 256), None);
    }

    #[test]
    fn part_of_a_block_serves_again_from_its_first_whole_granule() {
        let chunk = Span::new(0x1000, 1024);
        let mut arena = arena_of(&[chunk]);
        arena.carve(1024, 256).unwrap();
        arena.put_back(Span { start: 0x1010, ..chunk });
        assert_eq!(arena.carve(1000, 256), None);
        assert_eq!(arena.carve(512, 512), Some(Span::new(0x1200, 512)));
        assert_eq!(arena.put_back(Span::new(0x1000, 16)), None);
        assert_eq!(arena.put_back(Span::new(0x1200, 512)), Some(chunk));
    }
}
