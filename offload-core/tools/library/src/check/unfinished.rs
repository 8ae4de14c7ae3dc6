//! Finds the host's use of data that a `nowait` construct may still be copying.
//!
//! Under the checker the construct has long finished, so timing plays no part. It has an id from the
//! hooks, which follow the program's tasks. The host bytes that it copied are watched until the hooks
//! say that the program has waited for it. Meanwhile only a task that depends on it may use them.
//! What its kernel did is kept for as long, and `unordered` compares both with later constructs.

use std::collections::BTreeMap;
use std::sync::Arc;

use offload_formats::findings::{Kind, Limit, Site};
use offload_formats::host::{HostAccess, Reason};
use offload_formats::observer::MapType;
use plugin_abi::Address;
use rangemap::{RangeMap, RangeSet};

use super::budget::{Account, HOST_STEP};
use super::buffer::{BufferKey, Role};
use super::construct::{Construct, this_thread};
use super::contents::{Bytes, MOST_RUNS, overlap};
use super::footprints::Footprint;
use super::log::FindingBuilder;
use super::preloaded::{hooks, watcher};
use super::{Checker, heap, host, is_busy, originals, with};

const REASONS: [Reason; 2] = [Reason::CopyingBack, Reason::CopyingIn];

/// How many unfinished launches are kept for one buffer.
const MOST_LAUNCHES: usize = 64;

#[derive(Default)]
pub struct Unfinished {
    /// For each of [`REASONS`], the last copy of each host byte, by its place in `copies`.
    bytes: [RangeMap<Address, (u64, usize)>; 2],
    /// By the ids of their constructs.
    copies: BTreeMap<u64, Vec<Copy>>,
    /// By the buffer that they have used, the latest last.
    launches: BTreeMap<BufferKey, Vec<Launch>>,
}

/// What one construct copies of one buffer, in one direction.
#[derive(Clone, Default)]
pub struct Copy {
    pub key: BufferKey,
    pub is_back: bool,
    pub host: RangeSet<Address>,
    /// Some of the bytes have changed since they were last copied.
    pub has_news: bool,
    /// It is made because the mapping begins or ends.
    pub is_of_mapping: bool,
    /// These are known at the construct's end. The buffer may be gone when they are needed.
    pub is_both_ways: bool,
    pub device: usize,
    pub name: Option<String>,
    pub site: Arc<Site>,
}

/// One kernel's use of one buffer.
pub struct Launch {
    pub id: u64,
    pub kernel: String,
    pub site: Arc<Site>,
    pub footprint: Arc<Footprint>,
    /// The footprint is that of an earlier launch.
    pub is_inferred: bool,
    /// Set if its construct maps the data too.
    pub map_type: Option<MapType>,
}

fn next_unordered(from: u64) -> Option<u64> {
    Some((hooks()?.next_unordered)(from)).filter(|&id| id != 0)
}

/// Whether that construct is unfinished, and the calling task does not depend on it.
fn is_unordered(id: u64) -> bool {
    next_unordered(id) == Some(id)
}

pub extern "C" fn on_finished(first: u64, end: u64) {
    // A signal handler may exit while its thread is in the checker.
    if is_busy() {
        return;
    }
    with(|checker| {
        let ids: Vec<_> = checker.unfinished.copies.range(first..end).map(|(&id, _)| id).collect();
        ids.into_iter().for_each(|id| checker.forget_unfinished(id));
        checker.unfinished.launches.retain(|_, launches| {
            launches.retain(|launch| !(first..end).contains(&launch.id));
            !launches.is_empty()
        });
    });
}

impl Unfinished {
    /// Whether the calling task can race with anything that is kept here.
    pub fn has_unordered(&self) -> bool {
        !(self.copies.is_empty() && self.launches.is_empty()) && next_unordered(1).is_some()
    }

    pub fn uses(&self, host: &Bytes) -> bool {
        self.bytes.iter().any(|bytes| bytes.overlaps(host))
    }

    /// The unordered copies of these host bytes, each with its part of them.
    pub fn unordered_copies(&self, host: &Bytes) -> Vec<(Bytes, &Copy)> {
        let runs = self.bytes.iter().flat_map(|bytes| bytes.overlapping(host));
        let copy = |(run, &(id, place)): (&Bytes, &(u64, usize))| {
            Some((overlap(run, host), self.copies.get(&id)?.get(place)?))
        };
        runs.filter(|(_, copy)| is_unordered(copy.0)).filter_map(copy).collect()
    }

    pub fn unordered_kernels(&self, key: BufferKey) -> impl Iterator<Item = &Launch> {
        self.launches.get(&key).into_iter().flatten().rev().filter(|it| is_unordered(it.id))
    }

    /// Called when a buffer's address is used again.
    pub fn forget_buffer(&mut self, key: BufferKey) {
        self.launches.remove(&key);
    }

    pub fn add_kernel(
        &mut self,
        construct: &Construct,
        footprint: Arc<Footprint>,
        is_inferred: bool,
    ) {
        let launches = self.launches.entry(footprint.key).or_default();
        // Whatever races with a launch that this one follows, races with this one too.
        launches.retain(|it| it.kernel != construct.kernel || is_unordered(it.id));
        launches.drain(..launches.len().saturating_sub(MOST_LAUNCHES - 1));
        launches.push(Launch {
            id: construct.id,
            kernel: construct.kernel.clone(),
            site: construct.site.clone(),
            map_type: construct.section_of(footprint.key).map(|item| item.map_type),
            footprint,
            is_inferred,
        });
    }
}

impl Checker {
    /// Called at the start of a `nowait` construct. Returns its id, or zero.
    pub(super) fn begin_deferred(&mut self) -> u64 {
        let id = hooks().and_then(|hooks| (hooks.begin_deferred)().into_option());
        if id.is_none() {
            self.log.note_limit(Limit::TasksNotFollowed);
        }
        id.unwrap_or_default()
    }

    /// Notes a copy that is about to be made between these bytes of a buffer and their original.
    pub(super) fn note_copy(&mut self, key: BufferKey, bytes: &Bytes, is_back: bool) {
        let Some(buffer) = self.buffers.get_mut(&key) else { return };
        buffer.note_copied(bytes, is_back);
        let construct = self.constructs.get_mut(&this_thread());
        let Some(construct) = construct.filter(|it| it.id != 0 || it.follows_unordered) else {
            return;
        };
        if construct.copies.last().is_none_or(|last| (last.key, last.is_back) != (key, is_back)) {
            let is_of_mapping = buffer.is_being_unmapped || construct.created.contains(&key);
            construct.copies.push(Copy { key, is_back, is_of_mapping, ..Copy::default() });
        }
        if let Some(copy) = construct.copies.last_mut().filter(|it| it.host.len() < MOST_RUNS) {
            copy.host.insert(buffer.on_host(bytes));
            copy.has_news = copy.has_news || buffer.has_news(bytes, is_back);
        }
    }

    /// Judges what a construct that has just ended has copied. With `nowait`, that is then watched.
    pub(super) fn end_copies(&mut self, mut construct: Construct) {
        construct.copies.retain_mut(|copy| {
            let Some(buffer) = self.buffers.get(&copy.key) else { return false };
            (copy.device, copy.name, copy.site) =
                (buffer.device, buffer.name.clone(), construct.site.clone());
            copy.is_both_ways = copy.is_of_mapping && buffer.map_type.to && buffer.map_type.from;
            // flang maps an array that is only `private`, and the program cannot be blamed for that.
            let is_needless = buffer.map_type.implicit && buffer.last_kernel.is_none();
            buffer.role != Role::Temporary && !is_needless
        });
        if construct.follows_unordered {
            self.check_unordered(&construct);
        }
        if construct.id != 0 {
            construct.copies.into_iter().for_each(|copy| self.watch_copy(construct.id, copy));
        }
    }

    /// Watches the host's side of a copy, until the program has waited for that construct.
    pub(super) fn watch_copy(&mut self, id: u64, copy: Copy) {
        let (copies, direction) =
            (self.unfinished.copies.entry(id).or_default(), usize::from(!copy.is_back));
        for bytes in copy.host.iter() {
            self.unfinished.bytes[direction].insert(bytes.clone(), (id, copies.len()));
            heap::lock_mappings().insert((bytes.start, 0));
            let mut part = originals::quiet_part(bytes, |page| self.budget.allows(page));
            if part.is_empty() {
                part = originals::watch_start(REASONS[direction], bytes, &mut self.budget);
            } else {
                originals::watch(REASONS[direction], &part);
            }
            if part != *bytes {
                self.log.note_limit(Limit::HostPartlyWatched);
            }
        }
        copies.push(copy);
    }

    fn forget_unfinished(&mut self, id: u64) {
        for copy in self.unfinished.copies.remove(&id).unwrap_or_default() {
            self.stop_watching(id, &copy.host, copy.is_back);
        }
    }

    /// Stops watching those of the bytes that a later construct has not copied again.
    fn stop_watching(&mut self, id: u64, host: &RangeSet<Address>, is_back: bool) {
        let direction = usize::from(!is_back);
        let all = &mut self.unfinished.bytes[direction];
        let runs = host.iter().flat_map(|bytes| all.overlapping(bytes));
        let own: Vec<_> =
            runs.filter(|(_, copy)| copy.0 == id).map(|(run, _)| run.clone()).collect();
        for run in own {
            all.remove(run.clone());
            heap::lock_mappings().remove(&(run.start, 0));
            watcher().inspect(|watcher| (watcher.unwatch)(REASONS[direction], run.into()));
        }
    }

    pub(super) fn check_unfinished(&mut self, access: &HostAccess, who: &str) {
        let directions = &self.unfinished.bytes[..if access.writes { 2 } else { 1 }];
        let copies = directions.iter().flat_map(|bytes| bytes.overlapping(access.bytes.range()));
        let mut reported = Vec::new();
        for (id, place) in copies.map(|(_, &copy)| copy).collect::<Vec<_>>() {
            let Some(copy) = self.unfinished.copies.get(&id).map(|copies| &copies[place]) else {
                continue;
            };
            let account = Account::Original(copy.host.first().map_or(0, |bytes| bytes.start));
            let is_race = access.is_exact && is_unordered(id);
            // Data that is copied both ways is one mistake.
            if is_race && !reported.contains(&(id, copy.key)) {
                reported.push((id, copy.key));
                self.log.report(race(copy, access, who));
            }
            self.budget.spend(account, HOST_STEP);
            if is_race || !self.budget.allows(account) {
                if !is_race {
                    self.log.note_limit(Limit::HostPartlyWatched);
                }
                let same = self.unfinished.copies[&id].iter().filter(|other| other.key == copy.key);
                let same: Vec<_> = same.map(|other| (other.host.clone(), other.is_back)).collect();
                same.iter().for_each(|(host, is_back)| self.stop_watching(id, host, *is_back));
            }
        }
    }

    /// The id of this thread's construct, which is zero without `nowait`, and those of the earlier
    /// `nowait` constructs that the program's synchronisation does not order before it.
    pub(super) fn unordered_constructs(&self) -> (u64, Vec<u64>) {
        let own = self.constructs.get(&this_thread()).map_or(0, |construct| construct.id);
        (own, std::iter::successors(next_unordered(1), |&id| next_unordered(id + 1)).collect())
    }
}

fn race(copy: &Copy, access: &HostAccess, who: &str) -> FindingBuilder {
    let (verb, label) =
        if access.writes { ("writes", "written here") } else { ("reads", "read here") };
    let data = copy.name.as_ref().map_or("data".into(), |name| format!("`{name}`"));
    let direction = if copy.is_back { "back" } else { "to the device" };
    let message = format!(
        "{who} {verb} {data} while a `nowait` construct may still be copying it {direction}"
    );
    let site = host::access_site(access.code);
    let mut finding = FindingBuilder::new(Kind::NowaitRace, copy.device, message)
        .access(&site, label)
        .other_access(&copy.site, "copied by this construct")
        .note(
            "nothing makes the host wait for the construct first, so the result depends on timing",
        )
        .help("add `taskwait` before the access, or remove `nowait`");
    (finding.0.variable, finding.0.frames) = (copy.name.clone(), site.frames);
    finding
}
