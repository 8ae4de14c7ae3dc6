//! What `offload check` finds in the host's own code, and which launches it examines.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use offload_tests::findings::Checked;
use offload_tests::{Build, Compiler, Runtime};

fn source(name: &str) -> String {
    format!("tests/scenarios/host/check/{name}")
}

fn compile(name: &str, level: &str) -> Result<PathBuf> {
    let flags = ["-g", level, "-fno-optimize-sibling-calls", "-lm"];
    Build::new(Compiler::Clang22, source(name)).flags(flags).compile()
}

fn check(options: &[&str], program: &PathBuf, arguments: &[&str]) -> Result<Checked> {
    let runtime = Runtime::with_plugins(&["host"])?;
    Checked::run(runtime.offload("check")?, |run| run.args(options).arg(program).args(arguments))
}

#[test]
fn stale_reads_on_the_host_are_found() -> Result<()> {
    for level in ["-O0", "-O2"] {
        let checked = check(&[], &compile("host_reads.c", level)?, &[])?;
        checked.finds_what_is_marked(&source("host_reads.c"))?;
        checked.outcome.stderr_has("the host reads `p[0:n]`, which is newer on the device")?;
        checked.outcome.stderr_has("the device has changed byte 21 of 64")?.succeeds()?;
        checked.outcome.stderr_has("fail only with --fail-on warnings")?;
    }
    Ok(())
}

#[test]
fn fortran_output_is_a_read() -> Result<()> {
    let build = Build::new(Compiler::Flang22, source("host_reads.f90")).flags(["-g"]);
    let checked = check(&[], &build.runtime(Runtime::built()?).compile()?, &[])?;
    checked.finds_what_is_marked(&source("host_reads.f90"))
}

#[test]
fn watching_the_host_disturbs_nothing() -> Result<()> {
    for (level, options) in [("-O0", &[][..]), ("-O2", &["--exact"])] {
        let checked = check(options, &compile("undisturbed.c", level)?, &[])?;
        checked.finds_what_is_marked(&source("undisturbed.c"))?;
        checked.outcome.succeeds()?.stderr_lacks("were not watched")?;
    }
    Ok(())
}

#[test]
fn races_with_nowait_are_judged_by_synchronisation() -> Result<()> {
    let checked = check(&[], &compile("nowait.c", "-O1")?, &[])?;
    checked.finds_what_is_marked(&source("nowait.c"))?;
    checked.outcome.exits_with(1)?.stderr_has("may still be copying it to the device")?;
    Ok(())
}

#[test]
fn copies_that_race_with_other_constructs_are_found() -> Result<()> {
    check(&[], &compile("unordered.c", "-O1")?, &[])?.finds_what_is_marked(&source("unordered.c"))
}

#[test]
fn many_short_kernels_leave_a_processor_and_are_still_watched() -> Result<()> {
    let program = compile("short_kernels.c", "-O1")?;
    let checked = check(&[], &program, &[])?;
    checked.finds_what_is_marked(&source("short_kernels.c"))?;
    let all: usize =
        checked.outcome.stdout.split_whitespace().last().unwrap_or_default().parse()?;
    checked.outcome.stdout_has(&format!("{all} {0} {0} {all} {all} of", (all - 1).max(1)))?;

    let runtime = Runtime::with_plugins(&["host"])?;
    let command = runtime.offload("check")?.env("OMP_NUM_THREADS", all.to_string());
    let checked = Checked::run(command, |run| run.arg(&program).arg("threads"))?;
    checked.outcome.stdout_has(&format!("{all} {all} {all} {all} {all} of")).map(drop)
}

#[test]
fn translated_kernels_calculate_the_same_and_hide_nothing() -> Result<()> {
    for (level, options) in [("-O0", &[][..]), ("-O2", &[]), ("-O3", &["--exact"])] {
        let checked = check(options, &compile("translated.c", level)?, &[])?;
        checked.finds_what_is_marked(&source("translated.c"))?;
        checked.outcome.exits_with(1)?.stdout_has("all cases have run")?;
    }
    Ok(())
}

#[test]
fn a_small_mapping_of_a_late_launch_is_guarded() -> Result<()> {
    let program = compile("late_temporary.c", "-O1")?;
    let checked = check(&[], &program, &[])?;
    checked.finds_what_is_marked(&source("late_temporary.c"))?;
    checked.outcome.stderr_has("examined to the byte")?.stdout_has("5000").map(drop)
}

#[test]
fn a_forgotten_update_is_found_after_the_budget_has_run_out() -> Result<()> {
    let checked = check(&[], &compile("over_budget.c", "-O2")?, &[])?;
    checked.finds_what_is_marked(&source("over_budget.c"))?;
    checked.outcome.stderr_has("watched only in part (--exact for more)").map(drop)
}

#[test]
fn a_busy_stack_hides_no_scalar_or_else_the_summary_says_so() -> Result<()> {
    for level in ["-O0", "-O2"] {
        let checked = check(&[], &compile("busy_stack.c", level)?, &[])?;
        match checked.outcome.stdout.trim() {
            "granted" => checked.finds_what_is_marked(&source("busy_stack.c"))?,
            _ => _ = checked.outcome.stdout_has("refused")?.stderr_has("watched only in part")?,
        }
    }
    Ok(())
}

#[test]
fn late_mistakes_are_found_and_each_run_examines_the_same() -> Result<()> {
    let program = compile("late.c", "-O2")?;
    let [one, other] = [check(&[], &program, &[])?, check(&[], &program, &[])?];
    one.finds_what_is_marked(&source("late.c"))?;
    ensure!(one.report == other.report, "{} and {}", one.report, other.report);
    ensure!(one.report["launches"]["examined"].as_u64() < Some(200), "{}", one.report);
    Ok(())
}

#[test]
fn exact_can_be_aimed_at_one_launch() -> Result<()> {
    let program = compile("late.c", "-O2")?;
    for (kernel, launch, errors) in [
        ("On_The_*vice", "556", 1),
        ("late.c:", "550-560", 1),
        ("device", "550", 0),
        ("other", "556", 0),
    ] {
        let options = ["--exact", "--kernel", kernel, "--launch", launch];
        let checked = check(&options, &program, &["decided_on_the_device"])?;
        checked
            .outcome
            .check(checked.report["errors"] == errors, format_args!("{errors} errors"))?;
    }
    Ok(())
}
