//! Builds the runtime and its plugins, and lays them out as they are installed.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::compiler::CLANG_PACKAGES;
use crate::process::Tool;
use crate::setup;
use crate::workspace::{self, cargo, lock};

/// The one real file, and its soname.
pub const RUNTIME: &str = "libomptarget.so.22.1";

/// Links to it. LLVM's soname ends in the major and minor version, and a release's minor is 1.
pub const RUNTIME_LINKS: [&str; 5] = [
    "libomptarget.so",
    "libomptarget.so.19.1",
    "libomptarget.so.20.1",
    "libomptarget.so.21.1",
    "libomptarget.so.23.1",
];

/// A linker script that answers `-lomp`. Debian lets only one release's `libomp.so` be installed,
/// and the other releases' compilers do not find it. Named `.a`, it is never opened by the loader.
const FIND_LIBOMP: &str = "INPUT(-l:libomp.so.5)\n";

/// The command, and the library with which it keeps LLVM's runtime out, below the dist folder.
pub const COMMAND: &str = "bin/offload";
pub const REDIRECT: &str = "lib/offload-redirect.so";

pub const SYMBOL_VERSION: &str = "VERS1.0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    Release,
    /// Quick to build, with debug assertions and lock-order checks.
    Debug,
}

impl Profile {
    /// Where [`build`] puts the runtime.
    pub fn lib(self) -> Result<PathBuf> {
        workspace::folder(if self == Self::Release { "dist/lib" } else { "dist-debug/lib" })
    }

    /// A cargo command that builds in this profile.
    pub fn cargo(self, subcommand: &str) -> Command {
        let mut command = cargo();
        command.arg(subcommand).args((self == Self::Release).then_some("--release"));
        command
    }

    /// A file that cargo built in this profile.
    pub fn artifact(self, file_name: &str) -> Result<PathBuf> {
        let folder = if self == Self::Release { "release" } else { "debug" };
        Ok(workspace::target()?.join(folder).join(file_name))
    }

    /// The file of a `cdylib` package.
    pub fn cdylib(self, package: &str) -> Result<PathBuf> {
        self.artifact(&format!("lib{}.so", package.replace('-', "_")))
    }
}

pub fn plugin_file(backend: &str) -> String {
    format!("offload-plugin-{backend}.so")
}

/// The symbols that the runtime exports.
pub fn exports() -> Result<Vec<String>> {
    let list = fs::read_to_string(workspace::root().join("offload-core/exports"))?;
    let names = list.lines().filter_map(|line| line.split('#').next()).map(str::trim);
    Ok(names.filter(|name| !name.is_empty()).map(String::from).collect())
}

/// Builds the runtime and the plugins of these back ends, and returns their folder.
pub fn build(profile: Profile, backends: &[&str]) -> Result<PathBuf> {
    setup::apt(CLANG_PACKAGES)?;
    let _lock = lock(&workspace::folder("")?.join("dist.lock"))?;
    let staging = workspace::scratch()?;

    // rustc cannot give a cdylib's symbols a version, so the C compiler links the runtime.
    profile.cargo("rustc").args(["--package=offload-core", "--crate-type=staticlib"]).run()?;
    link(profile, &staging.path().join(RUNTIME))?;
    link_names(staging.path())?;
    fs::write(staging.path().join("libomp.a"), FIND_LIBOMP)?;

    if !backends.is_empty() {
        let packages = backends.iter().map(|backend| format!("--package=plugin-{backend}"));
        profile.cargo("build").arg("--lib").args(packages).run()?;
    }
    for backend in backends {
        let built = profile.cdylib(&format!("plugin-{backend}"))?;
        fs::copy(built, staging.path().join(plugin_file(backend)))?;
    }

    // Renaming leaves a running program with the file that it has mapped.
    let lib = profile.lib()?;
    for file in staging.path().read_dir()? {
        let file = file?;
        fs::rename(file.path(), lib.join(file.file_name()))?;
    }
    Ok(lib)
}

/// Builds the `offload` command, and returns the folder that holds `bin` and `lib`.
pub fn build_command(profile: Profile) -> Result<PathBuf> {
    let _lock = lock(&workspace::folder("")?.join("dist.lock"))?;
    profile.cargo("build").args(["--package=offload-cli", "--package=offload-redirect"]).read()?;
    let mut top = profile.lib()?;
    top.pop();
    fs::create_dir_all(top.join("bin"))?;
    let staging = workspace::scratch()?;
    let staged = staging.path().join("file");
    for (built, place) in
        [(profile.artifact("offload")?, COMMAND), (profile.cdylib("offload-redirect")?, REDIRECT)]
    {
        fs::copy(built, &staged)?;
        fs::rename(&staged, top.join(place))?;
    }
    Ok(top)
}

/// Gives the runtime in `folder` its other names.
pub fn link_names(folder: &Path) -> Result<()> {
    RUNTIME_LINKS.iter().try_for_each(|name| Ok(symlink(RUNTIME, folder.join(name))?))
}

fn link(profile: Profile, output: &Path) -> Result<()> {
    let exports = exports()?;
    let names: String = exports.iter().map(|name| format!("    {name};\n")).collect();
    let global = if names.is_empty() { "" } else { "  global:\n" };
    let script = profile.artifact("libomptarget.map")?;
    fs::write(&script, format!("{SYMBOL_VERSION} {{\n{global}{names}  local: *;\n}};\n"))?;

    Command::new("cc")
        .args(["-shared", "-o"])
        .arg(output)
        .args(exports.iter().map(|name| format!("-Wl,-u,{name}")))
        .arg(profile.artifact("liboffload_core.a")?)
        .args(["-Xlinker", "--version-script", "-Xlinker"])
        .arg(script)
        .arg(format!("-Wl,-soname,{RUNTIME}"))
        .args(["-Wl,--no-undefined-version,--gc-sections", "-Wl,-z,defs,-z,nodelete,-z,now"])
        // libomp defines some of the same names, and calls ours from its own.
        .arg("-Wl,-Bsymbolic-functions")
        .args((profile == Profile::Release).then_some("-Wl,--strip-debug"))
        .args(["-Wl,--no-as-needed", "-l:libomp.so.5", "-Wl,--as-needed", "-lgcc_s", "-lm"])
        .run()
}
