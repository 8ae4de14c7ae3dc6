//! For one executable, the GPU gets from this runtime what it gets from LLVM's.

use anyhow::Result;
use offload_tests::Llvm;

use crate::gpu::compare;
use crate::{build_for, on_stand_in};

/// Otherwise LLVM reads a small `firstprivate` structure when its copy runs, and by then it is gone.
const BLOCKING_COPIES: &str = "LIBOMPTARGET_AMDGPU_MAX_ASYNC_COPY_BYTES=0";

fn launches_agree(architecture: &str, gpu: &str, variations: &[&str]) -> Result<()> {
    on_stand_in(|stand_in| {
        let flags = ["-fopenmp-version=52", "-fopenmp-extensions"];
        let program = build_for(architecture, "tests/scenarios/gpu/launches.cpp", &flags)?;
        // A team of 100 threads, and the main thread's wavefront.
        let generic_block = if gpu == "gfx1100" { "[132, 1, 1]" } else { "[164, 1, 1]" };
        for variation in [""].iter().chain(variations) {
            let settings = format!("STAND_IN_GPUS={gpu},{gpu} {BLOCKING_COPIES} {variation}");
            let launches = compare(stand_in, &program, Llvm::V19, &settings)?;
            for wanted in
                ["reduction:", "/sorted/", "threads=[256, 1, 1]", "amdgcn.device.", generic_block]
            {
                assert!(launches.iter().any(|launch| launch.contains(wanted)), "no {wanted}");
            }
        }
        Ok(())
    })
}

#[test]
fn packets_arguments_and_memory_on_gfx90a() -> Result<()> {
    // Not LIBOMPTARGET_SHARED_MEMORY_SIZE, which LLVM leaves out of the implicit arguments.
    let variations = [
        "LIBOMPTARGET_STACK_SIZE=4096 LIBOMPTARGET_AMDGPU_TEAMS_PER_CU=2",
        "LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT=8 LIBOMPTARGET_DEVICE_RTL_DEBUG=3",
    ];
    launches_agree("gfx90a", "gfx90a:sramecc+:xnack-", &variations)
}

#[test]
fn packets_arguments_and_memory_on_gfx942() -> Result<()> {
    launches_agree("gfx942", "gfx942:sramecc+:xnack-", &[])
}

#[test]
fn packets_arguments_and_memory_on_gfx1100() -> Result<()> {
    launches_agree("gfx1100", "gfx1100", &[])
}
