//! Entry to a construct: `target`, `target data` and `target enter data`.

use anyhow::{Context, Result, anyhow};
use plugin_abi::Direction;

use super::claims::Marks;
use super::copy::write_pointer;
use super::slot::Label;
use super::{DataEnvironment, Stop};
use crate::base::address::{DeviceAddress, HostAddress, POINTER_SIZE};
use crate::base::item::{HeldIndex, Item, ItemList, MapType};
use crate::base::span::HostSpan;
use crate::base::summary::{Lifetime, Overlap};
use crate::memory::pool::{Allocator, Shape, Storage};
use crate::memory::submission::Submission;
use crate::memory::transfer::{DeviceSide, Ticket, WorkQueue};
use crate::observe::{self, Change, Event};

/// On a CPU device, packing new items saves only memory, so it is done from this many items on.
pub const PACK_FROM: usize = 32;

/// The mappings that stay claimed until the uploads are queued. That includes a new one to which
/// nothing is copied, since a packed upload may write across it.
const UNSETTLED: Marks = Marks::COPYING.union(Marks::CREATED);

const HAS_POINTER: MapType =
    MapType::POINTER_AND_OBJECT.union(MapType::ATTACH).union(MapType::CAPTURE);

impl DataEnvironment {
    /// Maps the items, and returns when their data is on the device or, if the work is asynchronous,
    /// on its way there.
    pub fn enter_data(&mut self, list: &mut ItemList, work: &mut Submission) -> Result<()> {
        self.enter(list, work)?;
        if list.has(MapType::RETURNED) && !work.queue.is_immediate() {
            self.show_returned(list);
        }
        if work.queue.has_work() {
            self.claims.release_unless(UNSETTLED);
            if work.is_asynchronous {
                work.queue.flush()?;
                self.note_filling(work.queue.ticket());
            } else {
                work.wait()?;
            }
        }
        self.claims.release_all();
        Ok(())
    }

    /// Maps the items for a kernel that is about to be queued. [`Self::exit_referenced`] must follow.
    #[inline(always)]
    pub fn enter_region(
        &mut self,
        list: &mut ItemList,
        work: &mut Submission,
        nowait: bool,
    ) -> Result<()> {
        if self.is_plain(list, &work.queue) && self.enter_plain(list, &mut work.queue)? {
            return Ok(());
        }
        self.enter_any_region(list, work, nowait)
    }

    #[inline(never)]
    fn enter_any_region(
        &mut self,
        list: &mut ItemList,
        work: &mut Submission,
        nowait: bool,
    ) -> Result<()> {
        self.enter(list, work)?;
        if !work.queue.is_immediate() {
            if nowait && list.has(MapType::ALWAYS) {
                self.expect_always_results(list);
            }
            self.note_likely_results(list, Marks::CREATED | Marks::FETCHED, work);
        }
        if work.queue.has_work() {
            self.send_for_region(&mut work.queue, nowait)?;
        }
        self.claims.release_all();
        Ok(())
    }

    /// A region copies back its `always` items though their mappings stay, so those can be prefetched too.
    fn expect_always_results(&mut self, list: &ItemList) {
        let claimant = self.claims.claimant();
        let is_due = |item: &&Item| item.kind.contains(MapType::ALWAYS | MapType::FROM);
        for index in list.items.iter().filter(is_due).filter_map(|item| item.held) {
            let held = self.claims.held(index);
            if !held.is(Marks::CREATED) {
                held.mark_fetched(claimant);
            }
        }
    }

    /// Notes for prefetching the `from` items whose mappings bear one of `marks`.
    pub(super) fn note_likely_results(
        &mut self,
        list: &ItemList,
        marks: Marks,
        work: &mut Submission,
    ) {
        for item in list.items.iter().filter(|item| item.is(MapType::FROM) && item.is_one_run()) {
            if let Some(index) = item.held.filter(|&index| self.claims.held(index).is(marks)) {
                let mapping = &self.claims[index];
                let span = item.host.within(mapping.host);
                if work.queue.gains_from_prefetch(span) {
                    work.likely_results.push(mapping.device_side(*span, false));
                }
            }
        }
    }

    fn send_for_region(&mut self, queue: &mut WorkQueue, nowait: bool) -> Result<()> {
        self.claims.release_unless(UNSETTLED);
        // An ordinary ticket makes its followers wait for the kernel too. Beside a long copy, or for
        // regions that are meant to run side by side, an exact one is worth its cost.
        let is_worth_it = queue.flush()? || nowait;
        let is_exact = is_worth_it && self.claims.claimed().next().is_some();
        self.note_filling(if is_exact { queue.exact_ticket()? } else { queue.ticket() });
        Ok(())
    }

    fn note_filling(&mut self, ticket: Option<Ticket>) {
        self.claims.claimed().for_each(|held| held.mapping().extras().filling = ticket);
    }

    #[inline(always)]
    fn enter(&mut self, list: &mut ItemList, work: &mut Submission) -> Result<()> {
        if list.has(MapType::CLOSE) {
            close_enclosing_structs(&mut list.items);
        }
        let created = self.transact(
            #[inline(always)]
            |this| this.claim_for_entry(list),
        )?;
        self.follow_earlier_work(work)?;
        if created > 0 || list.has(MapType::PRIVATE) {
            self.allocate_mappings(list, created, &work.queue)?;
        }
        self.count_references(list);
        if list.has(MapType::PRIVATE) {
            self.make_private_copies(&mut list.items, work)?;
        }
        // Attachments come first, so that the copies know what to leave alone.
        if list.has(HAS_POINTER | MapType::SECTION) {
            for item in &list.items {
                if let Some(index) = item.pointer_held {
                    self.attach(item, index, &mut work.queue)?;
                }
            }
            if list.has(MapType::SECTION) {
                self.upload_sections(list, &mut work.queue)?;
            }
        }
        if created > 0 || list.has(MapType::ALWAYS) {
            for item in list.items.iter().filter(|item| item.is(MapType::TO) && item.is_one_run()) {
                if let Some(index) = item.held
                    && (item.is(MapType::ALWAYS) || self.claims.held(index).is(Marks::CREATED))
                {
                    self.upload(index, item.host, item.name, &mut work.queue)
                        .with_context(|| format!("cannot map {item}"))?;
                }
            }
        }
        Ok(())
    }

    /// Returns the number of mappings that were reserved.
    #[inline(always)]
    fn claim_for_entry(&mut self, list: &mut ItemList) -> Result<usize, Stop> {
        self.claims.clear();
        let location = list.location;
        let mut created = 0;
        for item in list.items.iter_mut().filter(|item| item.has_storage()) {
            item.held = if self.rules.unified && !item.is(MapType::CLOSE) {
                self.claims.find(*item.host)?
            } else {
                Some(self.claims.find_or_reserve(*item.host, item.base)?)
            };
            if let Some(index) = item.held {
                let held = self.claims.held(index);
                let first = held.marks == Marks::CREATED;
                held.marks |= reference(item);
                let mapping = held.mapping();
                if first {
                    mapping.label = Label::new(item.name, location);
                    created += 1;
                } else if !mapping.host.contains(*item.host)
                    && !item.is(MapType::IMPLICIT | MapType::SECTION)
                {
                    return Err(Stop::Fault(Overlap::error(
                        item.name,
                        *item.host,
                        mapping.summary(),
                    )));
                }
            }
        }
        if list.has(MapType::LOOKUP | HAS_POINTER) {
            for item in &mut list.items {
                self.claim_pointee_and_pointer(item, &mut created)?;
            }
        }
        if list.has(MapType::PRESENT | MapType::FORTRAN) {
            if list.has(MapType::PRESENT) {
                list.items.iter().try_for_each(|item| self.check_present(item))?;
            }
            if list.has(MapType::FORTRAN) {
                self.claim_sections(list)?;
            }
        }
        Ok(created)
    }

    #[inline(always)]
    fn claim_pointee_and_pointer(
        &mut self,
        item: &mut Item,
        created: &mut usize,
    ) -> Result<(), Stop> {
        if item.is(MapType::ATTACH) && !item.is(MapType::PRIVATE) {
            // An attach item acts only if its pointer is mapped too. Most are local variables, and not.
            let possible = *created > 0 || item.is(MapType::ALWAYS) || self.rules.always_attach;
            let pointer = HostSpan::new(item.pointer(), item.host.size());
            item.pointer_held = if possible { self.find_whole(pointer)? } else { None };
            item.held = match item.pointer_held {
                Some(_) => {
                    // Read only now: a `nowait` construct may outlive a local pointer.
                    item.base = item.pointer_memory().read_pointer(item.pointer());
                    self.claims.find_pointee(item.host.start)?
                }
                None => None,
            };
            return Ok(());
        }
        if item.is(MapType::LOOKUP) {
            item.held = if item.is(MapType::EXPANDED) && !item.host.is_empty() {
                self.claims.find(*item.host)?
            } else {
                self.claims.find_pointee(item.host.start)?
            };
            if let Some(index) = item.held.filter(|_| item.counts()) {
                self.claims.held(index).marks |= reference(item);
            }
        }
        if item.is(MapType::POINTER_AND_OBJECT | MapType::CAPTURE) {
            item.pointer_held = self.claim_base_pointer(item, created)?;
        }
        Ok(())
    }

    /// Older compilers use one item for `map(p, p[0:n])`, so its pointer is given room if it has none.
    fn claim_base_pointer(
        &mut self,
        item: &Item,
        created: &mut usize,
    ) -> Result<Option<HeldIndex>, Stop> {
        let pointer = HostSpan::new(item.pointer(), POINTER_SIZE);
        if self.rules.unified || item.is(MapType::CAPTURE | MapType::RETURNED) || !item.is_mapped()
        {
            return self.find_whole(pointer);
        }
        let index = self.claims.find_or_reserve(pointer, pointer.start)?;
        let held = self.claims.held(index);
        if held.marks == Marks::CREATED {
            held.mapping().lifetime = Lifetime::Incidental;
            held.mapping().label = Label::default();
            *created += 1;
        }
        if held.mapping().lifetime == Lifetime::Incidental {
            held.marks |= reference(item);
        }
        Ok(held.mapping().host.contains(pointer).then_some(index))
    }

    pub(super) fn find_whole(&mut self, span: HostSpan) -> Result<Option<HeldIndex>, Stop> {
        Ok(self.claims.find(span)?.filter(|&index| self.claims[index].host.contains(span)))
    }

    pub(super) fn check_present(&mut self, item: &Item) -> Result<(), Stop> {
        let exempt =
            self.rules.unified || item.is(MapType::ATTACH | MapType::LITERAL | MapType::PRIVATE);
        let present = item.held.is_some_and(|index| !self.claims.held(index).is(Marks::CREATED));
        if present || exempt || !item.is(MapType::PRESENT) {
            return Ok(());
        }
        Err(Stop::Fault(anyhow!(
            "{item} has the `present` modifier, but is not mapped on device {}\n  \
             help: map it first, with `target data` or `target enter data`",
            self.rules.device
        )))
    }

    fn allocate_mappings(
        &mut self,
        list: &ItemList,
        created: usize,
        queue: &WorkQueue,
    ) -> Result<()> {
        if !queue.is_immediate() || created >= PACK_FROM {
            let mappings = self.claims.claimed().filter(|held| held.is(Marks::CREATED));
            let mappings =
                mappings.map(|held| Shape::like(held.mapping().host, held.mapping().base));
            self.memory.plan(mappings.chain(list.items.iter().filter_map(private_shape)));
        }
        for held in self.claims.claimed().filter(|held| held.is(Marks::CREATED)) {
            let mapping = held.mapping();
            let shape = Shape::like(mapping.host, mapping.base);
            let storage = allocate(&mut self.memory, self.rules.device, mapping.host, shape);
            let storage = storage.with_context(|| format!("cannot map {}", mapping.summary()))?;
            mapping.place(storage);
        }
        Ok(())
    }

    #[inline(always)]
    fn count_references(&mut self, list: &mut ItemList) {
        for held in self.claims.claimed().filter(|held| held.is(Marks::COUNTED)) {
            let (hold, created) = (held.is(Marks::HOLD), held.is(Marks::CREATED));
            let mapping = held.mapping();
            if hold {
                mapping.counts.hold += 1;
            } else {
                mapping.counts.dynamic += 1;
            }
            let change = if created { Change::Created } else { Change::Referenced { hold } };
            observe::note(self.rules.device, || Event::Mapping(change, mapping.summary()));
        }
        for item in &mut list.items {
            if let Some(index) = item.held {
                item.device_base = self.claims[index].translate(item.base);
            }
        }
    }

    fn make_private_copies(&mut self, items: &mut [Item], work: &mut Submission) -> Result<()> {
        let queue = &mut work.queue;
        for position in 0..items.len() {
            let item = &mut items[position];
            let Some(shape) = private_shape(item) else { continue };
            let storage = allocate(&mut self.memory, self.rules.device, *item.host, shape)
                .with_context(|| format!("cannot copy {item}"))?;
            let side = DeviceSide {
                memory: storage.memory(),
                allocation: storage.block_id(),
                blank: true,
            };
            let (device, host) = (self.rules.device, item.host);
            work.privates.push(storage);
            if item.is(MapType::ATTACH) {
                write_pointer(queue, device, side, item, item.device_base)?;
                item.device_base = side.memory.start;
                continue;
            }
            item.device_base = side.memory.start + (item.base - host.start);
            if item.is(MapType::TO) {
                let event = || Event::Copy {
                    direction: Direction::ToDevice,
                    host: host.plain(),
                    device: side.memory.start.0,
                    name: item.name,
                    strided: false,
                    attaches: false,
                };
                observe::copying(device, queue, event, |queue| queue.upload(side, host))?;
            }
            self.patch_captures(items, position, side, queue)?;
        }
        Ok(())
    }

    /// Points a private lambda's captures, which follow it in the list, at the device's copies.
    fn patch_captures(
        &mut self,
        items: &mut [Item],
        lambda: usize,
        side: DeviceSide,
        queue: &mut WorkQueue,
    ) -> Result<()> {
        let (earlier, later) = items.split_at_mut(lambda + 1);
        let host = earlier[lambda].host;
        for capture in later.iter_mut().take_while(|item| item.is(MapType::CAPTURE)) {
            if !host.contains(HostSpan::new(capture.pointer(), POINTER_SIZE)) {
                continue;
            }
            capture.pointer_held = None;
            // A captured scalar becomes firstprivate. The original serves better if it is in reach,
            // because the lambda's writes then last, as they would without `target`.
            let value = match capture.held {
                Some(_) => Some(capture.device_base),
                None if self.rules.reaches_host_memory => None,
                None => private_address(earlier, capture.base),
            };
            if let Some(value) = value {
                let side = side.slice(capture.pointer() - host.start, POINTER_SIZE);
                write_pointer(queue, self.rules.device, side, capture, value)?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn end_private_copies(
        &mut self,
        list: &ItemList,
        work: &mut Submission,
    ) -> Result<()> {
        if !self.substitutes.is_empty() {
            self.write_back_substitutes(list, work)?;
        }
        while let Some(storage) = work.privates.pop() {
            release(work, &mut self.memory, self.rules.device, storage)?;
        }
        Ok(())
    }
}

#[inline(always)]
fn allocate(
    memory: &mut Allocator,
    device: usize,
    host: HostSpan,
    shape: Shape,
) -> Result<Storage> {
    observe::allocating(
        device,
        host.plain(),
        #[inline(always)]
        || memory.allocate(shape),
        |storage| storage.address().0,
    )
}

#[inline(always)]
pub fn release(
    work: &mut Submission,
    memory: &mut Allocator,
    device: usize,
    storage: Storage,
) -> Result<()> {
    let address = storage.address().0;
    observe::during(
        device,
        || Event::Free { device: address },
        #[inline(always)]
        || work.release(storage, memory),
    )
}

#[inline]
pub fn reference(item: &Item) -> Marks {
    if item.is(MapType::HOLD) { Marks::COUNTED | Marks::HOLD } else { Marks::COUNTED }
}

/// Compilers put `close` on a struct's members, but not on the earlier item that spans them all.
#[cold]
fn close_enclosing_structs(items: &mut [Item]) {
    let mut member = None;
    for item in items.iter_mut().rev().filter(|item| item.has_storage()) {
        if item.is(MapType::CLOSE) {
            let is_pointee = item.is(MapType::POINTER_AND_OBJECT);
            member = Some(if is_pointee {
                HostSpan::new(item.pointer(), POINTER_SIZE)
            } else {
                *item.host
            });
        } else if member.is_some_and(|member| item.host.contains(member)) {
            item.kind |= MapType::CLOSE;
        }
    }
}

fn private_shape(item: &Item) -> Option<Shape> {
    let original = if item.is(MapType::ATTACH) { item.pointer() } else { item.host.start };
    let needed = item.is(MapType::PRIVATE) && !item.is(MapType::LITERAL) && !item.host.is_empty();
    needed.then(|| Shape::like(HostSpan::new(original, item.host.size()), original))
}

fn private_address(items: &[Item], host: HostAddress) -> Option<DeviceAddress> {
    let is_copy = |item: &&Item| item.is(MapType::PRIVATE) && !item.is(MapType::ATTACH);
    let item =
        items.iter().filter(is_copy).find(|item| item.host.contains(HostSpan::new(host, 1)))?;
    Some(item.translate(host))
}
