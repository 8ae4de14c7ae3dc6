//! Shows findings as a compiler would.

use std::ffi::CStr;
use std::fmt::Write as _;
use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Read};
use std::path::Path;

use clap::builder::styling::{AnsiColor, Style};
use offload_formats::findings::{Kind, Severity, Site};

use super::report::{Folded, Report};
use crate::style::{BAD, DOUBTFUL, HEADING, bytes, count, plain};

const MARGIN: Style = AnsiColor::Blue.on_default().bold();

const MOST_SHOWN: usize = 100;
const LONGEST_LINE: usize = 200;
const LARGEST_SOURCE: u64 = 64 << 20;

pub fn report(report: &Report) -> String {
    // Every rank's lines go to one terminal.
    let me = offload_formats::job::rank()
        .map_or("offload check".into(), |rank| format!("offload check, rank {rank}"));
    let mut shown: Vec<_> = report.findings.iter().collect();
    // An error that ended the program is then the last thing on the screen.
    shown.sort_by_key(|folded| folded.finding.severity == Severity::Error);
    let hidden = shown.len().saturating_sub(MOST_SHOWN);
    let mut text: String = shown[hidden..].iter().map(|folded| finding(folded)).collect();

    let mut notes: Vec<String> =
        report.limits.iter().map(|&limit| limit.explanation().into()).collect();
    if hidden > 0 {
        notes.push(format!("{hidden} more are not shown; --json lists them all"));
    }
    let lacks_file = |folded: &&Folded| sites(folded).iter().all(|site| site.file.is_none());
    if shown.iter().any(lacks_file) {
        notes.push("compile with -g to see source lines and variable names".into());
    }
    if let Some(signal) = report.signal {
        notes.push(format!(
            "the program was killed by signal {signal} ({}), so the check is incomplete",
            signal_name(signal)
        ));
    } else if report.launches.all == 0 && shown.is_empty() {
        notes.push(format!("no kernel ran on a device; {}", why_no_kernel(report)));
    }
    notes.iter().for_each(|note| _ = writeln!(text, "{me}: {HEADING}note:{HEADING:#} {note}"));

    if !shown.is_empty() || std::io::stderr().is_terminal() {
        let (errors, warnings) = (count(report.errors, "error"), count(report.warnings, "warning"));
        let _ = write!(
            text,
            "{me}: {errors} and {warnings} in {}{}",
            // A process logs its exact count only when it exits.
            if report.signal.is_some() { "at least " } else { "" },
            count(report.launches.all as usize, "kernel run")
        );
        if (1..report.launches.all).contains(&report.launches.examined) {
            let _ = write!(
                text,
                ", {} of them examined to the byte (--exact for all)",
                report.launches.examined
            );
        }
        text.push('\n');
    }
    text
}

fn signal_name(signal: i32) -> String {
    // SAFETY: glibc returns a C string for any number, which lasts until this thread's next call.
    unsafe { CStr::from_ptr(libc::strsignal(signal)) }.to_string_lossy().into_owned()
}

fn why_no_kernel(report: &Report) -> String {
    let policy = std::env::var("OMP_TARGET_OFFLOAD").unwrap_or_default();
    match report.exit_code {
        _ if policy.trim().eq_ignore_ascii_case("disabled") => {
            "OMP_TARGET_OFFLOAD=disabled keeps them on the host".into()
        }
        Some(code @ 1..) => format!("the program exited with status {code}"),
        _ => "to check one, build it with -fopenmp-targets=x86_64-pc-linux-gnu".into(),
    }
}

fn sites(folded: &Folded) -> Vec<&Site> {
    let sites = &folded.finding.sites;
    let order = match (&sites.construct, &sites.access) {
        (None, None) => [&sites.release, &sites.mapping, &None, &None, &None],
        _ => [&sites.construct, &sites.access, &sites.other_access, &sites.mapping, &sites.release],
    };
    order.into_iter().flatten().collect()
}

fn finding(folded: &Folded) -> String {
    let (finding, sites) = (&folded.finding, sites(folded));
    let (style, severity) = match finding.severity {
        Severity::Error => (BAD, "error"),
        Severity::Warning => (DOUBTFUL, "warning"),
    };
    let start = sites
        .first()
        .filter(|site| site.file.is_some())
        .map_or("offload check".into(), |site| place(site));
    let mut text = format!(
        "{HEADING}{start}:{HEADING:#} {style}{severity}:{style:#} {HEADING}{}{HEADING:#} [{}]\n",
        plain(&finding.message),
        finding.kind.name()
    );
    let mut shown_lines = Vec::new();
    for site in &sites {
        let same_line: Vec<_> =
            sites.iter().filter(|other| line_of(other) == line_of(site)).collect();
        if !shown_lines.contains(&line_of(site)) {
            shown_lines.push(line_of(site));
            let labels: Vec<_> = same_line.iter().map(|site| plain(&site.label)).collect();
            let _ =
                writeln!(text, "  {MARGIN}-->{MARGIN:#} {}: {}", place(site), labels.join("; "));
            text += &excerpt(site).unwrap_or_default();
        }
    }

    let mut notes = finding.notes.clone();
    match finding.kind {
        Kind::Leak => notes.push(format!(
            "{} in {}",
            bytes(finding.bytes as usize),
            count(finding.count as usize, "block")
        )),
        _ if finding.count > 1 => notes.push(format!("this happened {} times", finding.count)),
        _ => {}
    }
    if !folded.ranks.is_empty() {
        let ranks: Vec<_> = folded.ranks.iter().map(usize::to_string).collect();
        notes.push(format!("on rank {}", ranks.join(", ")));
    }
    for (title, lines) in [("note", &notes), ("help", &finding.help)] {
        lines
            .iter()
            .for_each(|line| _ = writeln!(text, "  {HEADING}{title}:{HEADING:#} {}", plain(line)));
    }
    text + "\n"
}

fn line_of(site: &Site) -> (Option<&std::ffi::OsStr>, Option<u32>, Option<&String>) {
    let file = site.file.as_ref().and_then(|file| Path::new(file).file_name());
    (file, site.line, site.function.as_ref().filter(|_| file.is_none()))
}

fn place(site: &Site) -> String {
    let Some(file) = &site.file else {
        let function =
            offload_symbols::names::readable(site.function.as_deref().unwrap_or_default());
        return plain(&function)
            + &site.line.map(|line| format!(", line {line}")).unwrap_or_default();
    };
    let here = std::env::current_dir().unwrap_or_default();
    let file = Path::new(file).strip_prefix(here).unwrap_or(file.as_ref());
    let numbers: String =
        site.line.iter().chain(&site.column).map(|number| format!(":{number}")).collect();
    plain(&file.to_string_lossy()) + &numbers
}

fn excerpt(site: &Site) -> Option<String> {
    let (path, number) = (Path::new(site.file.as_ref()?), site.line?);
    let source = File::open(Some(path).filter(|path| path.is_file())?).ok()?.take(LARGEST_SOURCE);
    let line = BufReader::new(source).split(b'\n').nth(number.checked_sub(1)? as usize)?.ok()?;
    let line: String = String::from_utf8_lossy(&line)
        .trim()
        .replace('\t', " ")
        .chars()
        .take(LONGEST_LINE)
        .collect();
    Some(format!("  {MARGIN}{number:>6} |{MARGIN:#} {}\n", plain(&line)))
}
