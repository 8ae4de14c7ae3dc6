//! Judges the host's accesses to watched originals, and releases what it is using.

use offload_formats::findings::{Kind, Limit, Site};
use offload_formats::host::HostAccess;
use plugin_abi::Address;
use plugin_abi::strict::{Extent, PAGE};

use crate::check::budget::{Account, HOST_STEP};
use crate::check::buffer::Buffer;
use crate::check::construct::this_thread;
use crate::check::contents::{Bytes, CHUNK, chunks, overlap, parts_in};
use crate::check::log::FindingBuilder;
use crate::check::{Checker, host, with};

pub extern "C" fn on_access(access: &HostAccess) {
    with(|checker| checker.host_uses(access, "the host"));
}

impl Buffer {
    /// The watched bytes among these that are newer on the device.
    fn watched_and_newer(&self, bytes: &Bytes) -> impl DoubleEndedIterator<Item = Address> {
        let parts: Vec<_> =
            parts_in(&self.watch.watched, bytes).into_iter().flat_map(chunks).collect();
        parts.into_iter().flat_map(|chunk| self.newer_on_device(&chunk))
    }

    /// The first of these bytes that was stale when the access read it.
    fn first_stale_read(&self, bytes: &Bytes, access: &HostAccess) -> Option<Address> {
        match access.reads.then_some(access.is_past && access.writes)? {
            true => parts_in(&self.watch.watched, bytes)
                .iter()
                .find_map(|it| self.newer_before_write(it)),
            false => self.watched_and_newer(bytes).next(),
        }
    }
}

impl Checker {
    /// Steps 3 and 4. `who` is the host, or a function that it has called.
    pub(in crate::check) fn host_uses(&mut self, access: &HostAccess, who: &str) {
        self.collect_lapses();
        self.check_unfinished(access, who);
        let (bytes, keys) = (access.bytes.range(), self.buffers_at(&access.bytes.range()));
        // Steps for the bytes that the host is likely to use next are saved if those are not stale.
        let (mut harmless, mut given_up) = (0..usize::MAX, 0..0);
        for key in keys {
            let Some(buffer) = self.buffers.get_mut(&key) else { continue };
            let used = buffer.on_device(&bytes);
            if !buffer.watch.watched.overlaps(&used) {
                continue;
            }
            let stale = buffer.first_stale_read(&used, access);
            let mut is_repeat = false;
            if let Some(first) = stale.filter(|_| access.is_exact) {
                let site = host::access_site(access.code);
                is_repeat = buffer.watch.reported.contains(&site);
                if !is_repeat {
                    self.log.report(stale_read(buffer, who, first, &site));
                    buffer.watch.reported.push(site);
                }
            }
            // While one thread takes a step, the writes of others to that page are not seen.
            let thread = this_thread();
            if access.writes && *buffer.watch.writer.get_or_insert(thread) != thread {
                given_up = buffer.on_host(&buffer.bytes());
            }
            let reach = buffer.watch.reach.max(PAGE);
            // Whole pages of the host's, since a watched byte would keep its page slow.
            let around = Extent::from(buffer.on_host(&(used.start..used.end + reach)));
            let around = buffer.on_device(&around.pages().range());
            if access.code != 0 {
                self.budget.spend(buffer.account(), HOST_STEP);
                if !self.budget.allows(buffer.account()) {
                    self.budget.spend(Account::Essentials, HOST_STEP);
                    self.log.note_limit(Limit::HostPartlyWatched);
                }
            }
            if access.code != 0
                && given_up.is_empty()
                && (is_repeat || !self.budget.allows(buffer.account()))
            {
                buffer.watch.reach = 2 * reach;
                given_up = buffer.on_host(&around);
            }
            let free = match stale {
                // The call's own reads are still to come, and are the same mistake.
                Some(_) if access.code == 0 => buffer.on_host(&used),
                Some(_) if !access.writes => 0..0,
                _ if access.writes && buffer.watched_and_newer(&used).next().is_some() => {
                    buffer.on_host(&used)
                }
                _ => {
                    let before = buffer.watched_and_newer(&(around.start..used.start)).next_back();
                    let after = buffer.watched_and_newer(&(used.end..around.end)).next();
                    if after.is_none() {
                        buffer.watch.reach = buffer.watch.reach.max((2 * reach).min(64 * CHUNK));
                    }
                    buffer.on_host(
                        &(before.map_or(around.start, |at| at + 1)..after.unwrap_or(around.end)),
                    )
                }
            };
            harmless = overlap(&harmless, &free);
        }
        if harmless.end == usize::MAX {
            harmless = 0..0;
        }
        let written = if access.writes { bytes } else { 0..0 };
        for bytes in [harmless, written, given_up].iter().filter(|bytes| !bytes.is_empty()) {
            self.release(bytes);
        }
    }
}

fn stale_read(buffer: &Buffer, who: &str, first: Address, site: &Site) -> FindingBuilder {
    let message = format!("{who} reads {buffer}, which is newer on the device");
    let mut finding = FindingBuilder::about(Kind::StaleHost, buffer, message)
        .warning()
        .access(site, "read here")
        .note(format!(
            "the device has changed byte {} of {} since the last copy",
            first - buffer.span.start,
            buffer.span.size
        ))
        .help(format!(
            "add `target update from({})` between the kernel and the read",
            buffer.item()
        ));
    finding.0.frames = site.frames.clone();
    finding
}
