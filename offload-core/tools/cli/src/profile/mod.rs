//! `offload profile`.

mod file;
mod report;
mod socket;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use offload_formats::observer::PROFILE_VARIABLE;
use offload_formats::profile::{SOCKET_VARIABLE, Summary};
use tempfile::TempDir;

use crate::launch::{self, Program};
use crate::style;

/// Show where a program's offload time goes, and which transfers it could do without
///
/// Prints totals for each source line and advice, on standard error, when the program ends. Build
/// with -g to see lines and variable names. The processes that it starts are profiled too.
#[derive(clap::Args)]
#[command(
    override_usage = "offload profile [-o FILE] [--bind-ranks] -- PROGRAM...\n       \
                      offload profile [-o FILE] --merge PROFILE...",
    mut_arg("words", |words| words.required(false).required_unless_present("merge")),
    after_help = "Examples:
  offload profile -o trace.json -- ./solver
  mpirun -n 4 offload profile -o trace.json -- ./solver
  offload profile --merge trace.rank*.json -o job.json"
)]
pub struct Options {
    /// Also write a timeline that Perfetto opens. An existing file is kept, and another name chosen
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Run nothing: report on these profiles, and with -o join them into one timeline
    #[arg(long, value_name = "PROFILE", num_args = 1.., conflicts_with_all = ["words", "bind_ranks"])]
    merge: Vec<PathBuf>,
    #[command(flatten)]
    program: Program,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let output = options.output.as_deref();
    if !options.merge.is_empty() {
        report::print(&file::summaries(&options.merge)?);
        if let Some(output) = output {
            write_timeline(output, |path| file::merge(&options.merge, path))?;
        }
        return Ok(ExitCode::SUCCESS);
    }

    let mut command = options.program.command()?;
    let receiver = socket::Receiver::start().ok();
    let folder = working_folder(output);
    // With no folder each process fails to write, says so, and sends its summary instead.
    let parent = folder.as_ref().map_or(Path::new("/dev/null"), TempDir::path);
    command.env(PROFILE_VARIABLE, parent.join("profile.json"));
    command.envs(receiver.iter().map(|receiver| (SOCKET_VARIABLE, &receiver.name)));
    if output.is_none() {
        command.env("LIBOMPTARGET_PROFILE_GRANULARITY", u32::MAX.to_string());
    }
    let status = launch::supervise(command)?;

    // From here on nothing may change the status, not even a limit on the size of files.
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    let files = report_on(parent, receiver.and_then(|it| it.finish().ok()).unwrap_or_default());
    if let Some((output, folder)) = output.zip(folder)
        && let Err(error) = store(&files, output)
    {
        let kept = folder.keep();
        style::warning(format_args!("{error:#}\n  help: the timeline is in {}", kept.display()));
    }
    Ok(launch::end_like(status))
}

/// Where the program's processes write. That is beside the output if it can be, since the processes
/// of a job on other machines can probably reach that too.
fn working_folder(output: Option<&Path>) -> Option<TempDir> {
    let make = |parent: PathBuf| {
        TempDir::with_prefix_in(".offload-profile-", &parent)
            .with_context(|| format!("cannot write in {}", parent.display()))
    };
    let beside = output.map(|output| make(std::path::absolute(output)?.with_file_name("")));
    let warn = |error| style::warning(format_args!("{error:#}"));
    beside
        .and_then(|folder| folder.map_err(warn).ok())
        .or_else(|| make(std::env::temp_dir()).map_err(warn).ok())
}

/// Prints the summaries that were `sent` and those in the folder, and returns its whole profiles.
fn report_on(folder: &Path, sent: Vec<Summary>) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        folder.read_dir().into_iter().flatten().flatten().map(|file| file.path()).collect();
    let mut summaries = Vec::new();
    files.retain(|path| {
        let read = file::summaries(std::slice::from_ref(path));
        let read = read.map_err(|error| style::warning(format_args!("{error:#}")));
        read.map(|more| summaries.extend(more)).is_ok()
    });
    summaries.retain(|stored| !sent.iter().any(|later| later.is_of_same_process(stored)));
    summaries.extend(sent);
    summaries.sort_by_key(|summary| summary.start_ns);
    report::print(&summaries);
    files
}

fn store(files: &[PathBuf], output: &Path) -> Result<()> {
    match files {
        [] => Ok(()),
        [only] => write_timeline(output, |path| Ok(fs::rename(only, path)?)),
        _ => write_timeline(output, |path| file::merge(files, path)),
    }
}

fn write_timeline(output: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    ensure!(!output.is_dir(), "cannot write {}: it is a folder", output.display());
    let failed = || format!("cannot write {}", output.display());
    let (path, _) = offload_formats::job::create_output(output, |path| File::create_new(path))
        .with_context(failed)?;
    write(&path).inspect_err(|_| drop(fs::remove_file(&path))).with_context(failed)?;
    anstream::eprintln!("The timeline is in {}. Open it in Perfetto.", path.display());
    Ok(())
}
