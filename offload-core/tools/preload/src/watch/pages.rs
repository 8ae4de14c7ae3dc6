//! Which pages are closed. A page is closed while it holds a watched byte without a breakpoint,
//! and no thread has an *exemption* for it.

use std::sync::atomic::{AtomicBool, Ordering};

use offload_formats::host::{Reason, overlap};
use plugin_abi::Address;
use plugin_abi::strict::PAGE;
use rangemap::{RangeMap, RangeSet};
use rustix::mm::{MprotectFlags, mprotect};

use super::Bytes;
use super::breakpoints::Breakpoints;
use super::memory_map::MemoryMap;
use super::threads::Thread;
use super::x86_64::ADDRESS_SPACE;

/// Each separate run of closed pages takes two of the process's memory mappings, of which Linux
/// allows 65,530 by default.
const MOST_CLOSED_RUNS: usize = 4096;

/// Can be read without the lock.
pub static HAS_LAPSES: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
pub struct Pages {
    /// The bytes that are watched for each [`Reason`].
    watched: [RangeSet<Address>; 3],
    /// The rights that each closed page has been left with.
    closed: RangeMap<Address, MprotectFlags>,
    exemptions: Vec<Exemption>,
    /// Bytes that are no longer watched, of which the checker has not heard.
    lapsed: RangeSet<Address>,
    /// The system may use any memory at any time.
    is_off: bool,
    pub map: MemoryMap,
    pub breakpoints: Breakpoints,
}

struct Exemption {
    thread: Address,
    term: Term,
    pages: Bytes,
    for_writing: bool,
}

/// How long an exemption lasts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Term {
    /// For the signal handler whose frame is at this address.
    Handler(Address),
    /// For one instruction.
    Step,
    /// Until the thread leaves the checker.
    Loan,
    Thread,
}

pub fn pages_of(bytes: &Bytes) -> Bytes {
    let end = bytes.end.min(ADDRESS_SPACE.end).next_multiple_of(PAGE);
    (bytes.start & !(PAGE - 1)).min(end)..end
}

impl Pages {
    pub fn watch(&mut self, reason: Reason, bytes: Bytes) -> bool {
        let is_possible = !self.is_off
            && !bytes.is_empty()
            && self.closed.len() < MOST_CLOSED_RUNS
            && self.map.is_plain(&bytes);
        if is_possible {
            self.watched[reason as usize].insert(bytes.clone());
            self.refresh(&pages_of(&bytes));
        }
        is_possible
    }

    /// Returns how many bytes have got a breakpoint.
    pub fn watch_start(&mut self, reason: Reason, bytes: Bytes) -> usize {
        if self.is_off || bytes.is_empty() || !self.map.is_plain(&bytes) {
            return 0;
        }
        self.free_a_register();
        let start = self.breakpoints.set(&bytes);
        self.watched[reason as usize].extend(Some(start.clone()).filter(|it| !it.is_empty()));
        start.len()
    }

    pub fn unwatch(&mut self, reason: Reason, bytes: Bytes) {
        if !bytes.is_empty() {
            self.watched[reason as usize].remove(bytes.clone());
            self.drop_idle_breakpoints();
            self.refresh(&pages_of(&bytes));
        }
    }

    /// Whether the checker wants to hear of an access to these bytes.
    pub fn is_watched(&self, bytes: &Bytes, writes: bool) -> bool {
        let reasons = if writes { &self.watched[..] } else { &self.watched[..2] };
        !bytes.is_empty() && reasons.iter().any(|watched| watched.overlaps(bytes))
    }

    pub fn denies(&self, address: Address, writes: bool) -> bool {
        self.closed.get(&address).is_some_and(|rights| writes || rights.is_empty())
    }

    /// Stops watching these bytes, though the checker has not asked for that.
    pub fn lapse(&mut self, bytes: &Bytes) {
        if self.is_watched(bytes, true) {
            self.drop_watches(bytes);
            self.refresh(&pages_of(bytes));
        }
    }

    /// Opens a page whose other data is busy. Its shortest runs get breakpoints, and the rest lapses.
    pub fn give_up(&mut self, page: &Bytes) {
        let runs = self.watched.iter().flat_map(|watched| watched.overlapping(page));
        let mut short: Vec<_> = runs.filter(|run| run.len() <= PAGE).cloned().collect();
        short.sort_by_key(Bytes::len);
        if !short.is_empty() {
            self.free_a_register();
        }
        let is_watched = |run: &&Bytes| self.watched.iter().any(|it| it.gaps(run).next().is_none());
        short.iter().filter(is_watched).for_each(|run| _ = self.breakpoints.set(run));
        let rest: Vec<_> = self.breakpoints.bytes.gaps(page).collect();
        rest.iter().for_each(|bytes| self.drop_watches(bytes));
        self.refresh(page);
    }

    /// A word that the program never comes back to must not keep its register for ever.
    fn free_a_register(&mut self) {
        self.breakpoints.oldest_if_full().inspect(|word| self.drop_watches(word));
    }

    fn drop_idle_breakpoints(&mut self) {
        self.breakpoints.retain(|word| self.watched.iter().any(|watched| watched.overlaps(word)));
    }

    fn drop_watches(&mut self, bytes: &Bytes) {
        for watched in &mut self.watched {
            self.lapsed.extend(watched.overlapping(bytes).map(|run| overlap(run, bytes)));
            watched.remove(bytes.clone());
        }
        self.drop_idle_breakpoints();
        HAS_LAPSES.store(true, Ordering::Release);
    }

    pub fn next_lapse(&mut self) -> Bytes {
        let first = self.lapsed.first().cloned();
        first.clone().into_iter().for_each(|bytes| self.lapsed.remove(bytes));
        HAS_LAPSES.store(!self.lapsed.is_empty(), Ordering::Release);
        first.unwrap_or_default()
    }

    pub fn turn_off(&mut self) {
        self.is_off = true;
        self.lapse(&ADDRESS_SPACE);
    }

    /// Keeps the pages of these bytes open, even if they come to be watched meanwhile.
    pub fn exempt(&mut self, thread: &Thread, term: Term, bytes: &Bytes, for_writing: bool) {
        let pages = pages_of(bytes);
        if !bytes.is_empty() && !pages.is_empty() {
            let is_closed = self.closed.overlaps(&pages);
            self.exemptions.push(Exemption {
                thread: thread.id(),
                term,
                pages: pages.clone(),
                for_writing,
            });
            if is_closed {
                self.refresh(&pages);
            }
        }
    }

    /// Ends a thread's exemptions of this term. For a handler, that includes those of handlers that
    /// were nested in it, which the program may have left with `longjmp`.
    pub fn end(&mut self, thread: &Thread, term: Term) {
        self.end_all(|exemption| {
            exemption.thread == thread.id()
                && match (term, exemption.term) {
                    (Term::Handler(outer), Term::Handler(frame)) => frame <= outer,
                    (term, own) => term == own || term == Term::Thread,
                }
        });
    }

    /// Called by a new thread, which has none of the breakpoints that are set.
    pub fn add_thread(&mut self) {
        self.breakpoints.note_thread(true);
        self.breakpoints.bytes.clone().iter().for_each(|words| self.drop_watches(words));
    }

    /// For the child of a `fork`, which has neither the other threads nor the breakpoints.
    pub fn after_fork(&mut self, thread: &Thread) {
        let words = self.breakpoints.after_fork();
        words.iter().for_each(|words| self.refresh(&pages_of(words)));
        self.end_all(|exemption| exemption.thread != thread.id());
    }

    fn end_all(&mut self, is_over: impl Fn(&Exemption) -> bool) {
        while let Some(index) = self.exemptions.iter().rposition(&is_over) {
            let pages = self.exemptions.swap_remove(index).pages;
            if self.is_watched(&pages, true) {
                self.refresh(&pages);
            }
        }
    }

    /// Gives these pages the rights that they should have.
    fn refresh(&mut self, pages: &Bytes) {
        const OPEN: MprotectFlags = MprotectFlags::READ.union(MprotectFlags::WRITE);
        let mut wanted = RangeMap::new();
        wanted.insert(pages.clone(), OPEN);
        // Later rights replace earlier ones, so the weakest protection comes first.
        let none = MprotectFlags::empty();
        for (watched, rights) in self.watched.iter().zip([none, none, MprotectFlags::READ]).rev() {
            for run in watched.overlapping(pages) {
                let parts = self.breakpoints.bytes.gaps(run);
                let parts = parts.map(|part| (overlap(&pages_of(&part), pages), rights));
                wanted.extend(parts.filter(|(part, _)| !part.is_empty()));
            }
        }
        for exemption in &self.exemptions {
            let exempt = overlap(&exemption.pages, pages);
            if !exempt.is_empty() {
                let added = if exemption.for_writing { OPEN } else { MprotectFlags::READ };
                let runs = wanted.overlapping(&exempt);
                let runs = runs.map(|(run, &rights)| (overlap(run, &exempt), rights | added));
                wanted.extend(runs.collect::<Vec<_>>());
            }
        }
        let mut changes = Vec::new();
        for (run, &rights) in wanted.iter() {
            let others = self.closed.overlapping(run).filter(|&(_, &old)| old != rights);
            changes.extend(others.map(|(old, _)| (overlap(old, run), rights)));
            if rights != OPEN {
                changes.extend(self.closed.gaps(run).map(|gap| (gap, rights)));
            }
        }
        // SAFETY: the pages are plain data, and each use of a closed one comes to this library.
        let protect = |run: &Bytes, rights| unsafe { mprotect(run.start as _, run.len(), rights) };
        for (run, rights) in changes {
            let is_done = protect(&run, rights).is_ok();
            match rights == OPEN && is_done {
                true => self.closed.remove(run),
                false => self.closed.insert(run, rights),
            }
            // The process has too many mappings, or these pages are part of a huge one.
            if !is_done {
                self.drop_watches(&ADDRESS_SPACE);
                let closed = std::mem::take(&mut self.closed).into_iter().map(|(run, _)| run);
                return closed
                    .collect::<RangeSet<_>>()
                    .iter()
                    .for_each(|run| _ = protect(run, OPEN));
            }
        }
    }
}
