//! The files that `cargo xtask dist` makes.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use goblin::elf::section_header::{SHN_ABS, SHN_UNDEF};
use goblin::elf::{Elf, dynamic};
use offload_tests::{Build, Compiler, Run, Runtime, settings};
use offload_toolchain::dist;

use crate::fixtures::{RAN_ON_DEVICE, build, source};

#[test]
fn every_name_leads_to_one_file_that_is_never_unloaded() -> Result<()> {
    let lib = Runtime::built()?;
    for suffix in ["", ".19.1", ".20.1", ".21.1", ".23.1"] {
        let link = lib.join(format!("libomptarget.so{suffix}"));
        assert_eq!(fs::read_link(link)?, Path::new("libomptarget.so.22.1"));
    }
    let bytes = fs::read(lib.join("libomptarget.so"))?;
    let elf = Elf::parse(&bytes)?;
    assert_eq!(elf.soname, Some("libomptarget.so.22.1"));
    assert_ne!(elf.dynamic.context("not dynamic")?.info.flags_1 & dynamic::DF_1_NODELETE, 0);
    Ok(())
}

#[test]
fn exactly_the_listed_symbols_are_exported_with_llvms_version() -> Result<()> {
    let bytes = fs::read(Runtime::built()?.join(dist::RUNTIME))?;
    let elf = Elf::parse(&bytes)?;
    let definitions = elf.verdef.as_ref().context("it defines no version")?;
    let version = definitions
        .iter()
        .find(|version| version.iter().any(|name| &elf.dynstrtab[name.vda_name] == "VERS1.0"))
        .context("it lacks VERS1.0")?;

    let mut exported = BTreeSet::new();
    for (symbol, its) in elf.dynsyms.iter().zip(elf.versym.as_ref().context("no versions")?) {
        if ![SHN_UNDEF, SHN_ABS].contains(&(symbol.st_shndx as u32)) {
            let name = &elf.dynstrtab[symbol.st_name];
            assert!(its.version() == version.vd_ndx && !its.is_hidden(), "{name}'s version");
            exported.insert(name.to_owned());
        }
    }
    assert_eq!(exported, dist::exports()?.into_iter().collect());
    Ok(())
}

#[test]
fn nothing_loads_llvm_or_a_driver_by_being_linked() -> Result<()> {
    let plugins = settings::backends()?.into_iter().map(dist::plugin_file);
    for name in plugins.chain([dist::RUNTIME.into()]) {
        let loaded = Run::new("ldd").arg(Runtime::built()?.join(name)).finish()?;
        loaded.succeeds()?.stdout_has("libc.so.6")?;
        for unwanted in ["libLLVM", "libcuda", "libhsa", "not found"] {
            loaded.check(!loaded.stdout.contains(unwanted), format_args!("no {unwanted}"))?;
        }
    }
    Ok(())
}

#[test]
fn a_program_and_a_library_from_different_clangs_share_the_runtime() -> Result<()> {
    let library = Build::new(Compiler::Clang19, source("library")).shared("liblibrary.so");
    let program = build("with_library").source(library.compile()?).compile()?;
    let runtime = Runtime::new()?;
    runtime.check_serves(&program)?;
    runtime.run(&program).finish()?.succeeds_quietly().map(drop)
}

#[test]
fn programs_link_against_the_runtime_itself() -> Result<()> {
    for compiler in [Compiler::Clang19, Compiler::Clang22] {
        let program = Build::new(compiler, source("one_region")).runtime(Runtime::built()?);
        let outcome = Runtime::new()?.run(program.compile()?).finish()?;
        outcome.succeeds()?.stdout_has(RAN_ON_DEVICE)?.check(outcome.stderr.is_empty(), "quiet")?;
    }
    Ok(())
}
