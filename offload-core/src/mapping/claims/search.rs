//! Finds and claims the mapping of some host memory, or reserves a slot for a new one.

use super::{Blocked, Claims, Marks, reserve};
use crate::base::address::HostAddress;
use crate::base::item::HeldIndex;
use crate::base::processor::prefetch;
use crate::base::span::HostSpan;
use crate::base::sync::{Attempt, Claim};
use crate::mapping::index::Side;
use crate::mapping::slot::{Mapping, Phase, Slot};

impl Claims {
    /// Claims a mapping that overlaps `span`, which is not empty.
    #[inline(always)]
    pub fn find(&mut self, span: HostSpan) -> Result<Option<HeldIndex>, Blocked> {
        Ok(self.locate(span)?.filter(|&index| self[index].is_live()))
    }

    /// Claims the mapping that a pointer matches: the one that contains the address, or else a
    /// section that has it between itself and its base.
    #[inline(always)]
    pub fn find_pointee(&mut self, address: HostAddress) -> Result<Option<HeldIndex>, Blocked> {
        // Null, and the all-ones value that some programs use in its place.
        if address.0.wrapping_add(1) <= 1 {
            return Ok(None);
        }
        match self.find(HostSpan::new(address, 1))? {
            None => self.find_extension(address),
            found => Ok(found),
        }
    }

    /// Only the nearest live section on each side is tried, so a pointer that matches nothing is cheap.
    fn find_extension(&mut self, address: HostAddress) -> Result<Option<HeldIndex>, Blocked> {
        for side in [Side::After, Side::Before] {
            while let Some((listed, slot)) = self.table.nearest_extended(address, side) {
                let index = self.claim(slot)?;
                let Mapping { host, base, phase, .. } = self[index];
                match phase {
                    _ if host != listed => {}
                    Phase::Unlisted => {}
                    Phase::Vacant => self.unlist(index),
                    _ if (base.min(host.start)..=base.max(host.end - 1)).contains(&address) => {
                        return Ok(Some(index));
                    }
                    _ => break,
                }
            }
        }
        Ok(None)
    }

    /// Claims a mapping that overlaps `span`, or else reserves one for it and marks that `CREATED`.
    #[inline(always)]
    pub fn find_or_reserve(
        &mut self,
        span: HostSpan,
        base: HostAddress,
    ) -> Result<HeldIndex, Blocked> {
        let found = match self.follow_hint(span) {
            None => self.search_unless_new(span)?,
            hinted => hinted,
        };
        let index = match found {
            Some(index) if self[index].is_live() => return Ok(index),
            Some(index) if self[index].host == span && self[index].base == base => index,
            misfit => self.list(span, base, misfit)?,
        };
        let claimant = self.claimant;
        let held = self.held(index);
        let mapping = held.mapping();
        if !mapping.is_live() {
            reserve(mapping, claimant);
            held.marks = Marks::CREATED;
        }
        Ok(index)
    }

    /// Lists a vacant slot for `span`, or claims the mapping with which another thread got there first.
    fn list(
        &mut self,
        span: HostSpan,
        base: HostAddress,
        mut misfit: Option<HeldIndex>,
    ) -> Result<HeldIndex, Blocked> {
        prefetch(span.start.0);
        loop {
            match misfit {
                Some(index) if self[index].is_live() => return Ok(index),
                Some(index) if (self[index].host, self[index].base) == (span, base) => {
                    return Ok(index);
                }
                Some(index) => self.unlist(index),
                None => {}
            }
            let slot = loop {
                match self.spare.last() {
                    Some(&slot) => break slot,
                    None => self.table.supply(&mut self.spare),
                }
            };
            let index = self.claim(slot)?;
            if self.table.insert(span, base, slot) {
                self.spare.pop();
                self.expects_new = true;
                self.hints.set(span.start.0, slot);
                let mapping = &mut self[index];
                (mapping.host, mapping.base, mapping.phase) = (span, base, Phase::Vacant);
                return Ok(index);
            }
            self.expects_new = false;
            misfit = self.search(span)?;
        }
    }

    /// Claims a mapping that overlaps `span`, or a vacant slot that proves that there is none.
    #[inline(always)]
    fn locate(&mut self, span: HostSpan) -> Result<Option<HeldIndex>, Blocked> {
        match self.follow_hint(span) {
            None => self.search(span),
            hinted => Ok(hinted),
        }
    }

    #[inline(always)]
    fn follow_hint(&mut self, span: HostSpan) -> Option<HeldIndex> {
        // A stale hint may lead to an unrelated slot, so a claimed one is not waited for.
        if let Some(slot) = self.hints.get(span.start.0) {
            let covers =
                |mapping: &Mapping| mapping.phase != Phase::Unlisted && mapping.host.contains(span);
            match slot.try_claim(self.claimant, self.held.len() as u32) {
                Attempt::Claimed(claim) if covers(&claim) => {
                    return Some(self.keep(slot, claim, Marks::empty()));
                }
                Attempt::Mine(tag) if covers(&self[HeldIndex::new(tag)]) => {
                    return Some(HeldIndex::new(tag));
                }
                _ => {}
            }
        }
        None
    }

    /// The slot that was last found at `address`, if it is free. It may be any other's by now.
    #[inline(always)]
    pub fn claim_hinted(&self, address: HostAddress) -> Option<(&'static Slot, Claim<Mapping>)> {
        let slot = self.hints.get(address.0)?;
        match slot.try_claim(self.claimant, self.held.len() as u32) {
            Attempt::Claimed(claim) => Some((slot, claim)),
            _ => None,
        }
    }

    #[inline(always)]
    fn enclosing(&self, span: HostSpan) -> Option<HeldIndex> {
        let mapping = self.held.get(self.enclosing.get())?.claim.as_ref()?;
        (mapping.is_live() && mapping.host.contains(span)).then_some(self.enclosing)
    }

    /// After `None` a mapping may still overlap `span`. The attempt to list a slot finds that out.
    #[inline(never)]
    fn search_unless_new(&mut self, span: HostSpan) -> Result<Option<HeldIndex>, Blocked> {
        if self.expects_new { Ok(self.enclosing(span)) } else { self.search(span) }
    }

    #[inline(never)]
    fn search(&mut self, span: HostSpan) -> Result<Option<HeldIndex>, Blocked> {
        if let Some(index) = self.enclosing(span) {
            return Ok(Some(index));
        }
        while let Some(slot) = self.table.overlap(span) {
            // Among many mappings, a slot is seldom in the cache.
            prefetch(std::ptr::from_ref(slot).addr() + size_of::<Slot>() - 1);
            let index = self.claim(slot)?;
            let mapping = &self[index];
            if mapping.phase == Phase::Unlisted || !mapping.host.overlaps(span) {
                continue;
            }
            if mapping.is_live() || mapping.host.contains(span) {
                self.hints.set(span.start.0, slot);
                return Ok(Some(index));
            }
            self.unlist(index);
        }
        Ok(None)
    }
}
