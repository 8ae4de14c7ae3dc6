//! Builds findings, counts their repeats, and writes them to this process's log.
//! `offload_formats::findings` describes the log, which the command reads when the program has ended.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use offload_formats::findings::{
    DEBUGGER_VARIABLE, Finding, Identity, Kind, LOG_EXTENSION, Launches, Limit, Record, Severity,
    Site, StackFrame,
};
use plugin_abi::strict::Access;
use rustc_hash::FxHashMap;

use super::buffer::Buffer;
use super::{host, settings};
use crate::runtime;

/// A finding while it is put together. It is an error unless it is made a warning.
#[derive(Clone)]
pub struct FindingBuilder(pub Box<Finding>);

impl FindingBuilder {
    pub fn new(kind: Kind, device: usize, message: String) -> Self {
        Self(Finding::new(kind, device, message).into())
    }

    /// Says which variable it is about, and where that came from and went.
    pub fn about(kind: Kind, buffer: &Buffer, message: String) -> Self {
        let mut this = Self::new(kind, buffer.device, message);
        this.0.variable = buffer.name.clone();
        this.0.sites.mapping = labelled(&buffer.created_at, &buffer.creation_label());
        let freed = if buffer.is_allocation() { "freed here" } else { "unmapped here" };
        this.0.sites.release = buffer.freed_at.as_ref().and_then(|site| labelled(site, freed));
        this
    }

    pub fn warning_if(mut self, may_be_intended: bool) -> Self {
        self.0.severity = if may_be_intended { Severity::Warning } else { Severity::Error };
        self
    }

    pub fn warning(self) -> Self {
        self.warning_if(true)
    }

    pub fn harmless_if(mut self, is_harmless: bool) -> Self {
        self.0.severity = if is_harmless { Severity::Note } else { self.0.severity };
        self
    }

    pub fn construct(mut self, site: &Site, label: &str) -> Self {
        self.0.sites.construct = labelled(site, label);
        self
    }

    pub fn release(mut self, site: &Site, label: &str) -> Self {
        self.0.sites.release = labelled(site, label);
        self
    }

    pub fn access(mut self, site: &Site, label: &str) -> Self {
        self.0.sites.access = labelled(site, label);
        self
    }

    pub fn other_access(mut self, site: &Site, label: &str) -> Self {
        self.0.sites.other_access = labelled(site, label);
        self
    }

    pub fn kernel_access(self, access: &Access, label: &str) -> Self {
        self.access(&site_of(access, label), label)
    }

    pub fn note(mut self, text: impl Into<String>) -> Self {
        self.0.notes.push(text.into());
        self
    }

    pub fn help(mut self, text: impl Into<String>) -> Self {
        self.0.help.push(text.into());
        self
    }
}

/// The place of a kernel's access.
pub fn site_of(access: &Access, label: &str) -> Site {
    let frame = StackFrame { object: access.file.as_str().into(), address: access.code as u64 };
    let frames = if access.file.is_empty() { Vec::new() } else { vec![frame] };
    Site { label: label.into(), frames, ..Site::default() }
}

fn labelled(site: &Site, label: &str) -> Option<Site> {
    Some(Site { label: label.into(), ..site.clone() })
}

/// How often a finding has occurred. `position` counts the findings before it in the log.
struct Repeats {
    position: usize,
    count: u64,
    bytes: u64,
}

#[derive(Default)]
pub struct Log {
    /// The file is opened for each record, since the program may close descriptors.
    path: Option<PathBuf>,
    seen: FxHashMap<Identity, Repeats>,
    /// Copies of the images that findings point into, by their paths in the kernel process.
    images: FxHashMap<PathBuf, PathBuf>,
    launches: Launches,
    limits: Vec<Limit>,
    has_used_memory: bool,
}

impl Log {
    /// Logs a new finding at once. The count of a repeated one is logged each time that it doubles,
    /// so that a crash loses little and a loop writes little.
    pub fn report(&mut self, FindingBuilder(mut finding): FindingBuilder) {
        let (key, position) = (finding.identity(), self.seen.len());
        let repeats = self.seen.entry(key).or_insert(Repeats { position, count: 0, bytes: 0 });
        let is_new = repeats.count == 0;
        repeats.count += finding.count;
        repeats.bytes += finding.bytes;
        if is_new {
            if finding.frames.is_empty() {
                finding.frames = host::call_site().frames;
            }
            let in_sites = finding.sites.iter_mut().flat_map(|site| &mut site.frames);
            for frame in in_sites.chain(&mut finding.frames) {
                host::locate(frame);
                self.keep_image(frame);
            }
            let (severity, kind) = (finding.severity, finding.kind);
            let headline = format!("{} [{}]", finding.message, kind.name());
            self.write(&Record::Finding(finding));
            if severity != Severity::Note {
                show_to_debugger(&headline);
            }
        } else if repeats.count.is_power_of_two() {
            let record = repeats.record();
            self.write(&record);
        }
    }

    /// Reports an error after which the program cannot go on, and ends it.
    pub fn stop(&mut self, mut finding: FindingBuilder) -> ! {
        finding.0.is_fatal = true;
        self.report(finding);
        self.note_limit(Limit::Stopped);
        self.write_totals();
        runtime::exit_now(1)
    }

    pub fn count_launch(&mut self, is_examined: bool) {
        self.launches.all += 1;
        self.launches.examined += u64::from(is_examined);
        if self.launches.all.is_power_of_two() {
            self.write(&Record::Launches(self.launches));
        }
    }

    pub fn launches(&self) -> u64 {
        self.launches.all
    }

    pub fn note_memory_use(&mut self) {
        if !std::mem::replace(&mut self.has_used_memory, true) {
            self.write(&Record::UsedMemory);
        }
    }

    pub fn note_limit(&mut self, limit: Limit) {
        if !self.limits.contains(&limit) {
            self.limits.push(limit);
            self.write(&Record::Limit(limit));
        }
    }

    pub fn write_totals(&mut self) {
        let repeated = self.seen.values().filter(|repeats| repeats.count > 1);
        let records: Vec<_> = repeated.map(Repeats::record).collect();
        records.iter().for_each(|record| self.write(record));
        self.write(&Record::Launches(self.launches));
    }

    /// Makes a stack frame in a device image point to a copy of the image, which the command can
    /// read. The image itself is in a memory file that goes with the kernel process.
    fn keep_image(&mut self, frame: &mut StackFrame) {
        if !frame.object.starts_with("/proc") {
            return;
        }
        if !self.images.contains_key(&frame.object)
            && let Some(copy) = create("image")
            && std::fs::read(&frame.object).and_then(|bytes| std::fs::write(&copy, bytes)).is_ok()
        {
            self.images.insert(frame.object.clone(), copy);
        }
        frame.object = self.images.get(&frame.object).cloned().unwrap_or_default();
    }

    pub fn write(&mut self, record: &Record) {
        if self.path.is_none() {
            self.path = create(&format!("process.{LOG_EXTENSION}"));
            self.append(&Record::Process { rank: offload_formats::job::rank() });
            offload_formats::job::size().inspect(|&size| self.append(&Record::JobSize(size)));
        }
        self.append(record);
    }

    fn append(&self, record: &Record) {
        let append = |path: &Path| {
            let line = serde_json::to_string(record)? + "\n";
            File::options().append(true).open(path)?.write_all(line.as_bytes())
        };
        // A process that outlives the command has nobody to tell but the user.
        if let (Record::Finding(finding), None | Some(Err(_))) =
            (record, self.path.as_deref().map(append))
        {
            print(&format!("offload-rs: warning: cannot log that {}\n", finding.message));
        }
    }
}

impl Repeats {
    fn record(&self) -> Record {
        Record::Repeats { position: self.position, count: self.count, bytes: self.bytes }
    }
}

fn show_to_debugger(headline: &str) {
    if std::env::var_os(DEBUGGER_VARIABLE).is_some() {
        print(&format!("\noffload check: {headline}\n"));
    }
    offload_check_finding(headline);
}

/// A debugger's breakpoint goes here; [`offload_formats::findings::BREAKPOINT`] has the name.
#[unsafe(no_mangle)]
#[inline(never)]
fn offload_check_finding(headline: &str) {
    std::hint::black_box(headline);
}

fn print(text: &str) {
    // SAFETY: it only reads the text. The runtime's warnings take a lock, which we must not.
    unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
}

fn create(name: &str) -> Option<PathBuf> {
    let path = settings().folder.join(name);
    offload_formats::job::create_output(&path, |path| File::create_new(path))
        .ok()
        .map(|(path, _)| path)
}
