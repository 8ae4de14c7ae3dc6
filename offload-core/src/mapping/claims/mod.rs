//! The mappings that one construct holds, and how it lets go of them and ends them.

mod search;

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use super::index::{SLOT_BATCH, Table};
use super::slot::{Mapping, Phase, Slot};
use crate::base::item::HeldIndex;
use crate::base::lookup_cache::LookupCache;
use crate::base::sort;
use crate::base::summary::{Lifetime, Summary};
use crate::base::sync::{Attempt, Backoff, Claim, Claimant};
use crate::memory::pool::Storage;

/// Vacant slots that a thread leaves in the index, unless its last construct had more mappings.
const VACANCIES: usize = 256;
/// When a program unmaps many items one by one, only one in this many displaces an older vacancy. The
/// rest leave the index at once, while their part of it is in the cache. A loop's still gets in soon.
const KEPT_ONE_IN: u8 = 8;

/// Another thread has this slot. Everything must be released before waiting for it.
pub struct Blocked(&'static Slot);

impl Blocked {
    pub fn wait(self, backoff: &mut Backoff) {
        backoff.pause();
        while !self.0.is_free() {
            backoff.pause();
        }
    }
}

bitflags::bitflags! {
    /// What the construct does with a mapping.
    #[derive(Clone, Copy, Default, PartialEq, Eq)]
    pub struct Marks: u8 {
        const COUNTED = 1;
        const HOLD = 2;
        const DELETE = 4;
        const CREATED = 8;
        const ENDING = 16;
        /// The mapping has copies pending, so the claim lasts until they are queued.
        const COPYING = 32;
        /// A `nowait` construct has prefetched the mapping's data.
        const FETCHED = 64;
        /// One [plain](super::plain) item made it, and no other names it.
        const PLAIN = 128;
    }
}

/// A construct's note of one slot that it uses.
pub struct Held {
    slot: &'static Slot,
    /// `None` while a region's kernel runs. The other fields stay, for the region's exit.
    claim: Option<Claim<Mapping>>,
    pub serial: u32,
    pub marks: Marks,
}

impl Held {
    #[inline]
    pub fn mapping(&mut self) -> &mut Mapping {
        self.claim.as_mut().expect("the mapping is claimed")
    }

    #[inline]
    pub fn is(&self, marks: Marks) -> bool {
        self.marks.intersects(marks)
    }

    /// What the construct prefetches now is current until another claimant uses the mapping.
    pub fn mark_fetched(&mut self, claimant: Claimant) {
        self.marks |= Marks::FETCHED;
        (self.mapping().creator, self.mapping().shared) = (claimant, false);
    }

    #[inline]
    pub fn take_claim(&mut self) -> Option<Claim<Mapping>> {
        self.claim.take()
    }

    /// `None` if another construct holds the mapping, or has ended it.
    #[inline]
    pub fn try_reclaim(&self, claimant: Claimant) -> Option<Claim<Mapping>> {
        match self.slot.try_claim(claimant, 0) {
            Attempt::Claimed(claim) if claim.serial == self.serial => Some(claim),
            _ => None,
        }
    }

    pub fn blocked(&self) -> Blocked {
        Blocked(self.slot)
    }
}

/// The mappings of a construct that has been set aside, and the claimant that it uses for them.
pub struct References {
    claimant: Claimant,
    held: Vec<Held>,
}

impl References {
    pub fn new() -> Self {
        Self { claimant: Claimant::new(), held: Vec::new() }
    }
}

pub struct Claims {
    table: &'static Table,
    claimant: Claimant,
    held: Vec<Held>,
    /// The slots that this thread has vacated, oldest first. Only these become spare again.
    vacancies: VecDeque<&'static Slot>,
    /// Counts towards [`KEPT_ONE_IN`].
    retirements: u8,
    spare: Vec<&'static Slot>,
    hints: LookupCache<Slot, 1024>,
    /// The mapping that a search last found to be claimed already. The next item often lies in it
    /// too, as the members of an array of structs do.
    enclosing: HeldIndex,
    /// The last item that needed a search was new, so the next is listed without searching first.
    expects_new: bool,
}

impl Index<HeldIndex> for Claims {
    type Output = Mapping;

    #[inline]
    fn index(&self, index: HeldIndex) -> &Mapping {
        self.held[index.get()].claim.as_ref().expect("the mapping is claimed")
    }
}

impl IndexMut<HeldIndex> for Claims {
    #[inline]
    fn index_mut(&mut self, index: HeldIndex) -> &mut Mapping {
        self.held(index).mapping()
    }
}

impl Claims {
    pub fn new(table: &'static Table) -> Self {
        Self {
            table,
            claimant: Claimant::new(),
            held: Vec::new(),
            vacancies: VecDeque::new(),
            spare: Vec::new(),
            hints: LookupCache::default(),
            enclosing: HeldIndex::new(0),
            expects_new: false,
            retirements: 0,
        }
    }

    pub fn claimant(&self) -> Claimant {
        self.claimant
    }

    pub fn exchange(&mut self, other: &mut References) {
        std::mem::swap(&mut self.claimant, &mut other.claimant);
        std::mem::swap(&mut self.held, &mut other.held);
    }

    pub fn marks(&self, index: HeldIndex) -> Marks {
        self.held.get(index.get()).map_or(Marks::empty(), |held| held.marks)
    }

    #[inline]
    pub fn held(&mut self, index: HeldIndex) -> &mut Held {
        &mut self.held[index.get()]
    }

    #[inline]
    pub fn claimed(&mut self) -> impl Iterator<Item = &mut Held> {
        self.held.iter_mut().filter(|held| held.claim.is_some())
    }

    /// Begins a new attempt.
    #[inline]
    pub fn clear(&mut self) {
        self.held.clear();
    }

    fn claim(&mut self, slot: &'static Slot) -> Result<HeldIndex, Blocked> {
        match slot.claim(self.claimant, self.held.len() as u32) {
            Attempt::Claimed(claim) => Ok(self.keep(slot, claim, Marks::empty())),
            Attempt::Mine(tag) => {
                self.enclosing = HeldIndex::new(tag);
                Ok(self.enclosing)
            }
            Attempt::HeldBy(_) => Err(Blocked(slot)),
        }
    }

    #[inline(always)]
    pub fn keep(&mut self, slot: &'static Slot, claim: Claim<Mapping>, marks: Marks) -> HeldIndex {
        let index = HeldIndex::new(self.held.len() as u32);
        let serial = claim.serial;
        self.held.push(Held { slot, claim: Some(claim), serial, marks });
        index
    }

    fn unlist(&mut self, index: HeldIndex) {
        let table = self.table;
        unlist(table, &mut self[index]);
    }

    /// Claims again the slots that bear one of `marks`. A mapping that another construct's `delete`
    /// has ended meanwhile loses its marks.
    #[inline]
    pub fn reclaim(&mut self, marks: Marks) -> Result<(), Blocked> {
        for (tag, held) in self.held.iter_mut().enumerate().filter(|(_, held)| held.is(marks)) {
            let Attempt::Claimed(claim) = held.slot.claim(self.claimant, tag as u32) else {
                return Err(held.blocked());
            };
            if claim.serial == held.serial {
                held.claim = Some(claim);
            } else {
                held.marks = Marks::empty();
            }
        }
        Ok(())
    }

    #[inline]
    pub fn release_all(&mut self) {
        self.held.iter_mut().for_each(|held| held.claim = None);
    }

    /// Releases the claims that bear none of `marks`, so that others need not wait for a slow step.
    pub fn release_unless(&mut self, marks: Marks) {
        self.held.iter_mut().filter(|held| !held.is(marks)).for_each(|held| held.claim = None);
    }

    /// Gives up an attempt.
    pub fn roll_back(&mut self) {
        for held in &mut self.held {
            if let Some(mut claim) = held.claim.take()
                && claim.phase == Phase::Reserved
            {
                vacate(&mut self.vacancies, held.slot, &mut claim);
            }
        }
    }

    /// Ends the mappings marked `ENDING`, passing each to `dispose` with its memory, and releases all.
    #[inline(always)]
    pub fn end_marked<E>(
        &mut self,
        mut dispose: impl FnMut(&Mapping, Option<Storage>) -> Result<(), E>,
    ) -> Result<(), E> {
        for held in self.held.iter_mut().rev() {
            if let Some(mut claim) = held.claim.take()
                && held.is(Marks::ENDING)
            {
                let storage = vacate(&mut self.vacancies, held.slot, &mut claim);
                dispose(&claim, storage)?;
            }
        }
        self.limit_vacancies();
        Ok(())
    }

    /// Ends one mapping, which the caller has claimed, and returns its memory.
    #[inline(always)]
    pub fn end(&mut self, index: HeldIndex, mapping: &mut Mapping) -> Option<Storage> {
        vacate(&mut self.vacancies, self.held[index.get()].slot, mapping)
    }

    /// Nothing may be claimed.
    #[inline(always)]
    pub fn limit_vacancies(&mut self) {
        if self.vacancies.len() > VACANCIES {
            self.retire_vacancies();
        }
    }

    #[inline(never)]
    fn retire_vacancies(&mut self) {
        // A few at a time, so that a loop that has a large construct and small ones keeps most.
        let surplus = self.vacancies.len().saturating_sub(VACANCIES.max(self.held.len()));
        for _ in 0..surplus.min(2 * self.held.len()) {
            self.retirements = (self.retirements + 1) % KEPT_ONE_IN;
            let takes_newest = self.held.len() == 1 && self.retirements != 0;
            let slot =
                if takes_newest { self.vacancies.pop_back() } else { self.vacancies.pop_front() };
            let Some(slot) = slot else { break };
            let Attempt::Claimed(mut mapping) = slot.try_claim(self.claimant, 0) else {
                self.vacancies.push_back(slot);
                continue;
            };
            mapping.queued = false;
            if mapping.phase == Phase::Vacant {
                unlist(self.table, &mut mapping);
            }
            if mapping.phase == Phase::Unlisted {
                self.spare.push(slot);
            }
        }
        // Otherwise a thread that unmaps what another maps would gather every slot.
        if self.spare.len() > 2 * SLOT_BATCH {
            self.table.take_back(self.spare.drain(SLOT_BATCH..));
        }
    }

    /// Every mapping. This waits for each slot in turn, so the caller must hold no claim.
    pub fn summaries(&self) -> Vec<Summary> {
        let summarise = |slot: &'static Slot| loop {
            match slot.claim(self.claimant, 0) {
                Attempt::Claimed(mapping) => break mapping.is_live().then(|| mapping.summary()),
                _ => Blocked(slot).wait(&mut Backoff::default()),
            }
        };
        let mut summaries: Vec<_> = self.table.all_slots().filter_map(summarise).collect();
        sort::by_numbers(&mut summaries, |summary| [summary.host.start.0, 0]);
        summaries
    }
}

#[inline(always)]
pub fn reserve(mapping: &mut Mapping, claimant: Claimant) {
    mapping.phase = Phase::Reserved;
    mapping.lifetime = Lifetime::Counted;
    mapping.creator = claimant;
    mapping.shared = false;
}

fn unlist(table: &Table, mapping: &mut Mapping) {
    table.remove(mapping.host, mapping.base);
    mapping.phase = Phase::Unlisted;
}

#[inline(always)]
fn vacate(
    queue: &mut VecDeque<&'static Slot>,
    slot: &'static Slot,
    mapping: &mut Mapping,
) -> Option<Storage> {
    if !std::mem::replace(&mut mapping.queued, true) {
        queue.push_back(slot);
    }
    mapping.vacate()
}
