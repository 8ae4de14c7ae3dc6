//! Follows the advice of `offload check` to the letter, at the place that it names. The program
//! must then compile, give the right results, and get no finding.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use offload_tests::{Build, Compiler, Runtime};
use offload_toolchain::workspace;
use serde_json::Value;

use crate::command_check::{check, findings};

/// A source's lines. Each may grow into several, so that the findings' numbers stay right.
struct Source {
    lines: Vec<String>,
    sentinel: &'static str,
}

impl Source {
    fn line(&mut self, finding: &Value, site: &str) -> Result<&mut String> {
        let number = finding[site]["line"].as_u64().with_context(|| format!("no {site}"))?;
        Ok(&mut self.lines[number as usize - 1])
    }

    /// Applies the first piece of code in the advice, or with `is_last` the last.
    fn apply(&mut self, finding: &Value, is_last: bool) -> Result<()> {
        let help = finding["help"][0].as_str().context("no advice")?;
        let pieces: Vec<_> = help.split('`').collect();
        let choices = (1..pieces.len()).step_by(2).filter(|&at| pieces[at].ends_with(')'));
        let choices: Vec<_> = choices.collect();
        let at = *if is_last { choices.last() } else { choices.first() }.context("no code")?;
        // These stand for what only the programmer knows.
        let code = pieces[at].replace("0:N", "0:n").replace("MEMBER", "data");
        let (directive, place) = (format!("{} {code}\n", self.sentinel), pieces[at + 1]);
        if place.starts_with(" where it is mapped") {
            set_clause(self.line(finding, "mapping")?, &code);
        } else if place.starts_with(" where it is unmapped") {
            set_clause(self.line(finding, "release")?, &code);
        } else if place.starts_with(" on the kernel") {
            set_clause(self.line(finding, "construct")?, &code);
        } else if place.starts_with(" before the kernel") {
            self.line(finding, "construct")?.insert_str(0, &directive);
        } else if place.starts_with(" between the kernel and the read") {
            self.line(finding, "access")?.insert_str(0, &directive);
        } else if place.starts_with(" before that copy") {
            self.line(finding, "release")?.insert_str(0, &directive);
        } else if help.contains("after its last use") {
            let line = self.lines.iter_mut().find(|line| line.ends_with("last use"));
            line.context("no last use")?.insert_str(0, &directive);
        } else {
            bail!("this names no place: {help}");
        }
        Ok(())
    }
}

/// Changes the map type of the clause that has the same list, or else adds the clause.
fn set_clause(line: &mut String, clause: &str) {
    let list = &clause[clause.find(": ").unwrap_or(0)..];
    match line.find(list).and_then(|at| Some(line[..at].rfind("map(")?..at + list.len())) {
        Some(old) => line.replace_range(old, clause),
        None => *line += &format!(" {clause}"),
    }
}

fn follow(compiler: Compiler, name: &str, cases: &[&[&str]], mistakes: usize) -> Result<()> {
    let original = workspace::root().join("tests/scenarios/host/check").join(name);
    let compile = |source: &Path| {
        let build = Build::new(compiler, source).flags(["-g", "-O0"]);
        build.runtime(Runtime::built()?).compile()
    };
    let (program, mut found) = (compile(&original)?, Vec::new());
    for case in cases {
        let (outcome, report) = check(&program, case)?;
        outcome.exits_with(1)?;
        found.extend_from_slice(findings(&report));
    }
    ensure!(found.len() == mistakes, "{} findings: {found:#?}", found.len());

    for is_last in [false, true] {
        let lines = fs::read_to_string(&original)?.lines().map(String::from).collect();
        let sentinel = if compiler.is_flang() { "!$omp" } else { "#pragma omp" };
        let (mut source, folder) = (Source { lines, sentinel }, workspace::scratch()?);
        for finding in &found {
            source.apply(finding, is_last).with_context(|| format!("{finding:#}"))?;
        }
        let (text, path) = (source.lines.join("\n") + "\n", folder.path().join(name));
        fs::write(&path, &text)?;
        let mended = compile(&path).with_context(|| text.clone())?;
        for case in cases {
            let (outcome, report) = check(&mended, case)?;
            outcome.check(outcome.status.success() && findings(&report).is_empty(), &text)?;
        }
    }
    Ok(())
}

#[test]
fn advice_mends_a_c_program() -> Result<()> {
    follow(Compiler::Clang22, "advice.c", &[&[], &["pointer"], &["struct"]], 13)
}

#[test]
fn advice_mends_a_fortran_program() -> Result<()> {
    follow(Compiler::Flang22, "advice.f90", &[&[]], 7)
}
