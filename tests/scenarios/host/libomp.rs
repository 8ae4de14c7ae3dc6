//! The runtime uses the program's own libomp, whatever its name and release.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use offload_tests::{Build, Compiler, Outcome, Runtime, program};
use offload_toolchain::setup::Conda;
use offload_toolchain::{Llvm, dist, workspace};

use crate::fixtures::{build, one_region};

/// Those that lean most on libomp's inner workings.
const PROGRAMS: [&str; 3] =
    ["threads/ended_threads.c", "threads/initial_thread.c", "threads/nowait_threads.c"];

/// conda-forge's builds, which have LLVM's own name for the file.
fn other_releases() -> Result<Vec<PathBuf>> {
    let conda = |name, packages| Conda { name, packages, links: &[], needed_by: "other libomps" };
    let releases = [
        conda("libomp-22", &["--no-deps", "llvm-openmp=22"]),
        conda("libomp-23", &["--no-deps", "llvm-openmp=23"]),
    ];
    let folders = releases.iter().filter_map(|release| release.get().transpose());
    folders.map(|folder| Ok(folder?.join("lib/libomp.so"))).collect()
}

fn linked_to(libomp: &Path, build: Build) -> Build {
    let folder = libomp.with_file_name("");
    build.flags([format!("-L{}", folder.display()), format!("-Wl,-rpath,{}", folder.display())])
}

fn check_only(outcome: &Outcome, libomp: &Path) -> Result<()> {
    let loaded: Vec<_> =
        outcome.stdout.lines().filter_map(|it| it.strip_prefix("libomp ")).collect();
    let is_alone = matches!(loaded[..], [only] if Path::new(only) == libomp);
    outcome.succeeds()?.check(is_alone, format_args!("{} alone", libomp.display())).map(drop)
}

#[test]
fn every_subcommand_uses_the_programs_libomp() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    for libomp in other_releases()? {
        // The runtime's folder comes first, as it does with CMake and pkg-config.
        let program = build("which_libomp").flags([Path::new("-L"), Runtime::built()?]);
        let program = linked_to(&libomp, program).compile()?;
        check_only(&runtime.run(&program).finish()?, &libomp)?;
        let folder = workspace::scratch()?;
        let offload = |name| anyhow::Ok(runtime.offload(name)?.current_dir(&folder));
        for subcommand in ["run", "check", "profile"] {
            check_only(&offload(subcommand)?.arg(&program).finish()?, &libomp)?;
        }
        check_only(&offload("record")?.args(["-o", "saved"]).arg(&program).finish()?, &libomp)?;
        let replayed = offload("replay")?.arg("saved").env("LD_DEBUG", "files").finish()?;
        replayed.succeeds()?.stdout_has("output matches")?.stderr_lacks("libomp.so.5")?;
    }
    Ok(())
}

#[test]
fn a_library_that_is_opened_privately_shares_its_libomp() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let opener = build("which_libomp").without_openmp().compile()?;
    for libomp in other_releases()? {
        let library = linked_to(&libomp, build("which_libomp")).shared("libwhich.so").compile()?;
        let run = || runtime.run(&opener).arg(&library);
        check_only(&run().finish()?, &libomp)?;
        let preloaded = run().env("LD_PRELOAD", runtime.folder().join(dist::RUNTIME));
        check_only(&preloaded.finish()?, &libomp)?;
    }
    Ok(())
}

/// The tools that make Python's wheels rename the libraries that they pack.
#[test]
fn a_renamed_libomp_is_found() -> Result<()> {
    let (runtime, folder) = (Runtime::with_plugins(&["host"])?, workspace::scratch()?);
    let copy_renaming = |file: &Path, name: &str| {
        let (mut bytes, copy) = (fs::read(file)?, folder.path().join(name));
        while let Some(at) = bytes.windows(11).position(|name| name == b"libomp.so.5") {
            bytes[at..][..11].copy_from_slice(b"my-omp.so.5");
        }
        fs::copy(file, &copy)?;
        fs::write(&copy, bytes).map(|()| copy)
    };
    let program = copy_renaming(&build("which_libomp").compile()?, "program")?;
    let libomp = copy_renaming(&Llvm::V19.prefix().join("lib/libomp.so.5"), "my-omp.so.5")?;
    check_only(&runtime.run(program).library_path(&folder).finish()?, &libomp)
}

#[test]
fn threads_and_tasks_work_with_each_release() -> Result<()> {
    let (runtime, all) = (Runtime::with_plugins(&["host"])?, program::all()?);
    for libomp in other_releases()? {
        for name in PROGRAMS {
            let program = all.iter().find(|program| program.name == name).context(name)?;
            let executable = linked_to(&libomp, program.build(Compiler::Clang22)).compile()?;
            for case in &program.cases {
                case.check(&case.configure(runtime.run(&executable)).finish()?)?;
            }
        }
    }
    Ok(())
}

#[test]
fn libomp_is_loaded_only_when_it_is_needed() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let inspect = runtime.offload("inspect")?.arg(one_region()?);
    for run in [runtime.offload("info")?, inspect] {
        run.env("LD_DEBUG", "files")
            .finish()?
            .succeeds()?
            .stderr_lacks("file=libomp.so.5 [0];  dyn")?;
    }

    let program = build("without_libomp").without_openmp().flags(["-lomptarget"]);
    let program = program.runtime(Runtime::built()?).compile()?;
    runtime.run(&program).arg("task").finish()?.succeeds_quietly()?;

    // Libraries of these names hide the machine's own.
    let folder = workspace::scratch()?;
    let other = build("which_libomp").without_openmp().shared("other.so").compile()?;
    for name in ["libomp.so", "libomp.so.5"] {
        fs::copy(&other, folder.path().join(name))?;
    }
    runtime.offload("info")?.library_path(&folder).finish()?.succeeds()?.stdout_has("4 devices")?;
    let run = || runtime.run(&program).library_path(&folder);
    run().finish()?.succeeds_quietly()?;
    run().arg("task").finish()?.aborts()?.stderr_has("there is no libomp.so or").map(drop)
}
