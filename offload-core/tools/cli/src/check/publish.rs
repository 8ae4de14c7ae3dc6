//! What becomes of a run's findings: which count, where they are written, and the exit status.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use anyhow::Result;
use offload_formats::findings::{Finding, Kind, Severity};

use super::job::Member;
use super::output::{Format, Output};
use super::report::Report;
use super::suppressions::{self, Suppressions};
use super::{causes, nothing, render};
use crate::launch;
use crate::style::{self, count};

const NOTHING_CHECKED: u8 = 2;

#[derive(clap::Args)]
#[group(id = "report")]
pub struct Options {
    /// Also write the findings to this file as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write them as SARIF, for code review
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    /// Exit with status 1 only after these: kinds of finding, `errors`, `warnings`, `notes` or `none`
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = Failing::parse)]
    #[arg(default_value = "errors")]
    fail_on: Vec<Failing>,
    /// Exit with status 1 after a warning too
    #[arg(long)]
    fail_on_warnings: bool,
    /// Accept the findings that this file lists. It may be given several times
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// Add this run's findings to a file for --suppressions
    #[arg(long, value_name = "FILE")]
    write_suppressions: Option<PathBuf>,
}

/// Findings that make the check fail.
#[derive(Clone, Copy)]
enum Failing {
    /// Those of this severity, and graver ones.
    From(Severity),
    Of(Kind),
    None,
}

impl Failing {
    fn parse(word: &str) -> Result<Self, String> {
        let word = word.trim().to_lowercase().replace('_', "-");
        let kind = Kind::ALL.iter().find(|kind| kind.name() == word);
        match word.strip_suffix('s').unwrap_or(&word) {
            "error" => Ok(Self::From(Severity::Error)),
            "warning" => Ok(Self::From(Severity::Warning)),
            "note" => Ok(Self::From(Severity::Note)),
            "none" => Ok(Self::None),
            _ => kind.copied().map(Self::Of).ok_or_else(|| {
                let kinds: Vec<_> = Kind::ALL.iter().map(|kind| kind.name()).collect();
                format!("choose from errors, warnings, notes, none, {}", kinds.join(", "))
            }),
        }
    }

    fn covers(self, finding: &Finding) -> bool {
        match self {
            Self::From(severity) => finding.severity <= severity,
            Self::Of(kind) => finding.kind == kind,
            Self::None => false,
        }
    }
}

pub struct Publisher<'a> {
    options: &'a Options,
    words: &'a [OsString],
    is_virtual_gpu: bool,
    outputs: Vec<Output>,
    suppressions: Suppressions,
    member: Option<Member>,
}

impl<'a> Publisher<'a> {
    /// Before the run, so that a bad option does not waste it.
    pub fn prepare(options: &'a Options, program: &'a launch::Program) -> Result<Self> {
        let files = [(Format::Json, &options.json), (Format::Sarif, &options.sarif)];
        let outputs = files
            .into_iter()
            .filter_map(|(format, path)| Some(Output::prepare(format, path.as_ref()?)));
        let outputs = outputs.collect::<Result<_>>()?;
        options.write_suppressions.as_deref().map(Suppressions::read_to_extend).transpose()?;
        Ok(Self {
            options,
            words: &program.words,
            is_virtual_gpu: program.virtual_gpu,
            outputs,
            suppressions: Suppressions::read(&options.suppressions)?,
            member: Member::join(),
        })
    }

    /// Reports on this process's program, or on its whole job, and gives the command's status.
    pub fn finish(mut self, report: Report, status: ExitStatus) -> Result<ExitCode> {
        let gathered = self.member.take().map(|member| {
            member.finish(&report, |gathered| {
                self.publish(gathered.report, Some(gathered.first_rank), gathered.is_news)
            })
        });
        let verdict = match gathered {
            Some(Ok(verdict)) => verdict.transpose()?.flatten(),
            _ => self.publish(report, offload_formats::job::rank(), true)?,
        };
        Ok(verdict.unwrap_or_else(|| launch::end_like(status)))
    }

    /// Returns the exit status, unless that is the program's own.
    fn publish(
        &self,
        mut report: Report,
        first_rank: Option<usize>,
        is_shown: bool,
    ) -> Result<Option<ExitCode>> {
        let (all, mut notes, mut failure) = (report.findings.len(), Vec::new(), Ok(()));
        let unused = self.suppressions.apply(&mut report.findings);
        report.suppressed = all - report.findings.len();
        if !unused.is_empty() && report.is_checked && report.has_succeeded() {
            notes.push(format!(
                "no finding matches the suppression at {}",
                render::some_of(&unused)
            ));
        }
        if let Some(path) = &self.options.write_suppressions {
            match suppressions::extend(path, &report.findings) {
                Ok(added) => notes.push(format!(
                    "added {} to {}",
                    count(added, "suppression"),
                    path.display()
                )),
                Err(error) => failure = Err(error),
            }
        }
        // Before folding, which lets one kind of finding stand for another.
        let warnings = self.options.fail_on_warnings.then_some(Failing::From(Severity::Warning));
        let has_failed =
            self.options.fail_on.iter().chain(&warnings).any(|failing| {
                report.findings.iter().any(|folded| failing.covers(&folded.finding))
            });
        report.findings = causes::fold(report.findings);
        report.count_findings();
        let is_default = matches!(self.options.fail_on[..], [Failing::From(Severity::Error)]);
        if is_default && !has_failed && report.warnings > 0 {
            notes.push(
                "warnings are mostly real mistakes, but fail only with --fail-on warnings".into(),
            );
        }
        // MPI gives a rank to a program that runs by itself, too.
        if report.job_size.unwrap_or(1) == 1 && report.ranks.iter().all(|&rank| rank == 0) {
            report.ranks.clear();
            report.findings.iter_mut().for_each(|folded| folded.ranks.clear());
        }

        if is_shown {
            let explain = || nothing::explain(&report, self.words, self.is_virtual_gpu);
            let reason = (!report.is_checked).then(explain).flatten();
            let text = render::report(&report, &notes, reason.as_deref());
            // There is nobody to tell if standard error has gone, and the status still counts.
            let _ = anstream::stderr().write_all(text.as_bytes());
        }
        // The report that has rank 0 is the whole job's, unless the ranks could not meet.
        for output in &self.outputs {
            if let Err(error) = output.write(&report, first_rank.filter(|&rank| rank > 0)) {
                std::mem::replace(&mut failure, Err(error))
                    .unwrap_or_else(|earlier| style::error(format_args!("{earlier:#}")));
            }
        }
        failure?;
        let is_empty = !report.is_checked && report.has_succeeded();
        Ok(has_failed.then_some(ExitCode::FAILURE).or(is_empty.then_some(NOTHING_CHECKED.into())))
    }
}
