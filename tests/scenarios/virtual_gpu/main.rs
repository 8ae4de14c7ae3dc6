//! Programs that hold only a GPU's bitcode, on the virtual GPU.

mod device_code;
mod races;
mod tools;
mod tutorial;

use std::path::{Path, PathBuf};

use anyhow::Result;
use offload_tests::{Build, Run, Runtime};
use offload_toolchain::gpu::Gpu;
use offload_toolchain::twin::JIT_FLAG;
use offload_toolchain::workspace;
use tempfile::TempDir;

const THREE_MODES: &str = "../../bench/virtual_gpu/three_modes.c";

/// One GPU for each model, and one for each vendor.
const MODELS: &[&str] = &["sm_90", "gfx90a", "gfx1100"];
const VENDORS: &[&str] = &["sm_90", "gfx90a"];

/// A runtime with no other plugin, a GPU to build for, and a folder that also holds the cache.
struct Setup {
    runtime: Runtime,
    gpu: Gpu,
    folder: TempDir,
}

/// Runs a scenario for each GPU whose vendor's tools can be had.
fn on_each(gpus: &[&str], scenario: impl Fn(&Setup) -> Result<()>) -> Result<()> {
    for gpu in gpus {
        let gpu: Gpu = gpu.parse()?;
        if gpu.vendor.install()? {
            let (runtime, folder) = (Runtime::with_plugins(&[])?, workspace::scratch()?);
            scenario(&Setup { runtime, gpu, folder })?;
        }
    }
    Ok(())
}

impl Setup {
    fn native_build(&self, source: &str) -> Result<Build> {
        let source = Path::new("tests/scenarios/virtual_gpu").join(source);
        Ok(Build::new(Gpu::COMPILER, source).offload(self.gpu.flags()?))
    }

    fn build(&self, source: &str, flags: &[&str]) -> Result<PathBuf> {
        self.native_build(source)?.flags([JIT_FLAG]).flags(flags).compile()
    }

    /// The command must make offload mandatory by itself.
    fn offload(&self, words: &str) -> Result<Run> {
        let run = Run::new(self.runtime.command()?).args(words.split(' '));
        Ok(run.env("XDG_CACHE_HOME", self.folder.path()).current_dir(&self.folder))
    }

    fn run(&self, program: &Path) -> Result<Run> {
        Ok(self.offload("run --virtual-gpu --")?.arg(program))
    }
}
