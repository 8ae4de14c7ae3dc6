//! `cargo xtask`: builds, tests and measures offload-rs, installing what that needs.

mod bench;
mod demo;
mod gpu_kit;
mod package;
mod test;
mod workflow;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Parser;
use offload_toolchain::dist::{self, Profile};
use offload_toolchain::{Target, setup};

/// Builds, tests and measures offload-rs, installing what that needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the runtime, its plugins and the offload command into target/dist
    Dist(Cross<Flavour>),
    /// Make a tarball that works wherever it is unpacked, in target/package
    Package(Cross<Flavour>),
    /// Install the runtime, its plugins and the offload command
    Install {
        /// The folder that gets bin, lib and share
        #[arg(long, value_name = "DIR")]
        prefix: PathBuf,
        #[command(flatten)]
        flavour: Flavour,
    },
    /// Compile an example and run it on the runtime
    Demo(Flavour),
    /// Run the tests
    Test(Cross<test::Options>),
    /// Time the same programs on the runtime and on LLVM's
    Bench(bench::Options),
    /// Pack the runtime, tests and benchmarks into target/gpu-kit, for a machine with a GPU
    GpuKit(gpu_kit::Options),
    /// Check GitHub's workflow with actionlint, and against .ci/run
    CheckWorkflow,
}

#[derive(clap::Args)]
struct Flavour {
    /// Build quickly, with debug assertions
    #[arg(long)]
    debug: bool,
}

impl Flavour {
    fn profile(&self) -> Profile {
        if self.debug { Profile::Debug } else { Profile::Release }
    }
}

#[derive(clap::Args)]
struct Cross<Rest: clap::Args> {
    #[command(flatten)]
    rest: Rest,
    /// Build for this processor instead: aarch64. What must run does so under qemu
    #[arg(long, value_name = "ARCHITECTURE")]
    target: Option<String>,
}

impl<Rest: clap::Args> Cross<Rest> {
    fn apply(self) -> Result<Rest> {
        // SAFETY: no thread has been started yet.
        self.target.map(|architecture| unsafe { Target::choose(&architecture) }).transpose()?;
        Ok(self.rest)
    }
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
        Task::Dist(flavour) => {
            let profile = flavour.apply()?.profile();
            dist::build_all(profile, &profile.top()?)?;
            println!("{}", profile.lib()?.display());
            Ok(())
        }
        Task::Package(flavour) => package::run(flavour.apply()?.profile()),
        Task::Install { prefix, flavour } => package::install::run(flavour.profile(), &prefix),
        Task::CheckWorkflow => workflow::check(),
        Task::Demo(flavour) => demo::run(flavour.profile()),
        Task::GpuKit(_) | Task::Bench(_) if !setup::is_debian_12() => {
            bail!("this command needs Debian 12, for its builds of LLVM 19 and 22")
        }
        Task::GpuKit(options) => gpu_kit::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Test(options) => test::run(&options.apply()?),
    }
}
