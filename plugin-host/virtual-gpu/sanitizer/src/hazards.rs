//! Describes accesses and regions to the checker, and keeps a loop from repeating itself.

use plugin_abi::Address;
use plugin_abi::strict::{Access, Action};
use plugin_abi::threads::{Guard, Hazard, Object, Storage, ThreadAccess};
use rustc_hash::{FxHashMap, FxHashSet};
use virtual_gpu_engine::MAX_THREADS_PER_BLOCK;

use crate::Sanitizer;
use crate::access::site_at;
use crate::interface::Site;
use crate::interface::flag::{ATOMIC, MOVED, UPDATES, WRITES};
use crate::order::Time;
use crate::regions::Bytes;
use crate::shadow::Stamp;

/// An instruction that copies structs with unwritten padding is asked about only so often.
const MOST_HARMLESS: u32 = 256;

/// What is reported once in a launch. Each `usize` is a region's identity.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Topic {
    /// By site.
    Read(u32, usize),
    Outside(u32, usize),
    /// By a source line that takes part, and whether the race is certain.
    Race(u32, usize, bool),
    Free(Address),
}

#[derive(Default)]
pub struct Reports {
    made: FxHashSet<Topic>,
    harmless: FxHashMap<Topic, u32>,
}

impl Reports {
    pub fn has(&self, topic: Topic) -> bool {
        self.made.contains(&topic)
    }

    /// Returns whether it is new.
    pub fn add(&mut self, topic: Topic) -> bool {
        self.made.insert(topic)
    }

    pub fn count_harmless(&mut self, topic: Topic) {
        let count = self.harmless.entry(topic).or_default();
        *count += 1;
        if *count == MOST_HARMLESS {
            self.made.insert(topic);
        }
    }
}

impl Sanitizer {
    pub fn access(&self, site: &Site, bytes: Bytes, action: Action, is_first: bool) -> Access {
        let (file, code) = (self.link.locate)(site.code).unwrap_or_default();
        Access { bytes: bytes.into(), action, is_first, file: file.into(), code }
    }

    /// An access of the running thread.
    pub fn own_access(&self, site: &Site, bytes: Bytes, action: Action) -> ThreadAccess {
        self.access_by(self.order.view.thread, self.order.now, site, bytes, action)
    }

    fn access_by(
        &self,
        thread: u32,
        time: Time,
        site: &Site,
        bytes: Bytes,
        action: Action,
    ) -> ThreadAccess {
        ThreadAccess {
            access: self.access(site, bytes, action, false),
            launch: self.order.launch_number(time),
            block: thread / MAX_THREADS_PER_BLOCK,
            thread: thread % MAX_THREADS_PER_BLOCK,
            is_atomic: site.has(ATOMIC),
            is_update: site.has(UPDATES),
            is_moved: site.has(MOVED),
        }
    }

    pub fn object(&self, number: u32) -> Object {
        let region = &self.memory.regions[number];
        let call = |code: Address| {
            let is_known = region.storage == Storage::Heap && code != 0;
            is_known.then(|| self.access(&site_at(code), region.bytes(), Action::Write, false))
        };
        Object {
            storage: region.storage,
            bytes: region.bytes().into(),
            name: region.name.as_deref().unwrap_or_default().into(),
            allocation: call(region.identity).into(),
            release: call(region.freed_by).into(),
        }
    }

    pub fn report_race(&mut self, site: &Site, bytes: Bytes, earlier: Stamp, guard: Guard) {
        let other = self.sites[earlier.site()];
        let is_certain =
            !site.has(MOVED) && !other.has(MOVED) && guard != Guard::CriticalAcrossTeams;
        let identity = self.memory.regions[site.region].identity;
        let topics =
            |is_certain| [site.line, other.line].map(|it| Topic::Race(it, identity, is_certain));
        // One missing clause makes each line that uses the variable race with each that writes it.
        let is_known = |is_certain| topics(is_certain).into_iter().any(|it| self.reports.has(it));
        if is_known(true) || !is_certain && is_known(false) {
            return;
        }
        self.reports.made.extend(topics(is_certain));
        let action = |site: &Site| if site.has(WRITES) { Action::Write } else { Action::Read };
        let (thread, time) = (earlier.thread, earlier.time());
        (self.link.report)(Hazard::Race {
            object: self.object(site.region),
            access: self.own_access(site, bytes.clone(), action(site)),
            earlier: self.access_by(thread, time, &other, bytes, action(&other)),
            guard,
        });
    }

    pub fn report_divergence(&self, explanation: &str, waiting: &mut dyn Iterator<Item = usize>) {
        let first_thread = self.order.view.thread / MAX_THREADS_PER_BLOCK * MAX_THREADS_PER_BLOCK;
        let barriers = waiting.map(|thread| (thread, self.team.barriers[thread]));
        let mut barriers = barriers.filter(|&(_, site)| site != 0);
        let one = barriers.next();
        let other = barriers.find(|&(_, site)| one.is_some_and(|one| one.1 != site));
        let [one, other] = [one, other].map(|found| {
            let describe = |(thread, site): (usize, u32)| {
                let (thread, site) = (first_thread + thread as u32, &self.sites[site as usize]);
                self.access_by(thread, self.order.now, site, 0..0, Action::Execute)
            };
            found.map(describe).into()
        });
        (self.link.report)(Hazard::Divergence { explanation: explanation.into(), one, other });
    }
}
