//! Builds each program in this folder with each of its compilers, and runs it on the CPU device.
//! Those that suit a GPU also run on each stand-in driver.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use libtest_mimic::{Arguments, Trial};
use offload_tests::program::{self, Case, Program};
use offload_tests::stand_in::{GpuProgram, StandIn};
use offload_tests::{Compiler, Run, Runtime, settings};
use offload_toolchain::gpu::{Gpu, VENDORS, Vendor};
use offload_toolchain::twin::JIT_FLAG;
use offload_toolchain::{Target, workspace};

const LONG_TIMEOUT: Duration = Duration::from_secs(600);

fn main() -> Result<ExitCode> {
    let arguments = Arguments::from_args();
    let backends = settings::backends()?;
    let mut trials = Vec::new();
    for program in program::all()?.into_iter().map(Arc::new) {
        if settings::on_llvm() && program.cases.iter().all(|case| case.llvm_differs) {
            continue;
        }
        let on_cpu =
            backends.contains(&"host") && program.suits("host") && !settings::with_run_ahead();
        for &compiler in program.compilers.iter().filter(|_| on_cpu) {
            let trial = trial(&program, compiler.name(), move |program| test(program, compiler));
            if !arguments.is_filtered_out(&trial) && can_test(compiler)? {
                trials.push(trial);
            }
        }
        if let Some(compiler) = checked_compiler(&program).filter(|_| on_cpu)
            && !settings::on_llvm()
            && !settings::under_valgrind()
            && Target::current().architecture() == "x86_64"
            && program.cases.iter().any(Case::is_checked)
        {
            let trial = trial(&program, "check", move |program| test_checked(program, compiler));
            if !arguments.is_filtered_out(&trial) && can_test(compiler)? {
                trials.push(trial);
            }
        }
        for vendor in VENDORS.into_iter().filter(|vendor| backends.contains(&vendor.backend)) {
            let test = move |program: &Program| test_on_stand_in(program, vendor);
            let on_stand_in = trial(&program, vendor.usual_architecture, test);
            // Compiling every program once more for each vendor takes too long for the usual run.
            let test = move |program: &Program| test_on_checked_gpu(program, vendor);
            let checked = trial(&program, &format!("races-{}", vendor.backend), test);
            // A program that is only for GPUs may call their drivers.
            let checked = program.suits("host").then(|| checked.with_ignored_flag(true));
            for trial in [on_stand_in].into_iter().chain(checked) {
                if program.suits_gpus(vendor)
                    && !arguments.is_filtered_out(&trial)
                    && vendor.install()?
                {
                    trials.push(trial);
                }
            }
        }
    }
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

fn trial(
    program: &Arc<Program>,
    variant: &str,
    test: impl FnOnce(&Program) -> Result<()> + Send + 'static,
) -> Trial {
    let program = Arc::clone(program);
    Trial::test(format!("{}::{variant}", program.name), move || {
        test(&program).map_err(|error| format!("{error:#}").into())
    })
}

fn can_test(compiler: Compiler) -> Result<bool> {
    // LLVM's packaged runtimes run neither clang 23's programs nor flang's CPU kernels.
    let is_supported = matches!(compiler, Compiler::Clang19 | Compiler::Clang22);
    Ok((is_supported || !settings::on_llvm()) && compiler.install()?)
}

fn test(program: &Program, compiler: Compiler) -> Result<()> {
    let on_llvm = settings::on_llvm();
    let runtime = if on_llvm { Runtime::llvm(compiler.llvm()) } else { Runtime::new() }?;
    let executable = compile(program, compiler)?;
    runtime.check_serves(&executable)?;
    if settings::under_valgrind() {
        return check_memory_use(program, || runtime.run("valgrind"), &executable);
    }
    check_cases(program, || runtime.run(&executable))
}

/// Runs each case once. The report has a file of its own, since some programs close their streams.
fn check_memory_use(
    program: &Program,
    valgrind: impl Fn() -> Run,
    executable: &Path,
) -> Result<()> {
    let suppressions = workspace::root().join("tests/valgrind.supp");
    for case in &program.cases {
        let folder = workspace::scratch()?;
        let run = valgrind()
            .args(["--quiet", "--fair-sched=yes", "--leak-check=full"])
            .args(["--show-leak-kinds=definite", "--child-silent-after-fork=yes"])
            .arg(format!("--suppressions={}", suppressions.display()))
            .arg(format!("--log-file={}/report", folder.path().display()));
        let outcome = case.configure(run.arg(executable)).timeout(LONG_TIMEOUT).finish()?;
        let report = fs::read_to_string(folder.path().join("report"))?;
        // Each error comes with a stack, and mere warnings do not.
        outcome.check(!report.contains("   at 0x"), format_args!("no error, but\n{report}"))?;
        case.check(&outcome)?;
    }
    Ok(())
}

/// One is enough. C++ gets clang 23, which passes arguments and makes virtual calls in its own way.
fn checked_compiler(program: &Program) -> Option<Compiler> {
    let usual = if program.name.ends_with(".cpp") { Compiler::Clang23 } else { Compiler::Clang22 };
    program
        .compilers
        .iter()
        .find(|&&compiler| compiler == usual)
        .or(program.compilers.first())
        .copied()
}

fn compile(program: &Program, compiler: Compiler) -> Result<PathBuf> {
    let build = program.build(compiler);
    // flang's CPU kernels call functions that LLVM's runtime lacks.
    if compiler.is_flang() { build.runtime(Runtime::built()?) } else { build }.compile()
}

/// `offload check` finds no error, and the program passes on the strict devices.
fn test_checked(program: &Program, compiler: Compiler) -> Result<()> {
    let (runtime, executable) = (Runtime::new()?, compile(program, compiler)?);
    passes_checker(program, || Ok(runtime.offload("check")?.arg(&executable)))
}

fn test_on_checked_gpu(program: &Program, vendor: &'static Vendor) -> Result<()> {
    let build = program.build(Gpu::COMPILER).offload(vendor.usual_gpu().flags()?);
    let (runtime, executable) = (Runtime::new()?, build.flags([JIT_FLAG, "-g"]).compile()?);
    let check = || runtime.offload("check").map(|run| run.timeout(LONG_TIMEOUT));
    passes_checker(program, || Ok(check()?.arg("--virtual-gpu").arg(&executable)))
}

fn passes_checker(program: &Program, start: impl Fn() -> Result<Run>) -> Result<()> {
    for case in program.cases.iter().filter(|case| case.is_checked()) {
        let outcome = case.configure(start()?).finish()?;
        if let Some(kind) = &case.finding {
            outcome.exits_with(1)?.stderr_has(&format!("[{kind}]"))?;
            continue;
        }
        let is_empty = case.exit_code == 0 && outcome.stderr.contains("nothing was checked");
        outcome.exits_with(if is_empty { 2 } else { case.exit_code })?;
        outcome.check(case.no_launch || !outcome.stderr.contains(" 0 kernel runs"), "a launch")?;
        case.stdout.iter().try_for_each(|text| outcome.stdout_has(text).map(drop))?;
    }
    Ok(())
}

fn test_on_stand_in(program: &Program, vendor: &'static Vendor) -> Result<()> {
    let stand_in = StandIn::new(vendor)?;
    let runtime =
        if settings::on_llvm() { Runtime::llvm(Gpu::COMPILER.llvm()) } else { stand_in.runtime() }?;
    let built = GpuProgram::new(&program.build(Gpu::COMPILER), &vendor.usual_gpu())?;
    runtime.check_serves(&built.executable)?;
    let run_ahead = settings::with_run_ahead().then_some(("OFFLOAD_RUN_AHEAD", "1"));
    check_cases(program, || stand_in.run(&runtime, &built).envs(run_ahead))
}

fn check_cases(program: &Program, start: impl Fn() -> Run) -> Result<()> {
    let on_llvm = settings::on_llvm();
    for case in program.cases.iter().filter(|case| !(on_llvm && case.llvm_differs)) {
        let run = || case.configure(start());
        for _ in 0..case.repeat.unwrap_or(1) {
            let outcome = run().finish()?;
            // LLVM words its errors differently.
            if on_llvm && case.aborts { outcome.aborts().map(drop) } else { case.check(&outcome) }?;
        }
        if !case.aborts && !case.no_launch {
            run().check_launches()?;
        }
    }
    Ok(())
}
