//! Each subcommand, on programs that have another allocator or a sanitizer.

use std::path::{Path, PathBuf};

use anyhow::Result;
use offload_tests::{Build, Compiler, Runtime};
use offload_toolchain::{Llvm, setup, workspace};

use crate::fixtures::source;

/// LLVM's runtime is in its run path, so that it fails unless it is redirected.
fn program(flags: &[&str]) -> Result<PathBuf> {
    setup::apt(&["libjemalloc2", "libtcmalloc-minimal4", "libclang-rt-19-dev", "liblsan0"])?;
    let folders = [Llvm::V19.runtime()?, Llvm::V19.prefix().join("lib/clang/19/lib/linux")];
    let search =
        folders.map(|it| format!("-Wl,--disable-new-dtags,-rpath,{0},-L,{0}", it.display()));
    Build::new(Compiler::Clang19, source("heap_user")).flags(search).flags(flags).compile()
}

fn runs_profiles_and_replays(runtime: &Runtime, program: &Path) -> Result<()> {
    let folder = workspace::scratch()?;
    let offload = |name| anyhow::Ok(runtime.offload(name)?.current_dir(&folder));
    // Only this runtime knows the variable. The script shows that any descendant is served.
    let run = offload("run")?.args(["sh", "-c", "\"$0\""]).arg(program);
    run.env("OFFLOAD_HOST_DEVICES", "none").finish()?.stderr_has("OFFLOAD_HOST_DEVICES")?;
    let outcome = offload("run")?.arg(program).finish()?;
    outcome.succeeds()?.stdout_has("42\n")?.check(outcome.stderr.is_empty(), "no message")?;
    offload("profile")?.arg(program).finish()?.succeeds()?.stderr_has("404 bytes")?;
    offload("record")?.args(["-o", "saved"]).arg(program).finish()?.succeeds()?;
    offload("replay")?.arg("saved").finish()?.succeeds()?.stdout_has("output matches").map(drop)
}

fn every_subcommand_works(flags: &[&str]) -> Result<()> {
    let (runtime, program) = (Runtime::with_plugins(&["host"])?, program(flags)?);
    runs_profiles_and_replays(&runtime, &program)?;
    let check = || anyhow::Ok(runtime.offload("check")?.arg(&program));
    check()?.finish()?.succeeds()?.stdout_has("42\n")?;
    check()?.arg("overrun").finish()?.exits_with(1)?.stderr_has("out-of-bounds").map(drop)
}

#[test]
fn jemalloc() -> Result<()> {
    every_subcommand_works(&["-g", "-l:libjemalloc.so.2"])
}

#[test]
fn tcmalloc() -> Result<()> {
    every_subcommand_works(&["-g", "-l:libtcmalloc_minimal.so.4"])
}

#[test]
fn gccs_leak_sanitizer() -> Result<()> {
    every_subcommand_works(&["-g", "-l:liblsan.so.0"])
}

#[test]
fn a_preloaded_leak_sanitizer_does_not_stop_the_command() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let run = runtime.offload("run")?.env("LD_PRELOAD", "liblsan.so.0").arg(program(&["-g"])?);
    run.finish()?.succeeds()?.stdout_has("42\n").map(drop)
}

#[test]
fn gccs_address_sanitizer() -> Result<()> {
    setup::apt(&["libasan8"])?;
    every_subcommand_works(&["-g", "-l:libasan.so.8"])?;
    // The crash that this option prevents depends on the heap's layout, so look for the option.
    let runtime = Runtime::with_plugins(&["host"])?;
    let run = runtime.offload("run")?.args(["env", "LD_PRELOAD=libasan.so.8", "env"]);
    let outcome = run.env("ASAN_OPTIONS", "detect_leaks=0").finish()?;
    outcome.stdout_has("ASAN_OPTIONS=intercept_tls_get_addr=0:detect_leaks=0\n").map(drop)
}

/// clang cannot link a static sanitizer into a CPU image, so that is left as bitcode.
const STATIC: [&str; 3] = ["-g", "-fopenmp-target-jit", "-Xarch_host"];

#[test]
fn address_sanitizer() -> Result<()> {
    every_subcommand_works(&[&STATIC[..], &["-fsanitize=address"]].concat())?;
    let shared = ["-fsanitize=address", "-fno-sanitize-link-runtime", "-lclang_rt.asan-x86_64"];
    every_subcommand_works(&[&["-g"], &shared[..]].concat())
}

#[test]
fn thread_sanitizer_works_except_under_check() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let shared = vec!["-g", "-fsanitize=thread", "-shared-libsan"];
    for flags in [[&STATIC[..], &["-fsanitize=thread"]].concat(), shared] {
        let program = program(&flags)?;
        runs_profiles_and_replays(&runtime, &program)?;
        let outcome = runtime.offload("check")?.arg(program).finish()?;
        outcome.exits_with(2)?.stderr_has("cannot check a program that uses ThreadSanitizer")?;
    }
    Ok(())
}
