//! `cargo xtask`: builds, tests and measures offload-rs, installing what that needs.

mod bench;
mod demo;
mod gpu_kit;
mod test;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use offload_toolchain::dist::{self, Profile};

/// Builds, tests and measures offload-rs, installing what that needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the runtime, its plugins and the offload command into target/dist
    Dist {
        /// Build quickly, with debug assertions, into target/dist-debug
        #[arg(long)]
        debug: bool,
    },
    /// Compile an example and run it on the runtime
    Demo,
    /// Run the tests
    Test(test::Options),
    /// Time the same programs on the runtime and on LLVM's
    Bench(bench::Options),
    /// Pack the runtime, tests and benchmarks into target/gpu-kit, for a machine with a GPU
    GpuKit(gpu_kit::Options),
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Dist { debug } => {
            let profile = if debug { Profile::Debug } else { Profile::Release };
            dist::build_all(profile, &profile.top()?)?;
            println!("{}", profile.lib()?.display());
            Ok(())
        }
        Task::Demo => demo::run(),
        Task::GpuKit(options) => gpu_kit::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Test(options) => test::run(&options),
    }
}
