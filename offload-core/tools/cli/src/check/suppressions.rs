//! The file of findings that a team has accepted.
//!
//! An entry names a finding by its kind, file, function and variable, and by no line or bound, so
//! that it holds while the program is edited.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use offload_formats::findings::Kind;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::report::Folded;
use crate::style::plain;

const LARGEST_FILE: u64 = 16 << 20;

const INTRODUCTION: &str = "\
# Findings that `offload check --suppressions FILE` accepts.
# An entry matches a finding that has all of its fields. Leave a field out, or use *, to match more.
";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    #[serde(default)]
    suppress: Vec<toml::Spanned<Entry>>,
}

#[derive(Serialize, Deserialize, Default, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    kind: Option<String>,
    file: Option<String>,
    function: Option<String>,
    variable: Option<String>,
    /// For the reader.
    reason: Option<String>,
}

impl Entry {
    /// What names a finding, with the whole path of its file.
    fn of(folded: &Folded) -> Self {
        let (finding, sites) = (&folded.finding, folded.sites());
        let site = sites.first().copied().or(folded.stack.first());
        Self {
            kind: Some(finding.kind.name().into()),
            file: site.and_then(|site| site.file.clone()),
            function: site.and_then(|site| site.function.as_deref()).map(without_places),
            variable: finding.variable.as_deref().map(without_subscripts),
            reason: None,
        }
    }

    /// The same with the file's name alone, which does not depend on where the program is built.
    pub fn portable(folded: &Folded) -> Self {
        let entry = Self::of(folded);
        let name = |file: &str| file.rsplit('/').next().map(String::from);
        Self { file: entry.file.as_deref().and_then(name), ..entry }
    }

    pub fn fields(&self) -> [Option<&str>; 4] {
        [&self.kind, &self.file, &self.function, &self.variable].map(Option::as_deref)
    }
}

/// `s.p[0:n]` becomes `s.p`, and `a(1:n)%b` becomes `a%b`.
fn without_subscripts(item: &str) -> String {
    let (mut name, mut depth) = (String::new(), 0usize);
    for letter in item.trim().chars() {
        // A parenthesis that follows no name only groups, as in `(*p)[0:n]`.
        let follows_name = name.ends_with(|last: char| last.is_alphanumeric() || last == '_');
        match letter {
            '[' => depth += 1,
            '(' if depth > 0 || follows_name => depth += 1,
            ']' | ')' if depth > 0 => depth -= 1,
            _ if depth == 0 => name.push(letter),
            _ => {}
        }
    }
    name
}

/// clang may name a lambda after its line, as in `f()::(lambda at a.cpp:3:9)::operator()`.
fn without_places(function: &str) -> String {
    let mut parts = function.split(" at ");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |name, part| name + &part[part.find(')').unwrap_or(part.len())..])
}

/// An entry that is ready to be matched.
struct Rule {
    /// As `file:line`.
    place: String,
    /// For each of [`Entry::fields`], the patterns of which one must match.
    patterns: [Vec<WildMatch>; 4],
}

impl Rule {
    fn new(entry: &Entry, place: String) -> Result<Self> {
        let [kind, file, function, variable] = entry.fields().map(|field| field.map(str::trim));
        ensure!(
            [kind, file, function, variable].iter().any(Option::is_some),
            "{place}: this entry would hide every finding\n  \
             help: give it a kind, a file, a function or a variable"
        );
        ensure!(
            ![kind, file, function, variable].contains(&Some("")),
            "{place}: this entry has an empty field\n  help: leave the field out to match anything"
        );
        let kind = kind.map(WildMatch::new_case_insensitive);
        if let Some(kind) = &kind {
            let names: Vec<_> = Kind::ALL.iter().map(|kind| kind.name()).collect();
            ensure!(
                names.iter().any(|name| kind.matches(name)),
                "{place}: no finding is of the kind `{}`\n  help: the kinds are {}",
                plain(&kind.to_string()),
                names.join(", ")
            );
        }
        let files = file.map(|file| file.trim_start_matches("./")).into_iter();
        // Fortran's names may be written in either case.
        let name = |name: Option<String>| {
            Vec::from_iter(name.as_deref().map(WildMatch::new_case_insensitive))
        };
        let files = files.flat_map(|file| [file.into(), format!("*/{file}")]);
        let patterns = [
            Vec::from_iter(kind),
            files.map(|file: String| WildMatch::new(&file)).collect(),
            name(function.map(without_places)),
            name(variable.map(without_subscripts)),
        ];
        Ok(Self { place, patterns })
    }

    fn matches(&self, finding: &Entry) -> bool {
        self.patterns.iter().zip(finding.fields()).all(|(patterns, value)| {
            let value = value.unwrap_or_default();
            patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(value))
        })
    }
}

#[derive(Default)]
pub struct Suppressions(Vec<Rule>);

impl Suppressions {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut rules = Vec::new();
        for path in paths {
            let text =
                read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
            let breaks: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
            let place = |offset: usize| {
                format!("{}:{}", path.display(), breaks.partition_point(|&at| at < offset) + 1)
            };
            let contents: Contents = toml::from_str(&text).map_err(|error| {
                anyhow!(
                    "{}: {}\n  help: an entry is a line `[[suppress]]`, and then lines such as \
                     `kind = \"leak\"`",
                    place(error.span().unwrap_or_default().start),
                    plain(error.message().trim())
                )
            })?;
            for entry in &contents.suppress {
                rules.push(Rule::new(entry.get_ref(), place(entry.span().start))?);
            }
        }
        Ok(Self(rules))
    }

    /// The entries of a file that is to be added to, and may not exist yet.
    pub fn read_to_extend(path: &Path) -> Result<Self> {
        open_to_extend(path)?;
        Self::read(&[path.into()])
    }

    /// Removes the findings that an entry matches, and returns the places of the entries that
    /// matched none. An error that ended the program stays, since the rest went unchecked.
    pub fn apply(&self, findings: &mut Vec<Folded>) -> Vec<&str> {
        let mut is_used = vec![false; self.0.len()];
        findings.retain(|folded| {
            let (entry, mut is_matched) = (Entry::of(folded), false);
            for (rule, is_used) in self.0.iter().zip(&mut is_used) {
                let matches = rule.matches(&entry);
                (*is_used, is_matched) = (*is_used || matches, is_matched || matches);
            }
            !is_matched || folded.finding.is_fatal
        });
        let unused = self.0.iter().zip(is_used).filter(|(_, is_used)| !is_used);
        unused.map(|(rule, _)| rule.place.as_str()).collect()
    }
}

fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST_FILE, "it is larger than {} MiB", LARGEST_FILE >> 20);
    String::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8\n  help: save it as UTF-8"))
}

fn open_to_extend(path: &Path) -> Result<File> {
    let file = File::options().create(true).append(true).open(path);
    file.with_context(|| format!("cannot write {}", path.display()))
}

/// Adds an entry for each finding that the file does not match yet, and returns how many it added.
/// What people have written there stays as it is.
pub fn extend(path: &Path, findings: &[Folded]) -> Result<usize> {
    let (known, old) = (Suppressions::read_to_extend(path)?, read_text(path)?);
    let (mut text, mut added) = (String::new(), std::collections::HashSet::new());
    for folded in findings.iter().filter(|folded| !folded.finding.is_fatal) {
        let (whole, entry) = (Entry::of(folded), toml::to_string(&Entry::portable(folded))?);
        if !known.0.iter().any(|rule| rule.matches(&whole)) && added.insert(entry.clone()) {
            let message = plain(&folded.finding.message).replace('\n', " ");
            write!(text, "\n# {message}\n[[suppress]]\n{entry}")?;
        }
    }
    if old.is_empty() {
        text.insert_str(0, INTRODUCTION);
    }
    ensure!(
        toml::from_str::<Contents>(&(old + &text)).is_ok(),
        "cannot add to {}\n  help: write each of its entries under a line `[[suppress]]`",
        path.display()
    );
    let written = open_to_extend(path)?.write_all(text.as_bytes());
    written.with_context(|| format!("cannot write {}", path.display()))?;
    Ok(added.len())
}
