//! The compilers of a machine that is not Debian 12, on which set-up installs none.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};

use crate::compiler::Compiler;
use crate::process::Tool;

const HELP: &str =
    "  help: on Debian or Ubuntu, run `sudo apt install clang-19 clang-tools-19 libomp-19-dev`
  help: on any system, run `micromamba create -n llvm -c conda-forge clangxx=22 clang-tools=22 \
llvm-tools=22 llvm-openmp=22` and `micromamba activate llvm`";

/// Each clang and flang on `PATH`, in that order, or why it cannot be used.
static FOUND: LazyLock<Vec<Result<Found>>> = LazyLock::new(|| {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let names: Vec<_> =
        Compiler::ALL.map(Compiler::name).into_iter().chain(["clang", "flang"]).collect();
    let files = std::env::split_paths(&path)
        .flat_map(|bin| names.iter().map(move |name| (bin.join(name), &name[.."clang".len()])));
    let mut seen = BTreeSet::new();
    let files = files.filter(|(file, _)| file.canonicalize().is_ok_and(|it| seen.insert(it)));
    files.map(|(file, family)| Found::at(file, family)).collect()
});

pub struct Found {
    pub compiler: Compiler,
    pub driver: PathBuf,
    /// The folder of its libomp, which the loader may not search by itself.
    pub lib: PathBuf,
}

impl Found {
    fn at(driver: PathBuf, family: &str) -> Result<Self> {
        let shown = driver.display();
        let ask = |flag: &str| {
            let answer = Command::new(&driver).arg(flag).read().ok();
            answer.map(|it| it.trim().to_owned()).with_context(|| format!("{shown} does not run"))
        };
        let release: u32 = ask("-dumpversion")?.split('.').next().unwrap_or_default().parse()?;
        let compiler =
            Compiler::ALL.into_iter().find(|it| it.name() == format!("{family}-{release}"));
        let compiler = compiler.with_context(|| format!("{shown} is release {release}"))?;

        // The compiler repeats the bare name of a file that it cannot find.
        let is_there = |file: &Path| file.is_absolute() && file.exists();
        let packager = if release < 22 { "clang-offload-packager" } else { "llvm-offload-binary" };
        let mut missing = Vec::new();
        for tool in ["clang-linker-wrapper", packager] {
            if !is_there(ask(&format!("-print-prog-name={tool}"))?.as_ref()) {
                missing.push(tool);
            }
        }
        let real = driver.canonicalize()?;
        let prefix = real.ancestors().nth(2).unwrap_or(&real);
        let beside = ["lib", "lib64"].map(|lib| prefix.join(lib).join("libomp.so"));
        let mut libomps = [ask("-print-file-name=libomp.so")?.into()].into_iter().chain(beside);
        let lib = libomps.find(|file: &PathBuf| is_there(file)).map(|it| it.with_file_name(""));
        missing.extend(lib.is_none().then_some("libomp.so"));
        ensure!(missing.is_empty(), "{shown} lacks {}", missing.join(" and "));
        Ok(Self { compiler, driver, lib: lib.unwrap_or_default() })
    }
}

pub fn get(compiler: Compiler) -> Option<&'static Found> {
    FOUND.iter().flatten().find(|found| found.compiler == compiler)
}

/// The latest clang.
pub fn clang() -> Result<Compiler> {
    match Compiler::ALL.into_iter().rfind(|&it| !it.is_flang() && get(it).is_some()) {
        Some(latest) => Ok(latest),
        None => {
            let reasons = FOUND.iter().filter_map(|found| found.as_ref().err());
            let notes: String = reasons.map(|reason| format!("  note: {reason}\n")).collect();
            bail!(
                "there is no clang 19 to 23 on PATH that can build offload programs\n{notes}{HELP}"
            )
        }
    }
}
