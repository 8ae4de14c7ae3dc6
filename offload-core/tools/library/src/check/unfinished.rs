//! Finds the host's use of data that a `nowait` construct may still be copying.
//!
//! Under the checker the construct has long finished, so timing plays no part. It has an id from the
//! hooks, which follow the program's tasks. The host bytes that it copied are watched until the hooks
//! say that the program has waited for it. Meanwhile only a task that depends on it may use them.
//! An `_async` routine's copy is treated in the same way.
//!
//! What a construct's kernel did is kept for as long, and `unordered` compares both with later constructs.

use std::collections::BTreeMap;
use std::sync::Arc;

use offload_formats::findings::{Kind, Limit, Site};
use offload_formats::host::HostAccess;
use plugin_abi::Address;

use super::budget::{Account, HOST_STEP};
use super::buffer::{BufferKey, Role};
use super::construct::{Construct, Section, this_thread};
use super::contents::{Bytes, MOST_RUNS};
use super::footprints::Footprint;
use super::log::FindingBuilder;
use super::pending::{Copy, Pending, reason};
use super::preloaded::hooks;
use super::{Checker, host, is_busy, originals, with};

/// How many unfinished launches are kept for one buffer.
const MOST_LAUNCHES: usize = 64;

#[derive(Default)]
pub struct Unfinished {
    pub copies: Pending,
    /// By the buffer that they have used, the latest last.
    launches: BTreeMap<BufferKey, Vec<Launch>>,
}

/// One kernel's use of one buffer.
pub struct Launch {
    pub id: u64,
    pub kernel: Arc<str>,
    pub site: Arc<Site>,
    pub footprint: Arc<Footprint>,
    /// The footprint is that of an earlier launch.
    pub is_inferred: bool,
    /// Set if its construct maps the data too.
    pub section: Option<Section>,
}

fn next_unordered(from: u64) -> Option<u64> {
    Some((hooks()?.next_unordered)(from)).filter(|&id| id != 0)
}

/// Whether that construct is unfinished, and the calling task does not depend on it.
pub fn is_unordered(id: u64) -> bool {
    next_unordered(id) == Some(id)
}

pub extern "C" fn on_finished(first: u64, end: u64) {
    // A signal handler may exit while its thread is in the checker.
    if is_busy() {
        return;
    }
    with(|checker| {
        checker.unfinished.copies.finish(first..end);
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

    /// Those whose footprint is certain come first, and the latest first.
    pub fn unordered_kernels(&self, key: BufferKey) -> impl Iterator<Item = &Launch> {
        let all = || self.launches.get(&key).into_iter().flatten().rev();
        let sorted = all().filter(|it| !it.is_inferred).chain(all().filter(|it| it.is_inferred));
        sorted.filter(|it| is_unordered(it.id))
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
        // Whatever races with a launch that this one follows and repeats, races with this one too.
        launches.retain(|it| {
            (&it.kernel, it.is_inferred) != (&construct.kernel, is_inferred)
                || is_unordered(it.id)
                || !footprint.includes(&it.footprint)
        });
        launches.drain(..launches.len().saturating_sub(MOST_LAUNCHES - 1));
        launches.push(Launch {
            id: construct.id,
            kernel: construct.kernel.clone(),
            site: construct.site.clone(),
            section: construct.section_of(footprint.key),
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

    /// Notes a routine's copy that is about to be made between these bytes of a buffer and the host.
    pub(super) fn note_routine_copy(
        &mut self,
        key: BufferKey,
        bytes: &Bytes,
        host: Address,
        is_back: bool,
    ) {
        let is_deferred = hooks().is_some_and(|hooks| (hooks.is_in_target_task)());
        let Some(buffer) = self.buffers.get(&key).filter(|_| is_deferred) else { return };
        let is_of_original = buffer.original(bytes.start) == Some(host);
        let copy = self.routine_copies.entry(this_thread()).or_insert_with(|| Copy {
            key: if is_of_original { key } else { BufferKey::default() },
            is_back,
            is_of_routine: true,
            device: buffer.device,
            name: buffer.name.clone().filter(|_| is_of_original),
            site: host::call_site().into(),
            ..Copy::default()
        });
        if copy.host.len() < MOST_RUNS {
            copy.host.insert(host..host + bytes.len());
            copy.has_news = copy.has_news || !is_of_original || buffer.has_news(bytes, is_back);
        }
    }

    /// Called at the end of each copy.
    pub(super) fn end_routine_copy(&mut self) {
        if let Some(copy) = self.routine_copies.remove(&this_thread())
            && let id @ 1.. = self.begin_deferred()
        {
            self.watch_copy(id, copy);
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
        for copy in construct.copies {
            match construct.id {
                0 => self.unfinished.copies.overtake(&copy),
                // flang fills a descriptor in again for each construct, whatever the program does.
                _ if self.buffers[&copy.key].is_descriptor => {}
                id => self.watch_copy(id, copy),
            }
        }
    }

    /// Watches the host's side of a copy, until the program has waited for that construct.
    pub(super) fn watch_copy(&mut self, id: u64, copy: Copy) {
        for bytes in copy.host.iter() {
            let mut part = originals::quiet_part(bytes, |page| self.budget.allows(page));
            if part.is_empty() {
                part = originals::watch_start(reason(copy.is_back), bytes, &mut self.budget);
            } else {
                originals::watch(reason(copy.is_back), &part);
            }
            if part != *bytes {
                self.log.note_limit(Limit::HostPartlyWatched);
            }
        }
        self.unfinished.copies.add(id, copy);
    }

    pub(super) fn check_unfinished(&mut self, access: &HostAccess, who: &str) {
        let (mut paid, mut reported, mut given_up) = (Vec::new(), Vec::new(), Vec::new());
        for part in self.unfinished.copies.parts(&access.bytes.range()) {
            let copy = part.copy;
            if !access.writes && !copy.is_back {
                continue;
            }
            let account = Account::Original(copy.host.first().map_or(0, |bytes| bytes.start));
            if !paid.contains(&account) {
                paid.push(account);
                self.budget.spend(account, HOST_STEP);
            }
            if access.is_exact && part.is_unordered {
                // Data that is copied both ways, or by several constructs, is one mistake.
                if !reported.contains(&account) {
                    reported.push(account);
                    self.log.report(race(copy, access, who));
                }
            } else if self.budget.allows(account) {
                continue;
            } else {
                self.log.note_limit(Limit::HostPartlyWatched);
            }
            given_up.push((part.id, copy.key));
        }
        given_up.dedup();
        given_up.into_iter().for_each(|(id, key)| self.unfinished.copies.give_up(id, key));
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
    let (maker, makers_label) = copy.maker();
    let message = format!("{who} {verb} {data} while {maker} may still be copying it {direction}");
    let help = match copy.is_of_routine {
        true => "add `taskwait` before the access",
        false => "add `taskwait` before the access, or remove `nowait`",
    };
    let site = host::access_site(access.code);
    let mut finding = FindingBuilder::new(Kind::NowaitRace, copy.device, message)
        .access(&site, label)
        .other_access(&copy.site, makers_label)
        .note("nothing makes the host wait for that copy first, so the result depends on timing")
        .help(help);
    (finding.0.variable, finding.0.frames) = (copy.name.clone(), site.frames);
    finding
}
