//! `cargo xtask bench --virtual-gpu`: whole runs of small programs on each kind of virtual GPU, and
//! what `offload check` adds to them.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use offload_tests::{Build, Run};
use offload_toolchain::dist::{self, Profile};
use offload_toolchain::gpu::Gpu;
use offload_toolchain::twin::JIT_FLAG;
use offload_toolchain::workspace;

const GPUS: [&str; 3] = ["sm_90", "gfx90a", "gfx1100"];
/// Each row's name, its program and that program's argument.
const ROWS: [[&str; 3]; 3] = [
    ["three modes", "three_modes", ""],
    ["update of a million", "million", "update"],
    ["reduction of a million", "million", "reduce"],
];

/// For the checker: each kernel of `checked.c`, and the smaller of its two sizes.
const CHECKED_ROWS: [(&str, usize); 4] =
    [("update", 1_000_000), ("reduce", 1_000_000), ("stencil", 1_000_000), ("product", 25_000)];

pub fn run(rounds: usize) -> Result<()> {
    dist::build(Profile::Release, &workspace::backends()?)?;
    let command = dist::build_command(Profile::Release)?.join(dist::COMMAND);
    println!("{:24}{:10}{:>14}{:>14}", "Program", "GPU", "Cold cache", "Warm cache");
    for [row, source, argument] in ROWS {
        for gpu in GPUS {
            let program = build(source, gpu)?;
            let mut times: [Vec<Duration>; 2] = Default::default();
            for _ in 0..rounds {
                let cache = workspace::scratch()?;
                for samples in &mut times {
                    let run = Run::new(&command).args(["run", "--virtual-gpu"]).arg(&program);
                    let started = Instant::now();
                    run.arg(argument).env("XDG_CACHE_HOME", cache.path()).finish()?.succeeds()?;
                    samples.push(started.elapsed());
                }
            }
            let [cold, warm] = times.map(median_milliseconds);
            println!("{row:24}{gpu:10}{cold:11.1} ms{warm:11.1} ms");
        }
    }
    run_checked(&command, rounds)
}

fn run_checked(command: &Path, rounds: usize) -> Result<()> {
    // The process that runs checked kernels detaches itself, and then becomes a child of this one.
    // SAFETY: it only sets a flag of the process.
    ensure!(unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1) } == 0, "cannot adopt orphans");
    let times = format!("{:>12}{:>12}{:>7}", "Plain", "Checked", "Ratio");
    println!("\n{:20}{:>31}{:>31}", "", "Elapsed time", "Processor time");
    println!("{:10}{:>10}{times}{times}{:>12}", "Kernel", "Doubles", "Memory");
    let (program, cache) = (build("checked", GPUS[0])?, workspace::scratch()?);
    let rows = CHECKED_ROWS.into_iter().flat_map(|(it, size)| [(it, size), (it, 10 * size)]);
    for (kernel, size) in rows {
        let ([mut elapsed, mut used], mut memory): ([[Vec<Duration>; 2]; 2], _) =
            Default::default();
        // The first round fills the cache.
        for round in 0..=rounds {
            for (side, subcommand) in ["run", "check"].into_iter().enumerate() {
                let run = Run::new(command).args([subcommand, "--virtual-gpu"]).arg(&program);
                let run = run.args([kernel, &size.to_string()]).env("XDG_CACHE_HOME", cache.path());
                let (started, before) = (Instant::now(), time_of_children());
                run.finish()?.succeeds()?;
                elapsed[side].extend((round > 0).then(|| started.elapsed()));
                memory = peak_of_orphans() >> 10;
                used[side].extend((round > 0).then(|| time_of_children() - before));
            }
        }
        print!("{kernel:10}{size:10}");
        for [plain, checked] in [elapsed, used].map(|sides| sides.map(median_milliseconds)) {
            print!("{plain:9.0} ms{checked:9.0} ms{:7.1}", checked / plain);
        }
        println!("{memory:8} MiB");
    }
    Ok(())
}

/// The processor time of the children that have been waited for.
fn time_of_children() -> Duration {
    // SAFETY: the usage is plain data.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    let duration =
        |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    duration(usage.ru_utime) + duration(usage.ru_stime)
}

/// Waits for every child, and returns the most memory that one had, in KiB.
fn peak_of_orphans() -> i64 {
    // SAFETY: the usage is plain data.
    let next = || unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(-1, std::ptr::null_mut(), 0, &raw mut usage) > 0).then_some(usage.ru_maxrss)
    };
    std::iter::from_fn(next).max().unwrap_or(0)
}

fn build(source: &str, gpu: &str) -> Result<PathBuf> {
    let build = Build::new(Gpu::COMPILER, format!("tests/bench/virtual_gpu/{source}.c"));
    build.offload(gpu.parse::<Gpu>()?.flags()?).flags([JIT_FLAG, "-lm"]).compile()
}

fn median_milliseconds(mut samples: Vec<Duration>) -> f64 {
    samples.sort();
    samples[samples.len() / 2].as_secs_f64() * 1e3
}
