//! The *index*, which is the part of a data environment that threads share. It finds the slot that
//! holds a mapping by host address, and is split into *shards* that each have a lock.
//!
//! A slot is *listed* while the index has a range for it. Listed ranges never overlap. A range is
//! *extended* if its base address lies outside it, as that of `a[10:5]` does, since a pointer to the
//! base must find it too.
//!
//! The index never looks inside a slot, so the caller must claim the slot that it is given, and then
//! check that the slot still holds that range.

use arrayvec::ArrayVec;

use super::ranges::Ranges;
use super::slot::{Mapping, Slot};
use crate::base::address::HostAddress;
use crate::base::lookup_cache::scatter;
use crate::base::memory;
use crate::base::span::HostSpan;
use crate::base::sync::{AtomicU64, AtomicUsize, Mutex, MutexGuard, Ordering, Rank};

const SHARDS: usize = u64::BITS as usize;
/// Each aligned MiB of host addresses is a *granule*, and hashes to one shard. A range is listed in
/// the shard of each granule that it touches.
const GRANULE_BITS: u32 = 20;
pub const SLOT_BATCH: usize = 64;
/// After this many batches, which together would fill a huge page, slots are made a huge page at a time.
const SMALL_BATCHES: usize = 256;

#[derive(Clone, Copy)]
pub enum Side {
    After,
    Before,
}

pub struct Table {
    shards: [Padded; SHARDS],
    /// One bit for each shard that has ever held an extended range, and the greatest distance that
    /// there has been between such a range and its base.
    extended_shards: AtomicU64,
    longest_extension: AtomicUsize,
    supply: Mutex<Supply>,
}

#[repr(align(64))]
struct Padded(Mutex<Shard>);

#[derive(Default)]
struct Shard {
    ranges: Ranges<&'static Slot>,
    /// The extended ranges, which are in `ranges` too.
    extended: Ranges<&'static Slot>,
}

#[derive(Default)]
struct Supply {
    batches: Vec<&'static [Slot]>,
    spare: Vec<&'static Slot>,
    /// Slots that are in no batch yet.
    fresh: &'static [Slot],
}

impl Default for Table {
    fn default() -> Self {
        Self {
            shards: std::array::from_fn(|_| Padded(Mutex::new(Rank::Shard, Shard::default()))),
            extended_shards: AtomicU64::new(0),
            longest_extension: AtomicUsize::new(0),
            supply: Mutex::new(Rank::Leaf, Supply::default()),
        }
    }
}

impl Table {
    /// The first of the listed slots that overlap `span`.
    pub fn overlap(&self, span: HostSpan) -> Option<&'static Slot> {
        let found = self.lock_each(shards_of(span)).filter_map(|shard| shard.ranges.overlap(span));
        found.min_by_key(|(range, _)| range.start).map(|(_, slot)| slot)
    }

    /// The nearest extended range on one side of `address`, unless it is too far off for its base to
    /// reach that address.
    pub fn nearest_extended(
        &self,
        address: HostAddress,
        side: Side,
    ) -> Option<(HostSpan, &'static Slot)> {
        let shards = self.extended_shards.load(Ordering::Relaxed);
        if shards == 0 {
            return None;
        }
        let reach = self.longest_extension.load(Ordering::Relaxed);
        let window = match side {
            Side::After => HostSpan::new(address, reach + 1),
            Side::Before => HostSpan { start: address - reach.min(address.0), end: address + 1 },
        };
        let found = self.lock_each(shards & shards_of(window)).filter_map(|shard| match side {
            Side::After => shard.extended.after(address),
            Side::Before => shard.extended.before(address),
        });
        found
            .filter(|(range, _)| range.overlaps(window))
            .min_by_key(|(range, _)| range.start.0.abs_diff(address.0))
    }

    /// Lists the slot, unless something overlaps it.
    pub fn insert(&self, span: HostSpan, base: HostAddress, slot: &'static Slot) -> bool {
        let shards = shards_of(span);
        // Filled in place: `collect` would copy the whole array.
        let mut locked = ArrayVec::<_, SHARDS>::new();
        for shard in self.lock_each(shards) {
            let place = shard.ranges.place(span);
            if shard.ranges.overlap_at(place, span).is_some() {
                return false;
            }
            locked.push((shard, place));
        }
        let extended = extends(span, base);
        for (shard, place) in &mut locked {
            shard.ranges.insert_at(*place, span, slot);
            if extended {
                shard.extended.insert(span, slot);
            }
        }
        // Written only when they change, as all threads read them.
        if extended && self.extended_shards.load(Ordering::Relaxed) & shards != shards {
            self.extended_shards.fetch_or(shards, Ordering::Relaxed);
        }
        let extension = base.0.abs_diff(span.start.0).min(isize::MAX as usize);
        if extended && self.longest_extension.load(Ordering::Relaxed) < extension {
            self.longest_extension.fetch_max(extension, Ordering::Relaxed);
        }
        true
    }

    pub fn remove(&self, span: HostSpan, base: HostAddress) {
        // One lock at a time will do: while a shard still has the range, it refuses any that overlaps.
        for mut shard in self.lock_each(shards_of(span)) {
            shard.ranges.remove(span.start);
            if extends(span, base) {
                shard.extended.remove(span.start);
            }
        }
    }

    /// Moves a batch of unlisted slots to `spare`.
    pub fn supply(&self, spare: &mut Vec<&'static Slot>) {
        let mut supply = self.supply.lock();
        if let Some(from) = supply.spare.len().checked_sub(SLOT_BATCH) {
            spare.extend(supply.spare.drain(from..));
        } else {
            if supply.fresh.is_empty() {
                let slot = || Slot::new(Mapping::unlisted());
                supply.fresh = match supply.batches.len() < SMALL_BATCHES {
                    true => Vec::from_iter((0..SLOT_BATCH).map(|_| slot())).leak(),
                    false => memory::fill_huge_page(slot),
                };
            }
            let batch;
            (batch, supply.fresh) = supply.fresh.split_at(SLOT_BATCH.min(supply.fresh.len()));
            supply.batches.push(batch);
            spare.extend(batch.iter().rev());
        }
    }

    pub fn take_back(&self, slots: impl Iterator<Item = &'static Slot>) {
        self.supply.lock().spare.extend(slots);
    }

    pub fn all_slots(&self) -> impl Iterator<Item = &'static Slot> + use<> {
        self.supply.lock().batches.clone().into_iter().flatten()
    }

    /// Keeps other threads out of the index for as long as the result lives.
    pub fn lock_all(&'static self) -> impl Sized + 'static {
        self.lock_each(u64::MAX).collect::<Vec<_>>()
    }

    /// Locks the shards of a set, lazily and in ascending order.
    #[inline]
    fn lock_each(&self, mut shards: u64) -> impl Iterator<Item = MutexGuard<'_, Shard>> {
        std::iter::from_fn(move || {
            let shard = self.shards.get(shards.trailing_zeros() as usize)?;
            shards &= shards - 1;
            Some(shard.0.lock())
        })
    }
}

#[inline]
fn extends(span: HostSpan, base: HostAddress) -> bool {
    !(span.start..span.end).contains(&base)
}

/// One bit for each shard that a range, which is not empty, is listed in.
#[inline]
fn shards_of(span: HostSpan) -> u64 {
    let (first, last) = (span.start.0 >> GRANULE_BITS, (span.end.0 - 1) >> GRANULE_BITS);
    if last - first >= 2 * SHARDS {
        return u64::MAX;
    }
    (first..last + 1).fold(0, |shards, granule| shards | 1 << scatter(granule, SHARDS))
}
