//! Links against an old glibc, so that what is built runs on that release and every later one.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Result;

use crate::setup::{self, Conda};
use crate::workspace::create_folder;

/// That of RHEL 8.
pub const RELEASE: &str = "2.28";

pub struct Sysroot {
    files: Conda,
    architecture: &'static str,
}

const X86_64: Sysroot = Sysroot {
    files: Conda {
        name: "glibc-x86_64",
        packages: &["--no-deps", "sysroot_linux-64=2.28"],
        links: &[],
        needed_by: "support for a glibc older than this machine's",
    },
    architecture: "x86_64",
};

pub const AARCH64: Sysroot = Sysroot {
    files: Conda {
        name: "glibc-aarch64",
        packages: &["--no-deps", "sysroot_linux-aarch64=2.28"],
        ..X86_64.files
    },
    architecture: "aarch64",
};

pub const NATIVE: Sysroot = if cfg!(target_arch = "aarch64") { AARCH64 } else { X86_64 };

impl Sysroot {
    /// Installs it if need be. `None` means that it cannot be had, which has been reported.
    pub fn get(&self) -> Result<Option<PathBuf>> {
        let below = format!("{}-conda-linux-gnu/sysroot", self.architecture);
        Ok(self.files.get()?.map(|folder| folder.join(below)))
    }

    /// A script that links as `compiler` does, but against this glibc. `None` unless that is installed.
    pub fn linker(&self, compiler: &str) -> Result<Option<PathBuf>> {
        if !self.files.is_installed()? {
            return Ok(None);
        }
        let Some(root) = self.get()? else { return Ok(None) };
        // The compiler would search its own folders first. Its libgcc_s may want a later glibc, but
        // the one that is used in the end is that of the machine which runs the program.
        let script = format!(
            "#!/bin/sh\nroot='{}'\nexec {compiler} --sysroot=\"$root\" -B\"$root/usr/lib64\" \
             -L\"$root/usr/lib64\" -Wl,--allow-shlib-undefined \"$@\"\n",
            root.to_string_lossy().replace('\'', r"'\''")
        );
        let folder =
            setup::toolchain(&format!("linker-{}", self.architecture), &script, |folder| {
                let file = create_folder(folder.into())?.join("cc");
                fs::write(&file, &script)?;
                Ok(fs::set_permissions(file, fs::Permissions::from_mode(0o755))?)
            })?;
        Ok(Some(folder.join("cc")))
    }
}
