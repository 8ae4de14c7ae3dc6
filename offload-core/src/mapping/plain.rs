//! A short way through a region's entry and exit, for the most common kind of list.
//!
//! A *plain* list has only values, pointers, and sections that are copied `to` or `from`, on a device
//! that is immediate, with nobody observing. The general code takes each of OpenMP's steps for all
//! items before the next. Here an item's steps are taken together, which saves over a third.
//!
//! 1. Entry claims or reserves each item's mapping. If it meets anything unusual, such as two items in
//!    one new mapping, it gives up, having changed nothing, and the general code starts afresh.
//! 2. It then counts each mapping, fills the new ones, and releases its claims.
//! 3. Exit drops each reference that is not the last, and ends the mappings that entry made. It leaves
//!    any others to the general code.

use anyhow::{Context, Result};

use super::DataEnvironment;
use super::claims::{Marks, reserve};
use super::enter::PACK_FROM;
use super::slot::{Label, Mapping, Phase};
use crate::base::item::{Item, ItemList, MapType};
use crate::base::summary::Counts;
use crate::memory::pool::Shape;
use crate::memory::transfer::{BRIEF, DeviceSide, WorkQueue};
use crate::observe;

const PLAIN: MapType = MapType::TO
    .union(MapType::FROM)
    .union(MapType::PARAMETER)
    .union(MapType::LITERAL)
    .union(MapType::IMPLICIT)
    .union(MapType::LOOKUP)
    .union(MapType::ATTACH);

const NEW: Marks = Marks::COUNTED.union(Marks::CREATED).union(Marks::PLAIN);

impl DataEnvironment {
    #[inline(always)]
    pub(super) fn is_plain(&self, list: &ItemList, queue: &WorkQueue) -> bool {
        list.has_only(PLAIN) && queue.is_immediate() && !observe::is_active()
    }

    /// Returns whether the region has been entered.
    #[inline(always)]
    pub(super) fn enter_plain(
        &mut self,
        list: &mut ItemList,
        queue: &mut WorkQueue,
    ) -> Result<bool> {
        self.claims.clear();
        Ok(list.items.is_empty() || self.enter_items(list, queue)?)
    }

    #[inline(never)]
    fn enter_items(&mut self, list: &mut ItemList, queue: &mut WorkQueue) -> Result<bool> {
        if self.rules.unified || self.rules.always_attach {
            return Ok(false);
        }
        if self.claim_plain(list).is_none() {
            self.give_up(list);
            return Ok(false);
        }
        for item in &mut list.items {
            let Some(held) = item.held.map(|index| self.claims.held(index)) else { continue };
            let Some(mut mapping) = held.take_claim() else { continue };
            mapping.counts.dynamic += 1;
            if mapping.phase == Phase::Reserved {
                mapping.label = Label::new(item.name, list.location);
                self.fill(&mut mapping, item, queue)
                    .with_context(|| format!("cannot map {item}"))?;
                item.device_base = mapping.translate(item.base);
            }
        }
        Ok(true)
    }

    /// `None` if the list needs the general code.
    #[inline(always)]
    fn claim_plain(&mut self, list: &mut ItemList) -> Option<()> {
        let (mut created, mut has_searched) = (0, false);
        let is_mapped = |item: &&mut Item| !item.is(MapType::LITERAL | MapType::ATTACH);
        for item in list.items.iter_mut().filter(is_mapped) {
            let host = *item.host;
            if let Some((slot, mut mapping)) = self.claims.claim_hinted(host.start) {
                if mapping.phase == Phase::Mapped {
                    if mapping.host.contains(host) && host.start < mapping.host.end {
                        item.device_base = mapping.translate(item.base);
                        item.held = Some(self.claims.keep(slot, mapping, Marks::COUNTED));
                        continue;
                    }
                } else if mapping.phase == Phase::Vacant
                    && (mapping.host, mapping.base) == (host, item.base)
                    && host.size() <= BRIEF
                {
                    reserve(&mut mapping, self.claims.claimant());
                    item.held = Some(self.claims.keep(slot, mapping, NEW));
                    created += 1;
                    continue;
                }
            }
            created += usize::from(self.claim_by_search(item)?);
            has_searched = true;
        }
        if has_searched || created > 0 && list.has(MapType::ATTACH) {
            if created > 0 {
                self.check_pointers(list)?;
            }
            // A search also claims the vacant slots that it meets.
            self.claims.release_unless(Marks::COUNTED);
        }
        (created < PACK_FROM).then_some(())
    }

    /// Returns whether the item's mapping is new.
    #[inline(never)]
    fn claim_by_search(&mut self, item: &mut Item) -> Option<bool> {
        item.held = match item.is(MapType::LOOKUP) {
            true => self.claims.find_pointee(item.host.start).ok()?,
            false => Some(self.claims.find_or_reserve(*item.host, item.base).ok()?),
        };
        let Some(held) = item.held.map(|index| self.claims.held(index)) else { return Some(false) };
        if held.marks == Marks::CREATED {
            held.marks = NEW;
            return (item.host.size() <= BRIEF).then_some(true);
        }
        held.marks |= Marks::COUNTED;
        item.device_base = held.mapping().translate(item.base);
        let fits = item.is(MapType::LOOKUP) || held.mapping().host.contains(*item.host);
        (fits && !held.is(Marks::CREATED)).then_some(false)
    }

    /// With new mappings, a pointer may need attaching, or may match one that came later in the list.
    #[inline(never)]
    fn check_pointers(&mut self, list: &ItemList) -> Option<()> {
        for item in list.items.iter().filter(|item| item.is(MapType::LOOKUP)) {
            let (found, expected) = match item.is(MapType::ATTACH) {
                true => (self.claims.find(*item.pointer_memory()), None),
                false => (self.claims.find_pointee(item.host.start), item.held),
            };
            (found.ok()? == expected).then_some(())?;
        }
        Some(())
    }

    #[cold]
    fn give_up(&mut self, list: &mut ItemList) {
        self.claims.roll_back();
        for item in &mut list.items {
            (item.held, item.device_base) = (None, item.base.unchanged());
        }
    }

    #[inline(always)]
    fn fill(&mut self, mapping: &mut Mapping, item: &Item, queue: &mut WorkQueue) -> Result<()> {
        mapping.place(self.memory.allocate(Shape::like(*item.host, item.base))?);
        if item.is(MapType::TO) {
            queue.upload(device_side(mapping, item), item.host)
        } else {
            Ok(())
        }
    }

    /// Returns whether that has dropped all of the region's references.
    #[inline(always)]
    pub(super) fn exit_plain(&mut self, list: &ItemList, queue: &mut WorkQueue) -> Result<bool> {
        Ok(list.items.is_empty() || self.exit_items(list, queue)?)
    }

    #[inline(never)]
    fn exit_items(&mut self, list: &ItemList, queue: &mut WorkQueue) -> Result<bool> {
        let mut is_done = true;
        for item in &list.items {
            let Some(index) = item.held else { continue };
            let (claimant, held) = (self.claims.claimant(), self.claims.held(index));
            if !held.is(Marks::COUNTED) {
                continue;
            }
            match held.try_reclaim(claimant) {
                Some(mut mapping) if mapping.counts.dynamic > 1 || mapping.is_permanent() => {
                    mapping.counts.dynamic = mapping.counts.dynamic.saturating_sub(1);
                    held.marks = Marks::empty();
                }
                Some(mut mapping) if held.is(Marks::PLAIN) && is_alone(&mapping) => {
                    held.marks = Marks::empty();
                    if item.is(MapType::FROM) {
                        let copied = queue.download(item.host, device_side(&mapping, item));
                        copied.with_context(|| format!("cannot copy back {item}"))?;
                    }
                    let storage = self.claims.end(index, &mut mapping);
                    storage.map_or(Ok(()), |storage| self.memory.release(storage))?;
                }
                _ => is_done = false,
            }
        }
        self.claims.limit_vacancies();
        Ok(is_done)
    }
}

/// Whether the region's is the only reference, and the mapping has no readers and no attachments.
#[inline(always)]
fn is_alone(mapping: &Mapping) -> bool {
    mapping.counts == Counts { dynamic: 1, hold: 0 }
        && mapping.readers == 0
        && mapping.attachments().is_none()
}

/// The device's copy of the item that made the mapping.
#[inline(always)]
fn device_side(mapping: &Mapping, item: &Item) -> DeviceSide {
    DeviceSide::lone(mapping.device.slice(0, item.host.size()))
}
