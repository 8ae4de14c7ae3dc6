//! Bitcode images, compiled by the real tools and loaded by the stand-in.

use anyhow::Result;
use offload_tests::stand_in::{GpuProgram, Log, StandIn};
use offload_tests::{Build, Llvm, Run, Runtime};
use offload_toolchain::Target;
use offload_toolchain::gpu::{Gpu, NVIDIA};
use offload_toolchain::twin::{self, JIT_FLAG};

use crate::on_stand_in;

const SIMPLE: &str = "tests/programs/basic/target.c";
const TOUR: &str = "tests/scenarios/gpu/tour.cpp";

fn with_bitcode(build: &Build, gpu: &Gpu) -> Result<GpuProgram> {
    let twin = Some(twin::build(build, gpu)?);
    Ok(GpuProgram { twin, ..GpuProgram::without_effect(&build.clone().flags([JIT_FLAG]), gpu)? })
}

fn run(stand_in: &StandIn, runtime: &Runtime, program: &GpuProgram) -> Result<Run> {
    Ok(stand_in.run(runtime, program).env("CUDA_HOME", stand_in.vendor.tools()?))
}

#[test]
fn bitcode_launches_as_a_native_image_does() -> Result<()> {
    on_stand_in(|stand_in| {
        let (runtime, build) = (stand_in.runtime()?, Build::new(Gpu::COMPILER, TOUR));
        let gpu = stand_in.vendor.usual_gpu();
        let kernels = |run| -> Result<_> {
            let (outcome, log) = Log::of(run)?;
            let launches = log.lines("launch").into_iter();
            // The optimiser may change a kernel's mode, and with it the geometry.
            let names: Vec<_> = launches.filter_map(|line| line.split(' ').next()).collect();
            Ok((outcome.succeeds()?.stdout.clone(), names.join(" ")))
        };
        let expected = kernels(run(stand_in, &runtime, &GpuProgram::new(&build, &gpu)?)?)?;
        let run = || run(stand_in, &runtime, &with_bitcode(&build, &gpu)?);
        assert_eq!(kernels(run()?)?, expected);
        assert_eq!(kernels(run()?.env("LIBOMPTARGET_JIT_OPT_LEVEL", "0"))?, expected);
        let later = Llvm::V22.prefix().join("bin/clang");
        assert_eq!(kernels(run()?.env("OFFLOAD_JIT_CLANG", later))?, expected);
        Ok(())
    })
}

#[test]
fn bitcode_is_compiled_for_the_gpu_that_is_present() -> Result<()> {
    on_stand_in(|stand_in| {
        let (built_for, gpus, module, misfit) = match stand_in.vendor.backend == NVIDIA.backend {
            true => ("sm_80", "75,90", "device=1 sm_90", "75"),
            false => ("gfx90a", "gfx1100,gfx90a:sramecc+:xnack+", "device=1", "gfx1100"),
        };
        let program = with_bitcode(&Build::new(Gpu::COMPILER, SIMPLE), &built_for.parse()?)?;
        let runtime = stand_in.runtime()?;
        let (outcome, log) =
            Log::of(run(stand_in, &runtime, &program)?.env("STAND_IN_GPUS", gpus))?;
        outcome.succeeds_quietly()?;
        let modules = log.lines("module");
        assert!(matches!(modules[..], [only] if only.starts_with(module)), "{modules:?}");
        let refused = run(stand_in, &runtime, &program)?.env("STAND_IN_GPUS", misfit).finish()?;
        refused.aborts()?.stderr_has(&format!("LLVM 19 bitcode for {built_for}"))?;
        refused.stderr_has("build with --offload-arch=").map(drop)
    })
}

#[test]
fn bitcode_for_the_cpu_starts_no_gpu_driver() -> Result<()> {
    on_stand_in(|stand_in| {
        let executable = Build::new(Gpu::COMPILER, SIMPLE).flags([JIT_FLAG]).compile()?;
        let program = GpuProgram { executable, twin: None };
        let (outcome, log) = Log::of(stand_in.run(&stand_in.runtime()?, &program))?;
        let architecture = Target::current().architecture();
        outcome
            .aborts()?
            .stderr_has(&format!("declined the LLVM 19 bitcode for {architecture}"))?;
        assert_eq!(log.lines("call"), [""; 0]);
        Ok(())
    })
}
