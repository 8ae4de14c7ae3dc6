//! Builds a program's twin: its GPU code as an image for the virtual GPU's engine.
//!
//! A stand-in driver is given machine code that nothing here can run, and runs the twin in its place.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use once_cell::sync::OnceCell;

use crate::dist::Profile;
use crate::gpu::Gpu;
use crate::process::Tool;
use crate::workspace::{self, create_folder, fill_once};
use crate::{Build, Target};

/// Keeps a program's device code as bitcode.
pub const JIT_FLAG: &str = "-fopenmp-target-jit";

/// `build` is by [`Gpu::COMPILER`], for any device. It may be a shared library's.
pub fn build(build: &Build, gpu: &Gpu) -> Result<PathBuf> {
    let program = build.clone().offload(gpu.flags()?).flags([JIT_FLAG]).compile()?;
    let retarget = retarget()?;
    let recipe = format!("{:?}", (&program, retarget.metadata()?.modified()?));
    let mut hasher = DefaultHasher::new();
    program.hash(&mut hasher);
    let place = workspace::folder("twins")?.join(format!("{:016x}", hasher.finish()));
    let folder = fill_once(place, &recipe, |folder| {
        let tools = Gpu::COMPILER.llvm().prefix().join("bin");
        let mut extract = Command::new(tools.join("clang-offload-packager"));
        extract.arg(&program).arg("--image=file=twin.bc,kind=openmp");
        extract.current_dir(create_folder(folder.into())?).read()?;
        let mut compile = Command::new(retarget);
        compile.arg("--clang").arg(tools.join("clang")).args(["twin.bc", "-o", "twin.so"]);
        compile.args(["--architecture", Target::current().architecture()]);
        compile.current_dir(folder).read().map(drop)
    })?;
    Ok(folder.join("twin.so"))
}

fn retarget() -> Result<&'static Path> {
    static BUILT: OnceCell<PathBuf> = OnceCell::new();
    let built = BUILT.get_or_try_init(|| {
        // cargo wants some library to build, and the translator needs this one anyway.
        let mut build = Profile::Debug.cargo_build_for(Target::Native, ["plugin-abi"])?;
        build.arg("--bin=offload-retarget").read()?;
        anyhow::Ok(Target::Native.artifacts()?.join("debug/offload-retarget"))
    });
    built.map(PathBuf::as_path)
}
