//! A process's profile: the totals for each source line, and the summary that is made from them.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::VecDeque;

use offload_formats::observer::{Directive, Event, Location, Name, Span};
use offload_formats::profile::{Advice, SiteTotals, Summary};
use offload_symbols::names::title_of_kernel;
use plugin_abi::Direction;
use plugin_abi::extension::Interval;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::json;

use super::advice::{self, Source};
use super::call::{Action, Call, CallKind, Operation, Part};
use super::estimates::{self, RunAheadModel};
use super::timeline::Timeline;
use super::waste::{SiteItem, Waste, WasteKind};
use super::{Nanoseconds, Profiler, transfers};
use crate::runtime;

/// How often the file is saved, and so how much a process that is killed can lose.
const SAVE_INTERVAL: Nanoseconds = 500_000_000;
/// How many calls may stand in line behind one whose times have not come.
const MAX_ENDED: usize = 100_000;
/// How many of a transfer's list items are named in the timeline.
const MAX_NAMES: usize = 4;

/// An index into the names of list items that a [`Profile`] has seen.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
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
            [format!("{what} {place}").trim_end(), place, &title_of_kernel(kernel)]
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
    pub run_ahead: RunAheadModel,
    /// The devices that are not immediate.
    pub queued_devices: Vec<usize>,
    /// The constructs whose work is in flight, by token.
    pub suspended: FxHashMap<usize, Box<Call>>,
    /// The calls that have ended but are not yet counted, and the times that they have yet to take.
    ended: VecDeque<Box<Call>>,
    times: FxHashMap<u64, Option<Interval>>,
    /// Room to sort a call's transfers and its new mappings in.
    order: Vec<(Interval, usize)>,
    mapped: Vec<Span>,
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
            run_ahead: RunAheadModel::default(),
            queued_devices: Vec::new(),
            suspended: FxHashMap::default(),
            ended: VecDeque::new(),
            times: FxHashMap::default(),
            order: Vec::new(),
            mapped: Vec::new(),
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

    /// The record for a call that this thread begins with `event`.
    pub fn new_call(
        &mut self,
        outer: Option<Box<Call>>,
        device: usize,
        event: &Event,
    ) -> Box<Call> {
        let mut call = self.spare_calls.pop().unwrap_or_default();
        call.restart(outer, device, event);
        call.is_immediate = !self.queued_devices.contains(&device);
        call.part.thread = self.timeline.this_thread();
        call
    }

    pub fn forget_addresses(&mut self) {
        self.sites_at.clear();
        self.names_at.clear();
    }

    /// Takes a call that has ended. Its compiler's strings are read now, while they are sure to exist.
    pub fn add(&mut self, mut call: Box<Call>) {
        call.site = self.site_of(&call);
        for operation in &mut call.operations {
            operation.name_id = self.name_of(operation.name);
        }
        self.ended.push_back(call);
        self.count_timed_calls();
    }

    pub fn add_time(&mut self, id: u64, interval: Option<Interval>) {
        self.times.insert(id, interval);
        self.count_timed_calls();
    }

    /// The search for waste needs the calls in order, so one that lacks a time holds up the rest.
    fn count_timed_calls(&mut self) {
        loop {
            let cannot_wait = self.is_finished || self.ended.len() > MAX_ENDED;
            let is_due = |call: &mut Box<Call>| call.take_times(&mut self.times) || cannot_wait;
            let Some(mut call) = self.ended.pop_front_if(is_due) else { return };
            self.count(&mut call);
            if call.part.end >= self.next_save || self.is_finished && self.ended.is_empty() {
                self.save();
            }
            self.spare_calls.push(call);
        }
    }

    /// Adds a call to the totals, the timeline, the search for waste and the estimates.
    fn count(&mut self, call: &mut Call) {
        let Site { totals, title_json, place_json: place, kernel_json, .. } =
            &mut self.sites[call.site];
        let mut host_time = 0;
        for &Part { thread, start, end } in call.earlier_parts.iter().chain([&call.part]) {
            let track = self.timeline.thread_track(thread);
            self.timeline.add(track, Interval { start, end }, "construct", title_json, place, None);
            host_time += end - start;
        }

        let kernel = Some(call.kernel_interval).filter(|_| !call.kernel.is_empty());
        let intervals = call.operations.iter().filter_map(|operation| operation.interval);
        let work = intervals.chain(kernel).reduce(Interval::join);
        let thread = call.earlier_parts.first().unwrap_or(&call.part).thread;
        let track = work.map_or(0, |work| self.timeline.device_track(thread, call.device, work));
        let (kernel_time, mut copy_time) = (kernel.map_or(0, |it| it.end - it.start), 0);
        if let Some(kernel) = kernel {
            self.timeline.add(track, kernel, "kernel", kernel_json, place, None);
        }
        transfers::for_each(&mut call.operations, &mut self.order, |interval, copies| {
            copy_time += interval.end - interval.start;
            let (category, name, bytes) = describe(copies, &self.names);
            self.timeline.add(track, interval, category, &name, place, bytes);
        });

        totals.calls += 1;
        // A call that does not wait leaves its thread long before the device has done the work.
        totals.ns += (host_time - call.profiler_time).max(kernel_time + copy_time);
        totals.allocations += call.allocations;
        totals.kernels += u64::from(kernel.is_some());
        totals.kernel_ns += kernel_time;
        totals.copy_ns += copy_time;
        totals.pcie_estimate_ns += if call.is_immediate { estimates::over_pcie(call) } else { 0 };
        let mapped = call.operations.iter().filter(|it| matches!(it.action, Action::Mapped));
        self.mapped.clear();
        self.mapped.extend(mapped.map(|operation| operation.host));
        self.mapped.sort_unstable_by_key(|span| span.start);
        let can_map =
            matches!(call.kind, CallKind::Construct(Directive::Target | Directive::EnterData));
        for operation in &call.operations {
            let item = SiteItem { site: call.site, name: operation.name_id };
            if can_map && operation.is_copy(Direction::ToDevice) && operation.fingerprint.is_some()
            {
                let start = operation.host.start;
                let nearest =
                    self.mapped[..self.mapped.partition_point(|it| it.start <= start)].last();
                if nearest.is_none_or(|span| span.end() <= start) {
                    self.waste.forced.insert(item);
                }
            }
            self.waste.examine(call.device, item, operation, call.memory_time);
            let bytes = |way| if operation.is_copy(way) { operation.host.size as u64 } else { 0 };
            totals.bytes_to_device += bytes(Direction::ToDevice);
            totals.bytes_to_host += bytes(Direction::ToHost);
        }
        self.run_ahead.add(call, work);
    }

    /// Saves the profile as complete. A library's destructor may still offload, and each such call
    /// is saved at once.
    pub fn finish(&mut self) {
        self.is_finished = true;
        self.count_timed_calls();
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
    fn source_of(&self, item: SiteItem, waste: WasteKind) -> Source {
        if waste.is_upload() && self.waste.forced.contains(&item) {
            return Source::Forced;
        }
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
        // The programmer can do nothing about what the compiler adds to a list: Fortran's
        // descriptors, and the pointer `s->p` of a section `s->p[0:n]`.
        let bases: FxHashSet<_> = self
            .names
            .iter()
            .flat_map(|[name, _]| name.match_indices('[').map(|(at, _)| &name[..at]))
            .collect();
        wastes.retain(|&(&(item, kind), evidence)| {
            let is_pointer = evidence.bytes == evidence.count * size_of::<usize>() as u64
                && bases.contains(&*self.names[item.name.0][0]);
            let is_forced = self.source_of(item, kind) == Source::Forced;
            !(is_pointer || is_forced && evidence.is_few_bytes_each())
        });
        wastes.sort_by_key(|&(key, evidence)| (Reverse(evidence.saving()), *key));
        let advice = wastes.into_iter().map(|(&(item, kind), evidence)| {
            let (name, (id, problem)) = (&self.names[item.name.0][0], advice::problem(kind));
            let (source, is_needed) =
                (self.source_of(item, kind), self.waste.is_needed_at_times(item, kind));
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
            run_ahead: self.run_ahead.result(),
            ..Summary::default()
        }
    }
}

/// The category, the name in JSON and the size of the transfer that carried these operations.
fn describe<'a>(
    operations: &mut dyn Iterator<Item = &Operation>,
    names: &'a [[String; 2]],
) -> (&'static str, Cow<'a, str>, Option<u64>) {
    let first = operations.next().expect("a transfer carries something");
    let (mut bytes, mut others) = (first.host.size as u64, Vec::new());
    for Operation { host, name_id, .. } in operations {
        bytes += host.size as u64;
        if *name_id != first.name_id && others.len() < MAX_NAMES && !others.contains(name_id) {
            others.push(*name_id);
        }
    }
    let mut name = Cow::from(&names[first.name_id.0][1]);
    if !others.is_empty() {
        let all = [first.name_id].into_iter().chain(others).map(|id| &*names[id.0][0]).enumerate();
        let all = all.map(|(index, name)| if index < MAX_NAMES { name } else { "..." });
        name = json!(Vec::from_iter(all.filter(|name| !name.is_empty())).join(", "))
            .to_string()
            .into();
    }
    match first.action {
        Action::Copy { direction: Direction::ToDevice, .. } => ("to device", name, Some(bytes)),
        Action::Copy { direction: Direction::ToHost, .. } => ("to host", name, Some(bytes)),
        Action::Fill => ("fill", "\"fill\"".into(), Some(bytes)),
        Action::CopyFromPeer => ("between devices", name, None),
        _ => ("within device", name, Some(bytes)),
    }
}
