//! The compilers, and the LLVM releases that they link against.

use std::fmt;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Error, Result};

use crate::setup::{self, Conda};
use crate::workspace::create_folder;
use crate::{Target, emulator, found};

/// Both clangs with their linkers, LLVM's two runtimes, and libomp.
const CLANG_PACKAGES: &[&str] = &[
    "clang-19",
    "clang-tools-19",
    "lld-19",
    "libomp-19-dev",
    "clang-22",
    "clang-tools-22",
    "lld-22",
    "llvm-22",
    "liboffload-22",
    "liboffload-22-dev",
];

/// A release of LLVM that Debian packages with its offload runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Llvm {
    V19 = 19,
    V22 = 22,
}

impl Llvm {
    /// Where Debian installs it.
    pub fn prefix(self) -> PathBuf {
        format!("/usr/lib/llvm-{}", self as u32).into()
    }

    /// For `LD_LIBRARY_PATH`: a folder in which this runtime answers to its name and to older ones.
    pub fn runtime(self) -> Result<PathBuf> {
        setup::apt(CLANG_PACKAGES)?;
        let soname = |release: Self| format!("libomptarget.so.{}.1", release as u32);
        let name = format!("runtime-{}-{}", self as u32, Target::current().architecture());
        setup::toolchain(&name, "links", |folder| {
            create_folder(folder.into())?;
            let lib = match (Target::current(), self) {
                (Target::Native, _) => self.prefix().join("lib"),
                (_, Self::V19) => emulator::root()?.join("usr/lib/llvm-19/lib"),
                (_, Self::V22) => {
                    let (lib, llvm) =
                        (emulator::libraries("liboffload-22 libllvm22")?, "libLLVM.so.22.1");
                    symlink(lib.join("aarch64-linux-gnu").join(llvm), folder.join(llvm))?;
                    lib.join("llvm-22/lib")
                }
            };
            let library = lib.join(soname(self));
            let mut served =
                [Self::V19, Self::V22].into_iter().filter(|&r| r as u32 <= self as u32);
            served.try_for_each(|release| Ok(symlink(&library, folder.join(soname(release)))?))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compiler {
    Clang19,
    Clang20,
    Clang21,
    Clang22,
    Clang23,
    Flang19,
    Flang22,
}

impl Compiler {
    /// Those that build every test program. Releases 20 and 21 have tests of their own.
    pub const CLANGS: [Self; 3] = [Self::Clang19, Self::Clang22, Self::Clang23];
    pub const FLANGS: [Self; 2] = [Self::Flang19, Self::Flang22];

    pub const ALL: [Self; 7] = {
        use Compiler::*;
        [Clang19, Clang20, Clang21, Clang22, Clang23, Flang19, Flang22]
    };

    /// The clangs that build every test program on this machine.
    pub fn usual_clangs() -> Vec<Self> {
        let is_found = |&it: &Self| !it.is_flang() && found::get(it).is_some();
        match setup::is_debian_12() {
            true => Self::CLANGS.into(),
            false => Self::ALL.into_iter().filter(is_found).collect(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Clang19 => "clang-19",
            Self::Clang20 => "clang-20",
            Self::Clang21 => "clang-21",
            Self::Clang22 => "clang-22",
            Self::Clang23 => "clang-23",
            Self::Flang19 => "flang-19",
            Self::Flang22 => "flang-22",
        }
    }

    /// The release that links its programs. conda-forge's clangs come without an offload linker.
    pub fn llvm(self) -> Llvm {
        match self {
            Self::Clang19 | Self::Clang20 | Self::Flang19 => Llvm::V19,
            Self::Clang21 | Self::Clang22 | Self::Clang23 | Self::Flang22 => Llvm::V22,
        }
    }

    /// `None` if the machine's own is used.
    pub(crate) fn conda(self) -> Option<Conda> {
        let (packages, needed_by): (&[&str], _) = match self {
            _ if !setup::is_debian_12() => return None,
            Self::Clang20 => (&["clang=20"], "the programs built by clang 20"),
            Self::Clang21 => (&["clang=21"], "the programs built by clang 21"),
            Self::Clang23 => (&["clang=23"], "the programs built by clang 23"),
            _ => return None,
        };
        Some(Conda { name: self.name(), packages, links: &[], needed_by })
    }

    pub fn is_flang(self) -> bool {
        Self::FLANGS.contains(&self)
    }

    /// Installs it if need be. False means that it cannot be had, which has been reported.
    pub fn install(self) -> Result<bool> {
        Ok(self.driver()?.is_some())
    }

    fn driver(self) -> Result<Option<PathBuf>> {
        if !setup::is_debian_12() {
            let driver = found::get(self).map(|found| found.driver.clone());
            if driver.is_none() {
                setup::leave_out(&format!("the programs built by {self}, which is not on PATH"))?;
            }
            return Ok(driver);
        }
        setup::apt(CLANG_PACKAGES)?;
        if self.is_flang() {
            setup::apt(&[self.name()])?;
        }
        if let Some(conda) = self.conda() {
            return Ok(conda.get()?.map(|folder| folder.join("bin/clang")));
        }
        let name = match self {
            Self::Flang19 => "flang-new",
            Self::Flang22 => "flang",
            _ => "clang",
        };
        Ok(Some(self.llvm().prefix().join("bin").join(name)))
    }

    /// The compiler, set up to find `omp.h` and its offload tools.
    pub fn command(self) -> Result<Command> {
        let driver = self.driver()?.with_context(|| format!("{self} is not installed"))?;
        let mut command = Command::new(driver);
        if !setup::is_debian_12() {
            return Ok(command);
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        let tools = [self.llvm().prefix().join("bin")].into_iter();
        command.env("PATH", std::env::join_paths(tools.chain(std::env::split_paths(&path)))?);
        match self {
            Self::Clang22 => {
                let package = setup::unpack("libomp-22-dev")?;
                command.arg("-isystem").arg(package.join("usr/lib/llvm-22/lib/clang/22/include"));
            }
            // conda's own configuration would build against its sysroot and its libstdc++.
            _ if self.conda().is_some() => {
                command.args(["--no-default-config", "--gcc-toolchain=/usr"]);
            }
            _ => {}
        }
        if self.conda().is_some() || Target::current().is_emulated() {
            command.arg(format!("--target={}", Target::current().triple()));
        }
        Ok(command)
    }
}

impl fmt::Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Compiler {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut all = Self::CLANGS.into_iter().chain(Self::FLANGS);
        all.find(|compiler| compiler.name().eq_ignore_ascii_case(name))
            .with_context(|| format!("no compiler is called {name:?}; one is clang-22"))
    }
}
