//! Shows findings as a compiler would.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ffi::CStr;
use std::fmt::Write as _;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use clap::builder::styling::{AnsiColor, Style};
use offload_formats::findings::{Kind, Limit, Severity, Site};

use super::report::{Folded, Report};
use crate::style::{BAD, DOUBTFUL, HEADING, bytes, count, plain};

const MARGIN: Style = AnsiColor::Blue.on_default().bold();

const MOST_SHOWN: usize = 100;
const LONGEST_LINE: usize = 200;
const LARGEST_SOURCE: u64 = 64 << 20;
const LONGEST_LIST: usize = 8;
const ME: &str = "offload check";

/// `why_unchecked` is given if nothing was checked.
pub fn report(report: &Report, more_notes: &[String], why_unchecked: Option<&str>) -> String {
    let mut shown: Vec<_> = report.findings.iter().collect();
    // An error that ended the program is then the last thing on the screen.
    shown.sort_by_key(|folded| (Reverse(folded.finding.severity), folded.finding.is_fatal));
    let hidden = shown.len().saturating_sub(MOST_SHOWN);
    let mut text: String = shown[hidden..].iter().map(|folded| finding(folded)).collect();

    let limits = report.limits.iter().filter(|&&limit| limit != Limit::HostPartlyWatched);
    let mut notes: Vec<String> = limits.map(|&limit| limit.explanation().into()).collect();
    if hidden > 0 {
        notes.push(format!("{hidden} more are not shown; --json lists them all"));
    }
    let lacks_file = |folded: &&Folded| {
        folded.sites().iter().all(|site| site.file.is_none()) && !folded.stack.is_empty()
    };
    if shown.iter().any(lacks_file) {
        notes.push("compile with -g to see source lines and variable names".into());
    }
    if let Some(signal) = report.signal {
        notes.push(format!(
            "the program was killed by signal {signal} ({}), so the check is incomplete",
            signal_name(signal)
        ));
    } else if report.is_checked && report.launches.all == 0 && shown.is_empty() {
        notes.push("no kernel ran on a device, so only copies and allocations were checked".into());
    }
    for note in notes.iter().chain(more_notes) {
        let _ = writeln!(text, "{ME}: {HEADING}note:{HEADING:#} {note}");
    }
    if let Some(reason) = why_unchecked {
        let _ = writeln!(text, "{ME}: {BAD}error:{BAD:#} nothing was checked: {reason}");
    }
    text + &summary(report)
}

fn summary(report: &Report) -> String {
    let mut text = format!(
        "{ME}: {} and {} in {}{}",
        count(report.errors, "error"),
        count(report.warnings, "warning"),
        // A process logs its exact count only when it exits.
        if report.signal.is_some() && report.is_checked { "at least " } else { "" },
        count(report.launches.all as usize, "kernel run")
    );
    if (1..report.launches.all).contains(&report.launches.examined) {
        let examined = report.launches.examined;
        let _ = write!(text, ", {examined} of them examined to the byte (--exact for all)");
    }
    match (report.ranks.len(), report.job_size) {
        (0, _) => {}
        (checked, Some(size)) if checked >= size => _ = write!(text, ", on {size} ranks"),
        (_, size) => {
            let whole = size.map(|size| format!(" of {size}")).unwrap_or_default();
            let _ = write!(text, ", on {}{whole}", ranks(&report.ranks));
        }
    }
    if report.limits.contains(&Limit::HostPartlyWatched) {
        let _ = write!(text, "; {} (--exact for more)", Limit::HostPartlyWatched.explanation());
    }
    if report.notes > 0 {
        let _ = write!(text, "; {}", count(report.notes, "note"));
    }
    if report.suppressed > 0 {
        let _ = write!(text, "; {} suppressed", report.suppressed);
    }
    text + "\n"
}

/// As in `ranks 0-3, 7`.
fn ranks(ranks: &BTreeSet<usize>) -> String {
    let all = Vec::from_iter(ranks.iter().copied());
    let runs = all.chunk_by(|rank, next| rank + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("rank{} {}", if all.len() > 1 { "s" } else { "" }, some_of(&Vec::from_iter(runs)))
}

/// A list that stays short.
pub fn some_of(items: &[impl AsRef<str>]) -> String {
    let shown: Vec<_> = items.iter().take(LONGEST_LIST).map(AsRef::as_ref).collect();
    match items.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

fn signal_name(signal: i32) -> String {
    // SAFETY: glibc returns a C string for any number, which lasts until this thread's next call.
    unsafe { CStr::from_ptr(libc::strsignal(signal)) }.to_string_lossy().into_owned()
}

fn finding(folded: &Folded) -> String {
    let (finding, mut sites) = (&folded.finding, folded.sites());
    let (style, severity) = match finding.severity {
        Severity::Error => (BAD, "error"),
        Severity::Warning => (DOUBTFUL, "warning"),
        Severity::Note => (HEADING, "note"),
    };
    let start =
        sites.first().filter(|site| site.file.is_some()).map_or(ME.into(), |site| place(site));
    let mut text = format!(
        "{HEADING}{start}:{HEADING:#} {style}{severity}:{style:#} {HEADING}{}{HEADING:#} [{}]\n",
        plain(&finding.message),
        finding.kind.name()
    );
    // What did no harm must not bury what did.
    if finding.severity == Severity::Note {
        sites.retain(|site| site.file.is_none());
    }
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
    if finding.severity != Severity::Note {
        text += &stack(&folded.stack);
    }
    for (title, line) in remarks(folded) {
        let _ = writeln!(text, "  {HEADING}{title}:{HEADING:#} {}", plain(&line));
    }
    text + "\n"
}

fn stack(calls: &[Site]) -> String {
    let mut text = String::new();
    for (depth, call) in calls.iter().enumerate().take(LONGEST_LIST + 1) {
        let function = call.function.as_deref().filter(|_| call.file.is_some());
        let function = function.map(|name| format!("{} at ", plain(name))).unwrap_or_default();
        let place = place(&Site { column: None, ..call.clone() });
        let _ = match depth {
            0 => writeln!(text, "  {HEADING}stack:{HEADING:#} {function}{place}"),
            LONGEST_LIST => writeln!(text, "{:9}and {} more", "", calls.len() - depth),
            _ => writeln!(text, "{:9}{function}{place}", ""),
        };
    }
    text
}

/// A finding's notes and advice, each with its title.
pub fn remarks(folded: &Folded) -> Vec<(&'static str, String)> {
    let (finding, mut notes) = (&folded.finding, folded.finding.notes.clone());
    if !folded.other_variables.is_empty() {
        let names: Vec<_> = folded.other_variables.iter().map(|name| format!("`{name}`")).collect();
        notes.push(format!("the same goes for {}", some_of(&names)));
    }
    if !folded.other_places.is_empty() && finding.severity != Severity::Note {
        let places: Vec<_> = folded.other_places.iter().map(place).collect();
        notes.push(format!("it also shows at {}", some_of(&places)));
    }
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
        notes.push(format!("on {}", ranks(&folded.ranks)));
    }
    let help = finding.help.iter().map(|line| ("help", line.clone()));
    notes.into_iter().map(|line| ("note", line)).chain(help).collect()
}

fn line_of(site: &Site) -> (Option<&std::ffi::OsStr>, Option<u32>, Option<&String>) {
    let file = site.file.as_ref().and_then(|file| Path::new(file).file_name());
    (file, site.line, site.function.as_ref().filter(|_| file.is_none()))
}

fn place(site: &Site) -> String {
    let Some(file) = &site.file else {
        let function = site.function.as_deref().unwrap_or_default();
        return plain(function)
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
