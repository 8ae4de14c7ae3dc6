//! The two routes of `docs/install.md`, each ending outside the checkout.

mod installed;
mod other_systems;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use offload_tests::settings;
use offload_toolchain::dist::Profile;
use offload_toolchain::process::Tool;
use offload_toolchain::{setup, workspace};

use crate::installed::Installed;

#[test]
fn from_the_package() -> Result<()> {
    let debug = (settings::profile()? == Profile::Debug).then_some("--debug");
    let printed = workspace::cargo().args(["xtask", "package"]).args(debug).read()?;
    let archive = Path::new(printed.lines().last().context("no package was named")?);
    let mut verify = Command::new("sha256sum");
    verify.arg("--check").arg(archive.with_added_extension("sha256"));
    verify.current_dir(workspace::folder("package")?).read()?;

    let outside = tempfile::tempdir()?;
    Command::new("tar").arg("-xf").arg(archive).current_dir(&outside).run()?;
    let unpacked = outside.path().read_dir()?.next().context("the package is empty")??.path();
    let prefix = outside.path().join("moved");
    fs::rename(unpacked, &prefix)?;

    let installed = Installed::new(&prefix)?;
    installed.is_complete()?;
    let program = installed.build_with_cmake()?;
    installed.builds_with_pkg_config()?;
    installed.loads_as_a_module()?;
    installed.has_manuals()?;
    installed.notices_plugins_come_and_go(&program)?;
    if debug.is_none() { other_systems::runs_on_an_old_glibc(&prefix) } else { Ok(()) }
}

/// It installs the last commit, so it also finds files that were never committed.
#[test]
fn from_a_clone() -> Result<()> {
    setup::apt(&["git"])?;
    let outside = tempfile::tempdir()?;
    let (clone, prefix) = (outside.path().join("clone"), outside.path().join("the prefix"));
    let url = format!("file://{}", workspace::root().display());
    Command::new("git").args(["clone", "--depth=1", &url]).arg(&clone).read()?;

    // With a copy of what is built, cargo compiles only the clone's own, newer, sources.
    let target = workspace::scratch()?;
    let seeded = target.path().join("debug");
    fs::create_dir(&seeded)?;
    let mut copy = Command::new("cp");
    copy.args(["--archive", ".fingerprint", "build", "deps"]).arg(seeded);
    copy.current_dir(workspace::folder("debug")?).run()?;

    // Installing must not need root, nor Debian's package tools.
    for tool in ["sudo", "apt-get", "dpkg-query"] {
        symlink("/bin/false", target.path().join(tool))?;
    }
    let path = format!("{}:{}", target.path().display(), std::env::var("PATH")?);

    workspace::cargo()
        .args(["xtask", "install", "--debug", "--prefix", "../the prefix"])
        .current_dir(&clone)
        .env("CARGO_TARGET_DIR", target.path())
        .env("CARGO_INCREMENTAL", "0")
        .env("PATH", path)
        .read()?;
    target.close()?;
    fs::remove_dir_all(clone)?;

    let installed = Installed::new(&prefix)?;
    installed.is_complete()?;
    installed.build_with_cmake().map(drop)
}
