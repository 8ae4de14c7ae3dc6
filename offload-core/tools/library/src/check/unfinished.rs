//! Finds the host's use of data that a `nowait` construct may still be copying.
//!
//! Under the checker the construct has long finished, so timing plays no part. It has an id from the
//! hooks, which follow the program's tasks. The host bytes that it copied are watched until the hooks
//! say that the program has waited for it. Meanwhile only a task that depends on it may use them.

use std::collections::BTreeMap;
use std::sync::Arc;

use offload_formats::findings::{Kind, Limit, Record, Site};
use offload_formats::host::{HostAccess, Reason};
use plugin_abi::Address;
use rangemap::{RangeMap, RangeSet};

use super::budget::{Account, HOST_STEP};
use super::buffer::{BufferKey, Role};
use super::construct::{Construct, this_thread};
use super::contents::{Bytes, MOST_RUNS};
use super::log::FindingBuilder;
use super::preloaded::{hooks, watcher};
use super::{Checker, heap, host, originals, with};

const REASONS: [Reason; 2] = [Reason::CopyingBack, Reason::CopyingIn];

#[derive(Default)]
pub struct Unfinished {
    /// For each of [`REASONS`], the last copy of each host byte, by its place in `copies`.
    bytes: [RangeMap<Address, (u64, usize)>; 2],
    /// By the ids of their constructs.
    copies: BTreeMap<u64, Vec<Copy>>,
    has_told_of_limit: bool,
}

/// What one construct copies of one buffer, in one direction.
pub struct Copy {
    key: BufferKey,
    is_back: bool,
    host: RangeSet<Address>,
    /// These are known at the construct's end. The buffer may be gone when they are needed.
    device: usize,
    name: Option<String>,
    site: Arc<Site>,
}

fn next_unordered(from: u64) -> Option<u64> {
    Some((hooks()?.next_unordered)(from)).filter(|&id| id != 0)
}

pub extern "C" fn on_finished(first: u64, end: u64) {
    with(|checker| {
        let ids: Vec<_> = checker.unfinished.copies.range(first..end).map(|(&id, _)| id).collect();
        ids.into_iter().for_each(|id| checker.forget_unfinished(id));
    });
}

impl Checker {
    /// Called at the start of a `nowait` construct. Returns its id, or zero.
    pub(super) fn begin_deferred(&mut self) -> u64 {
        let id = hooks().and_then(|hooks| (hooks.begin_deferred)().into_option());
        if id.is_none() && !std::mem::replace(&mut self.unfinished.has_told_of_limit, true) {
            self.log.write(&Record::Limit(Limit::TasksNotFollowed));
        }
        id.unwrap_or_default()
    }

    /// Notes a copy between a buffer and these bytes of its original.
    pub(super) fn note_copy(&mut self, key: BufferKey, host: Bytes, is_back: bool) {
        let Some(construct) = self.constructs.get_mut(&this_thread()).filter(|it| it.id != 0)
        else {
            return;
        };
        match construct.copies.last_mut().filter(|last| (last.key, last.is_back) == (key, is_back))
        {
            Some(last) if last.host.len() >= MOST_RUNS => {}
            Some(last) => last.host.insert(host),
            None => {
                let (host, site) = (RangeSet::from([host]), construct.site.clone());
                construct.copies.push(Copy { key, is_back, host, device: 0, name: None, site });
            }
        }
    }

    /// Starts to watch what a construct that has just ended has copied.
    pub(super) fn leave_unfinished(&mut self, mut construct: Construct) {
        construct.copies.retain_mut(|copy| {
            let Some(buffer) = self.buffers.get(&copy.key) else { return false };
            (copy.device, copy.name, copy.site) =
                (buffer.device, buffer.name.clone(), construct.site.clone());
            // flang maps an array that is only `private`, and the program cannot be blamed for that.
            let is_needless = buffer.map_type.implicit && buffer.last_kernel.is_none();
            buffer.role != Role::Temporary && !is_needless
        });
        for (place, copy) in construct.copies.iter().enumerate() {
            let direction = usize::from(!copy.is_back);
            for bytes in copy.host.iter() {
                self.unfinished.bytes[direction].insert(bytes.clone(), (construct.id, place));
                heap::lock_mappings().insert((bytes.start, 0));
                originals::watch(REASONS[direction], bytes.clone(), &self.budget);
            }
        }
        if !construct.copies.is_empty() {
            self.unfinished.copies.insert(construct.id, construct.copies);
        }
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
            let is_race = access.is_exact && next_unordered(id) == Some(id);
            // Data that is copied both ways is one mistake.
            if is_race && !reported.contains(&(id, copy.key)) {
                reported.push((id, copy.key));
                self.log.report(race(copy, access, who));
            }
            self.budget.spend(account, HOST_STEP);
            if is_race || !self.budget.allows(account) {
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
