//! The commands that turn bitcode into a native image.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use plugin_abi::Address;

use super::tools::{Clang, Tool};
use crate::base::{config, loader};
use crate::code::image::{Bitcode, Family};

const MODULE: &str = "module";
/// Object code, or PTX for NVIDIA.
const OBJECT: &str = "object";
const SKIP_OPTIMISER: &[&str] = &["-Xclang", "-disable-llvm-passes"];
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
        let mut finish = [compile.clone(), words(&[OBJECT])].concat();
        let (mut stop_at, mut ptxas) = ("-c", None);
        match family {
            Family::Host => {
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
                finish = words(&["-m64", &level, &gpu, OBJECT]);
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
        self.link(&self.run_clang(&[self.stop_at], &self.mend(module)?)?)
    }

    pub fn link(&self, object: &[u8]) -> Result<Vec<u8>> {
        self.ptxas.as_ref().unwrap_or(&self.clang).run(&self.finish, OBJECT, object)
    }

    /// Writes the module as text.
    pub fn print(&self, module: &[u8], optimised: bool, file: &Path) -> Result<()> {
        let text = self.text(&self.mend(module)?, optimised)?;
        fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
    }

    fn mend<'a>(&self, module: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        if !self.mends_kernels {
            return Ok(module.into());
        }
        let text = String::from_utf8(self.text(module, false)?)?;
        let lines = text.split_inclusive('\n').map(|line| match line.starts_with("define ") {
            true => line.replacen(" ptx_kernel ", " amdgpu_kernel ", 1),
            false => line.into(),
        });
        Ok(lines.collect::<String>().into_bytes().into())
    }

    fn text(&self, module: &[u8], optimised: bool) -> Result<Vec<u8>> {
        let skip = if optimised { &[] } else { SKIP_OPTIMISER };
        self.run_clang(&[skip, &["-S", "-emit-llvm"]].concat(), module)
    }

    fn run_clang(&self, more: &[&str], module: &[u8]) -> Result<Vec<u8>> {
        self.clang.run(&[self.compile.clone(), words(more)].concat(), MODULE, module)
    }
}

fn words(words: &[&str]) -> Vec<OsString> {
    words.iter().map(OsString::from).collect()
}

fn optimisation_level() -> u32 {
    struct Level(u32);
    impl config::Setting for Level {
        const EXPECTED: &'static str = "0, 1, 2 or 3";

        fn parse(text: &str) -> Option<Self> {
            text.parse().ok().filter(|&level| level <= 3).map(Self)
        }
    }
    config::read("LIBOMPTARGET_JIT_OPT_LEVEL").map_or(3, |Level(level)| level)
}
