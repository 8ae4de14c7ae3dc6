//! Gathers the logs of all of a run's processes. This is also the form of the JSON file.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Context, Result};
use offload_formats::findings::{Finding, LOG_EXTENSION, Launches, Limit, Record, Severity};
use serde::Serialize;

use super::symbols::Symbols;

#[derive(Serialize, Default)]
pub struct Report {
    pub errors: usize,
    pub warnings: usize,
    /// How the program ended: one of these two is set.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub launches: Launches,
    pub limits: BTreeSet<Limit>,
    pub findings: Vec<Folded>,
}

#[derive(Serialize)]
pub struct Folded {
    #[serde(flatten)]
    pub finding: Finding,
    pub ranks: BTreeSet<usize>,
    pub stack: Vec<offload_formats::findings::Site>,
}

impl Report {
    /// Code below `lib` is the runtime's own.
    pub fn collect(folder: &Path, lib: &Path) -> Result<Self> {
        let mut logs = Vec::new();
        for entry in folder.read_dir().context("the program removed the checker's folder")? {
            logs.extend(
                Some(entry?.path()).filter(|path| path.extension() == Some(LOG_EXTENSION.as_ref())),
            );
        }
        logs.sort();
        let (mut this, mut symbols, mut places) =
            (Self::default(), Symbols::new(lib), HashMap::new());
        for log in logs {
            let (rank, findings) = this.read(&String::from_utf8_lossy(&std::fs::read(log)?));
            for mut finding in findings {
                symbols.resolve(&mut finding.sites);
                let stack = symbols.stack(&std::mem::take(&mut finding.frames));
                let place = *places.entry(finding.identity()).or_insert(this.findings.len());
                match this.findings.get_mut(place) {
                    Some(first) => {
                        first.finding.count += finding.count;
                        first.finding.bytes += finding.bytes;
                        first.ranks.extend(rank);
                    }
                    None => this.findings.push(Folded {
                        finding,
                        stack,
                        ranks: rank.into_iter().collect(),
                    }),
                }
            }
        }
        this.errors = this
            .findings
            .iter()
            .filter(|folded| folded.finding.severity == Severity::Error)
            .count();
        this.warnings = this.findings.len() - this.errors;
        Ok(this)
    }

    /// Returns one process's rank and findings.
    fn read(&mut self, log: &str) -> (Option<usize>, Vec<Finding>) {
        let (mut own_rank, mut findings, mut launches) =
            (None, Vec::<Finding>::new(), Launches::default());
        // A process that was killed may leave half a line.
        for record in log.lines().filter_map(|line| serde_json::from_str(line).ok()) {
            match record {
                Record::Process { rank } => own_rank = rank,
                Record::Finding(finding) => findings.push(*finding),
                Record::Repeats { position, count, bytes } => {
                    if let Some(finding) = findings.get_mut(position) {
                        (finding.count, finding.bytes) = (count, bytes);
                    }
                }
                Record::Launches(totals) => launches = totals,
                Record::UsedMemory | Record::JobSize(_) => {}
                Record::Limit(limit) => _ = self.limits.insert(limit),
            }
        }
        self.launches.all += launches.all;
        self.launches.examined += launches.examined;
        (own_rank, findings)
    }
}
