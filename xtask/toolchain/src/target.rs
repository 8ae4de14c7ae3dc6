//! The processor that everything is built for: this machine's, or aarch64 under an emulator.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use once_cell::sync::OnceCell;

use crate::process::Tool;
use crate::setup::{self, Conda};
use crate::{glibc, workspace};

/// Passes the choice from xtask to the tests.
const VARIABLE: &str = "OFFLOAD_TEST_TARGET";
const RUST_TRIPLE: &str = "aarch64-unknown-linux-gnu";
const C_COMPILER: &str = "aarch64-linux-gnu-gcc";

/// For a machine whose own Rust has no standard library for aarch64.
const RUST: Conda = Conda {
    name: "rust-aarch64",
    packages: &[
        "--no-deps",
        "rust=1.94.0",
        "rust-std-x86_64-unknown-linux-gnu=1.94.0",
        "rust-std-aarch64-unknown-linux-gnu=1.94.0",
    ],
    links: &[],
    needed_by: "the build for aarch64",
};

/// Debian's qemu keeps a record of each page, and so cannot reserve the terabytes that the checker and
/// the stand-in drivers do.
const EMULATOR: Conda = Conda {
    name: "qemu-10",
    packages: &[
        "--no-deps",
        "qemu-execve-aarch64=10",
        "libcapstone=5",
        "libglib",
        "libiconv",
        "libzlib",
        "pcre2",
    ],
    links: &[],
    needed_by: "the tests on aarch64",
};

/// What programs need, and then what the virtual GPU's compiler needs.
const EMULATED_PACKAGES: &str = "libc6 libgcc-s1 libstdc++6 libomp5-19 libomp-19-dev \
    libllvm19 libbsd0 libedit2 libffi8 libicu72 liblzma5 libmd0 libtinfo6 libxml2 libz3-4 libzstd1 zlib1g";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Native,
    EmulatedAarch64,
}

impl Target {
    pub fn current() -> Self {
        if std::env::var_os(VARIABLE).is_some() { Self::EmulatedAarch64 } else { Self::Native }
    }

    /// Makes this architecture the current one, here and in every child.
    ///
    /// # Safety
    /// The process has one thread.
    pub unsafe fn choose(architecture: &str) -> Result<()> {
        match &*architecture.trim().to_lowercase() {
            own if own == std::env::consts::ARCH => {}
            // SAFETY: the caller's promise.
            "aarch64" => unsafe { std::env::set_var(VARIABLE, "aarch64") },
            _ => bail!("cannot build for {architecture:?} here; the one other target is aarch64"),
        }
        Ok(())
    }

    pub fn is_emulated(self) -> bool {
        self != Self::Native
    }

    pub fn architecture(self) -> &'static str {
        if self.is_emulated() { "aarch64" } else { std::env::consts::ARCH }
    }

    /// As clang takes it.
    pub fn triple(self) -> &'static str {
        if self.architecture() == "aarch64" { RUST_TRIPLE } else { "x86_64-pc-linux-gnu" }
    }

    /// The folder below cargo's target folder that holds all that is built for it.
    pub(crate) fn folder(self) -> &'static Path {
        Path::new(if self.is_emulated() { "aarch64" } else { "" })
    }

    /// Where cargo puts its folders `debug` and `release`.
    pub(crate) fn artifacts(self) -> Result<PathBuf> {
        let below = if self.is_emulated() { RUST_TRIPLE } else { "" };
        Ok(workspace::target()?.join(self.folder()).join(below))
    }

    /// A cargo subcommand that compiles for it. With `is_portable`, the result needs no recent glibc.
    pub fn cargo(self, subcommand: &str, is_portable: bool) -> Result<Command> {
        let mut cargo = workspace::cargo();
        cargo.arg(subcommand);
        if let Some(linker) = self.linker(is_portable)? {
            let scope = if self.is_emulated() { RUST_TRIPLE } else { "'cfg(unix)'" };
            cargo.arg("--config").arg(format!("target.{scope}.linker={linker:?}"));
        }
        if self.is_emulated() {
            let mut ask = Command::new("rustc");
            let library = ask.args(["--print=target-libdir", "--target", RUST_TRIPLE]).read()?;
            if !Path::new(library.trim()).exists() {
                let help = format!("install micromamba, or run `rustup target add {RUST_TRIPLE}`");
                cargo.arg("--ignore-rust-version");
                cargo.env("RUSTC", RUST.get()?.context(help)?.join("bin/rustc"));
            }
            cargo.args(["--target", RUST_TRIPLE, "--target-dir"]);
            cargo.arg(workspace::target()?.join(self.folder()));
        }
        Ok(cargo)
    }

    /// `None` stands for the usual one.
    pub(crate) fn linker(self, is_portable: bool) -> Result<Option<PathBuf>> {
        if !self.is_emulated() {
            return if is_portable { glibc::NATIVE.linker("cc") } else { Ok(None) };
        }
        emulated_root()?;
        // No build is shared with the tests' own here, so all of them can be portable.
        glibc::AARCH64.get()?;
        Ok(glibc::AARCH64.linker(C_COMPILER)?.or(Some(C_COMPILER.into())))
    }
}

/// Prepares to run a program in an empty environment, under the emulator if it is for aarch64.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut header = [0; 20];
    let is_emulated = Target::current().is_emulated()
        && fs::File::open(program.as_ref())
            .and_then(|mut file| file.read_exact(&mut header))
            .is_ok()
        && matches!(header, [0x7f, b'E', b'L', b'F', .., 183, 0]);
    let set_up = || anyhow::Ok((emulator()?, emulated_root()?));
    let emulation = is_emulated.then(|| set_up().expect("building the program has set these up"));
    let mut command = Command::new(emulation.as_ref().map_or(program.as_ref(), |it| it.0.as_ref()));
    command.env_clear();
    if let Some((emulator, root)) = emulation {
        command
            .args(["-E", "LD_PRELOAD=/emulation.so"])
            .arg(program)
            .env("QEMU_LD_PREFIX", root)
            .env("OFFLOAD_TEST_EMULATOR", emulator);
    }
    command
}

fn emulator() -> Result<PathBuf> {
    Ok(EMULATOR.get()?.context("the emulator needs micromamba")?.join("bin/qemu-execve-aarch64"))
}

/// The emulated machine's files. The emulator finds the rest on this one.
pub fn emulated_root() -> Result<&'static Path> {
    const SUPPORT: &str = include_str!("emulation.c");
    static ROOT: OnceCell<PathBuf> = OnceCell::new();
    let set_up = |root: &Path| {
        setup::unpack_for("arm64", EMULATED_PACKAGES, root)?;
        fs::write(root.join("emulation.c"), SUPPORT)?;
        let mut compile = Command::new(C_COMPILER);
        compile.args(["-shared", "-fPIC", "emulation.c", "-o", "emulation.so"]);
        compile.current_dir(root).run()
    };
    let root = ROOT.get_or_try_init(|| {
        setup::apt(&["g++-aarch64-linux-gnu"])?;
        setup::toolchain("aarch64-root", &[EMULATED_PACKAGES, SUPPORT].concat(), set_up)
    });
    root.map(PathBuf::as_path)
}

/// A resource folder for flang 22, with the libraries that its programs for aarch64 need.
pub(crate) fn emulated_fortran() -> Result<PathBuf> {
    const PACKAGES: &str = "libflang-22-dev libatomic1";
    setup::toolchain("aarch64-flang", PACKAGES, |folder| {
        let all = tempfile::tempdir_in(setup::toolchains()?)?;
        setup::unpack_for("arm64", PACKAGES, all.path())?;
        let (from, lib) =
            (all.path().join("usr/lib"), workspace::create_folder(folder.join("lib"))?);
        fs::rename(from.join("llvm-22/lib/clang/22/lib").join(RUST_TRIPLE), lib.join(RUST_TRIPLE))?;
        fs::copy(from.join("aarch64-linux-gnu/libatomic.so.1"), lib.join("libatomic.so.1"))?;
        // flang insists on this archive, and libgcc has its functions.
        Ok(fs::write(lib.join(RUST_TRIPLE).join("libclang_rt.builtins.a"), "!<arch>\n")?)
    })
}
