//! `cargo xtask demo`: one ordinary offload program, run on this runtime.

use std::process::Command;

use anyhow::Result;
use offload_toolchain::dist::{self, Profile};
use offload_toolchain::process::Tool;
use offload_toolchain::{Build, Compiler, found, setup, workspace};

const EXAMPLE: &str = "docs/examples/saxpy.c";

pub fn run(profile: Profile) -> Result<()> {
    let (compiler, linked) = match setup::is_debian_12() {
        true => (Compiler::Clang19, ", against LLVM's libomptarget"),
        false => (found::clang()?, ""),
    };
    let lib = dist::build(profile, &workspace::backends()?)?;
    println!("Compiling {EXAMPLE} with {compiler}{linked}");
    let program = Build::new(compiler, EXAMPLE).flags(["-g"]).compile()?;
    println!("Running it on offload-rs; LIBOMPTARGET_INFO=16 shows each launch and its device:\n");
    println!("LD_LIBRARY_PATH={} LIBOMPTARGET_INFO=16 {}\n", lib.display(), program.display());
    Command::new(program).env("LD_LIBRARY_PATH", lib).env("LIBOMPTARGET_INFO", "16").run()
}
