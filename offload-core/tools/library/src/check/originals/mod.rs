//! Follows what the host does with the originals of mapped data.
//!
//! The watcher (`offload_formats::host`) can stop the host at any access to chosen bytes. That is
//! slow, so each byte is *watched* only until the host shows that it is using it:
//!
//! 1. Before a kernel uses a buffer, the checker looks at the bytes that are not watched (`newer`).
//!    That shows what the host has changed, and so whether the launch should be examined.
//! 2. After the kernel, those bytes are watched. Data that the host leaves alone costs nothing more.
//! 3. If the host reads a watched byte that is newer on the device, that is a finding.
//! 4. Otherwise the bytes are *released*, until step 1 comes again. So are those that are copied back.
//!
//! A small buffer is compared after each kernel instead, and watched only once it has changed, as its
//! page is likely to hold other data that is in use. When the budget runs out, more bytes are released
//! than were used, and they stay so for longer. Either can hide a mistake, but cannot invent one.
//!
//! Even then, the *essentials* are watched after each kernel: the bytes that the program fetched after
//! the kernel before, and the start of a small buffer. While the program goes on fetching those before
//! it reads them, that costs no step. The first time that it forgets, the read is caught.

mod uses;

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::mem::take;

use offload_formats::findings::{Limit, Site};
use offload_formats::host::Reason;
use plugin_abi::Address;
use plugin_abi::strict::{Extent, PAGE};
use rangemap::RangeSet;
use rustc_hash::FxBuildHasher;

pub use self::uses::on_access;
use super::Checker;
use super::budget::{self, Account, Budget, HOST_STEP};
use super::buffer::{Buffer, BufferKey, Role};
use super::contents::{Bytes, overlap};
use super::preloaded::watcher;

const SMALL: usize = 2 * PAGE;
/// This many runs of watched bytes are cheap to keep, and are what a few halos leave of an array.
const FEW_RUNS: usize = 16;
/// A lapse shows that a page's other data has taken about this many steps.
const STEPS_OF_LAPSE: i64 = 4096;
/// The price of a lapse where only essentials are watched. The watcher's own limit bounds the true cost.
const STEPS_OF_LATE_LAPSE: i64 = 128;
/// How often the neighbours of essentials may be used before the next fetch, as by the runtime's own heap.
const STEPS_BEFORE_FETCH: usize = 64;

/// The buffers that have originals, by device and host address. Those of one device do not overlap.
pub type Originals = BTreeMap<(usize, Address), BufferKey>;

/// All ranges are of device addresses.
#[derive(Default)]
pub struct Watch {
    watched: RangeSet<Address>,
    /// What is to be watched when the running kernel has ended.
    next: Vec<Bytes>,
    /// Step 1 has been left out for that kernel.
    is_skipped: bool,
    /// What has been copied back since the last kernel, so that both sides are known without a look.
    fetched: RangeSet<Address>,
    /// The host may have written these before they were watched again, and no look has followed.
    unseen: RangeSet<Address>,
    /// A hash of the copies since the last kernel.
    pub copies: u64,
    /// The number of unexamined launches when the host's unseen writes could have begun. While that is
    /// the same, no kernel has used the buffer after them.
    released_at: Option<u64>,
    /// How much is released beyond an access next time, which doubles while the host goes on.
    reach: usize,
    /// Where the host has read stale data since the last kernel.
    reported: Vec<Site>,
    /// The first thread to write watched bytes since then.
    writer: Option<libc::pthread_t>,
    /// It cannot be compared after each change, so it is watched even if it is small.
    pub expects_changes: bool,
    /// Changes whenever the host is found to have changed the data.
    pub host_version: u64,
}

impl Buffer {
    fn account(&self) -> Account {
        Account::Original(self.host.unwrap_or_default())
    }

    /// The host addresses of some of its bytes.
    pub fn on_host(&self, bytes: &Bytes) -> Bytes {
        let start = self.host.unwrap_or_default() + (bytes.start - self.span.start);
        start..start + bytes.len()
    }

    /// The bytes whose originals are among these.
    pub fn on_device(&self, host: &Bytes) -> Bytes {
        let whole = self.on_host(&self.bytes());
        let part = overlap(host, &whole);
        let start = self.span.start + (part.start - whole.start);
        start..start + part.len()
    }

    /// Watches the essentials among the bytes that the budget has left out.
    fn watch_essentials(
        &mut self,
        left_out: &RangeSet<Address>,
        fetched: &RangeSet<Address>,
        is_skipped: bool,
        budget: &mut Budget,
    ) {
        for run in left_out.iter().filter(|_| !is_skipped && self.span.size <= PAGE) {
            let size = watch_start(Reason::Newer, &self.on_host(run), budget).len();
            self.watch.watched.extend((size > 0).then_some(run.start..run.start + size));
        }
        for run in left_out.intersection(fetched) {
            if !budget.allows(Account::Essentials) || self.watch.watched.overlaps(&run) {
                continue;
            }
            // A page that is busy even before the next fetch runs further into debt.
            let host = quiet_part(&self.on_host(&run), |page| budget.share_left(page) > -200);
            if watch(Reason::Newer, &host) {
                let steps = watcher().map_or(0, |it| (it.allow_steps)(0, STEPS_BEFORE_FETCH));
                budget.spend(Account::Essentials, (1 + steps as i64) * HOST_STEP / 2);
                let bytes = self.on_device(&host);
                self.watch.unseen.extend(is_skipped.then(|| bytes.clone()));
                self.watch.watched.insert(bytes);
            }
        }
    }

    /// Notes a copy of these bytes between it and its original.
    pub fn note_copied(&mut self, bytes: &Bytes, is_back: bool) {
        let place = (bytes.start - self.span.start, bytes.len(), is_back);
        self.watch.copies = FxBuildHasher.hash_one((self.watch.copies, place));
        self.watch.unseen.remove(bytes.clone());
        if is_back && self.watch.fetched.len() < FEW_RUNS {
            self.watch.fetched.insert(bytes.clone());
        }
    }
}

/// Host bytes without the page at either end, if that is busy.
pub fn quiet_part(bytes: &Bytes, is_quiet: impl Fn(Account) -> bool) -> Bytes {
    let pages = Extent::from(bytes.clone()).pages();
    let busy = |page| if is_quiet(Account::Page(page)) { 0 } else { PAGE };
    overlap(bytes, &(pages.start + busy(pages.start)..pages.end - busy(pages.end - PAGE)))
}

/// Returns whether the host bytes are now watched.
pub fn watch(reason: Reason, bytes: &Bytes) -> bool {
    !bytes.is_empty() && watcher().is_some_and(|it| (it.watch)(reason, bytes.clone().into()))
}

/// Watches the start of a few host bytes on a busy page, and returns that.
pub fn watch_start(reason: Reason, bytes: &Bytes, budget: &mut Budget) -> Bytes {
    let watcher = watcher().filter(|_| bytes.len() <= PAGE && budget.allows(Account::Essentials));
    let size = watcher.map_or(0, |watcher| {
        budget.spend(Account::Essentials, (1 + (watcher.threads)() as i64) * HOST_STEP);
        (watcher.watch_start)(reason, bytes.clone().into())
    });
    bytes.start..bytes.start + size
}

impl Checker {
    /// The buffers whose originals have any of these bytes.
    fn buffers_at(&self, host: &Bytes) -> Vec<BufferKey> {
        let (mut keys, mut next) = (Vec::new(), self.originals.keys().next());
        while let Some(&(device, _)) = next {
            let before_end = self.originals.range((device, 0)..(device, host.end)).rev();
            let reaches = |key: &BufferKey| {
                self.buffers.get(key).is_some_and(|it| !it.on_device(host).is_empty())
            };
            keys.extend(before_end.map(|(_, &key)| key).take_while(reaches));
            next = self.originals.range((device + 1, 0)..).next().map(|(key, _)| key);
        }
        keys
    }

    pub(super) fn add_original(&mut self, key: BufferKey) {
        if let Some(buffer) = self.buffers.get_mut(&key) {
            let (released_at, expects_changes) =
                (Some(self.unexamined_launches), buffer.role == Role::Variable);
            buffer.watch = Watch { released_at, expects_changes, ..Watch::default() };
            self.originals.extend(buffer.host.map(|host| ((buffer.device, host), key)));
        }
    }

    pub(super) fn remove_original(&mut self, key: BufferKey) {
        self.collect_lapses();
        let Some(buffer) = self.buffers.get(&key) else { return };
        let (place, host) =
            ((buffer.device, buffer.host.unwrap_or_default()), buffer.on_host(&buffer.bytes()));
        if !buffer.watch.watched.is_empty() {
            self.release(&host);
        }
        self.originals.remove(&place);
    }

    /// Step 1. Unless `is_needed`, it depends on the budget.
    pub(super) fn look_at(&mut self, key: BufferKey, is_needed: bool) {
        self.collect_lapses();
        let Some(buffer) = self.buffers.get_mut(&key) else { return };
        if buffer.freed_at.is_some()
            || buffer.original(buffer.span.start).is_none()
            || !buffer.watch.next.is_empty()
        {
            return;
        }
        let released: Vec<_> = buffer.watch.watched.gaps(&buffer.bytes()).collect();
        let mut unknown = buffer.watch.unseen.clone();
        unknown.extend(released.iter().cloned());
        let size: usize = unknown.iter().map(|run| run.len()).sum();
        let is_variable = buffer.role == Role::Variable;
        let is_cheap = size <= SMALL && unknown.len() <= 2 && !is_variable;
        if !is_cheap && size > 0 {
            let has_changed =
                || size <= SMALL && unknown.iter().any(|run| buffer.has_host_changed(run));
            if !(is_needed || self.budget.allows(buffer.account()) || has_changed()) {
                (buffer.watch.released_at, buffer.watch.is_skipped) = (None, true);
                return;
            }
            // A variable lies in the kernels' process, which must be asked for it.
            let each = if is_variable { 4 * HOST_STEP } else { HOST_STEP / 2 };
            let cost = unknown.len() as i64 * each + 2 * budget::comparison(size);
            self.budget.spend(buffer.account(), cost);
        }
        let is_host_last = buffer.watch.released_at == Some(self.unexamined_launches)
            && buffer.watch.unseen.is_empty();
        (buffer.watch.unseen, buffer.watch.is_skipped) = Default::default();
        for run in unknown.iter() {
            if buffer.look(run, is_host_last) {
                self.host_changes += 1;
                buffer.watch.host_version = self.host_changes;
            }
        }
        (buffer.watch.next, buffer.watch.reach, buffer.watch.writer) = (released, 0, None);
        buffer.watch.reported.clear();
        buffer.watch.released_at = Some(self.unexamined_launches);
    }

    /// Step 2, for a buffer that the kernel may have changed.
    pub(super) fn watch_after_kernel(&mut self, key: BufferKey) {
        let Some(buffer) = self.buffers.get_mut(&key) else { return };
        if !buffer.watch.next.is_empty() {
            buffer.watch.released_at = Some(self.unexamined_launches);
        }
        let (next, fetched) = (take(&mut buffer.watch.next), take(&mut buffer.watch.fetched));
        let is_skipped = take(&mut buffer.watch.is_skipped);
        buffer.watch.copies = 0;
        if watcher().is_none() {
            return;
        }
        let mut left_out = RangeSet::new();
        left_out.extend(buffer.watch.watched.gaps(&buffer.bytes()).filter(|_| is_skipped));
        for run in next {
            if buffer.span.size > SMALL
                || buffer.watch.expects_changes
                || buffer.newer_on_device(&run).next().is_some()
            {
                let quiet = quiet_part(&buffer.on_host(&run), |page| self.budget.allows(page));
                left_out.insert(run);
                if !quiet.is_empty() {
                    left_out.remove(buffer.on_device(&quiet));
                }
                if watch(Reason::Newer, &quiet) {
                    buffer.watch.watched.insert(buffer.on_device(&quiet));
                }
            }
        }
        if left_out.is_empty() {
            return;
        }
        buffer.watch_essentials(&left_out, &fetched, is_skipped, &mut self.budget);
        if left_out.iter().any(|run| buffer.watch.watched.gaps(run).next().is_some()) {
            self.log.note_limit(Limit::HostPartlyWatched);
        }
    }

    /// Step 4.
    pub(super) fn release(&mut self, host: &Bytes) {
        if self.note_released(host) {
            watcher().inspect(|watcher| (watcher.unwatch)(Reason::Newer, host.clone().into()));
        }
    }

    /// Releases bytes that are being copied back, as the host is about to use them. The many short rows
    /// of a strided copy are released together once the budget has run out.
    pub(super) fn release_copied(&mut self, key: BufferKey, host: &Bytes) {
        let Some(buffer) = self.buffers.get(&key).filter(|it| !it.watch.watched.is_empty()) else {
            // Another device's copy may be watched, and the host has chosen this one.
            return self.release(host);
        };
        let is_exact =
            buffer.watch.watched.len() <= FEW_RUNS || self.budget.allows(buffer.account());
        self.budget.spend(buffer.account(), HOST_STEP / 4);
        self.release(&if is_exact { host.clone() } else { buffer.on_host(&buffer.bytes()) });
        if !is_exact {
            self.log.note_limit(Limit::HostPartlyWatched);
        }
    }

    /// Spares a construct's copy a fault on each page.
    pub(super) fn lend(&self, host: &Bytes, for_writing: bool) {
        watcher()
            .filter(|_| host.len() > SMALL)
            .inspect(|it| (it.lend)(host.clone().into(), for_writing));
    }

    /// Returns whether any of these host bytes was watched.
    fn note_released(&mut self, host: &Bytes) -> bool {
        let mut was_watched = false;
        for key in self.buffers_at(host) {
            let Some(buffer) = self.buffers.get_mut(&key) else { continue };
            let (bytes, whole) = (buffer.on_device(host), buffer.bytes());
            let watch = &mut buffer.watch;
            if watch.watched.gaps(&whole).next().is_none() {
                watch.released_at = Some(self.unexamined_launches);
            }
            was_watched |= watch.watched.overlaps(&bytes);
            watch.watched.remove(bytes);
        }
        was_watched
    }

    fn collect_lapses(&mut self) {
        let Some(watcher) = watcher() else { return };
        loop {
            let lapsed = (watcher.next_lapse)();
            if lapsed.range().is_empty() {
                break;
            }
            if self.note_released(&lapsed.range()) || self.unfinished.copies.uses(&lapsed.range()) {
                self.log.note_limit(Limit::HostPartlyWatched);
            }
            let page = Account::Page(lapsed.pages().start);
            let steps = if self.budget.allows(page) { STEPS_OF_LAPSE } else { STEPS_OF_LATE_LAPSE };
            self.budget.spend(page, steps * HOST_STEP);
        }
    }
}
