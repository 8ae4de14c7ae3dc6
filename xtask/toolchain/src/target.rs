//! The processor that everything is built for: this machine's, or aarch64 under an emulator.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::process::Tool;
use crate::setup::Conda;
use crate::{emulator, glibc, workspace};

/// Passes the choice from xtask to the tests.
const VARIABLE: &str = "OFFLOAD_TEST_TARGET";
pub(crate) const RUST_TRIPLE: &str = "aarch64-unknown-linux-gnu";
pub(crate) const C_COMPILER: &str = "aarch64-linux-gnu-gcc";

/// For a machine whose own Rust has no standard library for aarch64. It is the workspace's `rust-version`.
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
                cargo.env("RUSTC", RUST.get()?.context(help)?.join("bin/rustc"));
            }
            // The emulator is very slow at each return from a function, and so at unoptimised Rust.
            cargo.arg("--config=profile.dev.opt-level=1");
            cargo.arg("--config=profile.dev.package.'*'.opt-level=0");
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
        emulator::root()?;
        // No build is shared with the tests' own here, so all of them can be portable.
        glibc::AARCH64.get()?;
        Ok(glibc::AARCH64.linker(C_COMPILER)?.or(Some(C_COMPILER.into())))
    }
}
