//! `offload check --virtual-gpu`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use offload_tests::{Compiler, Outcome};
use offload_toolchain::workspace;
use serde_json::Value;

use crate::{Setup, THREE_MODES, VENDORS, on_each};

const BUGS: &str = "bugs.c";

impl Setup {
    /// The outcome, and the findings of the JSON file.
    fn check(&self, program: &Path, arguments: &[&str]) -> Result<(Outcome, Vec<Value>)> {
        let run = self.offload("check --virtual-gpu --json findings.json --")?;
        let outcome = run.arg(program).args(arguments).finish()?;
        let report = fs::read(self.folder.path().join("findings.json"))?;
        let report: Value = serde_json::from_slice(&report)?;
        let findings = report["findings"].as_array().with_context(|| outcome.to_string())?.clone();
        Ok((outcome, findings))
    }
}

/// Whether a finding is what a `FINDS:` comment says, and its accesses lie in these lines.
fn is_found(finding: &Value, expected: &str, lines: &std::ops::Range<u64>) -> bool {
    let words: Vec<_> = expected.splitn(4, ' ').collect();
    let is_here =
        |site: &&str| finding[site]["line"].as_u64().is_some_and(|it| lines.contains(&it));
    let sites = ["construct", "access", "other_access"];
    finding["severity"] == words[0]
        && finding["kind"] == words[1]
        && finding["variable"].as_str().unwrap_or("-").replace(' ', "") == words[2]
        && finding["help"].to_string().contains(words[3])
        && sites.iter().take(if words[1] == "race" { 3 } else { 2 }).all(is_here)
}

fn each_bug_is_found_and_nothing_else(gpus: &[&str], level: &str) -> Result<()> {
    let source =
        fs::read_to_string(workspace::root().join("tests/scenarios/virtual_gpu").join(BUGS))?;
    on_each(gpus, |setup| {
        let (program, mut line, mut cases) = (setup.build(BUGS, &["-g", level])?, 1, 0);
        for paragraph in source.split("\n\n") {
            let lines = line..line + paragraph.lines().count() as u64;
            line = lines.end + 1;
            let marked = |mark| paragraph.lines().filter_map(move |line| line.strip_prefix(mark));
            let Some(name) = marked("void ").find_map(|rest| rest.split('(').next()) else {
                continue;
            };
            cases += 1;
            if marked("// ONLY: ").any(|gpu| gpu != setup.gpu.to_string()) {
                continue;
            }
            let (expected, (outcome, findings)) =
                (Vec::from_iter(marked("// FINDS: ")), setup.check(&program, &[name])?);
            let has = |expected: &&str| findings.iter().any(|it| is_found(it, expected, &lines));
            let is_right = expected.iter().all(has) && findings.len() == expected.len();
            outcome.check(is_right, format_args!("{expected:?}"))?;
            outcome.exits_with(expected.iter().any(|text| text.starts_with("error")).into())?;
        }
        ensure!(cases == source.matches("  CASE(").count(), "only {cases} cases were run");
        Ok(())
    })
}

#[test]
fn each_bug_is_found_in_optimised_code() -> Result<()> {
    each_bug_is_found_and_nothing_else(VENDORS, "-O2")
}

#[test]
fn each_bug_is_found_in_unoptimised_code() -> Result<()> {
    each_bug_is_found_and_nothing_else(&["sm_90"], "-O0")
}

#[test]
fn a_race_names_both_threads_and_is_the_same_in_every_run() -> Result<()> {
    on_each(&["sm_90"], |setup| {
        let program = setup.build(BUGS, &["-g", "-O2"])?;
        let (outcome, first) = setup.check(&program, &["flag_without_release"])?;
        outcome.stderr_has("read here by thread 0 of team 0")?;
        outcome.stderr_has("written here by thread 0 of team 1")?;
        for _ in 0..3 {
            let (outcome, again) = setup.check(&program, &["flag_without_release"])?;
            outcome.check(again == first, "the same findings")?;
        }
        Ok(())
    })
}

#[test]
fn what_runs_on_the_virtual_gpu_passes_its_checker() -> Result<()> {
    on_each(VENDORS, |setup| {
        let programs =
            [(THREE_MODES, "-g"), ("warps.c", "-fopenmp-extensions"), ("services.cpp", "-g")];
        for (source, flag) in programs {
            let (outcome, _) = setup.check(&setup.build(source, &[flag])?, &[])?;
            outcome.succeeds()?.stderr_lacks("[race]")?;
        }
        Ok(())
    })
}

#[test]
fn a_later_release_of_llvm_adds_the_checks_too() -> Result<()> {
    if !Compiler::Clang23.install()? {
        return Ok(());
    }
    on_each(&["gfx1100"], |setup| {
        let run = setup.offload("check --virtual-gpu --")?.arg(setup.build(BUGS, &["-g", "-O2"])?);
        let run = run.env("OFFLOAD_JIT_CLANG", Compiler::Clang23.command()?.get_program());
        let outcome = run.arg("own_array").finish()?;
        outcome.exits_with(1)?.stderr_has("writes past the end of `own`").map(drop)
    })
}

#[test]
fn a_forked_child_is_checked_on_it() -> Result<()> {
    on_each(&["sm_90"], |setup| {
        let (outcome, _) = setup.check(&setup.build("../reliability/c/fork_first.c", &[])?, &[])?;
        outcome.succeeds()?.stderr_has("0 errors")?.stderr_lacks(" 0 kernel runs").map(drop)
    })
}
