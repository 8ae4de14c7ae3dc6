//! `cargo xtask package` and `cargo xtask install`: the same files, in a tarball or under a prefix.

mod checksums;
mod contents;
pub mod install;

use std::fs;
use std::process::Command;

use anyhow::Result;
use offload_toolchain::dist::Profile;
use offload_toolchain::process::Tool;
use offload_toolchain::{Target, glibc, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn run(profile: Profile) -> Result<()> {
    if profile == Profile::Release {
        glibc::NATIVE.get()?;
    }
    let suffix = if profile == Profile::Debug { "-debug" } else { "" };
    let name = format!("offload-rs-{VERSION}-{}-linux{suffix}", Target::current().architecture());
    let staging = workspace::scratch()?;
    contents::assemble(profile, &staging.path().join(&name))?;

    let (folder, archive) = (workspace::folder("package")?, format!("{name}.tar.gz"));
    Command::new("tar")
        .args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"])
        .args(["--mode=u=rwX,go=rX", "--file", &archive, "--directory"])
        .arg(staging.path())
        .arg(&name)
        .current_dir(&folder)
        .run()?;
    fs::write(folder.join(format!("{archive}.sha256")), checksums::of(&folder, [&archive])?)?;
    println!("{}", folder.join(archive).display());
    Ok(())
}
