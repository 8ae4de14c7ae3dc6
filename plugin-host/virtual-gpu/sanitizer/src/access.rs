//! Follows one access from the image's call to the address that it may use.

use plugin_abi::Address;
use plugin_abi::strict::{Action, Extent, Verdict};
use plugin_abi::threads::{Hazard, Storage};

use crate::Sanitizer;
use crate::hazards::Topic;
use crate::interface::flag::{ACQUIRES, ATOMIC, BULK, MOVED, READS, RELEASES, WRITES};
use crate::interface::{Purpose, Site};
use crate::memory::Found;
use crate::order::Order;
use crate::regions::{Bytes, Region};
use crate::releases::Place;
use crate::shadow::{Conflict, MOST_SITES, Stamp, Visit};

/// Takes the accesses that cannot be made where they were meant to go. A longer one is refused.
#[repr(align(4096))]
struct Sink([u8; 1 << 20]);
static mut SINK: Sink = Sink([0; _]);

impl Sanitizer {
    /// Whether a plain read needs no more than this test.
    #[inline(always)]
    pub fn is_saturated(&self, site: &Site, address: Address, size: usize) -> bool {
        self.memory.regions.get(site.region).is_some_and(|region| {
            region.allows(address, size)
                && region.watched.is_empty()
                && region.shadow.is_saturated(address - region.origin(), size, &self.order.view)
        })
    }

    /// Nearly all other accesses end here: plain ones, to the region that their site used last time, with
    /// nothing to report. `kind` is the site's flag `WRITES`, as a constant.
    #[inline(always)]
    pub fn touch_if_simple(
        &mut self,
        site: &Site,
        address: Address,
        size: usize,
        kind: u16,
    ) -> bool {
        let region = &mut self.memory.regions[site.region];
        region.allows(address, size)
            && !region.may_watch(address - region.start, size)
            && (region.purpose != Purpose::Data || {
                let visit = visit(&self.order, region, site.number, kind);
                region.shadow.record_if_simple(address - region.origin(), size, visit)
            })
    }

    /// Returns the address that the access is to use.
    pub fn touch(
        &mut self,
        site: &mut Site,
        address: Address,
        size: usize,
        base: Address,
    ) -> Address {
        if !self.memory.regions[site.region].allows(address, size) {
            return self.touch_elsewhere(site, address, size, base);
        }
        self.touch_region(site, address, size);
        address
    }

    /// The access lies in the site's region.
    fn touch_region(&mut self, site: &Site, address: Address, size: usize) {
        let region = &self.memory.regions[site.region];
        let offsets = address - region.start..address - region.start + size;
        let is_critical = region.purpose == Purpose::Critical;
        let place = Place { address, team: region.born, is_critical };
        if !region.watched.is_empty() && region.watched.contains_any_in_range(offsets.clone()) {
            self.touch_watched(site, address..address + size, offsets);
        }
        if site.has(ATOMIC) && site.has(READS) {
            self.order.acquire(&mut self.team.clocks, place, site.has(ACQUIRES));
        }
        self.look_for_races(site, address, size);
        if site.has(ATOMIC) && site.has(WRITES) {
            self.order.release(&self.team.clocks, place, site.has(RELEASES));
        }
    }

    fn look_for_races(&mut self, site: &Site, address: Address, size: usize) {
        let region = &mut self.memory.regions[site.region];
        if region.purpose != Purpose::Data {
            return;
        }
        let (visit, origin) =
            (visit(&self.order, region, site.number, site.flags), region.origin());
        let end = region.bytes().end - origin;
        region.shadow.record((address - origin, size), end, visit, &mut self.conflicts);
        if !self.conflicts.is_empty() {
            self.settle_conflicts(site, origin, address + size);
        }
    }

    fn settle_conflicts(&mut self, site: &Site, origin: Address, end: Address) {
        let mut conflicts = std::mem::take(&mut self.conflicts);
        // LLVM forgets to leave these to the first thread, in the sequential code of a `Generic-SPMD`
        // kernel. All the threads then write the same.
        let is_in_team = |it: &Conflict| self.order.view.is_in_team(it.earlier);
        let is_repeat = |it: &Conflict| is_in_team(it) && it.earlier.site() == site.number as usize;
        if site.has(BULK) && self.order.has_partial_teams && conflicts.iter().any(is_repeat) {
            conflicts.retain(|it| !is_in_team(it));
        }
        for conflict in conflicts.drain(..) {
            if let Some(guard) = self.order.relation(&self.team.clocks, conflict.earlier) {
                self.report_race(site, origin + conflict.offset..end, conflict.earlier, guard);
            }
        }
        self.conflicts = conflicts;
    }

    fn touch_watched(&mut self, site: &Site, bytes: Bytes, offsets: Bytes) {
        if !matches!(site.action, Action::Write | Action::ReadAndMask) {
            self.read_watched(site, bytes, offsets.clone());
        }
        let region = &mut self.memory.regions[site.region];
        if site.has(WRITES) {
            region.watched.remove_range(offsets.clone());
            if region.is_the_checkers() {
                region.written.insert_range(offsets);
            }
        }
    }

    #[cold]
    fn read_watched(&mut self, site: &Site, bytes: Bytes, offsets: Bytes) {
        let region = &self.memory.regions[site.region];
        let topic = Topic::Read(site.number, region.identity);
        if self.reports.has(topic) {
            return;
        }
        let is_whole = region.watched.contains_all_in_range(offsets.clone());
        if !region.is_the_checkers() {
            if is_whole && !site.has(MOVED) && self.reports.add(topic) {
                (self.link.report)(Hazard::Unwritten {
                    object: self.object(site.region),
                    access: self.own_access(site, bytes, site.action),
                    is_all_unwritten: region.watched.is_full(),
                });
            }
            return;
        }
        match (self.link.ask)(self.access(site, bytes, site.action, false)) {
            Verdict::Dismiss => _ = self.reports.add(topic),
            // What the checker finds harmless stays so, unless a smaller read could be judged otherwise.
            _ if is_whole => self.memory.regions[site.region].watched.remove_range(offsets),
            _ => self.reports.count_harmless(topic),
        }
    }

    fn touch_elsewhere(
        &mut self,
        site: &mut Site,
        address: Address,
        size: usize,
        base: Address,
    ) -> Address {
        if size == 0 {
            return address;
        }
        self.number_of(site);
        let bytes = address..address.saturating_add(size);
        let action = if site.has(WRITES) { Action::Write } else { site.action };
        let clue = if base != 0 { base } else { address };
        let number = match self.memory.find(&mut self.team.memory, self.thread, clue) {
            Found::Private => return address,
            Found::Region(number) => number,
            Found::Unknown => match (self.link.ask)(self.access(site, bytes.clone(), action, true))
            {
                Verdict::Grant { valid, watched } => self.memory.grant(valid.range(), &watched),
                _ => (self.link.refuse)(self.access(site, bytes, action, true)),
            },
        };
        let region = &self.memory.regions[number];
        if region.allows(address, size) {
            site.region = number;
            self.touch_region(site, address, size);
            return address;
        }
        let is_granted = region.storage == Storage::Granted;
        if self.reports.add(Topic::Outside(site.number, region.identity)) {
            let access = self.own_access(site, bytes.clone(), action);
            let object = self.object(number);
            match (is_granted, region.freed_by) {
                (true, _) => drop((self.link.ask)(access.access)),
                (_, 0) => (self.link.report)(Hazard::OutOfBounds { object, access }),
                _ => (self.link.report)(Hazard::UseAfterFree { object, access }),
            }
        }
        if size > size_of::<Sink>() {
            (self.link.refuse)(self.access(site, bytes, action, false));
        }
        // The part of it that is in bounds still takes place, as on the checked CPU devices.
        let pages = Extent::from(region.bytes()).pages().range();
        match is_granted && bytes.end <= pages.end {
            true => address,
            // SAFETY: only its address is taken.
            false => unsafe { &raw mut SINK.0 }.addr(),
        }
    }

    /// Gives a site its number, the first time that it runs.
    #[inline]
    pub fn number_of(&mut self, site: &mut Site) -> u32 {
        if site.number == 0 {
            // Past the limit, sites share the last number, and a race names the wrong line.
            self.sites.truncate(MOST_SITES - 1);
            site.number = self.sites.len() as u32;
            self.sites.push(*site);
        }
        site.number
    }

    pub fn call(&mut self, site: &mut Site, function: Address) {
        if self.functions.insert(function) && (self.link.locate)(function).is_none() {
            let bytes = function..function.saturating_add(1);
            (self.link.refuse)(self.access(site, bytes, Action::Execute, true));
        }
    }

    /// Memory that `may_be_foreign` may have come from the device runtime's own allocator.
    pub fn free(&mut self, address: Address, code: Address, may_be_foreign: bool) {
        let block = self.memory.heap_block(address);
        match block {
            Some(number) if self.memory.regions[number].freed_by == 0 => {
                self.memory.free(number, code);
            }
            None if address == 0 || may_be_foreign => {}
            _ if !self.reports.add(Topic::Free(code)) => {}
            _ => (self.link.report)(Hazard::InvalidFree {
                object: block.map(|number| self.object(number)).into(),
                access: self.own_access(&site_at(code), address..address, Action::Write),
            }),
        }
    }
}

#[inline(always)]
fn visit<'a>(order: &'a Order, region: &Region, site: u32, flags: u16) -> Visit<'a> {
    Visit {
        stamp: Stamp::new(order.now, order.view.thread, site, flags),
        view: &order.view,
        horizon: order.horizon.max(region.born),
    }
}

pub fn site_at(code: Address) -> Site {
    Site { code, ..Site::default() }
}
