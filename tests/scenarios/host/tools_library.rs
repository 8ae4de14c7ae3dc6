//! How the runtime loads the library that holds the checker, the profiler and the recorder.

use std::fs;

use anyhow::{Context, Result, ensure};
use goblin::elf::Elf;
use offload_tests::Runtime;
use offload_toolchain::{dist, workspace};

use crate::fixtures::{RAN_ON_DEVICE, check_one_message, one_region};

#[test]
fn it_is_loaded_only_when_asked_for() -> Result<()> {
    let (runtime, folder) = (Runtime::with_plugins(&["host"])?, workspace::scratch()?);
    let (program, profile) = (one_region()?, folder.path().join("profile.json"));
    let run = || runtime.run(&program).env("LD_DEBUG", "files");
    run().finish()?.stdout_has(RAN_ON_DEVICE)?.stderr_lacks(dist::TOOLS)?;
    let profiled = run().env("LIBOMPTARGET_PROFILE", &profile).finish()?;
    profiled.stdout_has(RAN_ON_DEVICE)?.stderr_has(dist::TOOLS)?;
    ensure!(fs::read_to_string(profile)?.contains("one_region.c"), "no construct was profiled");
    Ok(())
}

/// The library's bytes, as if it had been built for another version of the interface.
fn with_other_version(library: &[u8]) -> Result<Vec<u8>> {
    let elf = Elf::parse(library)?;
    let is_version = |name| elf.dynstrtab.get_at(name) == Some("OFFLOAD_TOOLS_VERSION");
    let symbol = elf.dynsyms.iter().find(|symbol| is_version(symbol.st_name));
    let symbol = symbol.context("the library has no version")?;
    let section = &elf.section_headers[symbol.st_shndx];
    let mut bytes = library.to_vec();
    bytes[(symbol.st_value - section.sh_addr + section.sh_offset) as usize] ^= 1;
    Ok(bytes)
}

#[test]
fn an_unusable_one_stops_a_check_but_not_a_profiled_or_recorded_program() -> Result<()> {
    let (runtime, folder) = (Runtime::with_plugins(&["host"])?, workspace::scratch()?);
    let (program, file) = (one_region()?, runtime.folder().join(dist::TOOLS));
    let library = fs::read(&file)?;
    let cases = [
        (Some(with_other_version(&library)?), "built for another version of the runtime"),
        (Some(fs::read(runtime.plugin_path("host"))?), "it is some other library"),
        (Some(library[..library.len() / 2].to_vec()), "it is truncated"),
        (None, "No such file"),
    ];
    for (bytes, cause) in cases {
        // It starts as a hard link to the build, which must not be written through.
        fs::remove_file(&file)?;
        bytes.map(|bytes| fs::write(&file, bytes)).transpose()?;

        let profile = folder.path().join("profile.json");
        let profiled = runtime.run(&program).env("LIBOMPTARGET_PROFILE", &profile).finish()?;
        profiled.succeeds()?.stdout_has(RAN_ON_DEVICE)?.stderr_has(cause)?;
        check_one_message(profiled.stderr_has("LIBOMPTARGET_PROFILE is ignored")?, "warning")?;

        let recorded = runtime.run(&program).env("LIBOMPTARGET_RECORD", "1");
        let recorded = recorded.env("OFFLOAD_RECORD_DIR", folder.path()).finish()?;
        recorded.succeeds()?.stdout_has(RAN_ON_DEVICE)?.stderr_has(cause)?;
        check_one_message(recorded.stderr_has("nothing is recorded")?, "warning")?;

        let checked = runtime.offload("check")?.arg(&program).finish()?;
        checked.exits_with(1)?.stderr_has("cannot check this program")?.stderr_has(cause)?;
        checked.stderr_has(&file.to_string_lossy())?.stderr_has("help: install all of lib/")?;
    }
    Ok(())
}
