//! An installed runtime that programs can run on.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use offload_toolchain::dist::{self, Profile};
use offload_toolchain::process::Tool;
use offload_toolchain::{Llvm, workspace};
use once_cell::sync::OnceCell;
use tempfile::TempDir;

use crate::{Run, settings};

pub struct Runtime {
    folder: PathBuf,
    _scratch: Option<TempDir>,
}

impl Runtime {
    /// The folder that the runtime under test was built into. Tests leave it as it is.
    pub fn built() -> Result<&'static Path> {
        static BUILT: OnceCell<PathBuf> = OnceCell::new();
        let built = BUILT.get_or_try_init(|| match std::env::var_os(settings::ALREADY_BUILT) {
            Some(_) => settings::profile()?.lib(),
            None => dist::build(settings::profile()?, &settings::backends()?),
        });
        built.map(PathBuf::as_path)
    }

    /// Ours, with the plugins of all back ends under test.
    pub fn new() -> Result<Self> {
        Self::with_plugins(&settings::backends()?)
    }

    /// Ours, with these plugins, in a folder of its own to which a test may add files.
    pub fn with_plugins(backends: &[&str]) -> Result<Self> {
        let (built, under_test) = (Self::built()?, settings::backends()?);
        // Another back end's plugin may be left from an earlier build.
        for other in workspace::backends()?.iter().filter(|name| !under_test.contains(name)) {
            ensure!(!backends.contains(other), "this suite must pass without the {other} plugin");
        }
        let scratch = workspace::scratch()?;
        let folder = scratch.path().join("lib");
        fs::create_dir(&folder)?;
        let plugins = backends.iter().map(|backend| dist::plugin_file(backend));
        for name in plugins.chain([dist::RUNTIME, dist::TOOLS].map(String::from)) {
            fs::hard_link(built.join(&name), folder.join(&name))
                .with_context(|| format!("cannot install {name}"))?;
        }
        dist::link_names(&folder)?;
        Ok(Self { folder, _scratch: Some(scratch) })
    }

    /// Adds the plugin in `tests/probe`, whose opening comment lists its settings.
    pub fn with_probe(self) -> Result<Self> {
        fs::copy(Self::probe()?, self.plugin_path("probe"))?;
        Ok(self)
    }

    /// The file of the plugin in `tests/probe`.
    pub fn probe() -> Result<&'static Path> {
        static PROBE: OnceCell<PathBuf> = OnceCell::new();
        PROBE.get_or_try_init(|| cdylib("probe-plugin")).map(PathBuf::as_path)
    }

    pub fn llvm(release: Llvm) -> Result<Self> {
        release.runtime().map(Self::in_folder)
    }

    /// The runtime that is already in `folder`.
    pub fn in_folder(folder: PathBuf) -> Self {
        Self { folder, _scratch: None }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Where the plugin called `name` is, or would be.
    pub fn plugin_path(&self, name: &str) -> PathBuf {
        self.folder.join(dist::plugin_file(name))
    }

    /// Prepares to run `program` on this runtime, with offload mandatory.
    pub fn run(&self, program: impl AsRef<Path>) -> Run {
        self.with_settings(Run::new(program).library_path(&self.folder))
    }

    /// Prepares to run a subcommand of `offload`, which must find this runtime by itself.
    pub fn offload(&self, subcommand: &str) -> Result<Run> {
        Ok(self.with_settings(Run::new(self.command()?).arg(subcommand)))
    }

    /// Installs the `offload` command beside this runtime, and returns its file.
    pub fn command(&self) -> Result<PathBuf> {
        static BUILT: OnceCell<PathBuf> = OnceCell::new();
        let built = BUILT.get_or_try_init(|| dist::build_command(settings::profile()?))?;
        let top = self.folder.parent().context("the runtime's folder has no parent")?;
        if !top.join(dist::COMMAND).exists() {
            for [_, file] in dist::COMMAND_FILES {
                fs::create_dir_all(top.join(file).with_file_name(""))?;
                fs::hard_link(built.join(file), top.join(file))?;
            }
        }
        Ok(top.join(dist::COMMAND))
    }

    fn with_settings(&self, run: Run) -> Run {
        let probe_setting = self.plugin_path("probe").exists().then(|| {
            let built = Self::built().expect("a runtime with the probe was installed from there");
            ("PROBE_HOST_PLUGIN", built.join(dist::plugin_file("host")))
        });
        run.envs(probe_setting).env("OMP_TARGET_OFFLOAD", "mandatory")
    }

    /// Checks that the dynamic loader gives `program` this runtime and no other.
    pub fn check_serves(&self, program: &Path) -> Result<()> {
        let loaded = self.run(program).env("LD_TRACE_LOADED_OBJECTS", "1").finish()?.stdout;
        let runtimes: Vec<_> =
            loaded.lines().filter(|line| line.contains("libomptarget.so")).collect();
        let folder = self.folder.to_string_lossy();
        ensure!(
            matches!(runtimes[..], [only] if only.contains(&*folder)),
            "the program does not load the runtime in {folder}:\n{loaded}"
        );
        Ok(())
    }
}

/// Builds a `cdylib` package of the workspace, such as a stand-in driver, and returns its file.
pub fn cdylib(package: &str) -> Result<PathBuf> {
    Profile::Debug.cargo_build([package])?.read()?;
    Profile::Debug.cdylib(package)
}
