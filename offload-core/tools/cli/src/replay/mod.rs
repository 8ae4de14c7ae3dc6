//! `offload replay`. Each recording gets a new process, where its addresses are free.

mod compare;
mod moves;
mod namesakes;
mod rebuilt;
mod report;
mod run;

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use offload_formats::recording::Recording;

use self::compare::{Difference, Precision, Tolerance};
use crate::style::{self, count};
use crate::{launch, recordings, virtual_gpu};

const SAME: u8 = 0;
const DIFFERENT: u8 = 1;
const UNKNOWN: u8 = 2;

/// Run recorded kernels without their program, compare their output and time them
///
/// The exit status is 0 if all output is as recorded, 1 if some differs, and 2 if a recording could
/// not be run or compared.
#[derive(clap::Args)]
#[command(verbatim_doc_comment, group = clap::ArgGroup::new("tolerances").multiple(true))]
#[command(
    after_help = "Replaying runs the recorded code: trust a recording as you would a program.

Examples:
  offload replay saved
  offload replay saved/smooth_l42.rec --threads 256 --repeat 20
  offload replay saved --program ./solver --tolerance 1e-12
  gdb --args offload replay saved/smooth_l42.rec"
)]
pub struct Options {
    /// A folder that `offload record` wrote, or one recording in it
    #[arg(value_name = "DIR")]
    path: PathBuf,
    /// Run with this many teams
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    teams: Option<u32>,
    /// Run with this many threads in each team
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    threads: Option<u32>,
    /// Run this many times, each from the recorded input
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    repeat: u32,
    /// Run on this device instead of the recorded one
    #[arg(long, value_name = "N")]
    device: Option<usize>,
    /// Accept floating-point numbers whose relative difference is at most this
    #[arg(long, value_name = "X", value_parser = parse_tolerance, group = "tolerances")]
    tolerance: Option<f64>,
    /// Accept floating-point numbers that are at most this far apart, as those near zero need
    #[arg(long, value_name = "X", value_parser = parse_tolerance, group = "tolerances")]
    absolute_tolerance: Option<f64>,
    /// The numbers' precision, which is otherwise guessed for each array from its values
    #[arg(long, value_parser = ["single", "double"], ignore_case = true, requires = "tolerances")]
    precision: Option<String>,
    /// Run the kernel as this rebuilt executable or library has it
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// The kernel's line in the rebuilt program, if its function has gained or lost kernels
    #[arg(long, value_name = "N", requires = "program")]
    line: Option<u32>,
    /// Use only the virtual GPU. What was recorded there is replayed there in any case
    #[arg(long)]
    virtual_gpu: bool,
    /// Counts the processes that have been put on the runtime to run the file, this one included.
    #[arg(long, hide = true, default_value_t = 0)]
    attempt: u32,
}

impl Options {
    fn tolerance(&self) -> Option<Tolerance> {
        self.tolerance.or(self.absolute_tolerance).map(|_| Tolerance {
            relative: self.tolerance.unwrap_or(0.),
            absolute: self.absolute_tolerance.unwrap_or(0.),
            precision: self.precision.as_ref().map(|name| {
                if name.eq_ignore_ascii_case("single") {
                    Precision::Single
                } else {
                    Precision::Double
                }
            }),
        })
    }
}

fn parse_tolerance(text: &str) -> Result<f64> {
    // Fortran writes 1d-12.
    let value = text.trim().replace(['d', 'D'], "e").parse().ok();
    let value = value.filter(|value: &f64| value.is_finite() && *value >= 0.);
    value.context("expected a number that is not negative, such as 1e-12")
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let path = &options.path;
    if options.attempt > 0 {
        replay_here(options)?;
    }
    if !path.metadata().with_context(|| format!("cannot read {}", path.display()))?.is_dir() {
        // A debugger follows this without being told.
        return Err(launch::exec(command(path, options)?));
    }
    let files = recordings::find(path)?;
    ensure!(!files.is_empty(), "{} holds no recordings", path.display());
    let mut verdicts = Vec::new();
    for file in &files {
        let status = launch::supervise(command(file, options)?)?;
        match status.signal() {
            Some(libc::SIGINT | libc::SIGTERM | libc::SIGHUP | libc::SIGQUIT) => {
                return Ok(launch::end_like(status));
            }
            Some(_) => {
                style::error(format_args!("the kernel in {} crashed: {status}", file.display()))
            }
            None => {}
        }
        verdicts.push(status.code().map_or(UNKNOWN, |code| (code as u8).min(UNKNOWN)));
    }
    let same = verdicts.iter().filter(|&&verdict| verdict == SAME).count();
    style::print(format_args!("{same} of {} matched\n", count(files.len(), "recording")))?;
    Ok(ExitCode::from(verdicts.into_iter().max().unwrap_or(SAME)))
}

fn command(file: &Path, options: &Options) -> Result<Command> {
    let mut command = launch::on_runtime(std::env::current_exe()?.as_os_str())?;
    command.args(["replay", &format!("--attempt={}", options.attempt + 1)]);
    command.arg(format!("--repeat={}", options.repeat));
    command.args(options.teams.map(|teams| format!("--teams={teams}")));
    command.args(options.threads.map(|threads| format!("--threads={threads}")));
    command.args(options.device.map(|device| format!("--device={device}")));
    command.args(options.tolerance.map(|limit| format!("--tolerance={limit:e}")));
    command.args(options.absolute_tolerance.map(|limit| format!("--absolute-tolerance={limit:e}")));
    command.args(options.precision.as_ref().map(|precision| format!("--precision={precision}")));
    command.args(options.line.map(|line| format!("--line={line}")));
    if let Some(program) = &options.program {
        command.arg("--program").arg(std::path::absolute(program)?);
    }
    command.arg("--").arg(file).env("OMP_TARGET_OFFLOAD", "mandatory");
    // The redirection library then restarts the process if the image's allocator or sanitizer needs that.
    command.env("OFFLOAD_REPLAYING", "1");
    // It takes only the images that were recorded on it.
    virtual_gpu::offer(&mut command)?;
    if options.virtual_gpu {
        virtual_gpu::insist(&mut command);
    }
    Ok(command)
}

/// Ends the process, unless it fails or the recorded addresses are taken here.
fn replay_here(options: &Options) -> Result<()> {
    let recording = Recording::open(&options.path)?;
    let find = |program: &PathBuf| rebuilt::find(&recording, program, options.line);
    let rebuilt = options.program.as_ref().map(find).transpose()?;
    for fault in [libc::SIGSEGV, libc::SIGBUS] {
        // SAFETY: this removes Rust's handler, so that a kernel ends as it would in its program.
        unsafe { libc::signal(fault, libc::SIG_DFL) };
    }
    let Some(replayed) = run::replay(&recording, rebuilt.as_ref(), options)? else { return Ok(()) };
    // SAFETY: null stands for every stream. What the kernel printed comes before the report.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    style::print(fmt::from_fn(|f| report::show(f, options, &recording, &replayed)))?;
    let verdict = match recording.nanoseconds {
        None => UNKNOWN,
        Some(_) if replayed.differences.iter().all(Difference::is_tolerated) => SAME,
        Some(_) => DIFFERENT,
    };
    // SAFETY: the report has been written. The image's destructors must not run, because its
    // variables now point into the recorded process's heap.
    unsafe { libc::_exit(verdict.into()) }
}
