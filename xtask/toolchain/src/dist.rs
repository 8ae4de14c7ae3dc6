//! Builds the runtime and its plugins, and lays them out as they are installed.

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::Target;
use crate::process::Tool;
use crate::workspace::{self, create_folder, lock};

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

/// The checker and the profiler, which the runtime loads from its own folder on request.
pub const TOOLS: &str = "offload-tools.so";

/// A linker script that answers `-lomp` with the compiler's own `libomp.so`, or else with another
/// release's: Debian lets only one be installed. Named `.a`, it is never opened by the loader.
fn find_libomp() -> String {
    let folders =
        (19..=23).rev().map(|release| format!("SEARCH_DIR(/usr/lib/llvm-{release}/lib)\n"));
    folders.chain(["INPUT(-l:libomp.so)\n".into()]).collect()
}

/// The command, and the library with which it keeps LLVM's runtime out, below the dist folder.
pub const COMMAND: &str = "bin/offload";
pub const REDIRECT: &str = "lib/offload-redirect.so";
/// The virtual GPU's compiler.
pub const RETARGET: &str = "lib/offload-virtual-gpu/offload-retarget";

/// The command and all that only it needs: each file that cargo builds, and its place.
pub const COMMAND_FILES: [[&str; 2]; 7] = [
    ["offload", COMMAND],
    ["liboffload_redirect.so", REDIRECT],
    ["liboffload_preload.so", "lib/offload-check/offload-preload.so"],
    ["libstrict_plugin.so", "lib/offload-check/offload-plugin-strict.so"],
    ["offload-kernels", "lib/offload-check/offload-kernels"],
    ["libvirtual_gpu_plugin.so", "lib/offload-virtual-gpu/offload-plugin-virtual-gpu.so"],
    ["offload-retarget", RETARGET],
];

pub const SYMBOL_VERSION: &str = "VERS1.0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    Release,
    /// Quick to build, with debug assertions and lock-order checks.
    Debug,
}

impl Profile {
    /// The folder that holds `bin` and `lib`.
    pub fn top(self) -> Result<PathBuf> {
        let name = if self == Self::Release { "dist" } else { "dist-debug" };
        create_folder(workspace::target()?.join(Target::current().folder()).join(name))
    }

    /// Where [`build`] puts the runtime.
    pub fn lib(self) -> Result<PathBuf> {
        create_folder(self.top()?.join("lib"))
    }

    /// A cargo command that builds these packages' libraries. `--bin` adds a program.
    pub fn cargo_build(self, packages: impl IntoIterator<Item: Display>) -> Result<Command> {
        self.cargo_build_for(Target::current(), packages)
    }

    pub(crate) fn cargo_build_for(
        self,
        target: Target,
        packages: impl IntoIterator<Item: Display>,
    ) -> Result<Command> {
        let mut command = target.cargo("build", self.is_portable())?;
        command.arg("--lib").args((self == Self::Release).then_some("--release"));
        command.args(packages.into_iter().map(|package| format!("--package={package}")));
        // Naming these in every command gives the common dependencies the same features each time,
        // so that they are compiled once. They have no library, and are not built.
        let packages = ["offload-cli", "offload-retarget", "xtask"];
        command.args(packages.map(|package| format!("--package={package}")));
        Ok(command)
    }

    /// Once [the old glibc](crate::glibc) is installed, every optimised build is linked against it. So the
    /// tests run the files that the package gets, and they are compiled once.
    fn is_portable(self) -> bool {
        self == Self::Release
    }

    /// A file that cargo built in this profile.
    pub fn artifact(self, file_name: &str) -> Result<PathBuf> {
        let folder = if self == Self::Release { "release" } else { "debug" };
        Ok(Target::current().artifacts()?.join(folder).join(file_name))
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

/// Builds the runtime, its tools library and the plugins of these back ends, and returns their folder.
pub fn build(profile: Profile, backends: &[&str]) -> Result<PathBuf> {
    build_into(profile, backends, profile.lib()?)
}

/// A folder with the runtime in either profile, to link programs against.
pub fn any_built() -> Result<PathBuf> {
    let folders = [Profile::Debug.lib()?, Profile::Release.lib()?];
    folders.into_iter().find(|lib| lib.join(RUNTIME).exists()).context("the runtime is not built")
}

/// Builds everything into the folder `top`, as `bin` and `lib`.
pub fn build_all(profile: Profile, top: &Path) -> Result<()> {
    build_into(profile, &workspace::backends()?, create_folder(top.join("lib"))?)?;
    build_command_into(profile, top.into()).map(drop)
}

fn build_into(profile: Profile, backends: &[&str], lib: PathBuf) -> Result<PathBuf> {
    let _lock = lock(&workspace::folder("")?.join("dist.lock"))?;
    let staging = workspace::scratch()?;

    let plugins = backends.iter().map(|backend| format!("plugin-{backend}"));
    profile
        .cargo_build(plugins.chain(["offload-core", "offload-tools"].map(String::from)))?
        .run()?;
    link(profile, &staging.path().join(RUNTIME))?;
    link_names(staging.path())?;
    fs::write(staging.path().join("libomp.a"), find_libomp())?;
    fs::copy(profile.cdylib("offload-tools")?, staging.path().join(TOOLS))?;

    for backend in backends {
        let built = profile.cdylib(&format!("plugin-{backend}"))?;
        fs::copy(built, staging.path().join(plugin_file(backend)))?;
    }

    // Renaming leaves a running program with the file that it has mapped.
    for file in staging.path().read_dir()? {
        let file = file?;
        fs::rename(file.path(), lib.join(file.file_name()))?;
    }
    Ok(lib)
}

/// Builds the `offload` command, and returns the folder that holds `bin` and `lib`.
pub fn build_command(profile: Profile) -> Result<PathBuf> {
    build_command_into(profile, profile.top()?)
}

fn build_command_into(profile: Profile, top: PathBuf) -> Result<PathBuf> {
    let _lock = lock(&workspace::folder("")?.join("dist.lock"))?;
    let libraries = ["offload-redirect", "offload-preload", "strict-plugin", "virtual-gpu-plugin"];
    let programs = ["--bin=offload", "--bin=offload-kernels", "--bin=offload-retarget"];
    profile.cargo_build(libraries)?.args(programs).read()?;
    let staging = workspace::scratch()?;
    let staged = staging.path().join("file");
    for [built, place] in COMMAND_FILES {
        fs::create_dir_all(top.join(place).with_file_name(""))?;
        fs::copy(profile.artifact(built)?, &staged)?;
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

    Command::new(Target::current().linker(profile.is_portable())?.unwrap_or("cc".into()))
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
        .args(["-Wl,--as-needed", "-lgcc_s", "-lm"])
        // Before glibc 2.34 these are libraries of their own.
        .args(["-lpthread", "-ldl", "-lrt"])
        .run()
}
