//! `cargo xtask bench`: the same executables on this runtime and on LLVM's, interleaved.

mod chart;
mod leftovers;
mod programs;
mod table;
mod virtual_gpu;

use std::num::NonZero;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use offload_tests::{Compiler, Runtime};
use offload_toolchain::dist::{self, Profile};
use offload_toolchain::{Llvm, workspace};

use programs::Row;
use table::{Cell, Figures};

const DEFAULT_ROUNDS: usize = 5;
/// Unless the rounds are given, a row starts no new one after this time.
const ROW_BUDGET: Duration = Duration::from_millis(1000);
/// Likewise LLVM is given up on after this, since some of its costs are quadratic.
const LLVM_BUDGET: Duration = Duration::from_secs(6);
const TIMEOUT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Options {
    /// Only the rows whose names contain this; CASE/SIZE[xTHREADS] is one row, of any size
    filter: Option<String>,
    /// Only the programs built by this compiler: clang-19, clang-22 or flang-22
    #[arg(long)]
    compiler: Option<Compiler>,
    /// Run each row this often on each runtime [default: 5, fewer for slow rows], and wait longer for LLVM
    #[arg(long)]
    rounds: Option<NonZero<usize>>,
    /// Run only the headline rows, built by clang 19, and draw their ratios in this SVG file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["filter", "compiler"])]
    chart: Option<PathBuf>,
    /// Run nothing, but print each row's command for this many iterations, as for a profiler
    #[arg(long, value_name = "ITERATIONS")]
    commands: Option<NonZero<u64>>,
    /// Time whole programs on the virtual GPU instead
    #[arg(long, conflicts_with_all = ["filter", "compiler", "chart", "commands"])]
    virtual_gpu: bool,
}

pub fn run(options: &Options) -> Result<()> {
    if options.virtual_gpu {
        return virtual_gpu::run(options.rounds.map_or(DEFAULT_ROUNDS, NonZero::get));
    }
    let lib = dist::build(Profile::Release, &workspace::backends()?)?;
    let ours = Runtime::in_folder(lib);
    let compiler = options.chart.as_ref().map_or(options.compiler, |_| Some(Compiler::Clang19));
    let mut rows = programs::rows(options.filter.as_deref().unwrap_or(""), compiler)?;
    if options.chart.is_some() {
        rows.retain(|row| chart::HEADLINE.iter().any(|bar| bar.row == row.name));
    }
    ensure!(!rows.is_empty(), "no row has such a name; docs/testing.md lists the cases");
    if let Some(iterations) = options.commands {
        return rows.iter().try_for_each(|row| print_command(row, &ours, iterations.get()));
    }

    let runtimes = [ours, Runtime::llvm(Llvm::V19)?, Runtime::llvm(Llvm::V22)?];
    table::print_heading();
    let (mut failures, mut ratios) = (Vec::new(), Vec::new());
    for row in &rows {
        let earlier = leftovers::list()?;
        let measure = |is_cold| measure_everywhere(row, is_cold, &runtimes, options.rounds);
        let (repeated, cold) = (row.repeats().then(|| measure(false)), measure(true));
        leftovers::remove_new(&earlier, row)?;
        table::print_row(row, repeated.as_ref(), &cold);
        for (is_cold, figures) in repeated.iter().map(|it| (false, it)).chain([(true, &cold)]) {
            ratios.extend(figures.ratio().map(|ratio| (row.name.as_str(), is_cold, ratio)));
            if let [Cell::Failed(error), ..] = &figures.cells {
                failures.push(format!("{} ({}): {error:#}", row.name, row.compiler));
            }
        }
    }
    ensure!(failures.is_empty(), "offload-rs failed:\n{}", failures.join("\n"));
    if let Some(file) = &options.chart {
        std::fs::write(file, chart::svg(&ratios)?)
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(())
}

fn print_command(row: &Row, runtime: &Runtime, iterations: u64) -> Result<()> {
    let folders = [runtime.folder()].into_iter().chain(row.library_folders());
    println!(
        "OMP_TARGET_OFFLOAD=mandatory LD_LIBRARY_PATH={} {} {} {iterations}",
        std::env::join_paths(folders)?.display(),
        row.executable.display(),
        row.name
    );
    Ok(())
}

fn measure_everywhere(
    row: &Row,
    is_cold: bool,
    runtimes: &[Runtime; 3],
    rounds: Option<NonZero<usize>>,
) -> Figures {
    let mut figures = Figures::default();
    if row.compiler.llvm() != Llvm::V19 {
        figures.cells[1] = Cell::TooOld;
    }
    let started = Instant::now();
    while figures.rounds < rounds.map_or(DEFAULT_ROUNDS, NonZero::get) {
        // Each runtime takes its turn to go first.
        for turn in 0..runtimes.len() {
            let index = (figures.rounds + turn) % runtimes.len();
            if let Cell::Samples(samples) = &mut figures.cells[index] {
                let timeout = if index > 0 && rounds.is_none() { LLVM_BUDGET } else { TIMEOUT };
                match measure(row, is_cold, &runtimes[index], timeout) {
                    Ok((figure, unit)) => {
                        samples.push(figure);
                        figures.unit = unit;
                    }
                    Err(error) => figures.cells[index] = Cell::Failed(error),
                }
            }
        }
        figures.rounds += 1;
        if rounds.is_none() && started.elapsed() > ROW_BUDGET {
            break;
        }
    }
    figures
}

fn measure(
    row: &Row,
    is_cold: bool,
    runtime: &Runtime,
    timeout: Duration,
) -> Result<(f64, String)> {
    let run = runtime.run(&row.executable).arg(&row.name).timeout(timeout);
    let run = if is_cold && row.repeats() { run.arg("1") } else { run };
    let outcome =
        row.library_folders().fold(run, |run, folder| run.library_path(folder)).finish()?;
    let printed = outcome.succeeds()?.stdout.trim();
    let (figure, unit) =
        printed.split_once(' ').with_context(|| format!("no figure\n{outcome}"))?;
    Ok((figure.parse()?, unit.into()))
}
