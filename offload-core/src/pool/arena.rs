//! Carves small blocks out of chunks, best fit first, and joins them again when they come back.
//! The bookkeeping is all on the host, which cannot read a GPU's memory.

use std::collections::{BTreeMap, BTreeSet};

use plugin_abi::Address;
use rustc_hash::FxHashMap;

use crate::span::Span;

#[derive(Default)]
pub struct Arena {
    /// Start to end, for each chunk and for each free run.
    chunks: FxHashMap<Address, Address>,
    free: BTreeMap<Address, Address>,
    free_by_size: BTreeSet<(usize, Address)>,
}

impl Arena {
    pub fn carve(&mut self, size: usize) -> Option<Span> {
        let &(length, start) = self.free_by_size.range((size, 0)..).next()?;
        let run = Span::new(start, length);
        self.unlist(run);
        Some(self.split(run, size))
    }

    pub fn carve_new_chunk(&mut self, chunk: Span, size: usize) -> Span {
        self.chunks.insert(chunk.start, chunk.end);
        self.split(chunk, size)
    }

    /// Returns the chunk, if all of it is now free. Chunks are separate allocations of the driver,
    /// so runs never join across them.
    pub fn put_back(&mut self, mut span: Span) -> Option<Span> {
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
            self.chunks.remove(&span.start);
            return Some(span);
        }
        self.list(span);
        None
    }

    fn split(&mut self, run: Span, size: usize) -> Span {
        let block = Span::new(run.start, size);
        if block.end < run.end {
            self.list(Span { start: block.end, end: run.end });
        }
        block
    }

    fn list(&mut self, run: Span) {
        self.free.insert(run.start, run.end);
        self.free_by_size.insert((run.size(), run.start));
    }

    fn unlist(&mut self, run: Span) {
        self.free.remove(&run.start);
        self.free_by_size.remove(&(run.size(), run.start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_neighbours_serve_a_larger_size() {
        let mut arena = Arena::default();
        let first = arena.carve_new_chunk(Span::new(4096, 1024), 256);
        let (second, third) = (arena.carve(256).unwrap(), arena.carve(512).unwrap());
        assert_eq!(arena.carve(256), None);
        assert_eq!((arena.put_back(first), arena.put_back(second)), (None, None));
        let joined = arena.carve(512).unwrap();
        assert_eq!(joined, Span::new(4096, 512));
        assert_eq!(arena.put_back(third), None);
        assert_eq!(arena.put_back(joined), Some(Span::new(4096, 1024)));
    }

    #[test]
    fn adjacent_chunks_stay_apart() {
        let mut arena = Arena::default();
        arena.carve_new_chunk(Span::new(0x1000, 512), 256);
        let start_of_second = arena.carve_new_chunk(Span::new(0x1200, 512), 256);
        let end_of_first = arena.carve(256).unwrap();
        let _end_of_second = arena.carve(256).unwrap();
        arena.put_back(end_of_first);
        arena.put_back(start_of_second);
        assert_eq!(arena.carve(512), None);
    }
}
