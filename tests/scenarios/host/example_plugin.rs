//! The example plugin, built as someone else would: outside the workspace, from another release of
//! `plugin-abi`, and with other compiler options.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use offload_tests::{Build, Compiler, Runtime};
use offload_toolchain::dist::Profile;
use offload_toolchain::process::Tool;
use offload_toolchain::workspace;

use crate::plugin_test::sample;

const PACKAGE: &str = "offload-plugin-example";

/// Leaves an unchanged file alone, so that cargo does too.
fn update(file: &Path, text: &str) -> Result<()> {
    if fs::read_to_string(file).ok().as_deref() != Some(text) {
        fs::create_dir_all(file.parent().unwrap())?;
        fs::write(file, text)?;
    }
    Ok(())
}

/// Only the example and `plugin-abi` are compiled: the workspace has built the crates below them.
fn build() -> Result<PathBuf> {
    let (root, copy) = (workspace::root(), workspace::folder("other-release")?);
    let sources = ["Cargo.toml", "plugin-abi/Cargo.toml", "plugin-abi/src"]
        .into_iter()
        .chain(["plugin-abi/example/Cargo.toml", "plugin-abi/example/src"]);
    for entry in sources.flat_map(|source| walkdir::WalkDir::new(root.join(source))) {
        let file = entry?.into_path();
        if file.is_file() {
            update(&copy.join(file.strip_prefix(root)?), &in_other_release(&file)?)?;
        }
    }
    let example = copy.join("plugin-abi/example");
    fs::copy(root.join("Cargo.lock"), example.join("Cargo.lock"))?;

    let mut cargo = workspace::cargo();
    cargo.args(["rustc", "--offline", "--manifest-path"]).arg(example.join("Cargo.toml"));
    cargo.arg("--target-dir").arg(workspace::target()?);
    cargo.arg("--config=profile.dev.debug='line-tables-only'");
    for package in ["plugin-abi", PACKAGE] {
        for option in
            ["opt-level='s'", "debug=false", "debug-assertions=false", "incremental=false"]
        {
            cargo.arg(format!("--config=profile.dev.package.{package}.{option}"));
        }
    }
    cargo
        .args(["--", "-Cpanic=abort", "-Ctarget-cpu=native", "-Cstrip=symbols", "-Dwarnings"])
        .read()?;
    Profile::Debug.cdylib(PACKAGE)
}

/// The file's text, with another minor version for `plugin-abi`.
fn in_other_release(file: &Path) -> Result<String> {
    let text = fs::read_to_string(file)?;
    if file.ends_with("plugin-abi/Cargo.toml") {
        let version = text.lines().find(|line| line.starts_with("version = ")).unwrap();
        let other = format!("version = \"{}.99.0\"", plugin_abi::ABI_VERSION);
        return Ok(text.replacen(version, &other, 1));
    }
    Ok(text)
}

#[test]
fn the_example_built_separately_keeps_the_rules_and_runs_a_program() -> Result<()> {
    let (plugin, runtime) = (build()?, Runtime::with_plugins(&[])?);
    let outcome = runtime.offload("plugin-test")?.arg(&plugin).arg(sample()?).finish()?;
    // It is immediate, and has no second device to copy from.
    outcome.succeeds()?.stdout_has("19 rules kept, 0 broken, 3 not checked")?;

    let folder = workspace::scratch()?;
    fs::copy(plugin, folder.path().join("offload-plugin-example.so"))?;
    let saxpy = Build::new(Compiler::Clang22, "docs/examples/saxpy.c").compile()?;
    let run = runtime.run(saxpy).env("OFFLOAD_PLUGIN_PATH", folder.path());
    let outcome = run.env("LIBOMPTARGET_INFO", "16").finish()?;
    outcome.succeeds()?.stdout_has("ran on device 0 of 1")?.stderr_has("Example CPU").map(drop)
}
