//! Exit from a construct: `target`, `target data` and `target exit data`.

use anyhow::{Context, Result};

use super::claims::{Held, Marks};
use super::enter::{reference, release};
use super::{DataEnvironment, Stop};
use crate::base::address::POINTER_SIZE;
use crate::base::item::{Item, ItemList, MapType};
use crate::base::processor::prefetch;
use crate::base::report;
use crate::base::span::HostSpan;
use crate::base::summary::Overlap;
use crate::base::summary::{Counts, Lifetime};
use crate::memory::submission::Submission;
use crate::observe::{self, Change, Event};

impl DataEnvironment {
    /// If the work is asynchronous and has data to copy back, this only starts to fetch that, and
    /// [`Self::exit_referenced`] must follow.
    pub fn exit_data(&mut self, list: &mut ItemList, work: &mut Submission) -> Result<()> {
        let ending = self.transact(
            #[inline(always)]
            |this| {
                this.claim_for_exit(list)?;
                this.mark_endings()
            },
        )?;
        if work.is_asynchronous && ending && list.has(MapType::FROM) {
            return self.fetch_for_exit(list, work);
        }
        self.exit(list, ending, work)
    }

    /// A mapping cannot end before its data has reached the host, nor stay claimed while its construct
    /// is in flight. So this only prefetches the data. The exit takes effect when the construct is
    /// completed, and uses that data unless another construct has used the mapping in between.
    #[inline(never)]
    fn fetch_for_exit(&mut self, list: &ItemList, work: &mut Submission) -> Result<()> {
        self.follow_earlier_work(work)?;
        self.note_likely_results(list, Marks::ENDING, work);
        work.queue.prefetch(&mut work.likely_results);
        work.queue.flush()?;
        self.claims.release_unless(Marks::ENDING);
        let claimant = self.claims.claimant();
        self.claims.claimed().for_each(|held| held.mark_fetched(claimant));
        work.exits_later = true;
        self.release_with_copies_queued(&mut work.queue)
    }

    /// Drops exactly the references that the construct has noted. Its work must be done, or be in the
    /// backlog.
    #[inline(always)]
    pub fn exit_referenced(&mut self, list: &ItemList, work: &mut Submission) -> Result<()> {
        if self.is_plain(list, &work.queue) && self.exit_plain(list, &mut work.queue)? {
            return Ok(());
        }
        self.exit_any_referenced(list, work)
    }

    #[inline(never)]
    fn exit_any_referenced(&mut self, list: &ItemList, work: &mut Submission) -> Result<()> {
        if !work.privates.is_empty() {
            self.end_private_copies(list, work)?;
        }
        let ending = self.transact(
            #[inline(always)]
            |this| {
                this.claims.reclaim(Marks::COUNTED)?;
                this.mark_endings()
            },
        )?;
        self.exit(list, ending, work)
    }

    fn claim_for_exit(&mut self, list: &mut ItemList) -> Result<(), Stop> {
        self.claims.clear();
        // Compilers span a struct's members with an item that looks like a `release`. If they were
        // entered one by one, it covers several mappings.
        let mut members = HostSpan::default();
        let ignored = MapType::LITERAL | MapType::PRIVATE | MapType::ATTACH | MapType::CAPTURE;
        for item in list.items.iter_mut().filter(|item| !item.is(ignored)) {
            // Among many mappings, neither side of a copy back is likely to be in the cache.
            let comes_back = item.is(MapType::FROM);
            comes_back.then(|| prefetch(item.host.start.0));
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
            comes_back.then(|| prefetch(mapping.translate(item.host.start).0));
            if item.is_one_run()
                && !item.is(MapType::IMPLICIT)
                && !mapping.host.contains(*item.host)
            {
                if item.is(MapType::FROM | MapType::DELETE) {
                    let error = Overlap::error(item.name, *item.host, mapping.summary());
                    report::warn_of_mistake(list.location, &error);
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
    fn exit(&mut self, list: &ItemList, ending: bool, work: &mut Submission) -> Result<()> {
        let device = self.rules.device;
        let may_copy = ending || list.has(MapType::ALWAYS);
        if !work.queue.is_immediate() {
            self.note_sharing();
            if may_copy {
                self.follow_for_exit(list, work)?;
            }
        }
        for held in self.claims.claimed().filter(|held| held.is(Marks::COUNTED)) {
            held.mapping().counts = remaining(held);
            let change =
                Change::Released { hold: held.is(Marks::HOLD), reset: held.is(Marks::DELETE) };
            observe::note(device, || Event::Mapping(change, held.mapping().summary()));
        }
        if may_copy {
            for item in list.items.iter().filter(|item| item.is_one_run()) {
                if let Some(index) = item.held.filter(|_| self.is_due(item)) {
                    self.download(index, item.host, item.name, &mut work.queue)
                        .with_context(|| format!("cannot copy back {item}"))?;
                }
            }
            if list.has(MapType::SECTION) {
                self.download_sections(list, &mut work.queue)?;
            }
        }
        // An ending mapping stays claimed until its data has reached the host, or mapping it again
        // would read stale host memory.
        if work.queue.has_work() {
            self.claims.release_unless(Marks::COPYING | Marks::ENDING);
            work.wait()?;
        }
        self.claims.end_marked(
            #[inline(always)]
            |mapping, storage| {
                observe::note(device, || Event::Mapping(Change::Removed, mapping.summary()));
                let Some(storage) = storage else { return Ok(()) };
                release(work, &mut self.memory, device, storage)
            },
        )
    }

    /// The backlog keeps the memory of a mapping that ends, so only a copy back has to follow it.
    fn follow_for_exit(&mut self, list: &ItemList, work: &mut Submission) -> Result<()> {
        if list.has(MapType::FROM) && list.items.iter().any(|item| self.is_due(item)) {
            work.follow_backlog()?;
        }
        self.follow_fills(&mut work.queue)?;
        let ending = self.claims.claimed().filter(|held| held.is(Marks::ENDING));
        ending.filter_map(|held| held.mapping().copying()).try_for_each(|it| work.queue.follow(it))
    }

    /// Whether the exit copies the item back.
    #[inline(always)]
    pub(super) fn is_due(&self, item: &Item) -> bool {
        let due = if item.is(MapType::ALWAYS) { Marks::COUNTED } else { Marks::ENDING };
        item.is(MapType::FROM) && self.is_marked(item, due)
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
