//! The process's totals for each source line, and the summary made from them.

use std::cmp::Reverse;

use plugin_abi::Direction;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::frame::{Action, Frame};
use super::trace::Trace;
use super::waste::{Culprit, Waste};
use super::{Nanoseconds, Settings};
use crate::source::{Location, Name};

/// How much a process that is killed can lose.
const SAVE_INTERVAL: Nanoseconds = 500_000_000;

/// An index into the ledger's strings.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Text(usize);

/// One directive or routine.
#[derive(Default)]
struct Site {
    /// Empty without debug information.
    place: String,
    what: &'static str,
    kernel: String,
    /// Its title and place, and its kernel, as JSON.
    quoted: [String; 2],
    quoted_kernel: String,
    calls: u64,
    kernels: u64,
    time: Nanoseconds,
    kernel_time: Nanoseconds,
    bytes_to_device: u64,
    bytes_to_host: u64,
    allocations: u64,
}

pub struct Ledger {
    settings: &'static Settings,
    pub trace: Trace,
    pub waste: Waste,
    sites: Vec<Site>,
    site_numbers: FxHashMap<(String, &'static str, String), usize>,
    /// Each name, plain and as JSON.
    names: Vec<[String; 2]>,
    name_numbers: FxHashMap<String, Text>,
    /// Shortcuts by address, good until a library is closed. Without debug information many
    /// constructs share a location, and only their kernels tell them apart.
    sites_at: FxHashMap<(Location, &'static str), FxHashMap<String, usize>>,
    names_at: FxHashMap<Name, Text>,
    #[expect(clippy::vec_box, reason = "threads take them boxed")]
    spare_frames: Vec<Box<Frame>>,
    next_save: Nanoseconds,
    is_finished: bool,
}

impl Ledger {
    pub fn new(settings: &'static Settings) -> Self {
        Self {
            settings,
            trace: Trace::new(settings),
            waste: Waste::default(),
            sites: Vec::new(),
            site_numbers: FxHashMap::default(),
            names: Vec::new(),
            name_numbers: FxHashMap::default(),
            sites_at: FxHashMap::default(),
            names_at: FxHashMap::default(),
            spare_frames: Vec::new(),
            next_save: 0,
            is_finished: false,
        }
    }

    pub fn spare_frame(&mut self) -> Box<Frame> {
        self.spare_frames.pop().unwrap_or_default()
    }

    pub fn forget_addresses(&mut self) {
        self.sites_at.clear();
        self.names_at.clear();
    }

    pub fn enter(&mut self, mut frame: Box<Frame>) {
        frame.share_out_time();
        let number = self.site_of(&frame);
        let [thread, device] = self.trace.tracks(frame.device);
        let site = &mut self.sites[number];
        let (time, kernel_time) = (frame.end - frame.start, frame.kernel_end - frame.kernel_start);
        site.calls += 1;
        site.time += time - frame.own_time;
        site.allocations += frame.allocations;
        let [title, place] = &site.quoted;
        self.trace.add(thread, frame.start, time, "construct", title, place, None);
        if !frame.kernel.is_empty() {
            site.kernels += 1;
            site.kernel_time += kernel_time;
            self.trace.add(
                device,
                frame.kernel_start,
                kernel_time,
                "kernel",
                &site.quoted_kernel,
                place,
                None,
            );
        }

        for step in &frame.steps {
            let culprit = Culprit { site: number, name: self.name_of(step.name) };
            self.waste.examine(frame.device, culprit, step, frame.memory_time);
            let Action::Copy { direction, .. } = step.action else { continue };
            let (site, bytes) = (&mut self.sites[number], step.host.size() as u64);
            let category = match direction {
                Direction::ToDevice => {
                    site.bytes_to_device += bytes;
                    "to device"
                }
                Direction::ToHost => {
                    site.bytes_to_host += bytes;
                    "to host"
                }
                Direction::WithinDevice => "within device",
            };
            let name = &self.names[culprit.name.0][1];
            self.trace.add(
                device,
                step.start,
                step.duration,
                category,
                name,
                &site.quoted[1],
                Some(bytes),
            );
        }

        if frame.end >= self.next_save || self.is_finished {
            self.save();
        }
        self.spare_frames.push(frame);
    }

    /// A library's destructor may still offload, and each such construct is saved at once.
    pub fn finish(&mut self) {
        self.is_finished = true;
        if !self.sites.is_empty() {
            self.save();
        }
    }

    fn save(&mut self) {
        let start = self.settings.now();
        self.trace.save(self.summary(start));
        let end = self.settings.now();
        // A program with very many sites is saved less often, so that this stays under 1%.
        self.next_save = end + SAVE_INTERVAL.max(100 * (end - start));
    }

    fn site_of(&mut self, frame: &Frame) -> usize {
        let by_kernel = self.sites_at.entry((frame.location, frame.what)).or_default();
        if let Some(&number) = by_kernel.get(&frame.kernel) {
            return number;
        }
        let place = frame.location.place().map(|place| format!("{}:{}", place.file, place.line));
        let (place, what, kernel) = (place.unwrap_or_default(), frame.what, frame.kernel.clone());
        let number =
            *self.site_numbers.entry((place.clone(), what, kernel.clone())).or_insert_with(|| {
                let quoted = [format!("{what} {place}").trim_end(), &place]
                    .map(|text| json!(text).to_string());
                let quoted_kernel = json!(kernel).to_string();
                self.sites.push(Site {
                    place,
                    what,
                    kernel,
                    quoted,
                    quoted_kernel,
                    ..Site::default()
                });
                self.sites.len() - 1
            });
        by_kernel.insert(frame.kernel.clone(), number);
        number
    }

    fn name_of(&mut self, name: Name) -> Text {
        *self.names_at.entry(name).or_insert_with(|| {
            *self.name_numbers.entry(name.expression().unwrap_or_default()).or_insert_with_key(
                |text| {
                    let shown = if text.is_empty() { "copy" } else { text };
                    self.names.push([text.clone(), json!(shown).to_string()]);
                    Text(self.names.len() - 1)
                },
            )
        })
    }

    fn summary(&self, now: Nanoseconds) -> Value {
        let sites = self.sites.iter().map(|site| {
            json!({
                "place": site.place, "what": site.what, "kernel": site.kernel,
                "calls": site.calls, "kernels": site.kernels,
                "ns": site.time, "kernel_ns": site.kernel_time,
                "bytes_to_device": site.bytes_to_device, "bytes_to_host": site.bytes_to_host,
                "allocations": site.allocations,
            })
        });
        let mut findings: Vec<_> =
            self.waste.findings.iter().filter(|(_, finding)| finding.saving() > 0).collect();
        findings.sort_by_key(|&(key, finding)| (Reverse(finding.saving()), *key));
        let advice = findings.into_iter().map(|((culprit, kind), finding)| {
            let name = &self.names[culprit.name.0][0];
            let (remedy, [kind, problem, _]) = (self.waste.remedy(*culprit, *kind), kind.words());
            let remedy = match self.sites[culprit.site].what {
                "omp_target_memcpy" => "make this copy only when its result is needed and has changed".into(),
                _ => remedy.replace("{}", if name.is_empty() { "..." } else { name }),
            };
            json!({
                "site": culprit.site, "kind": kind, "variable": name, "problem": problem, "remedy": remedy,
                "count": finding.scaled(finding.count), "bytes": finding.scaled(finding.bytes),
                "saving_ns": finding.saving(), "is_estimate": finding.is_estimate(),
            })
        });
        json!({
            "elapsed_ns": now, "is_complete": self.is_finished,
            "sites": sites.collect::<Value>(), "advice": advice.collect::<Value>(),
        })
    }
}
