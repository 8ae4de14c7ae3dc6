//! Which image runs where, and machines on which none can.

use std::fs;

use anyhow::{Context, Result};
use offload_tests::stand_in::{GpuProgram, Log};
use offload_tests::{Build, Runtime, settings};
use offload_toolchain::Target;
use offload_toolchain::gpu::{Gpu, NVIDIA};
use offload_toolchain::workspace;

use crate::on_stand_in;

const EVERY_DEVICE: &str = "tests/programs/gpu/every_device.c";
const SIMPLE: &str = "tests/programs/basic/target.c";

#[test]
fn each_gpu_gets_the_closest_image_of_a_fat_binary() -> Result<()> {
    on_stand_in(|stand_in| {
        let more = ["--offload-arch=sm_80", "--offload-arch=sm_86"].map(Into::into);
        let build = Build::new(Gpu::COMPILER, EVERY_DEVICE);
        let flags = NVIDIA.usual_gpu().flags()?.into_iter().chain(more);
        let executable = build.clone().offload(flags).compile()?;
        let program = GpuProgram { executable, ..GpuProgram::new(&build, &NVIDIA.usual_gpu())? };
        let runtime = stand_in.runtime()?;
        // No image suits the first, so it is not offered.
        let (outcome, log) =
            Log::of(stand_in.run(&runtime, &program).env("STAND_IN_GPUS", "75,89,90,80"))?;
        outcome.succeeds_quietly()?;
        assert_eq!(log.lines("module"), ["device=1 sm_86", "device=2 sm_90", "device=3 sm_80"]);
        Ok(())
    })
}

#[test]
fn gpus_come_before_cpu_devices_and_share_data_with_them() -> Result<()> {
    if !settings::backends()?.contains(&"host") {
        return Ok(());
    }
    on_stand_in(|stand_in| {
        let gpu = NVIDIA.usual_gpu();
        let targets = [
            &format!("-fopenmp-targets={},nvptx64-nvidia-cuda", Target::current().triple()),
            "-Xopenmp-target=nvptx64-nvidia-cuda",
            "-march=sm_90",
        ];
        let build =
            Build::new(Gpu::COMPILER, EVERY_DEVICE).offload(targets).flags(gpu.tool_flags()?);
        let program = GpuProgram { executable: build.compile()?, twin: None };
        let runtime = Runtime::with_plugins(&["host", "cuda"])?;
        let (outcome, log) = Log::of(stand_in.run(&runtime, &program))?;
        outcome.succeeds_quietly()?;
        // The device environment starts with the debug bits, the count of devices and the number.
        let launches = log.lines("launch");
        assert!(launches[0].contains("environment=000000000600000000000000"), "{launches:?}");
        assert!(launches[3].contains("environment=000000000600000001000000"), "{launches:?}");
        Ok(())
    })
}

#[test]
fn a_cubin_in_the_layout_of_cuda_13_runs() -> Result<()> {
    on_stand_in(|stand_in| {
        let program = stand_in.build(SIMPLE, &[])?;
        let mut bytes = fs::read(&program.executable)?;
        let start = bytes.windows(9).position(|window| window == b"\x7fELF\x02\x01\x01\x33\x07");
        let cubin = &mut bytes[start.context("no cubin")?..];
        cubin[7..9].copy_from_slice(&[0x41, 8]);
        cubin[48..52].copy_from_slice(&0x600_5a04_u32.to_le_bytes());

        let folder = workspace::scratch()?;
        let (patched, executable) = (folder.path().join("patched"), folder.path().join("program"));
        fs::write(&patched, bytes)?;
        // A file that this process had open for writing may be busy in a child of another thread.
        offload_tests::Run::new("install").arg(patched).arg(&executable).finish()?.succeeds()?;
        let program = GpuProgram { executable, ..program };
        stand_in.run(&stand_in.runtime()?, &program).finish()?.succeeds_quietly().map(drop)
    })
}

#[test]
fn with_no_usable_gpu_only_mandatory_offload_says_why() -> Result<()> {
    on_stand_in(|stand_in| {
        let (runtime, program) =
            (stand_in.runtime()?, stand_in.build("tests/scenarios/gpu/misbehave.c", &[])?);
        let old_driver =
            Build::new(Gpu::COMPILER, "tests/scenarios/cuda/old_driver.c").without_openmp();
        let old_driver = old_driver.shared("libcuda.so.1").compile()?;
        let old_driver = old_driver.parent().context("it has a folder")?;

        let with = |name, value| stand_in.run(&runtime, &program).env(name, value);
        with("STAND_IN_GPUS", "80")
            .finish()?
            .aborts()?
            .stderr_has("compile with --offload-arch=sm_80")?;
        with("STAND_IN_GPUS", "").finish()?.aborts()?.stderr_has("no CUDA-capable device")?;
        with("STAND_IN_FAIL", "cuInit=12345")
            .finish()?
            .aborts()?
            .stderr_has("CUDA error 12345 from cuInit")?;
        with("STAND_IN_FAIL", "cuInit=34").finish()?.aborts()?.stderr_has("stub, not a driver")?;
        let old = runtime.run(&program.executable).library_path(old_driver).finish()?;
        old.aborts()?
            .stderr_has("install an NVIDIA driver of version 470")?
            .stderr_lacks("panic")?;

        let optional =
            with("STAND_IN_GPUS", "").env_remove("OMP_TARGET_OFFLOAD").arg("done").finish()?;
        optional.succeeds()?.check(optional.stderr.is_empty(), "no message").map(drop)
    })
}

#[test]
fn unified_shared_memory_needs_a_gpu_that_has_it() -> Result<()> {
    on_stand_in(|stand_in| {
        let program = stand_in.build("tests/scenarios/gpu/unified.c", &[])?;
        let runtime = stand_in.runtime()?;
        stand_in.run(&runtime, &program).finish()?.succeeds_quietly()?;
        let without = stand_in.run(&runtime, &program).env("STAND_IN_PAGEABLE", "0").finish()?;
        without.aborts()?.stderr_has("requires unified_shared_memory").map(drop)
    })
}
