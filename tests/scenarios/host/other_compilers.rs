//! Programs from compilers that are not served. GCC's are real. The vendors' compilers cannot be
//! installed, so theirs are imitations with the same symbols, sonames and signatures.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use offload_tests::{Run, Runtime};
use offload_toolchain::{setup, workspace};

fn gcc(folder: &Path, name: &str, source: &str, flags: &[&str]) -> Result<PathBuf> {
    setup::apt(&["gcc"])?;
    fs::write(folder.join("source.c"), source)?;
    let command = Run::new("gcc").current_dir(folder).args(["source.c", "-o", name]).args(flags);
    command.args(["-L.", "-Wl,-rpath,$ORIGIN"]).finish()?.succeeds()?;
    Ok(folder.join(name))
}

fn with_directive(function: &str, directive: &str) -> String {
    format!(
        "int puts(const char *); int {function}() {{\n#pragma {directive}\n{{}} puts(\"ran\"); }}"
    )
}

fn is_refused(program: &Path, compiler: &str) -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let message = format!("code from {compiler}, which offload-rs does not serve");
    for subcommand in ["run", "check"] {
        let outcome = runtime.offload(subcommand)?.arg(program).finish()?;
        outcome.exits_with(2)?.stderr_has(&message)?.stderr_has("LLVM's clang or flang")?;
        outcome.check(outcome.stdout.is_empty(), "that it did not run")?;
    }
    let outcome = runtime.offload("inspect")?.arg(program).finish()?;
    outcome.exits_with(1)?.stdout_has(&message)?;
    outcome.check(!outcome.stdout.contains("no device images"), "no other reason").map(drop)
}

#[test]
fn gccs_offload_code_is_recognised() -> Result<()> {
    let (folder, runtime) = (workspace::scratch()?, Runtime::with_plugins(&["host"])?);
    let build = |name, function, directive, flags: &[&str]| {
        gcc(folder.path(), name, &with_directive(function, directive), flags)
    };
    let openmp = build("openmp", "main", "omp target", &["-fopenmp", "-foffload=disable", "-s"])?;
    is_refused(&openmp, "GCC")?;
    is_refused(
        &build("openacc", "main", "acc parallel", &["-fopenacc", "-foffload=disable"])?,
        "GCC",
    )?;

    let launched = runtime.offload("run")?.arg("env").arg(&openmp).finish()?;
    launched.succeeds()?.stderr_has("warning: ")?.stderr_has("from GCC")?;
    let script = runtime.offload("run")?.args(["sh", "-c", "./openmp"]).current_dir(&folder);
    script.finish()?.succeeds()?.stderr_has("openmp has OpenMP code from GCC")?;
    let checked = runtime.offload("check")?.arg("env").arg(&openmp).finish()?;
    checked.exits_with(2)?.stderr_has("nothing was checked")?.stderr_lacks("no program in")?;

    build(
        "libwork.so",
        "work",
        "omp target",
        &["-fopenmp", "-foffload=disable", "-shared", "-fPIC"],
    )?;
    let user = gcc(folder.path(), "user", "int work(); int main() { work(); }", &["-lwork"])?;
    let outcome = runtime.offload("run")?.arg(user).finish()?;
    outcome.succeeds()?.stderr_has("libwork.so has OpenMP code from GCC")?;

    // Its name starts as those of NVHPC's runtime do.
    fs::copy(folder.path().join("libwork.so"), folder.path().join("libaccel.so"))?;
    let user = gcc(folder.path(), "user", "int work(); int main() { work(); }", &["-laccel"])?;
    let outcome = runtime.offload("run")?.arg(user).finish()?;
    outcome.succeeds()?.stderr_has("libaccel.so has OpenMP code from GCC")?;

    let host_only = build("host", "main", "omp parallel", &["-fopenmp"])?;
    let outcome = runtime.offload("run")?.arg(host_only).finish()?;
    outcome.succeeds()?.stdout_has("ran")?.check(outcome.stderr.is_empty(), "no message").map(drop)
}

#[test]
fn the_vendors_offload_code_is_recognised() -> Result<()> {
    let folder = workspace::scratch()?;
    for (soname, function, signature, compiler) in [
        (
            "libomptarget.so.19.0git",
            "__tgt_register_lib",
            "AMD clang version 19.0.0git",
            "AMD's compiler",
        ),
        ("libomptarget.so.22.1", "__tgt_register_lib", "AMD flang version 22", "AMD's compiler"),
        (
            "libomptarget.so.22.0git",
            "__tgt_register_lib",
            "",
            "AMD's compiler or an unreleased LLVM",
        ),
        (
            "libomptarget.so",
            "__tgt_register_lib",
            "Intel(R) oneAPI DPC++/C++ Compiler",
            "Intel's compiler",
        ),
        ("libacchost.so", "__pgi_uacc_enter", "", "NVHPC"),
        ("libnvomp.so", "__nvomp_target", "", "NVHPC"),
    ] {
        let flags = ["-shared", "-fPIC", &format!("-Wl,-soname,{soname}")];
        gcc(folder.path(), soname, &format!("void {function}() {{}}"), &flags)?;
        let source =
            format!("#ident \"{signature}\"\nvoid {function}(); int main() {{ {function}(); }}");
        is_refused(&gcc(folder.path(), "program", &source, &[&format!("-l:{soname}")])?, compiler)?;
    }
    Ok(())
}
