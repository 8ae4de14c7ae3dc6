//! The commands that turn bitcode into a native image. They run in a scratch folder.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use plugin_abi::Address;

use super::tools::{Clang, Scratch, Tool};
use crate::image::{Bitcode, Family};
use crate::{config, loader, report};

const MODULE: &str = "module";
/// Object code, or PTX for NVIDIA.
const OBJECT: &str = "object";
const IMAGE: &str = "image";
const TEXT: &str = "text";
/// Before this release OpenMP marked AMD's kernels as NVIDIA's too, and since then LLVM takes that
/// mark for the calling convention.
const ONE_KERNEL_MARK_FROM: u32 = 21;

pub struct Recipe {
    clang: Tool,
    /// Takes the module, and lacks only what to make of it.
    compile: Vec<OsString>,
    /// The flag that makes the object.
    stop_at: &'static str,
    /// Takes the object and makes the image, with `ptxas` or else with clang.
    finish: Vec<OsString>,
    ptxas: Option<Tool>,
    mends_kernels: bool,
}

impl Recipe {
    /// `owner` is an address in the binary that holds the image.
    pub fn new(bitcode: &Bitcode, architecture: &str, owner: Address) -> Result<Self> {
        let family = bitcode.family()?;
        let Clang { tool: clang, release } = Clang::find(bitcode.release)?;
        let level = format!("-O{}", optimisation_level());
        let target = format!("--target={}", bitcode.triple);
        let mut compile = words(&["--no-default-config", "-fno-crash-diagnostics", &target]);
        let mut finish = [compile.clone(), words(&[OBJECT, "-o", IMAGE])].concat();
        let (mut stop_at, mut ptxas) = ("-c", None);
        match family {
            Family::X86 => {
                compile.extend(words(&["-fPIC"]));
                finish.extend(words(&["-shared", "-Wl,-Bsymbolic,--as-needed"]));
                finish.extend(loader::files_needed_at(owner).into_iter().map(OsString::from));
            }
            Family::Amd => {
                let flags = words(&[&format!("-mcpu={architecture}"), "-nogpulib"]);
                compile.extend(flags.clone());
                finish.extend(flags);
            }
            Family::Nvidia => {
                // The PTX is for the image's own GPU: ptxas may know later ones than clang does.
                let own = Some(&*bitcode.processor).filter(|name| !name.is_empty());
                compile.extend(words(&[&format!("-march={}", own.unwrap_or(architecture))]));
                let version = bitcode.features.iter().find(|feature| feature.starts_with("+ptx"));
                compile.extend(version.map(|version| format!("--cuda-feature={version}").into()));
                let gpu = format!("--gpu-name={architecture}{}", bitcode.nvidia_suffix());
                finish = words(&["-m64", &level, &gpu, OBJECT, "-o", IMAGE]);
                (stop_at, ptxas) = ("-S", Some(Tool::ptxas()?));
            }
        }
        compile.extend(words(&[&level, "-x", "ir", MODULE]));
        if config::read("LIBOMPTARGET_JIT_SKIP_OPT").unwrap_or(false) {
            compile.extend(words(SKIP_OPTIMISER));
        }
        let mends_kernels = family == Family::Amd
            && bitcode.release < ONE_KERNEL_MARK_FROM
            && release > bitcode.release;
        Ok(Self { clang, compile, stop_at, finish, ptxas, mends_kernels })
    }

    /// Everything but the module that the result depends on.
    pub fn fingerprint(&self) -> Vec<u8> {
        let tools = [&self.clang].into_iter().chain(&self.ptxas);
        let tools: Vec<_> = tools.map(|tool| (&tool.path, tool.stamp)).collect();
        format!("{:?}", (env!("CARGO_PKG_VERSION"), tools, &self.compile, &self.finish)).into()
    }

    pub fn compile(&self, module: &[u8]) -> Result<Vec<u8>> {
        let scratch = self.prepare(module)?;
        self.run_clang(&[self.stop_at, "-o", OBJECT], &scratch)?;
        self.finish(&scratch)
    }

    pub fn link(&self, object: &[u8]) -> Result<Vec<u8>> {
        self.finish(&scratch_with(OBJECT, object)?)
    }

    /// Writes the module as text.
    pub fn print(&self, module: &[u8], optimised: bool, file: &Path) -> Result<()> {
        let text = self.text(&self.prepare(module)?, optimised)?;
        fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
    }

    fn prepare(&self, module: &[u8]) -> Result<Scratch> {
        let scratch = scratch_with(MODULE, module)?;
        if self.mends_kernels {
            let text = self.text(&scratch, false)?;
            let lines = text.split_inclusive('\n').map(|line| match line.starts_with("define ") {
                true => line.replacen(" ptx_kernel ", " amdgpu_kernel ", 1),
                false => line.into(),
            });
            fs::write(scratch.0.join(MODULE), lines.collect::<String>())?;
        }
        Ok(scratch)
    }

    fn text(&self, scratch: &Scratch, optimised: bool) -> Result<String> {
        let skip = if optimised { &[] } else { SKIP_OPTIMISER };
        self.run_clang(&[skip, &["-S", "-emit-llvm", "-o", TEXT]].concat(), scratch)?;
        Ok(fs::read_to_string(scratch.0.join(TEXT))?)
    }

    fn run_clang(&self, more: &[&str], scratch: &Scratch) -> Result<()> {
        self.clang.run(&[self.compile.clone(), words(more)].concat(), scratch)
    }

    fn finish(&self, scratch: &Scratch) -> Result<Vec<u8>> {
        self.ptxas.as_ref().unwrap_or(&self.clang).run(&self.finish, scratch)?;
        Ok(fs::read(scratch.0.join(IMAGE))?)
    }
}

const SKIP_OPTIMISER: &[&str] = &["-Xclang", "-disable-llvm-passes"];

fn words(words: &[&str]) -> Vec<OsString> {
    words.iter().map(OsString::from).collect()
}

fn scratch_with(name: &str, bytes: &[u8]) -> Result<Scratch> {
    let scratch = Scratch::inside(&std::env::temp_dir(), "offload-jit")?;
    let file = scratch.0.join(name);
    fs::write(&file, bytes).with_context(|| format!("cannot write {}", file.display()))?;
    Ok(scratch)
}

fn optimisation_level() -> u32 {
    const NAME: &str = "LIBOMPTARGET_JIT_OPT_LEVEL";
    const HIGHEST: u32 = 3;
    let level = config::read(NAME).unwrap_or(HIGHEST);
    if level > HIGHEST {
        report::warn(format_args!("{NAME}={level} is ignored: expected 0, 1, 2 or 3"));
    }
    level.min(HIGHEST)
}
