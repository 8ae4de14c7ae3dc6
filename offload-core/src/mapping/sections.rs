//! Fortran list items that are not one known run of bytes.
//!
//! An array with gaps is mapped from its lowest element to its highest, so that its descriptor is
//! right on the device too, and only its elements are copied. A mapping that was made for such an
//! item is *sparse*: it remembers what it stands for, and an item that lies in its gaps is refused
//! rather than taken for present.
//!
//! For some sections flang passes an offset that fits several places. All of them are then copied
//! to the device, and only those that the device changes are copied back.

use anyhow::{Context, Result, anyhow};
use plugin_abi::Direction;

use super::claims::Marks;
use super::slot::Mapping;
use super::view::View;
use super::{DataEnvironment, Stop};
use crate::base::item::{HeldIndex, Item, ItemList, MapType};
use crate::base::memory::HostMemory;
use crate::base::sort;
use crate::base::span::HostSpan;
use crate::memory::submission::Submission;
use crate::memory::transfer::WorkQueue;

/// What an item of the kind `SECTION` names. Those of one item are next to each other.
pub struct Section {
    /// The item's position in the list.
    pub item: usize,
    pub view: View,
    /// It is one of several that the compiler's arguments fit.
    pub is_guess: bool,
}

/// What a sparse mapping stands for.
pub struct Sparse {
    /// Of the mapping. Ending one leaves this record behind, so that other mappings pay nothing.
    serial: u32,
    /// Only kernels that are running hold it, so it is worth waiting for.
    is_brief: bool,
    /// In order of origin.
    parts: Vec<Part>,
}

struct Part {
    view: View,
    /// The item that it came from, which spans it.
    host: HostMemory,
    /// For a guess: the bytes that were last sent to the device.
    sent: Option<Vec<u8>>,
}

impl Sparse {
    fn part(&mut self, view: &View) -> Option<&mut Part> {
        let first = self.parts.partition_point(|part| part.view.origin < view.origin);
        let same_origin = self.parts[first..].iter_mut();
        same_origin
            .take_while(|part| part.view.origin == view.origin)
            .find(|part| part.view == *view)
    }

    fn holds(&mut self, view: &View) -> bool {
        let check = |this: &Self, run| match this.parts.iter().any(|part| part.view.holds(run)) {
            true => Ok(()),
            false => Err(anyhow!("in a gap")),
        };
        self.part(view).is_some() || view.for_each_run(|run| check(self, run)).is_ok()
    }

    /// In stand-alone directives flang 22 passes an assumed-shape array without its descriptor, as
    /// if it had no gaps. If that array is mapped here, this is what the item means.
    fn meaning_of(&self, item: &Item) -> Option<(View, HostMemory)> {
        let is_array = |part: &&Part| part.view.origin == item.base && part.view.has_gaps();
        let array = self.parts.iter().find(is_array)?;
        let mut view = array.view.clone();
        let packed = HostSpan::new(view.origin, view.size());
        if *item.host == packed {
            return Some((view, array.host));
        }
        let [step] = &mut view.steps[..] else { return None };
        packed.contains(*item.host).then_some(())?;
        let skipped = (item.host.start - packed.start) / view.width;
        step.count = item.host.size().div_ceil(view.width);
        view.origin = view.origin + (skipped as isize * step.stride) as usize;
        Some((view, array.host))
    }
}

impl Mapping {
    #[inline]
    fn sparse(&mut self) -> Option<&mut Sparse> {
        let serial = self.serial;
        self.extras.as_mut()?.sparse.as_mut().filter(|sparse| sparse.serial == serial)
    }
}

impl DataEnvironment {
    /// Prepares a Fortran data construct's items for the sparse mappings that they name.
    pub fn recognise_sections(&mut self, list: &mut ItemList) -> Result<()> {
        let is_bare = |item: &Item| item.is(MapType::BARE) && item.is_one_run();
        if !list.has(MapType::BARE) {
            return Ok(());
        }
        self.transact(|this| {
            this.claims.clear();
            for position in 0..list.items.len() {
                let item = &mut list.items[position];
                if is_bare(item)
                    && let Some(index) = this.claims.find(HostSpan::new(item.base, 1))?
                    && let Some(sparse) = this.claims[index].sparse()
                    && let Some((view, array)) = sparse.meaning_of(item)
                {
                    item.host = array.within(view.span());
                    item.kind |= MapType::SECTION;
                    list.include(MapType::SECTION);
                    this.sections.push(Section { item: position, view, is_guess: false });
                }
            }
            Ok(())
        })?;
        self.claims.release_all();
        Ok(())
    }

    /// Part of claiming for entry. Nothing that this changes outlives a failed attempt.
    #[inline]
    pub(super) fn claim_sections(&mut self, list: &ItemList) -> Result<(), Stop> {
        if list.has(MapType::IMPLICIT) {
            self.check_reach(list)?;
        }
        let any_sparse = self.claims.claimed().any(|held| held.mapping().sparse().is_some());
        if any_sparse || list.has(MapType::SECTION) { self.claim_sparse(list) } else { Ok(()) }
    }

    fn claim_sparse(&mut self, list: &ItemList) -> Result<(), Stop> {
        let is_region = list.has(MapType::PARAMETER);
        for (position, item) in list.items.iter().enumerate() {
            let Some(index) = item.held.filter(|_| item.has_storage()) else { continue };
            let held = self.claims.held(index);
            let (created, blocked) = (held.is(Marks::CREATED), held.blocked());
            if !created {
                match self.check_section(index, position, item) {
                    Err(_) if self.claims[index].sparse().is_some_and(|other| other.is_brief) => {
                        return Err(blocked.into());
                    }
                    result => result.map_err(Stop::Fault)?,
                }
            }
            let mapping = &mut self.claims[index];
            if created && item.is(MapType::SECTION) && mapping.sparse().is_none() {
                if !mapping.host.contains(*item.host) {
                    return Err(Stop::Fault(overlaps(item, mapping)));
                }
                let parts = parts_in(index, list, &self.sections).map_err(Stop::Fault)?;
                let sparse = Sparse { serial: mapping.serial, is_brief: is_region, parts };
                mapping.extras().sparse = Some(sparse);
            }
            if let Some(sparse) = mapping.sparse() {
                sparse.is_brief &= is_region;
            }
        }
        Ok(())
    }

    /// Checks that an existing mapping has all that the item names.
    fn check_section(&mut self, index: HeldIndex, position: usize, item: &Item) -> Result<()> {
        let mapping = &mut self.claims[index];
        let is_inside = item.is_one_run() || mapping.host.contains(*item.host);
        let mut own = self.sections.iter().filter(|section| section.item == position);
        let is_held = mapping.sparse().is_none_or(|sparse| match item.is_one_run() {
            true => sparse.holds(&View::of(*item.host)),
            false => own.all(|section| sparse.holds(&section.view)),
        });
        if is_inside && is_held { Ok(()) } else { Err(overlaps(item, mapping)) }
    }

    pub(super) fn upload_sections(&mut self, list: &ItemList, queue: &mut WorkQueue) -> Result<()> {
        self.for_each_section(list, |this, section, item, index| {
            let created = this.claims.held(index).is(Marks::CREATED);
            let due = item.is(MapType::TO) && (created || item.is(MapType::ALWAYS));
            match due || created && section.is_guess {
                true => this.copy_section(index, item, section, Direction::ToDevice, queue),
                false => Ok(()),
            }
        })
    }

    pub(super) fn download_sections(
        &mut self,
        list: &ItemList,
        queue: &mut WorkQueue,
    ) -> Result<()> {
        self.for_each_section(list, |this, section, item, index| match this.is_due(item) {
            true => this.copy_section(index, item, section, Direction::ToHost, queue),
            false => Ok(()),
        })?;
        for held in self.claims.claimed().filter(|held| held.is(Marks::ENDING)) {
            held.mapping().extras().sparse = None;
        }
        Ok(())
    }

    /// Updates the list's sections, which [`Self::update`] leaves out. It spoils the list.
    pub fn update_sections(&mut self, list: &mut ItemList, work: &mut Submission) -> Result<()> {
        let items = list.items.clone();
        let sections = std::mem::take(&mut self.sections);
        sections.iter().try_for_each(|section| {
            let item = &items[section.item];
            let found = self.claim_one(|claims| claims.find(*item.host))?;
            let Some(index) = found else {
                self.claims.release_all();
                return Ok(());
            };
            if !section.is_guess && self.claims[index].sparse().is_none() {
                self.claims.release_all();
                let item = item.with_kind(item.kind - MapType::SECTION);
                return self.update_strided(&item, &section.view.grid(), list, work);
            }
            let way = if item.is(MapType::TO) { Direction::ToDevice } else { Direction::ToHost };
            self.follow_earlier_work(work)?;
            self.copy_section(index, item, section, way, &mut work.queue)?;
            self.finish_update(work)
        })
    }

    fn for_each_section(
        &mut self,
        list: &ItemList,
        mut visit: impl FnMut(&mut Self, &Section, &Item, HeldIndex) -> Result<()>,
    ) -> Result<()> {
        let sections = std::mem::take(&mut self.sections);
        let result = sections.iter().try_for_each(|section| {
            let item = &list.items[section.item];
            item.held.map_or(Ok(()), |index| visit(self, section, item, index))
        });
        self.sections = sections;
        result
    }

    fn copy_section(
        &mut self,
        index: HeldIndex,
        item: &Item,
        section: &Section,
        direction: Direction,
        queue: &mut WorkQueue,
    ) -> Result<()> {
        let (view, mapping) = (&section.view, &mut self.claims[index]);
        let host = item.host.within(mapping.host);
        if !host.contains(view.span()) || mapping.sparse().is_some_and(|it| !it.holds(view)) {
            return Err(if section.is_guess { unplaced(item) } else { overlaps(item, mapping) });
        }
        if section.is_guess && !self.is_worth_copying(index, item, view, direction, queue)? {
            return Ok(());
        }
        let copied = match direction {
            _ if view.has_gaps() && self.claims[index].attachments().is_none() => {
                let way = if direction == Direction::ToHost { MapType::FROM } else { MapType::TO };
                self.copy_grid(index, &item.with_kind(way), &view.grid(), queue)
            }
            Direction::ToHost => {
                view.for_each_run(|run| self.download(index, host.part(run), item.name, queue))
            }
            _ => view.for_each_run(|run| self.upload(index, host.part(run), item.name, queue)),
        };
        copied.with_context(|| format!("cannot copy {item}"))
    }

    /// A guess that the device has not changed is probably wrong, and the host may have changed it.
    fn is_worth_copying(
        &mut self,
        index: HeldIndex,
        item: &Item,
        guess: &View,
        direction: Direction,
        queue: &mut WorkQueue,
    ) -> Result<bool> {
        let mapping = &mut self.claims[index];
        let device = mapping.device_side(guess.span(), false).memory;
        let part = mapping.sparse().and_then(|sparse| sparse.part(guess));
        let sent = part.and_then(|part| part.sent.as_mut()).ok_or_else(|| unplaced(item))?;
        let mut bytes = vec![0; guess.size()];
        if direction == Direction::ToHost {
            queue.read(device, &mut bytes)?;
            return Ok(bytes != *sent);
        }
        item.host.part(guess.span()).read(&mut bytes);
        *sent = bytes;
        Ok(true)
    }
}

/// What the list puts in a new mapping.
fn parts_in(index: HeldIndex, list: &ItemList, sections: &[Section]) -> Result<Vec<Part>> {
    let is_here = |item: &Item| item.held == Some(index);
    let runs = list.items.iter().filter(|item| is_here(item) && item.is_one_run());
    let mut parts: Vec<_> =
        runs.map(|item| Part { view: View::of(*item.host), host: item.host, sent: None }).collect();
    for Section { item, view, is_guess } in sections {
        let item = &list.items[*item];
        if is_here(item) {
            if *is_guess && view.has_gaps() {
                return Err(unplaced(item));
            }
            parts.push(Part { view: view.clone(), host: item.host, sent: is_guess.then(Vec::new) });
        }
    }
    sort::by_numbers(&mut parts, |part| [part.view.origin.0, part.sent.is_none().into()]);
    Ok(parts)
}

#[cold]
fn overlaps(item: &Item, mapping: &Mapping) -> anyhow::Error {
    anyhow!(
        "{item} is interleaved with the mapping of {}, which does not hold all its elements\n  \
         help: map the whole array first, or map both in one construct\n  \
         help: flang 22 maps an assumed-shape array with gaps wrongly in `target enter data`; \
         use `target data`, or map the array in the caller",
        mapping.summary()
    )
}

#[cold]
pub fn unplaced(item: &Item) -> anyhow::Error {
    anyhow!(
        "flang does not pass enough to tell which elements {item} names\n  \
         help: write `i:i` for a subscript `i`, and constants or `:` for all ranges but one; \
         or point a pointer at the section, and name the pointer"
    )
}
