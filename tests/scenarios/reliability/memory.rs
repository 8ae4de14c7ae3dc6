//! What the runtime keeps, and what it gives back. With `--nocapture` the tests print their figures.

use anyhow::Result;
use offload_tests::stand_in::{Log, StandIn};
use offload_tests::{Build, Compiler, Runtime, settings};
use offload_toolchain::dist::Profile;
use offload_toolchain::gpu::NVIDIA;

use crate::{build, source};

/// The runtime with debug assertions gets a fiftieth of the work.
fn measure(case: &str, count: usize) -> Result<()> {
    let count = if settings::profile()? == Profile::Release { count } else { count / 50 };
    let runtime = Runtime::with_plugins(&["host"])?;
    let outcome =
        runtime.run(build("memory").compile()?).arg(case).arg(count.to_string()).finish()?;
    print!("{count} {case}: {}", outcome.stdout);
    outcome.succeeds()?.stderr_lacks("offload-rs").map(drop)
}

#[test]
fn changing_sizes_reuse_the_same_memory() -> Result<()> {
    measure("sizes", 50_000)
}

#[test]
fn ten_million_regions_leak_nothing() -> Result<()> {
    measure("regions", 10_000_000)
}

#[test]
fn ended_threads_leak_nothing() -> Result<()> {
    measure("threads", 5_000)
}

#[test]
fn a_million_mappings_are_made_found_and_removed() -> Result<()> {
    measure("mappings", 1_000_000)
}

#[test]
fn a_small_mapping_takes_under_300_bytes() -> Result<()> {
    let program = Build::new(Compiler::Clang19, "tests/bench/data.c").compile()?;
    let runtime = Runtime::with_plugins(&["host"])?;
    let outcome = runtime.run(program).arg("mapping-memory/30000").finish()?;
    let bytes: u32 = outcome.succeeds()?.stdout.split(' ').next().unwrap_or_default().parse()?;
    assert!((32..300).contains(&bytes), "{outcome}");
    Ok(())
}

/// Each case of `survivors.c`, and a seed.
const ORDERS: [[&str; 2]; 4] = [["few", "1"], ["few", "2"], ["few", "3"], ["thin", "4"]];

#[test]
fn survivors_hold_little_more_than_their_own_memory_on_a_cpu() -> Result<()> {
    let (runtime, program) = (Runtime::with_plugins(&["host"])?, build("survivors").compile()?);
    ORDERS.iter().try_for_each(|&[case, seed]| {
        runtime.run(&program).args([case, "cpu", seed]).finish()?.succeeds_quietly().map(drop)
    })
}

#[test]
fn survivors_hold_little_more_than_their_own_memory_on_a_gpu() -> Result<()> {
    StandIn::with(&NVIDIA, |stand_in| {
        let (runtime, program) = (stand_in.runtime()?, stand_in.build(&source("survivors"), &[])?);
        ORDERS.iter().try_for_each(|&[case, seed]| {
            let run = stand_in.run(&runtime, &program).args([case, "gpu", seed]);
            run.finish()?.succeeds_quietly().map(drop)
        })
    })
}

#[test]
fn idle_memory_does_not_starve_another_library() -> Result<()> {
    StandIn::with(&NVIDIA, |stand_in| {
        let (runtime, program) = (stand_in.runtime()?, stand_in.build(&source("neighbour"), &[])?);
        ["oversized", "crowded", "growing", "idle", "own-need"].iter().try_for_each(|case| {
            Log::of(stand_in.run(&runtime, &program).arg(case))?.0.succeeds_quietly().map(drop)
        })
    })
}
