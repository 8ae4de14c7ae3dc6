//! What a kit runs, written as the shell functions that its `run` script calls.

use std::fmt::Write;

use anyhow::Result;
use offload_tests::program::{Case, Program};
use offload_toolchain::gpu::{Gpu, NVIDIA};

/// The status that a shell reports for SIGABRT.
const ABORTED: i32 = 134;

/// A row of `tests/bench/gpu/work.c`, and its goal.
pub struct Row {
    pub label: &'static str,
    pub name: &'static str,
    /// Over the better of LLVM's two settings; 0 if only the floor counts.
    pub speed_up: f64,
    pub floor: Floor,
    pub runs_ahead: bool,
}

/// The best that the hardware allows. Coming close enough to it also meets the goal.
pub enum Floor {
    None,
    BareLaunch,
    Pinned,
}

pub const fn row(label: &'static str, name: &'static str, speed_up: f64, floor: Floor) -> Row {
    Row { label, name, speed_up, floor, runs_ahead: false }
}

const fn row_ahead(label: &'static str, name: &'static str, speed_up: f64) -> Row {
    Row { runs_ahead: true, ..row(label, name, speed_up, Floor::None) }
}

/// "Never slower", less the noise between two runs of one kernel.
const LEVEL: f64 = 0.98;

const ROWS: &[Row] = &[
    row("empty region", "empty/1", 0.0, Floor::BareLaunch),
    row("scalar and 4 KiB, tofrom", "tofrom/512", 2.0, Floor::None),
    row("reduction of two doubles", "reduction/1024", 2.0, Floor::None),
    row("20 small arrays, tofrom", "twenty-arrays/64", 5.0, Floor::None),
    row("4 MiB array, tofrom", "tofrom/524288", 2.0, Floor::None),
    row("1 GiB pageable, to device", "upload/1024", 2.0, Floor::Pinned),
    row("1 GiB pageable, to host", "download/1024", 2.0, Floor::Pinned),
    row("8 threads, small regions", "tofrom/512x8", 2.0, Floor::None),
    row("bandwidth-bound loop", "triad/33554432", LEVEL, Floor::None),
    row("compute-bound loop", "compute/2097152", LEVEL, Floor::None),
    row("fan of 64 nowait regions", "fan/100", LEVEL, Floor::None),
    row_ahead("2 us steps, run-ahead", "time-loop/2", 2.0),
    row_ahead("10 us steps, run-ahead", "time-loop/10", LEVEL),
    row_ahead("100 us steps, run-ahead", "time-loop/100", LEVEL),
    row_ahead("nowait chain, run-ahead", "chain/2", LEVEL),
    row_ahead("CG solver, run-ahead", "solver/128", 2.0),
];

pub struct Contents<'a> {
    pub gpu: &'a Gpu,
    pub programs: &'a [Program],
    pub rows: &'a [Row],
    /// Seconds after which one run counts as hung.
    pub run_limit: u32,
}

/// Where a program is in the unpacked kit.
pub fn path_of(program: &Program) -> String {
    format!("programs/{}", program.name)
}

fn unpacked(path: &str) -> Result<String> {
    Ok(format!("\"$work\"/{}", shlex::try_quote(path)?))
}

impl<'a> Contents<'a> {
    pub fn new(gpu: &'a Gpu, programs: &'a [Program]) -> Self {
        Self { gpu, programs, rows: ROWS, run_limit: 30 }
    }

    pub fn has_bare_launch(&self) -> bool {
        self.gpu.vendor.backend == NVIDIA.backend
    }

    pub fn script(&self) -> Result<String> {
        let mut script = String::from("# Written by `cargo xtask gpu-kit`, and read by `run`.\n");
        writeln!(script, "architecture={}", shlex::try_quote(&self.gpu.architecture)?)?;
        writeln!(script, "driver_names=({})", self.gpu.vendor.driver_names.join(" "))?;
        // The deadlines count from the start, and leave time for the summary within eight minutes.
        writeln!(script, "run_limit={} benchmarks_end=200 tests_end=460", self.run_limit)?;
        let tests: usize = self.programs.iter().map(|program| program.cases.len()).sum();
        writeln!(script, "rounds=3 test_count={tests}")?;
        writeln!(script, "\nall_tests() {{")?;
        for program in self.programs {
            for (index, case) in program.cases.iter().enumerate() {
                writeln!(script, "  {}", test_line(program, index, case)?)?;
            }
        }
        writeln!(script, "}}\n\nall_rows() {{")?;
        for row in self.rows {
            writeln!(script, "  {}", self.row_line(row)?)?;
        }
        Ok(script + "}\n")
    }

    fn row_line(&self, row: &Row) -> Result<String> {
        let Row { label, name, mut speed_up, .. } = *row;
        let floor = match row.floor {
            Floor::BareLaunch if self.has_bare_launch() => {
                let (cubin, program) =
                    (unpacked("bench/nothing.cubin")?, unpacked("bench/bare_launch")?);
                format!("0.91 CUBIN={cubin} {program} bare-launch/1")
            }
            Floor::BareLaunch => {
                speed_up = LEVEL;
                String::new()
            }
            Floor::Pinned => format!("0.85 {} pinned-{name}", unpacked("bench/work")?),
            Floor::None => String::new(),
        };
        let setting = if row.runs_ahead { "OFFLOAD_RUN_AHEAD=1 " } else { "" };
        Ok(format!("{setting}row {} {name} {speed_up} {floor}", shlex::try_quote(label)?))
    }
}

fn test_line(program: &Program, index: usize, case: &Case) -> Result<String> {
    let status = if case.aborts { ABORTED } else { case.exit_code }.to_string();
    let mut expectations = vec!["--status", &status];
    let streams = [
        ("--stdout", &case.stdout),
        ("--stderr", &case.stderr),
        ("--not-stderr", &case.not_stderr),
    ];
    for (option, fragments) in streams {
        expectations.extend(fragments.iter().flat_map(|fragment| [option, fragment]));
    }

    // `env` takes the variables to unset before those to set.
    let mut environment = vec!["env".to_owned()];
    let (unset, set): (Vec<_>, Vec<_>) = case.env.iter().partition(|(_, value)| value.is_empty());
    environment.extend(unset.iter().map(|(name, _)| format!("--unset={name}")));
    environment.extend(set.iter().map(|(name, value)| format!("{name}={value}")));

    Ok(format!(
        "test_case {} {} {} {} {} {}",
        shlex::try_quote(&format!("{} run {}", program.name, index + 1))?,
        expectations.len(),
        shlex::try_join(expectations.iter().copied())?,
        shlex::try_join(environment.iter().map(String::as_str))?,
        unpacked(&path_of(program))?,
        shlex::try_join(case.arguments.iter().map(String::as_str))?,
    ))
}
