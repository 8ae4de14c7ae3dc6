//! `offload run`, and what every subcommand that runs a program shares with it.

use std::os::unix::process::ExitStatusExt;

use anyhow::Result;
use offload_tests::{Build, Compiler, Outcome, Runtime};
use offload_toolchain::Llvm;

use crate::fixtures::{build, source};

fn check_only_ours(outcome: &Outcome, runtime: &Runtime) -> Result<()> {
    let loaded: Vec<_> =
        outcome.stdout.lines().filter_map(|line| line.strip_prefix("runtime ")).collect();
    let folder = runtime.folder().to_string_lossy();
    let only_ours = matches!(loaded[..], [only] if only.starts_with(&*folder));
    outcome.succeeds()?.check(only_ours && outcome.stderr.is_empty(), "our runtime alone").map(drop)
}

#[test]
fn a_run_path_to_llvms_library_does_not_load_it() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    for (compiler, llvm) in [(Compiler::Clang19, Llvm::V19), (Compiler::Clang22, Llvm::V22)] {
        let llvm = llvm.runtime()?;
        let old_run_path = format!("-Wl,--disable-new-dtags,-rpath,{}", llvm.display());
        let program =
            Build::new(compiler, source("which_runtime")).flags([old_run_path]).compile()?;
        runtime.run(&program).finish()?.stdout_has(&format!("runtime {}", llvm.display()))?;
        check_only_ours(&runtime.offload("run")?.arg("--").arg(&program).finish()?, &runtime)?;

        let script = r#"LD_LIBRARY_PATH="$1:$LD_LIBRARY_PATH" "$0""#;
        let through_script = runtime.offload("run")?.args(["sh", "-c", script]);
        check_only_ours(&through_script.args([program, llvm]).finish()?, &runtime)?;
    }
    Ok(())
}

#[test]
fn arguments_streams_and_the_end_are_the_programs_own() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let shell = |script| anyhow::Ok(runtime.offload("run")?.args(["--", "sh", "-c", script]));
    let echo = shell(r#"echo "$0|$1"; echo e >&2; exit 7"#)?.args(["--help", "a b"]).finish()?;
    echo.exits_with(7)?.stdout_has("--help|a b\n")?.stderr_has("e\n")?;
    assert_eq!(shell("kill -USR1 $$")?.finish()?.status.signal(), Some(libc::SIGUSR1));
    let missing = runtime.offload("run")?.arg("./missing").finish()?;
    missing.exits_with(127)?.stderr_has("offload: error: cannot run ./missing: No such").map(drop)
}

#[test]
fn an_ordinary_program_is_started_once() -> Result<()> {
    let (runtime, program) = (Runtime::with_plugins(&["host"])?, build("which_runtime").compile()?);
    let outcome = runtime.offload("run")?.arg(program).env("LD_SHOW_AUXV", "1").finish()?;
    let starts = outcome.succeeds()?.stdout.matches("AT_PAGESZ").count();
    outcome.check(starts == 2, "one start of the command, and one of the program").map(drop)
}

#[test]
fn a_bound_rank_sees_one_device() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let program = build("which_runtime").compile()?;
    let bound = || anyhow::Ok(runtime.offload("run")?.arg("--bind-ranks").arg(&program));
    for (variable, rank, device) in
        [("OMPI_COMM_WORLD_LOCAL_RANK", "1", "1"), ("SLURM_LOCALID", "6", "2")]
    {
        let outcome = bound()?.env(variable, rank).finish()?;
        outcome.succeeds()?.stdout_has("1 devices\n")?.stdout_has(&format!("{device}\nruntime"))?;
    }
    bound()?.finish()?.stdout_has("4 devices\n")?.stderr_has("no local rank").map(drop)
}
