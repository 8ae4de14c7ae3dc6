//! Finds a copy that races with another construct, where one of the two is an unfinished `nowait`
//! construct that nothing orders before the other. `unfinished` keeps what those have done.
//!
//! | Earlier | Later | It is a race if |
//! |---|---|---|
//! | A kernel | A copy | The kernel changed the bytes, or read bytes that the copy changes |
//! | A kernel | The end of a buffer | The kernel used the buffer |
//! | A copy | A kernel | The kernel changes the bytes, or reads bytes that the copy changed |
//! | A copy | A copy | One of them changes host bytes that the other copies |
//!
//! A construct that maps the data itself gets a share of the mapping or makes its own, whichever comes
//! first. So it does not race with the copies that begin and end that mapping. Nor does a kernel
//! race with a copy to the device if it comes after a later copy of the same bytes.

use std::sync::Arc;

use offload_formats::findings::{Kind, Site};
use rangemap::RangeSet;

use super::Checker;
use super::buffer::{Buffer, BufferKey};
use super::buffers::Buffers;
use super::choice::{Input, hash};
use super::construct::Construct;
use super::contents::{Bytes, overlap, parts_in};
use super::footprints::{Footprint, Memory};
use super::log::FindingBuilder;
use super::pending::Copy;
use super::unfinished::Launch;

/// Of how many overwritten parts of buffers a kernel's reads are watched.
const MOST_OVERWRITTEN: usize = 16;

/// Bytes of a buffer that a kernel may share with a copy.
pub struct Hazard {
    pub key: BufferKey,
    pub bytes: Bytes,
    /// The copy changes them, so the kernel must not even read them.
    pub is_incoming: bool,
    /// The unfinished construct that makes the copy. Without one, the copy is expected to follow.
    pub copier: Option<Arc<Site>>,
}

fn race(buffer: &Buffer, message: String, earlier: &Site, label: &str) -> FindingBuilder {
    let mut finding = FindingBuilder::new(Kind::NowaitRace, buffer.device, message)
        .other_access(earlier, label)
        .note("nothing makes it wait for that construct first, so the result depends on timing")
        .help("put a `taskwait` between the two, give both a `depend` clause, or remove `nowait`");
    finding.0.variable = buffer.name.clone();
    finding
}

/// `what_happens` begins the message, and `verb` says what the kernel does.
fn race_with_kernel(
    buffer: &Buffer,
    what_happens: &str,
    launch: &Launch,
    verb: &str,
) -> FindingBuilder {
    let message = format!("{what_happens} while a `nowait` kernel may still be {verb} it");
    let finding = race(buffer, message, &launch.site, "the kernel");
    if !launch.is_inferred {
        return finding;
    }
    launch.footprint.suspect();
    finding.harmless_if(true).note(
        "the kernel did so in an earlier launch with the same arguments; `--exact` shows whether this one does",
    )
}

pub fn race_with_copy(buffer: &Buffer, verb: &str, copier: &Site) -> FindingBuilder {
    let message =
        format!("a kernel {verb} {buffer} while a `nowait` construct may still be copying it");
    race(buffer, message, copier, "copied by this construct")
}

/// The findings for what a kernel that has just ended has written.
pub fn races_of_writes(
    construct: &Construct,
    footprint: &Footprint,
    buffers: &Buffers,
) -> impl Iterator<Item = FindingBuilder> {
    let hazards = construct.hazards.iter().filter(|hazard| hazard.key == footprint.key);
    hazards.filter(|hazard| footprint.has_changed(&hazard.bytes)).filter_map(|hazard| {
        let finding = race_with_copy(buffers.get(&hazard.key)?, "writes", hazard.copier.as_ref()?);
        Some(finding.construct(&construct.site, super::accesses::IN_KERNEL))
    })
}

impl Checker {
    /// Finds the hazards of a kernel that is about to run.
    pub(super) fn expect_unordered(&self, construct: &mut Construct, memory: &Memory) {
        for &(key, ref bytes) in memory.overwritten.iter().filter(|_| construct.id != 0) {
            let bytes = bytes.clone();
            construct.hazards.push(Hazard { key, bytes, is_incoming: true, copier: None });
        }
        for &key in construct.expected.iter().filter(|_| construct.follows_unordered) {
            let buffer = &self.buffers[&key];
            let sends_it_too = construct.section_of(key).is_some_and(|section| section.to);
            let own = construct.copies.iter().filter(|copy| copy.key == key && !copy.is_back);
            let sent: RangeSet<_> = own.flat_map(|copy| copy.host.iter().cloned()).collect();
            for part in self.unfinished.copies.parts(&buffer.on_host(&buffer.bytes())) {
                let copy = part.copy;
                if !part.is_unordered || copy.key != key || copy.is_of_mapping && sends_it_too {
                    continue;
                }
                let brings_news = !copy.is_back && copy.has_news && !part.is_overtaken;
                let unsent = sent.gaps(&part.host).map(|host| (host, brings_news));
                let resent = parts_in(&sent, &part.host).into_iter().map(|host| (host, false));
                for (host, is_incoming) in unsent.chain(resent) {
                    let (bytes, copier) = (buffer.on_device(&host), Some(copy.site.clone()));
                    construct.hazards.push(Hazard { key, bytes, is_incoming, copier });
                }
            }
        }
        let describe = |all, it: &Hazard| hash((all, it.bytes.len(), it.copier.as_ref()));
        if !construct.hazards.is_empty() {
            construct.inputs.push((Input::Unordered, construct.hazards.iter().fold(0, describe)));
        }
    }

    /// Judges the copies of a construct that has just ended, and the buffers that it has freed.
    pub(super) fn check_unordered(&mut self, construct: &Construct) {
        let mut reported = Vec::new();
        for copy in &construct.copies {
            let found = self.race_on_device(copy).or_else(|| self.race_on_host(copy));
            if let Some(finding) = found.filter(|_| !reported.contains(&copy.key)) {
                reported.push(copy.key);
                self.log.report(finding.construct(&construct.site, "copied here"));
            }
        }
        for &key in construct.freed.iter().filter(|key| !reported.contains(key)) {
            self.check_end(key, &construct.site);
        }
    }

    /// Judges the use of device memory by a routine or by MPI. `who` begins the message.
    pub(super) fn check_call(&mut self, key: BufferKey, bytes: &Bytes, who: &str, writes: bool) {
        let Some(buffer) = self.buffers.get(&key) else { return };
        let found = self.unfinished.unordered_kernels(key).find_map(|launch| {
            let what_happens =
                format!("{who} {} {buffer}", if writes { "writes" } else { "reads" });
            let verb = conflict(&launch.footprint, bytes, writes)?;
            Some(race_with_kernel(buffer, &what_happens, launch, verb))
        });
        if let Some(finding) = found {
            self.log.report(finding.construct(&self.site(), "in this call"));
        }
    }

    /// Judges the end of a buffer.
    pub(super) fn check_end(&mut self, key: BufferKey, site: &Site) {
        let mut launches = self.unfinished.unordered_kernels(key);
        if let Some((buffer, launch)) =
            self.buffers.get(&key).zip(launches.find(|it| it.section.is_none()))
        {
            let end = if buffer.is_allocation() { "freed" } else { "unmapped" };
            let finding = race_with_kernel(buffer, &format!("{buffer} is {end}"), launch, "using");
            self.log.report(finding.construct(site, &format!("{end} here")));
        }
    }

    fn race_on_device(&mut self, copy: &Copy) -> Option<FindingBuilder> {
        let buffer = self.buffers.get(&copy.key)?;
        let runs: Vec<_> = copy.host.iter().map(|host| buffer.on_device(host)).collect();
        let (overwrites, mut heirs) = (!copy.is_back && copy.has_news, Vec::new());
        for launch in self.unfinished.unordered_kernels(copy.key) {
            let verb = runs.iter().find_map(|run| conflict(&launch.footprint, run, overwrites));
            if verb.is_some()
                && copy.is_of_mapping
                && launch.section.as_ref().is_some_and(|it| it.from)
            {
                heirs.push((launch.id, launch.site.clone()));
            } else if let Some(verb) = verb {
                let way = if copy.is_back { "back" } else { "to the device" };
                return Some(race_with_kernel(
                    buffer,
                    &format!("{buffer} is copied {way}"),
                    launch,
                    verb,
                ));
            } else if overwrites && let Some(kernel) = self.kernels.get_mut(&launch.kernel) {
                let known = &mut kernel.memory.overwritten;
                for part in runs.iter().map(|run| (copy.key, run.clone())) {
                    if known.len() < MOST_OVERWRITTEN && !known.contains(&part) {
                        known.push(part);
                    }
                }
            }
        }
        // If the kernel ends last, its own construct makes this copy.
        for (id, site) in heirs {
            self.watch_copy(id, Copy { site, ..copy.clone() });
        }
        None
    }

    fn race_on_host(&self, copy: &Copy) -> Option<FindingBuilder> {
        let parts = copy.host.iter().flat_map(|host| self.unfinished.copies.parts(host));
        let other =
            parts.filter(|part| part.is_unordered).map(|part| part.copy).find(|&other| {
                let writer = if copy.is_back { copy } else { other };
                let can_share =
                    other.device == copy.device && other.is_both_ways && copy.is_both_ways;
                writer.is_back && writer.has_news && !can_share
            })?;
        let buffer = self.buffers.get(&copy.key)?;
        let way = |copy: &Copy| if copy.is_back { "back" } else { "to a device" };
        let (maker, label) = other.maker();
        let message = format!(
            "{buffer} is copied {} while {maker} may still be copying it {}",
            way(copy),
            way(other)
        );
        Some(race(buffer, message, &other.site, label))
    }
}

/// What the kernel does that conflicts with reading these bytes, or with overwriting them.
fn conflict(footprint: &Footprint, bytes: &Bytes, overwrites: bool) -> Option<&'static str> {
    let covers = |scope: &Bytes| overlap(scope, bytes) == *scope;
    let has_read = footprint.read.overlaps(bytes) || footprint.scope.as_ref().is_some_and(covers);
    match footprint.has_changed(bytes) {
        true => Some("writing"),
        false => (overwrites && has_read).then_some("using"),
    }
}
