//! Compiles a program or a shared library, once for each distinct input.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::compiler::{Compiler, Llvm};
use crate::process::Tool;
use crate::workspace::{self, create_folder, fill_once};
use crate::{Target, dist, emulator, found, setup};

/// By default an executable with a CPU image, linked against LLVM's libomptarget.
#[derive(Clone)]
pub struct Build {
    compiler: Compiler,
    sources: Vec<PathBuf>,
    openmp: Vec<OsString>,
    flags: Vec<OsString>,
    file_name: Option<String>,
    runtime: Option<PathBuf>,
}

impl Build {
    /// A relative path, here and in [`Build::source`], starts at the top of the repository.
    pub fn new(compiler: Compiler, source: impl AsRef<Path>) -> Self {
        let (sources, openmp, flags) = Default::default();
        Self { compiler, sources, openmp, flags, file_name: None, runtime: None }
            .source(source)
            .offload([format!("-fopenmp-targets={}", Target::current().triple())])
    }

    /// Adds a source file, or a library to link against.
    pub fn source(mut self, source: impl AsRef<Path>) -> Self {
        self.sources.push(workspace::root().join(source));
        self
    }

    pub fn flags(mut self, flags: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.flags.extend(flags.into_iter().map(|flag| flag.as_ref().into()));
        self
    }

    /// Replaces the CPU image with what these flags ask for, such as `--offload-arch=sm_90`.
    pub fn offload(mut self, flags: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.openmp = vec!["-fopenmp".into()];
        self.openmp.extend(flags.into_iter().map(|flag| flag.as_ref().into()));
        self
    }

    pub fn without_openmp(mut self) -> Self {
        self.openmp.clear();
        self
    }

    /// Makes a shared library with this file name and no soname, so that a program that is linked
    /// against it finds it by its path.
    pub fn shared(mut self, file_name: &str) -> Self {
        self.file_name = Some(file_name.into());
        self.flags(["-shared", "-fPIC"])
    }

    /// Links against the libomptarget in this folder instead of LLVM's.
    pub fn runtime(mut self, folder: &Path) -> Self {
        self.runtime = Some(folder.into());
        self
    }

    /// Returns the file, which must not be changed: later builds of the same input share it.
    pub fn compile(&self) -> Result<PathBuf> {
        let stem = self.sources[0].file_stem().context("the source has no name")?;
        let name = self.file_name.as_ref().map_or(stem, OsStr::new);
        let steps = self.steps(name)?;
        let recipe = format!("{steps:?}");

        let mut inputs = BTreeMap::new();
        self.sources.iter().try_for_each(|source| read_with_headers(source, &mut inputs))?;
        let mut hasher = DefaultHasher::new();
        // Kernel names hold their file's device and inode, and builds for two targets must agree.
        for path in inputs.keys() {
            let file = fs::metadata(path)?;
            (file.dev(), file.ino()).hash(&mut hasher);
        }
        let compiler_age = fs::metadata(steps[0].get_program())?.modified()?;
        (&recipe, inputs, compiler_age).hash(&mut hasher);

        let place = workspace::folder("programs")?.join(format!("{:016x}", hasher.finish()));
        let folder = fill_once(place, &recipe, |folder| {
            create_folder(folder.into())?;
            steps.into_iter().try_for_each(|mut step| step.current_dir(folder).read().map(drop))
        })?;
        Ok(folder.join(name))
    }

    fn steps(&self, output: &OsStr) -> Result<Vec<Command>> {
        let mut steps = Vec::new();
        let mut inputs = self.sources.clone();
        let mut linker = self.compiler;
        if self.compiler.conda().is_some() {
            linker = if linker.llvm() == Llvm::V19 { Compiler::Clang19 } else { Compiler::Clang22 };
            for (index, input) in inputs.iter_mut().enumerate() {
                if has_extension(input, &["c", "cpp", "cu"]) {
                    let source = std::mem::replace(input, format!("{index}.o").into());
                    let mut compile = self.command(self.compiler)?;
                    compile.args(&self.flags).arg("-c").arg(source).arg("-o").arg(input);
                    steps.push(compile);
                }
            }
        }

        let mut link = self.command(linker)?;
        link.args(inputs).args(&self.flags).args(["-lm", "-o"]).arg(output);
        let folders = if Target::current().is_emulated() {
            link.args(["-fuse-ld=lld", "-Wl,--allow-shlib-undefined"]);
            if linker == Compiler::Flang19 {
                link.arg("-L").arg(emulator::libraries("libflang-19-dev")?.join("llvm-19/lib"));
            } else if linker.is_flang() {
                let resources = emulator::flang_resources()?;
                link.arg(format!("-Wl,-rpath,{}/lib", resources.display()));
                link.arg("-resource-dir").arg(resources);
            }
            // Ours has the soname of release 22's, which is too large to fetch only to link against.
            let llvm = emulator::root()?.join("usr/lib/llvm-19/lib");
            [if linker.llvm() == Llvm::V19 { llvm.clone() } else { dist::any_built()? }, llvm]
        } else if setup::is_debian_12() {
            link.arg("-fuse-ld=lld");
            // Only release 19 has its libomp installed, so its folder always comes last.
            [linker.llvm(), Llvm::V19].map(|release| release.prefix().join("lib"))
        } else {
            // Many builds of LLVM have no libomptarget.
            let lib = &found::get(linker).context("the compiler has gone")?.lib;
            link.arg(format!("-Wl,--enable-new-dtags,-rpath,{}", lib.display()));
            [dist::any_built()?, lib.clone()]
        };
        for folder in self.runtime.iter().chain(&folders) {
            link.arg("-L").arg(folder);
        }
        steps.push(link);
        Ok(steps)
    }

    fn command(&self, compiler: Compiler) -> Result<Command> {
        let mut command = compiler.command()?;
        if self.sources.iter().any(|source| has_extension(source, &["cpp"])) {
            command.arg("--driver-mode=g++");
        }
        command.arg("-O2").arg("-I").arg(shared_headers()).args(&self.openmp);
        Ok(command)
    }
}

fn shared_headers() -> PathBuf {
    workspace::root().join("tests/include")
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|wanted| found == *wanted))
}

/// Reads a file and, in turn, those that it includes with quotes.
fn read_with_headers(path: &Path, files: &mut BTreeMap<PathBuf, Vec<u8>>) -> Result<()> {
    let path = path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?;
    let bytes = fs::read(&path)?;
    if files.insert(path.clone(), bytes.clone()).is_some() {
        return Ok(());
    }
    let text = String::from_utf8_lossy(&bytes);
    let includes = text.lines().filter(|line| line.trim_start().starts_with("#include"));
    for name in includes.filter_map(|line| line.split('"').nth(1)) {
        let places = [path.with_file_name(name), shared_headers().join(name)];
        if let Some(header) = places.iter().find(|place| place.is_file()) {
            read_with_headers(header, files)?;
        }
    }
    Ok(())
}
