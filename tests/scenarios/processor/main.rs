//! One use of each subcommand, and of the code that each processor has to itself. Unlike the other
//! scenarios, these all work under `cargo xtask test --target aarch64`.

use std::path::PathBuf;

use anyhow::Result;
use offload_tests::{Build, Compiler, Run, Runtime};
use offload_toolchain::gpu::{Gpu, VENDORS};
use offload_toolchain::twin::JIT_FLAG;
use offload_toolchain::{Target, emulator, workspace};
use tempfile::TempDir;

const PROGRAM: &str = "tests/scenarios/processor/sum.c";
const PRINTED: &str = "sum 4950 of 100 is 49.5 each\n";

struct Desk {
    runtime: Runtime,
    folder: TempDir,
}

impl Desk {
    fn new() -> Result<Self> {
        Ok(Self { runtime: Runtime::with_plugins(&["host"])?, folder: workspace::scratch()? })
    }

    fn offload(&self, words: &str) -> Result<Run> {
        let run = Run::new(self.runtime.command()?).args(words.split(' '));
        Ok(run.env("XDG_CACHE_HOME", self.folder.path()).current_dir(&self.folder))
    }
}

fn for_cpu() -> Result<PathBuf> {
    Build::new(Compiler::Clang22, PROGRAM).flags(["-g"]).compile()
}

fn for_gpu(gpu: &Gpu) -> Result<PathBuf> {
    Build::new(Gpu::COMPILER, PROGRAM).offload(gpu.flags()?).flags(["-g", JIT_FLAG]).compile()
}

#[test]
fn a_program_is_run_profiled_recorded_and_replayed() -> Result<()> {
    let (desk, program) = (Desk::new()?, for_cpu()?);
    desk.offload("info")?.finish()?.succeeds()?.stdout_has(Target::current().architecture())?;
    let outcome = desk.offload("run")?.arg(&program).finish()?;
    outcome.succeeds()?.stdout_has(PRINTED)?.check(outcome.stderr.is_empty(), "no message")?;
    desk.offload("profile")?.arg(&program).finish()?.succeeds()?.stderr_has("sum.c:")?;
    desk.offload("record -o saved")?.arg(&program).finish()?.succeeds()?;
    let replayed = desk.offload("replay saved")?.finish()?;
    replayed.succeeds()?.stdout_has("output matches")?.stderr_lacks("warning").map(drop)
}

/// Otherwise `--pages 64k` would prove nothing.
#[test]
fn pages_have_the_size_that_was_asked_for() -> Result<()> {
    let program = Build::new(Compiler::Clang22, "tests/scenarios/processor/pages.c").compile()?;
    let outcome = Desk::new()?.offload("run")?.arg(program).finish()?;
    outcome.succeeds()?.stdout_has(if emulator::has_large_pages() { "65536" } else { "" }).map(drop)
}

#[test]
fn the_cpus_bitcode_is_compiled() -> Result<()> {
    let program = Build::new(Compiler::Clang19, PROGRAM).flags([JIT_FLAG]).compile()?;
    let desk = Desk::new()?;
    let mut run = desk.offload("run")?.arg(program);
    if Target::current().is_emulated() {
        // clang is not emulated, so it needs the true paths of the program's libraries.
        let root = emulator::root()?;
        run = run
            .library_path(root.join("lib/aarch64-linux-gnu"))
            .library_path(root.join("usr/lib/llvm-19/lib"));
    }
    run.finish()?.succeeds()?.stdout_has(PRINTED).map(drop)
}

#[test]
fn the_virtual_gpu_runs_a_kernel() -> Result<()> {
    let desk = Desk::new()?;
    for vendor in VENDORS {
        if vendor.install()? {
            let run = desk.offload("run --virtual-gpu")?.arg(for_gpu(&vendor.usual_gpu())?);
            // LLVM 19 has no `printf` for AMD.
            let printed = if vendor.backend == "cuda" { PRINTED } else { "host sum 4950" };
            run.finish()?.succeeds()?.stdout_has(printed)?;
        }
    }
    Ok(())
}

#[test]
fn check_finds_a_bug_on_the_virtual_gpu() -> Result<()> {
    let (desk, vendor) = (Desk::new()?, VENDORS[0]);
    if vendor.install()? {
        let program = for_gpu(&vendor.usual_gpu())?;
        let check = || anyhow::Ok(desk.offload("check --virtual-gpu")?.arg(&program));
        check()?.finish()?.succeeds()?.stdout_has(PRINTED)?;
        check()?.arg("overrun").finish()?.exits_with(1)?.stderr_has("out-of-bounds")?;
    }
    Ok(())
}

#[test]
fn check_takes_a_cpu_kernel_or_names_the_other_way() -> Result<()> {
    let outcome = Desk::new()?.offload("check")?.arg(for_cpu()?).arg("overrun").finish()?;
    match Target::current().architecture() {
        "x86_64" => outcome.exits_with(1)?.stderr_has("out-of-bounds"),
        _ => outcome.exits_with(2)?.stderr_has("use `offload check --virtual-gpu`"),
    }
    .map(drop)
}
