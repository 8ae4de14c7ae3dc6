//! The exported functions as a whole, the control calls, and tools in libraries.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use goblin::elf::Elf;
use offload_tests::{Compiler, Runtime};
use offload_toolchain::dist;

use crate::fixtures::build;

#[test]
fn every_function_that_llvm_exports_is_exported() -> Result<()> {
    let ours = dist::exports()?;
    for (compiler, release, count) in [(Compiler::Clang19, 19, 71), (Compiler::Clang22, 22, 81)] {
        let bytes =
            fs::read(compiler.llvm().runtime()?.join(format!("libomptarget.so.{release}.1")))?;
        let elf = Elf::parse(&bytes)?;
        let functions =
            elf.dynsyms.iter().filter(|symbol| symbol.is_function() && !symbol.is_import());
        let mut names: Vec<_> = functions.map(|symbol| &elf.dynstrtab[symbol.st_name]).collect();
        assert_eq!(names.len(), count);
        names.retain(|name| !ours.iter().any(|our| our == name));
        assert!(names.is_empty(), "LLVM {release} also exports {names:?}");
    }
    Ok(())
}

fn imageless() -> Result<PathBuf> {
    build("imageless").offload([""; 0]).flags(["-lomptarget"]).runtime(Runtime::built()?).compile()
}

#[test]
fn a_program_with_no_image_can_list_the_devices() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let outcome = runtime.run(imageless()?).env("OFFLOAD_HOST_DEVICES", "2").finish()?;
    outcome.succeeds()?.stdout_has("device 1\n    Device Name")?.stdout_has("x86_64")?;
    outcome.check(outcome.stdout.matches("UID").count() == 2, "two devices")?;
    outcome.stderr_has("there is no device 99").map(drop)
}

#[test]
fn a_tool_follows_devices_and_images_to_their_end() -> Result<()> {
    let library = build("library").shared("liblibrary.so").compile()?;
    let tool = build("tool").offload([""; 0]).shared("libtool.so").compile()?;
    let runtime = Runtime::with_plugins(&["host"])?;
    let program = imageless()?;
    let run = || runtime.run(&program).arg(&library);
    assert_eq!(run().finish()?.succeeds()?.stdout, "closed\n");
    assert_eq!(
        run().env("OMP_TOOL_LIBRARIES", tool).finish()?.succeeds()?.stdout.replace('\n', ", "),
        "initialize 0, load 0, unload 0, closed, load 0, initialize 1, load 1, copy from 0 to 1, \
         client initialized, unload 0, finalize 0, unload 1, finalize 1, tool finalized, \
         client finalized, "
    );
    Ok(())
}
