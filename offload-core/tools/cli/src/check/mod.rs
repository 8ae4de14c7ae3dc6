//! `offload check`: runs the program with the checker on, and shows what that logged.

mod causes;
mod debugger;
mod job;
mod nothing;
mod output;
mod publish;
mod render;
mod report;
mod sarif;
mod suppressions;
mod symbols;

use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use offload_formats::findings::{
    EXACT_VARIABLE, FAILURES_VARIABLE, KERNEL_VARIABLE, LAUNCH_VARIABLE, PRELOADED, SUPPORT_FOLDER,
};
use offload_formats::observer::CHECK_VARIABLE;
use offload_formats::request::Launches;

use self::publish::Publisher;
use self::report::Report;
use crate::installation;
use crate::launch::{self, Program};

/// Find mapping bugs and races without a GPU
///
/// Runs the program on CPU devices that are as strict as a discrete GPU, and reports kernels that
/// use host memory, accesses out of bounds or after a free, data that was never copied in or is
/// stale on either side, races with nowait constructs, results that are thrown away, and leaks.
///
/// With --virtual-gpu it runs the program's GPU code, and also reports races between its threads.
///
/// Build the program with -g -fopenmp -fopenmp-targets=x86_64-pc-linux-gnu, or for --virtual-gpu
/// with -g -fopenmp --offload-arch=sm_90 -fopenmp-target-jit. The exit status is 1
/// after an error, 2 if nothing ran on a device, and otherwise the program's own.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  offload check -- ./solver input.dat
  offload check --virtual-gpu -- ./solver small.dat
  offload check --fail-on warnings --suppressions known.toml --sarif findings.sarif -- ./solver
  mpirun -n 4 offload check --json findings.json -- ./solver")]
pub struct Options {
    /// Examine every launch to the byte, however slow that is
    #[arg(long)]
    exact: bool,
    /// Use --exact only for kernels whose name or FILE:LINE contains this; * and ? are wildcards
    #[arg(long, value_name = "PATTERN", requires = "exact")]
    kernel: Option<String>,
    /// Use --exact only for this launch of each kernel, or for a range, as in 100-103
    #[arg(long, value_name = "N", requires = "exact")]
    launch: Option<Launches>,
    /// Run the program in gdb, and stop at each new finding
    #[arg(long)]
    gdb: bool,
    #[command(flatten)]
    report: publish::Options,
    #[command(flatten)]
    program: Program,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    ensure!(
        cfg!(target_arch = "x86_64") || options.program.virtual_gpu,
        "CPU kernels can be checked only on x86-64\n  \
         help: build the program for a GPU with -fopenmp-target-jit, and use `offload check --virtual-gpu`"
    );
    let lib = installation::lib()?;
    let publisher = Publisher::prepare(&options.report, &options.program)?;
    let folder =
        tempfile::Builder::new().prefix("offload-check-").tempdir_in(job::temporary_folder());
    let folder = folder.context("cannot make a temporary folder")?;

    let mut command = match options.gdb {
        true => debugger::command(&options.program, folder.path())?,
        false => options.program.command()?,
    };
    let logs = std::path::absolute(folder.path())?;
    command.env(CHECK_VARIABLE, &logs).env(FAILURES_VARIABLE, &logs);
    command.env(EXACT_VARIABLE, options.exact.to_string());
    command.env(KERNEL_VARIABLE, options.kernel.as_deref().unwrap_or_default());
    command.env(LAUNCH_VARIABLE, options.launch.map(|range| range.to_string()).unwrap_or_default());
    // The program and its kernels have separate teams. By default, an idle one would spin for 200 ms.
    if ["KMP_BLOCKTIME", "OMP_WAIT_POLICY"].iter().all(|name| std::env::var_os(name).is_none()) {
        command.env("KMP_BLOCKTIME", "1");
    }
    add_support(&mut command, &lib)?;
    fix_addresses();
    let status = launch::supervise(command)?;

    let report = Report::collect(folder.path(), &lib, status)?;
    drop(folder);
    publisher.finish(report, status)
}

/// Gives the programs that this process starts the same addresses in each run, as a debugger does. What
/// the checker can afford to watch depends on which data shares a page. A container may forbid this.
fn fix_addresses() {
    // SAFETY: the first call only asks, and the second takes effect at the next `exec`.
    unsafe { libc::personality((libc::personality(0xffff_ffff) | libc::ADDR_NO_RANDOMIZE) as _) };
}

/// Shows the runtime the strict plugin, and preloads the library that watches the host.
fn add_support(command: &mut Command, lib: &Path) -> Result<()> {
    let support = lib.join(SUPPORT_FOLDER);
    // The plain virtual GPU, if that has been offered, runs a program that needs unified memory.
    let offered = command.get_envs().find(|&(name, _)| name == "OFFLOAD_PLUGIN_PATH");
    let offered = offered.and_then(|(_, path)| path).into_iter().flat_map(std::env::split_paths);
    let path = std::env::join_paths([support.clone()].into_iter().chain(offered))?;
    command.env("OFFLOAD_PLUGIN_PATH", path);
    // The loader splits this variable at spaces too, but then searches for a bare name.
    let has_space = support.as_os_str().as_encoded_bytes().contains(&b' ');
    let file = support.join(PRELOADED);
    ensure!(file.exists(), "{} is missing\n  help: install all of lib/", file.display());
    launch::prepend(command, "LD_PRELOAD", if has_space { PRELOADED.into() } else { file })?;
    if has_space {
        let path = command.get_envs().find(|&(name, _)| name == "LD_LIBRARY_PATH");
        let path = std::env::split_paths(path.and_then(|(_, path)| path).unwrap_or_default());
        command.env("LD_LIBRARY_PATH", std::env::join_paths(path.chain([support]))?);
    }
    Ok(())
}
