//! `cargo xtask demo`: one ordinary offload program, run on this runtime.

use std::process::Command;

use anyhow::Result;
use offload_toolchain::dist::{self, Profile};
use offload_toolchain::process::Tool;
use offload_toolchain::{Build, Compiler, workspace};

const EXAMPLE: &str = "docs/examples/saxpy.c";
const COMPILER: Compiler = Compiler::Clang19;

pub fn run() -> Result<()> {
    let lib = dist::build(Profile::Release, &workspace::backends()?)?;
    println!("Compiling {EXAMPLE} with {COMPILER}, against LLVM's libomptarget");
    let program = Build::new(COMPILER, EXAMPLE).flags(["-g"]).compile()?;
    println!("Running it on offload-rs; LIBOMPTARGET_INFO=16 shows each launch and its device:\n");
    println!("LD_LIBRARY_PATH={} LIBOMPTARGET_INFO=16 {}\n", lib.display(), program.display());
    Command::new(program).env("LD_LIBRARY_PATH", lib).env("LIBOMPTARGET_INFO", "16").run()
}
