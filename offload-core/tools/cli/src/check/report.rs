//! All that was found in a run. This is also the form of the JSON file.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::{Context, Result};
use offload_formats::findings::{
    FAILURE_EXTENSION, Finding, LOG_EXTENSION, Launches, Limit, Record, Severity, Site,
};
use serde::{Deserialize, Serialize};

use super::symbols::Symbols;

#[derive(Serialize, Deserialize, Default)]
pub struct Report {
    pub errors: usize,
    pub warnings: usize,
    pub notes: usize,
    pub suppressed: usize,
    /// How the program ended: one of these two is set.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub launches: Launches,
    /// Whether a kernel ran on a device, or the program at least used a device's memory.
    pub is_checked: bool,
    /// The ranks that used a device, and the number of ranks in their job.
    pub ranks: BTreeSet<usize>,
    pub job_size: Option<usize>,
    pub limits: BTreeSet<Limit>,
    pub findings: Vec<Folded>,
}

/// A finding, with its repeats in all processes.
#[derive(Serialize, Deserialize)]
pub struct Folded {
    #[serde(flatten)]
    pub finding: Finding,
    pub ranks: BTreeSet<usize>,
    /// The host's calls, innermost first.
    pub stack: Vec<Site>,
    /// The variables and places of other findings with the same cause, which this one stands for.
    pub other_variables: Vec<String>,
    pub other_places: Vec<Site>,
}

impl Folded {
    /// Its places in the order in which they are shown. The first is where the finding itself is.
    pub fn sites(&self) -> Vec<&Site> {
        let sites = &self.finding.sites;
        let order = match (&sites.construct, &sites.access) {
            (None, None) => vec![&sites.release, &sites.mapping],
            _ => {
                vec![
                    &sites.construct,
                    &sites.access,
                    &sites.other_access,
                    &sites.mapping,
                    &sites.release,
                ]
            }
        };
        order.into_iter().flatten().collect()
    }
}

impl Report {
    /// Reads the logs that a run's processes have left in `folder`. Code below `lib` is the
    /// runtime's own.
    pub fn collect(folder: &Path, lib: &Path, status: ExitStatus) -> Result<Self> {
        let entries = folder.read_dir().context("the program removed the checker's folder")?;
        let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        paths.sort();
        let (mut symbols, mut processes) = (Symbols::new(lib), Vec::new());
        for path in paths {
            let read =
                || std::fs::read(&path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            let records = match path.extension().and_then(|extension| extension.to_str()) {
                // A process that was killed may leave half a line.
                Some(LOG_EXTENSION) => {
                    read()?.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
                }
                Some(FAILURE_EXTENSION) => {
                    vec![Record::Finding(Finding::of_runtime(&read()?, 0).into())]
                }
                _ => continue,
            };
            processes.push(Self::of_process(records, &mut symbols));
        }
        Ok(Self { exit_code: status.code(), signal: status.signal(), ..Self::join(processes) })
    }

    fn of_process(records: Vec<Record>, symbols: &mut Symbols) -> Self {
        let (mut this, mut findings) = (Self::default(), Vec::<Finding>::new());
        for record in records {
            match record {
                Record::Process { rank } => this.ranks.extend(rank),
                Record::JobSize(size) => this.job_size = Some(size),
                Record::Finding(finding) => findings.push(*finding),
                Record::Repeats { position, count, bytes } => {
                    if let Some(finding) = findings.get_mut(position) {
                        (finding.count, finding.bytes) = (count, bytes);
                    }
                }
                Record::Launches(totals) => this.launches = totals,
                Record::UsedMemory => this.is_checked = true,
                Record::Limit(limit) => _ = this.limits.insert(limit),
            }
        }
        this.is_checked |= this.launches.all > 0;
        // A finding is logged again as a warning if it turns out to matter.
        let graver: HashSet<_> = findings.iter().map(Finding::identity).collect();
        findings.retain(|finding| {
            let as_warning =
                || Finding { severity: Severity::Warning, ..finding.clone() }.identity();
            finding.severity != Severity::Note || !graver.contains(&as_warning())
        });
        for mut finding in findings {
            symbols.resolve(&mut finding.sites);
            let stack = symbols
                .stack(&std::mem::take(&mut finding.frames), finding.sites.construct.as_ref());
            let (ranks, other_variables, other_places) = (this.ranks.clone(), vec![], vec![]);
            this.findings.push(Folded { finding, ranks, stack, other_variables, other_places });
        }
        this.ranks.retain(|_| this.is_checked);
        this
    }

    /// One report for several processes. It ends as the first of them that did not succeed.
    pub fn join(parts: impl IntoIterator<Item = Self>) -> Self {
        let (mut this, mut positions) = (Self::default(), HashMap::new());
        for part in parts {
            if this.has_succeeded() {
                (this.exit_code, this.signal) = (part.exit_code, part.signal);
            }
            this.launches.all += part.launches.all;
            this.launches.examined += part.launches.examined;
            this.is_checked |= part.is_checked;
            this.ranks.extend(part.ranks);
            this.job_size = this.job_size.max(part.job_size);
            this.limits.extend(part.limits);
            for folded in part.findings {
                let at = *positions.entry(folded.finding.identity()).or_insert(this.findings.len());
                match this.findings.get_mut(at) {
                    Some(first) => first.absorb(&folded),
                    None => this.findings.push(folded),
                }
            }
        }
        this
    }

    pub fn has_succeeded(&self) -> bool {
        self.signal.is_none() && self.exit_code.unwrap_or(0) == 0
    }

    pub fn count_findings(&mut self) {
        let count = |severity| {
            self.findings.iter().filter(|folded| folded.finding.severity == severity).count()
        };
        [self.errors, self.warnings, self.notes] =
            [Severity::Error, Severity::Warning, Severity::Note].map(count);
    }
}

impl Folded {
    /// Counts another finding as a repeat of this one.
    pub fn absorb(&mut self, other: &Self) {
        self.finding.count += other.finding.count;
        self.finding.bytes += other.finding.bytes;
        self.finding.is_fatal |= other.finding.is_fatal;
        self.ranks.extend(&other.ranks);
    }
}
