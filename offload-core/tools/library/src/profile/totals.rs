//! A process's profile: the totals for each source line, and the summary that is made from them.

use std::cmp::Reverse;

use offload_formats::observer::{Directive, Location, Name};
use offload_formats::profile::{Advice, SiteTotals, Summary};
use plugin_abi::Direction;
use rustc_hash::FxHashMap;
use serde_json::json;

use super::advice::{self, Source};
use super::call::{Action, Call, CallKind};
use super::timeline::Timeline;
use super::waste::{SiteItem, Waste};
use super::{Nanoseconds, Profiler};
use crate::runtime;

/// How often the file is saved, and so how much a process that is killed can lose.
const SAVE_INTERVAL: Nanoseconds = 500_000_000;

/// An index into the names of list items that a [`Profile`] has seen.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NameId(usize);

/// A directive in the source, or all calls of one routine.
struct Site {
    kind: CallKind,
    totals: SiteTotals,
    /// Its texts for the timeline, quoted once here and not for each event.
    title_json: String,
    place_json: String,
    kernel_json: String,
}

impl Site {
    fn new(place: &str, kind: CallKind, kernel: &str) -> Self {
        let what = kind.name();
        let [title_json, place_json, kernel_json] =
            [format!("{what} {place}").trim_end(), place, kernel]
                .map(|text| json!(text).to_string());
        let (place, what, kernel) = (place.into(), what.into(), kernel.into());
        let totals = SiteTotals { place, what, kernel, ..SiteTotals::default() };
        Self { kind, totals, title_json, place_json, kernel_json }
    }
}

pub struct Profile {
    profiler: &'static Profiler,
    pub timeline: Timeline,
    pub waste: Waste,
    sites: Vec<Site>,
    site_numbers: FxHashMap<(String, CallKind, String), usize>,
    /// Each name, plain and as JSON.
    names: Vec<[String; 2]>,
    name_numbers: FxHashMap<String, NameId>,
    /// These two save reading the compiler's strings for each call, and hold until a library is
    /// closed. Without debug information many constructs share a location, and only their kernels
    /// tell them apart.
    sites_at: FxHashMap<(Location, CallKind), FxHashMap<String, usize>>,
    names_at: FxHashMap<Name, NameId>,
    /// Records of calls that have ended, for reuse.
    #[expect(clippy::vec_box, reason = "threads take them boxed")]
    spare_calls: Vec<Box<Call>>,
    next_save: Nanoseconds,
    is_finished: bool,
}

impl Profile {
    pub fn new(profiler: &'static Profiler) -> Self {
        Self {
            profiler,
            timeline: Timeline::new(profiler),
            waste: Waste::default(),
            sites: Vec::new(),
            site_numbers: FxHashMap::default(),
            names: Vec::new(),
            name_numbers: FxHashMap::default(),
            sites_at: FxHashMap::default(),
            names_at: FxHashMap::default(),
            spare_calls: Vec::new(),
            next_save: 0,
            is_finished: false,
        }
    }

    pub fn spare_call(&mut self) -> Box<Call> {
        self.spare_calls.pop().unwrap_or_default()
    }

    pub fn forget_addresses(&mut self) {
        self.sites_at.clear();
        self.names_at.clear();
    }

    /// Adds a call that has ended to the totals, the search for waste, and the timeline.
    pub fn add(&mut self, mut call: Box<Call>) {
        call.share_out_time();
        let number = self.site_of(&call);
        let [thread, device] = self.timeline.tracks(call.device);
        let site = &mut self.sites[number];
        let (time, kernel_time) = (call.end - call.start, call.kernel_end - call.kernel_start);
        site.totals.calls += 1;
        site.totals.ns += time - call.profiler_time;
        site.totals.allocations += call.allocations;
        let (title, place) = (&site.title_json, &site.place_json);
        self.timeline.add(thread, call.start, time, "construct", title, place, None);
        if !call.kernel.is_empty() {
            site.totals.kernels += 1;
            site.totals.kernel_ns += kernel_time;
            self.timeline.add(
                device,
                call.kernel_start,
                kernel_time,
                "kernel",
                &site.kernel_json,
                place,
                None,
            );
        }

        for operation in &call.operations {
            let item = SiteItem { site: number, name: self.name_of(operation.name) };
            self.waste.examine(call.device, item, operation, call.memory_time);
            let Action::Copy { direction, .. } = operation.action else { continue };
            let (site, bytes) = (&mut self.sites[number], operation.host.size as u64);
            let category = match direction {
                Direction::ToDevice => {
                    site.totals.bytes_to_device += bytes;
                    "to device"
                }
                Direction::ToHost => {
                    site.totals.bytes_to_host += bytes;
                    "to host"
                }
                Direction::WithinDevice => "within device",
            };
            let name = &self.names[item.name.0][1];
            self.timeline.add(
                device,
                operation.start,
                operation.duration,
                category,
                name,
                &site.place_json,
                Some(bytes),
            );
        }

        if call.end >= self.next_save || self.is_finished {
            self.save();
        }
        self.spare_calls.push(call);
    }

    /// Saves the profile as complete. A library's destructor may still offload, and each such call
    /// is saved at once.
    pub fn finish(&mut self) {
        self.is_finished = true;
        if !self.sites.is_empty() {
            self.save();
        }
    }

    fn save(&mut self) {
        let start = self.profiler.now();
        self.timeline.save(self.summary(start));
        let end = self.profiler.now();
        // A program with very many sites is saved less often, so that this stays under 1%.
        self.next_save = end + SAVE_INTERVAL.max(100 * (end - start));
    }

    fn site_of(&mut self, call: &Call) -> usize {
        let by_kernel = self.sites_at.entry((call.location, call.kind)).or_default();
        if let Some(&number) = by_kernel.get(&call.kernel) {
            return number;
        }
        let place =
            runtime::place_of(call.location).map(|place| format!("{}:{}", place.file, place.line));
        let key = (place.unwrap_or_default(), call.kind, call.kernel.clone());
        let number = *self.site_numbers.entry(key).or_insert_with_key(|(place, kind, kernel)| {
            self.sites.push(Site::new(place, *kind, kernel));
            self.sites.len() - 1
        });
        by_kernel.insert(call.kernel.clone(), number);
        number
    }

    fn name_of(&mut self, name: Name) -> NameId {
        *self.names_at.entry(name).or_insert_with(|| {
            *self.name_numbers.entry(runtime::text_of(name).unwrap_or_default()).or_insert_with_key(
                |text| {
                    let shown = if text.is_empty() { "copy" } else { text };
                    self.names.push([text.clone(), json!(shown).to_string()]);
                    NameId(self.names.len() - 1)
                },
            )
        })
    }

    /// `target data` reaches the runtime as an entry and an exit that have one place.
    fn source_of(&self, item: SiteItem) -> Source {
        let Site { kind, totals, .. } = &self.sites[item.site];
        let CallKind::Construct(directive) = *kind else { return Source::Routine };
        let region = |entry, exit| Source::Region {
            sends: self.waste.has_moved(SiteItem { site: entry, ..item }, true),
            fetches: self.waste.has_moved(SiteItem { site: exit, ..item }, false),
        };
        let halves = [Directive::EnterData, Directive::ExitData].map(|half| {
            let key = (totals.place.clone(), CallKind::Construct(half), String::new());
            self.site_numbers.get(&key).copied()
        });
        match (directive, halves) {
            (Directive::Target, _) => region(item.site, item.site),
            (Directive::Update, _) => Source::Update,
            (Directive::ExitData, _) if totals.place.is_empty() => Source::AnyExit,
            (_, [Some(entry), Some(exit)]) if !totals.place.is_empty() => region(entry, exit),
            (Directive::EnterData, _) => Source::EnterData,
            (Directive::ExitData, _) => Source::ExitData,
        }
    }

    /// The totals and the advice. The timeline adds what it knows of the process.
    fn summary(&self, now: Nanoseconds) -> Summary {
        let mut wastes: Vec<_> =
            self.waste.evidence.iter().filter(|(_, evidence)| evidence.deserves_advice()).collect();
        wastes.sort_by_key(|&(key, evidence)| (Reverse(evidence.saving()), *key));
        let advice = wastes.into_iter().map(|(&(item, kind), evidence)| {
            let (name, (id, problem)) = (&self.names[item.name.0][0], advice::problem(kind));
            let (source, is_needed) =
                (self.source_of(item), self.waste.is_needed_at_times(item, kind));
            let shown = if name.is_empty() { "..." } else { name };
            Advice {
                site: item.site,
                kind: id.into(),
                variable: name.clone(),
                problem: problem.into(),
                remedy: advice::remedy(kind, source, is_needed, shown),
                count: evidence.scaled(evidence.count),
                bytes: evidence.scaled(evidence.bytes),
                saving_ns: evidence.saving(),
                is_estimate: evidence.is_estimate(),
            }
        });
        Summary {
            elapsed_ns: now,
            is_complete: self.is_finished,
            sites: self.sites.iter().map(|site| site.totals.clone()).collect(),
            advice: advice.collect(),
            ..Summary::default()
        }
    }
}
