//! Pools, peers, zero-copy and the device's heap.

use anyhow::Result;
use offload_tests::stand_in::Log;

use crate::{build_for, on_stand_in};

const SIMPLE: &str = "tests/programs/basic/target.c";

#[test]
fn gpus_copy_to_each_other_directly_where_they_can() -> Result<()> {
    on_stand_in(|stand_in| {
        let program = stand_in.build("tests/programs/gpu/every_device.c", &[])?;
        for (peers, direct_copies) in [("true", 1), ("false", 0)] {
            let runtime = stand_in.runtime()?;
            let run = stand_in.run(&runtime, &program).env("STAND_IN_PEERS", peers);
            let (outcome, log) = Log::of(run)?;
            outcome.succeeds_quietly()?;
            let direct = log.lines("copy").into_iter().filter(|c| c.starts_with("Gpu(0) Gpu(1)"));
            assert_eq!(direct.count(), direct_copies);
        }
        Ok(())
    })
}

#[test]
fn unified_shared_memory_needs_xnack() -> Result<()> {
    on_stand_in(|stand_in| {
        let program = stand_in.build("tests/scenarios/gpu/unified.c", &[])?;
        let runtime = stand_in.runtime()?;
        let on = |gpus| stand_in.run(&runtime, &program).env("STAND_IN_GPUS", gpus).finish();
        on("gfx90a:sramecc+:xnack+")?.succeeds_quietly()?;
        let without = on("gfx90a:sramecc+:xnack-")?;
        without
            .aborts()?
            .stderr_has("requires unified_shared_memory")?
            .stderr_has("HSA_XNACK=1")
            .map(drop)
    })
}

#[test]
fn an_apu_with_xnack_maps_without_copying() -> Result<()> {
    on_stand_in(|stand_in| {
        let program = build_for("gfx942", "tests/scenarios/amdgpu/zero_copy.c", &[])?;
        let runtime = stand_in.runtime()?;
        let cases = [
            ("true", "xnack+", "0", "in place"),
            ("true", "xnack-", "1", "on a copy"),
            ("false", "xnack+", "0", "on a copy"),
            ("false", "xnack+", "1", "in place"),
        ];
        for (apu, xnack, forced, expected) in cases {
            let gpu = format!("gfx942:sramecc+:{xnack}");
            let settings =
                [("STAND_IN_APU", apu), ("STAND_IN_GPUS", &gpu), ("OMPX_APU_MAPS", forced)];
            let (outcome, _) = Log::of(stand_in.run(&runtime, &program).envs(settings))?;
            outcome.succeeds()?.stdout_has(expected)?;
        }
        Ok(())
    })
}

#[test]
fn the_heap_ends_where_device_code_looks_for_its_end() -> Result<()> {
    on_stand_in(|stand_in| {
        let (runtime, program) = (stand_in.runtime()?, stand_in.build(SIMPLE, &[])?);
        let cases = [
            ("STAND_IN_MEMORY", 8 << 30, 512 << 20),
            ("STAND_IN_MEMORY", 256 << 20, 32 << 20),
            ("LIBOMPTARGET_HEAP_SIZE", 1_000_000_usize, 1_000_000),
        ];
        for (name, value, room) in cases {
            let (outcome, log) =
                Log::of(stand_in.run(&runtime, &program).env(name, value.to_string()))?;
            outcome.succeeds_quietly()?;
            assert_eq!(log.lines("heap")[0], format!("room={room} allocated=true"));
        }
        Ok(())
    })
}

#[test]
fn a_full_gpu_gets_the_pool_back() -> Result<()> {
    on_stand_in(|stand_in| {
        let program = stand_in.build("tests/scenarios/gpu/pressure.c", &[])?;
        let settings = [("STAND_IN_MEMORY", "268435456"), ("LIBOMPTARGET_HEAP_SIZE", "4096")];
        let (outcome, log) = Log::of(stand_in.run(&stand_in.runtime()?, &program).envs(settings))?;
        outcome.succeeds_quietly()?;
        assert_eq!(
            log.count_calls("hsa_amd_memory_pool_allocate"),
            log.lines("allocate").len() + 1
        );
        Ok(())
    })
}
