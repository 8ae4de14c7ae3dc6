//! Compares what `offload check` finds with the marks in a program's source.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result};
use offload_toolchain::workspace;
use serde_json::Value;

use crate::{Outcome, Run};

pub struct Checked {
    pub outcome: Outcome,
    /// The JSON file.
    pub report: Value,
}

impl Checked {
    /// `check` ends with that subcommand, and `rest` adds the other options and the program.
    pub fn run(check: Run, rest: impl FnOnce(Run) -> Run) -> Result<Self> {
        let folder = workspace::scratch()?;
        let json = folder.path().join("findings.json");
        let outcome = rest(check.arg("--json").arg(&json)).finish()?;
        let text = fs::read(json).with_context(|| outcome.to_string())?;
        Ok(Self { report: serde_json::from_slice(&text)?, outcome })
    }

    /// Checks that the errors and warnings are at exactly the lines that end in `FINDS: KIND`.
    pub fn finds_what_is_marked(&self, source: &str) -> Result<()> {
        let source = fs::read_to_string(workspace::root().join(source))?;
        let mark = |(line, text): (u64, &str)| Some((line, text.split_once("FINDS: ")?.1.into()));
        let expected: BTreeSet<(u64, String)> =
            (1..).zip(source.lines()).filter_map(mark).collect();
        let findings = self.report["findings"].as_array().context("no findings")?.iter();
        let mut found = BTreeSet::new();
        for finding in findings.filter(|finding| finding["severity"] != "note") {
            let own =
                ["access", "construct"].iter().find_map(|site| finding[site]["line"].as_u64());
            let others = finding["other_places"].as_array().into_iter().flatten();
            let lines = others.map(|place| place["line"].as_u64()).chain([own]);
            let kind = finding["kind"].as_str().unwrap_or_default();
            found.extend(lines.map(|line| (line.unwrap_or_default(), kind.into())));
        }
        let wrong: Vec<_> = expected.symmetric_difference(&found).collect();
        self.outcome.check(wrong.is_empty(), format_args!("no difference, but got {wrong:?}"))?;
        Ok(())
    }
}
