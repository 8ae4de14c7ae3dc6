//! `target update`.

use anyhow::{Context, Result};
use plugin_abi::Direction;

use super::claims::Marks;
use super::{DataEnvironment, Stop};
use crate::base::address::HostAddress;
use crate::base::item::{HeldIndex, Item, ItemList, MapType};
use crate::base::report;
use crate::base::span::{HostSpan, Span};
use crate::base::summary::Overlap;
use crate::base::summary::Summary;
use crate::memory::submission::Submission;
use crate::memory::transfer::{Grid, Rows, WorkQueue};
use crate::observe::{self, Change, Event};

impl DataEnvironment {
    #[inline(always)]
    pub fn update(&mut self, list: &mut ItemList, work: &mut Submission) -> Result<()> {
        self.transact(
            #[inline(always)]
            |this| this.claim_for_update(list),
        )?;
        self.follow_earlier_work(work)?;
        for item in list.items.iter().filter(|item| item.is_one_run()) {
            let Some(index) = item.held else { continue };
            let event = || Event::Mapping(Change::Used, self.claims[index].summary());
            observe::note(self.rules.device, event);
            let failed = || format!("cannot update {item}");
            if item.is(MapType::TO) {
                self.upload(index, item.host, item.name, &mut work.queue).with_context(failed)?;
            } else if item.is(MapType::FROM) {
                self.download(index, item.host, item.name, &mut work.queue).with_context(failed)?;
            }
        }
        self.finish_update(work)
    }

    /// The mapping that holds the byte at `host`, as it is at this moment.
    pub fn mapping_at(&mut self, host: HostAddress) -> Result<Option<Summary>> {
        let found = self.transact(|this| {
            this.claims.clear();
            Ok(this.claims.find(HostSpan::new(host, 1))?)
        })?;
        let summary = found.map(|held| self.claims[held].summary());
        self.claims.release_all();
        Ok(summary)
    }

    /// Updates a strided section. Both sides of `grid` describe it on the host, and `item` spans it.
    pub fn update_strided(
        &mut self,
        item: &Item,
        grid: &Grid,
        scratch: &mut ItemList,
        work: &mut Submission,
    ) -> Result<()> {
        let found = self.transact(|this| {
            this.claims.clear();
            this.find_whole(*item.host)
        })?;
        if let Some(index) = found.filter(|&index| self.claims[index].attachments().is_none()) {
            self.follow_earlier_work(work)?;
            self.copy_grid(index, item, grid, &mut work.queue)
                .with_context(|| format!("cannot update {item}"))?;
            return self.finish_update(work);
        }
        // Its runs may lie in different mappings, or hold attached pointers.
        self.claims.release_all();
        grid.for_each_plane(Direction::ToHost, |plane| {
            scratch.restart(scratch.location);
            for row in 0..plane.rows {
                let run = HostSpan::new(
                    HostAddress(plane.source + row * plane.source_pitch),
                    plane.width,
                );
                scratch.push(Item::plain(item.kind, item.base, item.host.part(run), item.name));
            }
            self.update(scratch, work)
        })
    }

    pub(super) fn copy_grid(
        &mut self,
        index: HeldIndex,
        item: &Item,
        grid: &Grid,
        queue: &mut WorkQueue,
    ) -> Result<()> {
        let held = self.claims.held(index);
        held.marks |= Marks::COPYING;
        let mapping = &*held.mapping();
        let direction = if item.is(MapType::TO) { Direction::ToDevice } else { Direction::ToHost };
        grid.for_each_plane(direction, |plane| {
            let host =
                item.host.within(HostSpan { start: HostAddress(plane.source), ..mapping.host });
            let device = mapping.device_side(*host, false).memory;
            let rows = Rows { rows: plane.rows, width: plane.width, pitch: plane.source_pitch };
            let event = || Event::Copy {
                direction,
                host: Span::new(plane.source, plane.rows * plane.width),
                device: device.start.0,
                name: item.name,
                strided: plane.rows > 1,
                attaches: false,
            };
            observe::copying(self.rules.device, queue, event, |queue| {
                queue.add_rows(direction, (host, device), rows)
            })
        })
    }

    #[inline(always)]
    fn claim_for_update(&mut self, list: &mut ItemList) -> Result<(), Stop> {
        self.claims.clear();
        let mut position = 0;
        while let Some(item) = list.items.get_mut(position) {
            position += 1;
            let moves = item.is(MapType::TO | MapType::FROM) && item.is_one_run();
            if !moves && !item.is(MapType::PRESENT) {
                continue;
            }
            item.held = match item.host.is_empty() {
                true => self.claims.find_pointee(item.host.start)?,
                false => self.claims.find(*item.host)?,
            };
            if item.is(MapType::PRESENT) {
                self.check_present(item)?;
            }
            if let Some(index) = item.held.filter(|_| moves)
                && !self.claims[index].host.contains(*item.host)
            {
                self.split_at_mapping(list, position - 1, index)?;
            }
        }
        Ok(())
    }

    /// Every mapped part of the item is updated, and the user is told of the rest.
    #[cold]
    fn split_at_mapping(
        &mut self,
        list: &mut ItemList,
        position: usize,
        index: HeldIndex,
    ) -> Result<(), Stop> {
        let (item, mapping) = (list.items[position], &self.claims[index]);
        if item.is(MapType::PRESENT) {
            return Err(Stop::Fault(Overlap::error(item.name, *item.host, mapping.summary())));
        }
        if !item.is(MapType::IMPLICIT) {
            report::warn_of_mistake(
                list.location,
                &Overlap::error(item.name, *item.host, mapping.summary()),
            );
        }
        let inside = item.host.within(mapping.host);
        list.items[position].host = inside;
        for rest in [
            HostSpan { end: inside.start, ..*item.host },
            HostSpan { start: inside.end, ..*item.host },
        ] {
            let rest = item.host.within(rest);
            list.push(Item::plain(item.kind | MapType::IMPLICIT, item.base, rest, item.name));
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn finish_update(&mut self, work: &mut Submission) -> Result<()> {
        if work.queue.has_work() {
            return self.finish_as_reader(work);
        }
        self.claims.release_all();
        Ok(())
    }

    /// Sends the copies without the claims, so that kernels and other updates can overlap with them.
    /// Unless the work is asynchronous, it waits for them too.
    #[inline(never)]
    fn finish_as_reader(&mut self, work: &mut Submission) -> Result<()> {
        let copying = self.claims.claimed().filter(|held| held.is(Marks::COPYING));
        copying.for_each(|held| held.mapping().readers += 1);
        self.claims.release_all();
        if work.is_asynchronous { work.queue.flush().map(drop) } else { work.wait() }?;
        self.transact(|this| Ok(this.claims.reclaim(Marks::COPYING)?))?;
        self.claims.claimed().for_each(|held| held.mapping().readers -= 1);
        self.release_with_copies_queued(&mut work.queue)
    }

    /// Releases the claims, and leaves on each mapping a ticket for the queued copies, so that an exit
    /// waits for them before it frees the memory. The ticket replaces any earlier one, so the queue
    /// first follows that. The copies are queued already, and so are not delayed.
    pub(super) fn release_with_copies_queued(&mut self, queue: &mut WorkQueue) -> Result<()> {
        if queue.has_work() {
            let mut earlier = self.claims.claimed().filter_map(|held| held.mapping().copying());
            earlier.try_for_each(|ticket| queue.follow(ticket))?;
            drop(earlier);
            let ticket = queue.ticket();
            self.claims.claimed().for_each(|held| held.mapping().extras().copying = ticket);
        }
        self.claims.release_all();
        Ok(())
    }
}
