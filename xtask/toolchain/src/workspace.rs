//! The Cargo workspace: its folders and its packages.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use once_cell::sync::OnceCell;
use serde_json::Value;
use tempfile::TempDir;

use crate::process::Tool;

/// The top of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is two levels down")
}

pub fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(root());
    cargo
}

fn metadata() -> Result<&'static Value> {
    static METADATA: OnceCell<Value> = OnceCell::new();
    METADATA.get_or_try_init(|| {
        let json = cargo().args(["metadata", "--no-deps", "--format-version=1"]).read()?;
        Ok(serde_json::from_str(&json)?)
    })
}

/// Cargo's target folder.
pub fn target() -> Result<&'static Path> {
    metadata()?["target_directory"].as_str().map(Path::new).context("cargo named no target folder")
}

/// A folder under the target folder, made if it is missing.
pub fn folder(name: &str) -> Result<PathBuf> {
    create_folder(target()?.join(name))
}

/// An empty folder that is removed when dropped.
pub fn scratch() -> Result<TempDir> {
    Ok(TempDir::new_in(folder("scratch")?)?)
}

/// The back ends: NAME for each `cdylib` package called `plugin-NAME`.
pub fn backends() -> Result<Vec<&'static str>> {
    let is_cdylib = |target: &Value| list(&target["crate_types"]).any(|kind| kind == "cdylib");
    Ok(list(&metadata()?["packages"])
        .filter(|package| list(&package["targets"]).any(is_cdylib))
        .filter_map(|package| package["name"].as_str()?.strip_prefix("plugin-"))
        .collect())
}

/// The names of a package's `[[test]]` targets.
pub fn test_targets(package: &str) -> Result<Vec<&'static str>> {
    Ok(list(&metadata()?["packages"])
        .filter(|found| found["name"] == package)
        .flat_map(|package| list(&package["targets"]))
        .filter(|target| target["kind"][0] == "test")
        .filter_map(|target| target["name"].as_str())
        .collect())
}

/// A crate from outside the workspace.
pub struct Dependency {
    /// With its version, as in `libc v0.2.170`.
    pub name: String,
    pub licence: String,
    pub repository: String,
    pub folder: PathBuf,
}

/// The crates that are linked into what is installed.
pub fn shipped_dependencies() -> Result<Vec<Dependency>> {
    let mut tree = cargo();
    tree.args(["tree", "--edges=normal,no-proc-macro", "--prefix=none"]);
    for member in list(&metadata()?["packages"]) {
        let manifest = Path::new(text(&member["manifest_path"]));
        if !["tests", "xtask"].iter().any(|folder| manifest.starts_with(root().join(folder))) {
            tree.args(["--package", text(&member["name"])]);
        }
    }
    let linked = tree.read()?;
    let all =
        cargo().args(["metadata", "--format-version=1", "--filter-platform=host-tuple"]).read()?;
    Ok(list(&serde_json::from_str::<Value>(&all)?["packages"])
        .filter(|package| !package["source"].is_null())
        .map(|package| Dependency {
            name: format!("{} v{}", text(&package["name"]), text(&package["version"])),
            licence: text(&package["license"]).into(),
            repository: text(&package["repository"]).into(),
            folder: Path::new(text(&package["manifest_path"])).with_file_name(""),
        })
        .filter(|package| linked.lines().any(|line| line == package.name))
        .collect())
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn create_folder(path: PathBuf) -> Result<PathBuf> {
    fs::create_dir_all(&path).with_context(|| format!("cannot create {}", path.display()))?;
    Ok(path)
}

/// Keeps other threads and processes that lock `path` waiting, until the file is dropped.
pub(crate) fn lock(path: &Path) -> Result<File> {
    let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
    file.lock()?;
    Ok(file)
}

/// Has `fill` set up the folder `path`, unless it has done so before from the same `recipe`.
pub(crate) fn fill_once(
    path: PathBuf,
    recipe: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let _lock = lock(&path.with_added_extension("lock"))?;
    if !is_filled(&path, recipe) {
        // What is there came from another recipe, or from a run that was interrupted.
        if path.exists() {
            fs::remove_dir_all(&path)?;
        }
        fill(&path)?;
        fs::write(path.join(RECIPE_FILE), recipe)?;
    }
    Ok(path)
}

const RECIPE_FILE: &str = ".recipe";

pub(crate) fn is_filled(path: &Path, recipe: &str) -> bool {
    fs::read_to_string(path.join(RECIPE_FILE)).is_ok_and(|done| done == recipe)
}
