//! `offload plugin-test`, on the CPU plugin and on plugins that are wrong.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use offload_tests::{Build, Compiler, Outcome, Runtime};
use offload_toolchain::workspace;

pub fn sample() -> Result<PathBuf> {
    Build::new(Compiler::Clang22, "tests/scenarios/host/plugin_sample.c").compile()
}

/// Checks these rules of the probe, which has this fault.
fn check_probe(fault: &str, rules: &str) -> Result<Outcome> {
    let runtime = Runtime::with_plugins(&[])?.with_probe()?;
    let timeout = if fault.starts_with("hang") { "1" } else { "60" };
    let run = runtime.offload("plugin-test")?.args(["--rule", rules, "--timeout", timeout]);
    run.arg(runtime.plugin_path("probe")).arg(sample()?).env("PROBE_FAULT", fault).finish()
}

#[test]
fn the_cpu_plugin_keeps_the_rules_of_the_manual() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let run = runtime.offload("plugin-test")?.current_dir(runtime.folder());
    let outcome = run.args(["offload-plugin-host.so", "--"]).arg(sample()?).finish()?;
    // An immediate device has no thread bindings and no events.
    outcome.succeeds()?.stdout_has("20 rules kept, 0 broken, 2 not checked")?;

    let manual = fs::read_to_string(workspace::root().join("docs/writing-a-plugin.md"))?;
    let words = outcome.stdout.lines().filter_map(|line| line.split_whitespace().nth(1));
    for rule in words.filter(|word| word.starts_with('P')) {
        assert!(manual.contains(&format!("| {rule} |")), "the manual lacks {rule}");
    }
    Ok(())
}

#[test]
fn a_wrong_plugin_fails_by_rule() -> Result<()> {
    for (fault, rule, cause) in [
        ("fail nothing 1", "P2", "it accepts an empty image"),
        ("fail load 2", "P3", "from two threads at once: injected fault"),
        ("fail allocate 1", "P8", "the error is not `out_of_memory`"),
        ("skip copy 2", "P9", "ToDevice, 1 x 1 bytes: after the copy, byte 13 of 27"),
        ("skip copy 2", "P10", "ToDevice, 7 x 1 bytes"),
        ("skip fill 2", "P11", "after a fill of 3 bytes"),
        ("skip fill 1", "P12", "a fill, a copy, another fill and a copy to the host"),
        ("panic pin 2", "P14", "pin: the plugin panicked"),
        ("skip copy 50", "P16", ", byte "),
        ("panic rank 2", "P17", "on an image's first 1 bytes"),
        ("fail load_module 2", "P18", "load_module: injected fault"),
        ("fail kernel 1", "P19", "kernel, of a missing name"),
        ("skip launch 2", "P20", "the program failed"),
    ] {
        let outcome = check_probe(fault, rule)?;
        outcome.exits_with(1)?.stdout_has(&format!("FAIL  {rule} "))?.stdout_has(cause)?;
    }
    Ok(())
}

#[test]
fn a_crash_or_a_hang_is_reported_and_the_checks_go_on() -> Result<()> {
    for (fault, cause) in [("crash fill 1", "SIGABRT"), ("exit fill 1", "it ended the process")] {
        let outcome = check_probe(fault, "p11, 14")?;
        outcome.exits_with(1)?.stdout_has("FAIL  P11")?.stdout_has(cause)?;
        outcome.stdout_has("pass  P14")?;
    }
    let outcome = check_probe("hang load 1", "P3,P9")?;
    outcome.exits_with(1)?.stdout_has("it hung, and was stopped after 1 s")?;
    outcome.stdout_has("skip  P9   copies are exact: it needs P3").map(drop)
}

#[test]
fn what_cannot_be_checked_does_not_pass() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let (host, other) = (runtime.plugin_path("host"), runtime.plugin_path("other"));
    let check = |file: &PathBuf| anyhow::Ok(runtime.offload("plugin-test")?.arg(file));

    check(&other)?.finish()?.exits_with(2)?.stderr_has("cannot read")?;
    fs::write(&other, "text")?;
    check(&other)?.finish()?.exits_with(1)?.stdout_has("it is not an ELF library")?;
    fs::copy(&host, &other)?;
    check(&other)?.finish()?.exits_with(1)?.stdout_has("must be offload-plugin-host.so")?;

    check(&host)?.arg("--device=4").finish()?.exits_with(2)?.stderr_has("has no device 4")?;
    check(&host)?.arg(&other).finish()?.exits_with(2)?.stderr_has("has no device image")?;
    check(&host)?.arg("--rule=P18").finish()?.stdout_has("needs a program or an image")?;
    // To the CPU plugin any shared library is an image.
    let outcome = check(&host)?.args(["--rule=P18", "--image"]).arg(&other).finish()?;
    outcome.succeeds()?.stdout_has("pass  P18").map(drop)
}
