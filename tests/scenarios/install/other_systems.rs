//! Machines that are not Debian 12.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use goblin::elf::Elf;
use offload_tests::{Build, Compiler, Run, settings};
use offload_toolchain::dist::{self, Profile};
use offload_toolchain::process::Tool;
use offload_toolchain::setup::{self, Conda};
use offload_toolchain::{glibc, workspace};
use walkdir::WalkDir;

/// Debian's own builds of these need a later glibc.
const LIBRARIES: Conda = Conda {
    name: "for-old-glibc",
    packages: &["--no-deps", "llvm-openmp=22", "libgcc"],
    links: &[],
    needed_by: "the test on an old glibc",
};
const LOADER: &[u8] = b"/lib64/ld-linux-x86-64.so.2\0";
/// It is as long as the usual path, and is found from the current folder.
const OLD_LOADER: &str = "./loader-of-an-older-glibc1";

/// Changes the package that is unpacked at `prefix`, so that its programs use the old loader.
pub fn runs_on_an_old_glibc(prefix: &Path) -> Result<()> {
    let (Some(root), Some(libraries)) = (glibc::NATIVE.get()?, LIBRARIES.get()?) else {
        return Ok(());
    };
    let files = WalkDir::new(prefix).into_iter().flatten().filter(|it| it.file_type().is_file());
    for file in files.map(|file| file.into_path()) {
        let mut bytes = fs::read(&file)?;
        let Ok(elf) = Elf::parse(&bytes) else { continue };
        for library in elf.verneed.iter().flatten() {
            let names = library.iter().map(|version| &elf.dynstrtab[version.vna_name]);
            let minors = names.filter_map(|name| name.strip_prefix("GLIBC_2.")?.parse().ok());
            let latest: u32 = minors.max().unwrap_or(0);
            ensure!(latest <= 28, "{} needs glibc 2.{latest}", file.display());
        }
        if elf.interpreter.is_some() {
            let at = bytes.windows(LOADER.len()).position(|text| text == LOADER);
            bytes[at.context("no loader")?..][..OLD_LOADER.len()]
                .copy_from_slice(OLD_LOADER.as_bytes());
            // Another thread's child may still hold a file that this process wrote, and keep it from starting.
            let copy = file.with_extension("old");
            fs::write(&copy, bytes)?;
            Command::new("install").arg(copy).arg(file).run()?;
        }
    }

    let folder = workspace::scratch()?;
    symlink(root.join("lib64/ld-linux-x86-64.so.2"), folder.path().join(OLD_LOADER))?;
    let libraries = libraries.join("lib");
    // clang does not pass `--sysroot` on to the link of a CPU image, which glibc's own scripts need.
    let scripts = setup::toolchain("old-glibc-scripts", &root.to_string_lossy(), |scripts| {
        fs::create_dir(scripts)?;
        let root = root.display();
        let libc = format!("GROUP({root}/lib64/libc.so.6 {root}/usr/lib64/libc_nonshared.a)");
        fs::write(scripts.join("libc.so"), libc)?;
        Ok(fs::write(scripts.join("libm.so"), format!("INPUT({root}/lib64/libm.so.6)"))?)
    })?;
    let old = root.join("usr/lib64");
    let folders = [("-L", &scripts), ("-B", &old), ("-L", &old), ("-L", &libraries)];
    let program = Build::new(Compiler::Clang19, "tests/scenarios/install/old_glibc.c")
        .flags(folders.map(|(flag, path)| format!("{flag}{}", path.display())))
        .flags(["-g", &format!("-Wl,--allow-shlib-undefined,--dynamic-linker={OLD_LOADER}")])
        .compile()?;
    let run = |file: &Path| {
        let run = Run::new(file).current_dir(&folder).library_path(prefix.join("lib"));
        run.library_path(root.join("lib64")).library_path(&libraries)
    };
    let offload = |words: &str| run(&prefix.join(dist::COMMAND)).args(words.split(' '));
    let expected = format!("ran on a device, on glibc {}\n", glibc::RELEASE);
    run(&program).finish()?.succeeds()?.stdout_has(&expected)?.stdout_has("threads are on")?;
    for subcommand in ["run", "check", "profile", "record -o saved"] {
        // The checker runs each `nowait` construct at once, on the thread that meets it.
        let helpers = if subcommand == "check" { "threads are off" } else { "threads are on" };
        let outcome = offload(subcommand).arg(&program).finish()?;
        outcome.succeeds()?.stdout_has(&expected)?.stdout_has(helpers)?;
    }
    offload("replay saved").finish()?.succeeds()?.stdout_has("output matches").map(drop)
}

/// Runs the demo with a `PATH` that lacks Debian's package tools, and the clangs but those named.
fn demo_with(clangs: &[(&str, &Path)]) -> Result<String> {
    let bin = workspace::scratch()?;
    let path = env::var_os("PATH").unwrap_or_default();
    for file in env::split_paths(&path).flat_map(fs::read_dir).flatten().flatten() {
        let name = file.file_name().to_string_lossy().into_owned();
        if !["clang", "flang", "dpkg", "apt"].iter().any(|start| name.starts_with(start)) {
            // An earlier folder's file of that name stays.
            let _ = symlink(file.path(), bin.path().join(name));
        }
    }
    clangs.iter().try_for_each(|(name, file)| symlink(file, bin.path().join(name)))?;
    let debug = (settings::profile()? == Profile::Debug).then_some("--debug");
    workspace::cargo().args(["xtask", "demo"]).args(debug).env("PATH", bin.path()).read()
}

#[test]
fn the_demo_uses_the_compiler_that_it_finds_or_names_one() -> Result<()> {
    let clang = PathBuf::from(Compiler::Clang19.command()?.get_program());
    let printed = demo_with(&[("clang", &clang)])?;
    ensure!(printed.contains("with clang-19") && printed.contains("ran on device"), "{printed}");
    let error = demo_with(&[]).err().context("it ran without a compiler")?.to_string();
    ensure!(error.contains("apt install clang-19 clang-tools-19 libomp-19-dev"), "{error}");
    if Compiler::Clang23.install()? {
        let bare = PathBuf::from(Compiler::Clang23.command()?.get_program());
        let error = demo_with(&[("clang", &bare)]).err().context("it ran without its tools")?;
        ensure!(error.to_string().contains("clang lacks clang-linker-wrapper"), "{error}");
    }
    Ok(())
}
