//! `offload info` and `offload inspect`.

use std::fs;

use anyhow::Result;
use offload_tests::{Build, Compiler, Outcome, Runtime};
use offload_toolchain::workspace;
use serde_json::{Value, json};

use crate::fixtures::{build, one_region, source};

fn parse(outcome: &Outcome) -> Result<Value> {
    Ok(serde_json::from_str(&outcome.stdout)?)
}

#[test]
fn info_lists_devices_and_says_why_there_are_none() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    fs::write(runtime.plugin_path("broken"), "not a library")?;
    let text = runtime.offload("info")?.finish()?;
    text.succeeds()?.stdout_has("host: 4 devices\n  0: CPU (x86_64)")?.stdout_has("broken.so")?;
    text.check(!text.stdout.contains('\x1b'), "no colour")?;

    let as_json =
        |count| runtime.offload("info")?.arg("--json").env("OFFLOAD_HOST_DEVICES", count).finish();
    let two = parse(&as_json("2")?)?;
    assert_eq!(two["plugins"][0]["devices"][1]["properties"]["reaches_host_memory"], true);
    assert_eq!(parse(&as_json("0")?)?["plugins"][0]["problem"], "it found no devices");
    as_json("many")?.succeeds()?.stdout_has("set it to a number").map(drop)
}

#[test]
fn inspect_covers_a_programs_libraries() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let library =
        Build::new(Compiler::Clang19, source("library")).shared("liblibrary.so").compile()?;
    let program = build("with_library").source(&library).compile()?;
    let outcome = runtime.offload("inspect")?.arg("--json").arg(&program).finish()?;
    let report = parse(outcome.succeeds()?)?;
    for (file, path, compiler) in [(0, &program, 22), (1, &library, 19)] {
        let file = &report["files"][file];
        assert_eq!(file["path"], json!(path));
        assert_eq!(file["images"][0]["compiler"], compiler);
        assert_eq!(file["images"][0]["runs_on"][3], "host 3 (CPU)");
        assert!(
            file["kernels"][0].as_str().is_some_and(|name| name.starts_with("__omp_offloading_"))
        );
    }
    assert_eq!(report["uses_this_runtime"], false);

    let with_globals = Build::new(Compiler::Clang22, "tests/scenarios/record/pointers.c");
    let text = runtime.offload("inspect")?.arg(with_globals.flags(["-g"]).compile()?).finish()?;
    text.succeeds()?.stdout_has("2 kernels")?.stdout_has("weights (variable, 32 bytes)").map(drop)
}

#[test]
fn inspect_explains_a_fallback_to_the_host() -> Result<()> {
    let (runtime, program) = (Runtime::with_plugins(&["host"])?, one_region()?);
    for (variable, value, cause) in [
        ("OFFLOAD_HOST_DEVICES", "0", "host: declined the x86_64 image: it found no devices"),
        ("OMP_TARGET_OFFLOAD", "disabled", "OMP_TARGET_OFFLOAD is disabled"),
    ] {
        let outcome = runtime.offload("inspect")?.arg(&program).env(variable, value).finish()?;
        outcome.exits_with(1)?.stdout_has(cause)?.stdout_has("run on the host")?;
    }
    let plain = runtime.offload("inspect")?.arg("/bin/sh").finish()?;
    plain.exits_with(1)?.stdout_has("has no device images").map(drop)
}

#[test]
fn inspect_refuses_what_is_no_program() -> Result<()> {
    let (runtime, folder) = (Runtime::with_plugins(&["host"])?, workspace::scratch()?);
    let (file, program) = (folder.path().join("file"), fs::read(one_region()?)?);
    for (bytes, cause) in
        [(&b""[..], "not an ELF"), (b"#!/bin/sh\n", "not an ELF"), (&program[..5000], "damaged")]
    {
        fs::write(&file, bytes)?;
        runtime.offload("inspect")?.arg(&file).finish()?.exits_with(2)?.stderr_has(cause)?;
    }
    Ok(())
}

#[test]
fn inspect_knows_whether_bitcode_can_be_compiled() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let bitcode = Build::new(Compiler::Clang19, source("one_region"))
        .flags(["-fopenmp-target-jit"])
        .compile()?;
    let inspect = || anyhow::Ok(runtime.offload("inspect")?.arg(&bitcode));
    inspect()?.finish()?.succeeds()?.stdout_has("bitcode")?.stdout_has("runs on host 0")?;
    let without = inspect()?.env("OFFLOAD_JIT_CLANG", "/missing/clang").finish()?;
    without.exits_with(1)?.stdout_has("host: cannot compile it").map(drop)
}
