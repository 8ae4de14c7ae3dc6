//! The compilers of a machine that is not Debian 12, on which set-up installs none.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result};

use crate::compiler::Compiler;
use crate::process::Tool;

static FOUND: LazyLock<Vec<Found>> = LazyLock::new(|| {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders: Vec<_> = std::env::split_paths(&path).collect();
    let search = |compiler: Compiler| {
        let (family, _) = compiler.name().split_once('-')?;
        let files = folders.iter().flat_map(|bin| [bin.join(compiler.name()), bin.join(family)]);
        files.filter(|file| file.is_file()).find_map(|file| Found::at(file, compiler))
    };
    Compiler::ALL.into_iter().filter_map(search).collect()
});

pub struct Found {
    pub compiler: Compiler,
    pub driver: PathBuf,
    /// The folder of its libomp, which the loader may not search by itself.
    pub lib: PathBuf,
}

impl Found {
    /// `None` unless it is that compiler, with all that an offload program needs.
    fn at(driver: PathBuf, compiler: Compiler) -> Option<Self> {
        let ask = |flag: &str| {
            Command::new(&driver).arg(flag).read().ok().map(|answer| answer.trim().to_owned())
        };
        let release = ask("-dumpversion")?;
        compiler.name().strip_suffix(release.split('.').next()?)?.strip_suffix('-')?;
        let wrapper = PathBuf::from(ask("-print-prog-name=clang-linker-wrapper")?);
        let prefix = driver.canonicalize().ok()?.ancestors().nth(2)?.to_owned();
        let beside = ["lib", "lib64"].map(|lib| prefix.join(lib).join("libomp.so"));
        let mut libomps =
            ask("-print-file-name=libomp.so").map(PathBuf::from).into_iter().chain(beside);
        let is_there = |file: &Path| file.is_absolute() && file.exists();
        let lib = libomps.find(|file| is_there(file))?.with_file_name("");
        is_there(&wrapper).then_some(Self { compiler, driver, lib })
    }
}

pub fn get(compiler: Compiler) -> Option<&'static Found> {
    FOUND.iter().find(|found| found.compiler == compiler)
}

/// The latest clang.
pub fn clang() -> Result<Compiler> {
    let compilers = FOUND.iter().map(|found| found.compiler);
    compilers.rev().find(|compiler| !compiler.is_flang()).context(
        "there is no clang 19 to 23 on PATH that can build offload programs\n  \
         help: install one with its clang-linker-wrapper and its libomp, and put it on PATH as `clang` \
         or `clang-N`. On Debian and Ubuntu the packages are clang-N, clang-tools-N and libomp-N-dev",
    )
}
