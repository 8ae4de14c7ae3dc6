//! Code from several compilers in one process.

use anyhow::Result;
use offload_tests::{Build, Compiler, Runtime};

#[test]
fn libraries_from_every_compiler_share_one_mapping() -> Result<()> {
    let fortran = Build::new(Compiler::Flang22, "tests/scenarios/host/mixed/part.f90");
    let mut libraries = vec![fortran.runtime(Runtime::built()?).shared("libpart.so").compile()?];
    let mut sum = 1000;
    for (compiler, release) in Compiler::CLANGS.into_iter().zip([19, 22, 23]) {
        if compiler.install()? {
            let library = Build::new(compiler, "tests/scenarios/host/mixed/part.c");
            libraries.push(library.shared("libpart.so").compile()?);
            sum += release;
        }
    }
    let program = Build::new(Compiler::Clang19, "tests/scenarios/host/mixed/main.c").compile()?;
    let runtime = Runtime::with_plugins(&["host"])?;
    let outcome = runtime.run(program).args(&libraries).env("OMP_DEFAULT_DEVICE", "2").finish()?;
    outcome.succeeds()?.stdout_has(&format!("sum {sum}."))?;
    Ok(())
}
