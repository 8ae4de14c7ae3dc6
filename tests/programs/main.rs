//! Builds each program in this folder with each of its compilers, and runs it on the CPU device.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use libtest_mimic::{Arguments, Trial};
use offload_tests::program::{self, Program};
use offload_tests::{Compiler, Runtime, settings};

fn main() -> Result<ExitCode> {
    let arguments = Arguments::from_args();
    let mut trials = Vec::new();
    for program in program::all()?.into_iter().map(Arc::new) {
        if settings::on_llvm() && program.cases.iter().all(|case| case.llvm_differs) {
            continue;
        }
        for &compiler in &program.compilers {
            let name = format!("{}::{compiler}", program.name);
            let program = Arc::clone(&program);
            let trial = Trial::test(name, move || {
                test(&program, compiler).map_err(|error| format!("{error:#}").into())
            });
            if !arguments.is_filtered_out(&trial) && can_test(compiler)? {
                trials.push(trial);
            }
        }
    }
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

fn can_test(compiler: Compiler) -> Result<bool> {
    // LLVM's packaged runtimes run neither clang 23's programs nor flang's CPU kernels.
    let is_supported = matches!(compiler, Compiler::Clang19 | Compiler::Clang22);
    Ok((is_supported || !settings::on_llvm()) && compiler.install()?)
}

fn test(program: &Program, compiler: Compiler) -> Result<()> {
    let on_llvm = settings::on_llvm();
    let runtime = if on_llvm { Runtime::llvm(compiler.llvm()) } else { Runtime::new() }?;
    let mut build = program.build(compiler);
    if compiler.is_flang() {
        // flang's CPU kernels call functions that LLVM's runtime lacks.
        build = build.runtime(Runtime::built()?);
    }
    let executable = build.compile()?;
    runtime.check_serves(&executable)?;

    for case in program.cases.iter().filter(|case| !(on_llvm && case.llvm_differs)) {
        let run = || case.configure(runtime.run(&executable));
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
