//! Exit from a construct: `target`, `target data` and `target exit data`.

use anyhow::{Context, Result};

use super::claims::{Held, Marks};
use super::enter::{reference, release, runs_past};
use super::{DataEnvironment, Stop};
use crate::base::address::POINTER_SIZE;
use crate::base::item::{Item, ItemList, MapType};
use crate::base::report;
use crate::base::span::HostSpan;
use crate::base::summary::{Counts, Lifetime};
use crate::observe::{self, Change, Event};

impl DataEnvironment {
    pub fn exit_data(&mut self, list: &mut ItemList) -> Result<()> {
        let ending = self.transact(
            #[inline(always)]
            |this| {
                this.claim_for_exit(list)?;
                this.mark_endings()
            },
        )?;
        self.exit(list, ending)
    }

    /// Waits for the region's kernel, fetching behind it what will probably be copied back.
    #[inline(always)]
    pub fn wait_for_region(&mut self) -> Result<()> {
        if !self.likely_results.is_empty() {
            self.prefetch_results();
        }
        self.queue.finish()
    }

    #[inline(never)]
    fn prefetch_results(&mut self) {
        self.queue.prefetch(self.likely_results.drain(..));
    }

    /// Drops exactly the references that the region's entry took. Its kernel has finished.
    #[inline]
    pub fn exit_region(&mut self, list: &ItemList) -> Result<()> {
        if !self.privates.is_empty() {
            self.end_private_copies(list)?;
        }
        let ending = self.transact(
            #[inline(always)]
            |this| {
                this.claims.reclaim(Marks::COUNTED)?;
                this.mark_endings()
            },
        )?;
        self.exit(list, ending)
    }

    fn claim_for_exit(&mut self, list: &mut ItemList) -> Result<(), Stop> {
        self.claims.clear();
        // Compilers span a struct's members with an item that looks like a `release`. If they were
        // entered one by one, it covers several mappings.
        let mut members = HostSpan::default();
        let ignored = MapType::LITERAL | MapType::PRIVATE | MapType::ATTACH | MapType::CAPTURE;
        for item in list.items.iter_mut().filter(|item| !item.is(ignored)) {
            item.held = match item.host.is_empty() {
                true => self.claims.find_pointee(item.host.start)?,
                false => self.claims.find(*item.host)?,
            };
            self.check_present(item)?;
            let Some(index) = item.held.filter(|_| item.counts()) else { continue };
            let held = self.claims.held(index);
            held.marks |= reference(item);
            // Deleting a Fortran component must not take the rest of its structure with it.
            if item.is(MapType::DELETE)
                && (!item.is(MapType::DESCRIPTOR) || held.mapping().host == *item.host)
            {
                held.marks |= Marks::DELETE;
            }
            let mapping = held.mapping();
            if item.is_one_run()
                && !item.is(MapType::IMPLICIT)
                && !mapping.host.contains(*item.host)
            {
                if item.is(MapType::FROM | MapType::DELETE) {
                    report::warn(format_args!(
                        "{}{}",
                        list.location.prefix(),
                        runs_past(item, mapping.summary())
                    ));
                } else {
                    members = *item.host;
                }
            }
            if item.is(MapType::POINTER_AND_OBJECT) {
                self.claim_pointer_that_goes_too(item, members)?;
            }
        }
        Ok(())
    }

    fn claim_pointer_that_goes_too(&mut self, item: &Item, members: HostSpan) -> Result<(), Stop> {
        let pointer = HostSpan::new(item.pointer(), POINTER_SIZE);
        if let Some(index) = self.find_whole(pointer)?
            && (self.claims[index].lifetime == Lifetime::Incidental || members.contains(pointer))
        {
            self.claims.held(index).marks |= reference(item);
        }
        Ok(())
    }

    /// Returns whether any mapping ends. One that an update is still reading has to be waited for.
    #[inline(always)]
    fn mark_endings(&mut self) -> Result<bool, Stop> {
        let mut any = false;
        for held in self.claims.claimed().filter(|held| held.is(Marks::COUNTED)) {
            let ends = remaining(held) == Counts::default() && !held.mapping().is_permanent();
            if ends && held.mapping().readers > 0 {
                return Err(held.blocked().into());
            }
            held.marks.set(Marks::ENDING, ends);
            held.marks.remove(Marks::COPYING);
            any |= ends;
        }
        Ok(any)
    }

    #[inline(always)]
    fn exit(&mut self, list: &ItemList, ending: bool) -> Result<()> {
        let device = self.rules.device;
        self.follow_fills()?;
        for held in self.claims.claimed().filter(|held| held.is(Marks::COUNTED)) {
            held.mapping().counts = remaining(held);
            let change =
                Change::Released { hold: held.is(Marks::HOLD), reset: held.is(Marks::DELETE) };
            observe::note(device, || Event::Mapping(change, held.mapping().summary()));
        }
        if ending || list.has(MapType::ALWAYS) {
            for item in list.items.iter().filter(|item| item.is(MapType::FROM) && item.is_one_run())
            {
                let due = if item.is(MapType::ALWAYS) { Marks::COUNTED } else { Marks::ENDING };
                if let Some(index) = item.held.filter(|&index| self.claims.held(index).is(due)) {
                    self.download(index, item.host, item.name)
                        .with_context(|| format!("cannot copy back {item}"))?;
                }
            }
            if list.has(MapType::SECTION) {
                self.download_sections(list)?;
            }
        }
        // An ending mapping stays claimed until its data is home, or mapping it again would read
        // stale host memory.
        if self.queue.has_work() {
            self.claims.release_unless(Marks::COPYING | Marks::ENDING);
            self.queue.finish()?;
        }
        self.claims.end_marked(
            #[inline(always)]
            |mapping, storage| {
                observe::note(device, || Event::Mapping(Change::Removed, mapping.summary()));
                let Some(storage) = storage else { return Ok(()) };
                release(&mut self.memory, device, storage)
            },
        )
    }
}

/// The counts that this construct leaves.
#[inline(always)]
fn remaining(held: &mut Held) -> Counts {
    let mut counts = held.mapping().counts;
    if held.is(Marks::HOLD) {
        counts.hold = counts.hold.saturating_sub(1);
    } else if held.is(Marks::DELETE) {
        counts.dynamic = 0;
    } else {
        counts.dynamic = counts.dynamic.saturating_sub(1);
    }
    counts
}
