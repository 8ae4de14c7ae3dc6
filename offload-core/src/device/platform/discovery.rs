//! Finds the plugin files: in `OFFLOAD_PLUGIN_PATH`, then beside the runtime.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use plugin_abi::client;

use super::plugins::{PluginFile, Plugins};
use crate::base::sort;
use crate::base::sync::Once;
use crate::base::{loader, report};
use crate::observe;

const PATH: &str = "OFFLOAD_PLUGIN_PATH";
const CHOICE: &str = "OFFLOAD_PLUGINS";
/// Opening these would add a seventh to the time of a short program that has only CPU images.
const FOR_GPUS: [&str; 2] = ["amdgpu", "cuda"];

pub fn discover() -> Plugins {
    let mut plugins = Plugins { folders: extra_folders(), ..Plugins::default() };
    match loader::runtime_folder() {
        Ok(folder) if plugins.folders.contains(&folder) => {}
        Ok(folder) => plugins.folders.push(folder),
        Err(error) => plugins.faults.push(format!("cannot look for plugins: {error:#}")),
    }
    let mut files = Vec::new();
    for folder in &plugins.folders {
        match plugin_files(folder) {
            Ok(found) => files.extend(found),
            Err(error) => plugins.faults.push(format!("cannot look for plugins: {error:#}")),
        }
    }
    choose(&mut plugins, &mut files);
    plugins.files.extend(files.into_iter().map(|(name, path)| PluginFile {
        is_for_gpus: FOR_GPUS.contains(&&*name),
        path,
        opened: Once::new(),
    }));
    plugins.faults.iter().for_each(report::warn);
    plugins
}

/// The NAME and the path of each `offload-plugin-NAME.so`, in order of name.
fn plugin_files(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut files = Vec::new();
    for entry in folder.read_dir().with_context(|| folder.display().to_string())? {
        let entry = entry?;
        let file = entry.file_name().to_string_lossy().into_owned();
        let name = file.strip_prefix("offload-plugin-").and_then(|rest| rest.strip_suffix(".so"));
        files.extend(name.map(|name| (name.to_lowercase(), entry.path())));
    }
    sort::by_text(&mut files, |(name, path)| format!("{name}\0{}", path.display()));
    Ok(files)
}

/// Applies `OFFLOAD_PLUGINS`. A file that it leaves out is never opened.
fn choose(plugins: &mut Plugins, files: &mut Vec<(String, PathBuf)>) {
    let choice = std::env::var_os(CHOICE).unwrap_or_default().to_string_lossy().to_lowercase();
    let choice = observe::tools::required_plugin().unwrap_or(&choice);
    let (mut wanted, mut unwanted) = (Vec::new(), Vec::new());
    for word in choice.split(',').map(str::trim).filter(|word| !word.is_empty()) {
        match word.strip_prefix('-') {
            Some(name) => unwanted.push(name.trim_start()),
            None => wanted.push(word),
        }
    }
    let names: Vec<_> = files.iter().map(|(name, _)| name.as_str()).collect();
    for name in wanted.iter().chain(&unwanted).filter(|name| !names.contains(name)) {
        let installed = if names.is_empty() { "none".into() } else { names.join(", ") };
        plugins.faults.push(format!("{CHOICE} names {name:?}, but the plugins are: {installed}"));
    }
    let place = |name: &str| wanted.iter().position(|&word| word == name);
    let is_left_out =
        |name: &str| unwanted.contains(&name) || (!wanted.is_empty() && place(name).is_none());
    let left_out = files.extract_if(.., |(name, _)| is_left_out(name));
    plugins.disabled = left_out.map(|(name, _)| format!("{name}: left out by {CHOICE}")).collect();
    sort::by_numbers(files, |(name, _)| [place(name).unwrap_or(0), 0]);
    plugins.is_ordered = !wanted.is_empty();
}

pub fn open(file: &Path) -> Result<client::Plugin> {
    // SAFETY: a file in one of the plugin folders is trusted as much as the runtime.
    Ok(unsafe { client::Plugin::open(file) }?)
}

fn extra_folders() -> Vec<PathBuf> {
    let mut folders = Vec::new();
    let Some(path) = crate::base::config::read_paths(PATH) else { return folders };
    for entry in path.as_bytes().split(|&byte| byte == b':') {
        let entry = Path::new(OsStr::from_bytes(entry.trim_ascii()));
        if entry.is_relative() {
            report::warn(format_args!(
                "{entry:?} in {PATH} is ignored: it is not an absolute path"
            ));
            continue;
        }
        let folder = entry.canonicalize().unwrap_or_else(|_| entry.into());
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders
}
