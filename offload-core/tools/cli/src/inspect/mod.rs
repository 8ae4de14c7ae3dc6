//! `offload inspect`.

pub mod files;

use std::fmt::{self, Formatter};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use offload_formats::request::Verdict;

use self::files::{File, Image, Inspection};
use crate::binaries::Libraries;
use crate::compilers::Foreign;
use crate::style::{self, BAD, DOUBTFUL, GOOD, HEADING, bytes, count, plain};
use crate::{installation, virtual_gpu};

/// Show a program's device images, kernels and globals, and whether they can run here
///
/// This explains why a program runs its target regions on the host. It covers the shared libraries
/// that the program is linked against; name one that it opens with dlopen yourself. Nothing is run.
///
/// The exit status is 1 if something keeps the program from a device.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Say whether they can run on the virtual GPU instead
    #[arg(long)]
    virtual_gpu: bool,
    /// An executable or a shared library
    program: PathBuf,
}

#[derive(serde::Serialize)]
struct Report {
    #[serde(flatten)]
    inspection: Inspection,
    /// The libomptarget that the program finds when it is started without `offload`.
    runtime: Option<String>,
    uses_this_runtime: bool,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let program = options.program.canonicalize();
    let program = program.with_context(|| format!("cannot read {}", options.program.display()))?;
    ensure!(program.is_file(), "{} is not a file", options.program.display());
    let Libraries { found, missing } = Libraries::of(&program)?;
    let is_runtime = |path: &Path| {
        path.file_name()
            .is_some_and(|name| name.as_bytes().starts_with(installation::RUNTIME.as_bytes()))
    };
    let its_runtime =
        found.iter().find(|path| is_runtime(path)).and_then(|path| path.canonicalize().ok());
    let ours = installation::lib()?.join(installation::RUNTIME).canonicalize()?;

    if options.virtual_gpu {
        virtual_gpu::use_here()?;
    }
    let (mut files, mut foreign) = (Vec::new(), Vec::new());
    for file in [program].into_iter().chain(found) {
        match Foreign::of(&file) {
            Some(problem) => foreign.push(problem.to_string()),
            None => files.push(file),
        }
    }
    let mut inspection = files::inspect(&files)?;
    if !foreign.is_empty() && inspection.files.is_empty() {
        // The only problem would be that there is no device code.
        inspection.problems.clear();
    }
    inspection.problems.extend(foreign);
    let missing = missing.iter().filter(|name| !is_runtime(name));
    inspection
        .problems
        .extend(missing.map(|name| format!("the library {} is not found", name.display())));
    let report = Report {
        inspection,
        uses_this_runtime: its_runtime.as_ref() == Some(&ours),
        runtime: its_runtime.map(|path| path.display().to_string()),
    };
    match options.json {
        true => style::print_json(&report)?,
        false => style::print(fmt::from_fn(|f| show(f, &report)))?,
    }
    Ok(ExitCode::from(u8::from(!report.inspection.problems.is_empty())))
}

fn show(f: &mut Formatter, report: &Report) -> fmt::Result {
    let Inspection { files, problems } = &report.inspection;
    files.iter().try_for_each(|file| show_file(f, file))?;
    if !files.is_empty() && !report.uses_this_runtime {
        let found = plain(report.runtime.as_deref().unwrap_or("no libomptarget"));
        writeln!(
            f,
            "{DOUBTFUL}note:{DOUBTFUL:#} by itself it finds {found}; `offload run` gives it this runtime"
        )?;
    }
    problems.iter().try_for_each(|problem| writeln!(f, "{BAD}problem:{BAD:#} {}", plain(problem)))
}

fn show_file(f: &mut Formatter, file: &File) -> fmt::Result {
    writeln!(f, "{HEADING}{}{HEADING:#}", plain(&file.path))?;
    file.images.iter().try_for_each(|image| show_image(f, image))?;
    if file.requires_unified_memory {
        writeln!(f, "  requires unified_shared_memory")?;
    }
    writeln!(f, "  {}", count(file.kernels.len(), "kernel"))?;
    file.kernels.iter().try_for_each(|kernel| writeln!(f, "    {}", plain(kernel)))?;
    writeln!(f, "  {}", count(file.globals.len(), "global"))?;
    for global in &file.globals {
        writeln!(f, "    {} ({}, {})", plain(&global.name), global.kind, bytes(global.bytes))?;
    }
    writeln!(f)
}

fn show_image(f: &mut Formatter, image: &Image) -> fmt::Result {
    let compiler =
        image.compiler.map(|version| format!(", from LLVM {version}")).unwrap_or_default();
    writeln!(f, "  image for {}, {}{compiler}", plain(&image.architecture), bytes(image.bytes))?;
    let Verdict { runs_on, refusals } = &image.verdict;
    if !runs_on.is_empty() {
        return writeln!(f, "    {GOOD}runs on{GOOD:#} {}", runs_on.join(", "));
    }
    writeln!(f, "    {BAD}cannot run here{BAD:#}")?;
    refusals.iter().try_for_each(|why| writeln!(f, "      {}", plain(why)))
}
