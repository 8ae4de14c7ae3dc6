//! For one executable, the device gets from this runtime what it gets from LLVM's.

use anyhow::Result;
use offload_tests::stand_in::{GpuProgram, Log, StandIn};
use offload_tests::{Build, Compiler, Llvm, Runtime};
use offload_toolchain::gpu::NVIDIA;

use crate::on_stand_in;

/// Returns the launches, after comparing them, the constructors, the limits and the output.
fn compare(
    stand_in: &StandIn,
    program: &GpuProgram,
    llvm: Llvm,
    settings: &str,
) -> Result<Vec<String>> {
    let run = |runtime| {
        let settings = settings.split_whitespace().filter_map(|setting| setting.split_once('='));
        // The CPU twin would start the thousands of threads that the program asks a GPU for.
        let few_threads = [("KMP_DEVICE_THREAD_LIMIT", "2"), ("KMP_WARNINGS", "off")];
        Log::of(stand_in.run(&runtime, program).envs(settings).envs(few_threads))
    };
    let (expected, their_log) = run(Runtime::llvm(llvm)?)?;
    let (outcome, log) = run(stand_in.runtime()?)?;
    assert_eq!(outcome.succeeds()?.stdout, expected.succeeds()?.stdout);
    for kind in ["launch", "init-array", "fini-array", "limit"] {
        // LLVM starts and stops every device, even one that the program never uses.
        let on_first = |log: &'_ Log| -> Vec<String> {
            let lines = log.lines(kind).into_iter();
            let kept = lines.filter(|line| !line.contains("device=1") || line.starts_with("__omp"));
            kept.map(String::from).collect()
        };
        let (ours, theirs) = (on_first(&log), on_first(&their_log));
        // Told not to reuse blocks, LLVM gives a loop of unknown length two billion of them.
        let pairs = ours.iter().zip(&theirs).filter(|(_, theirs)| !theirs.contains("[2147483647,"));
        pairs.for_each(|(ours, theirs)| assert_eq!(ours, theirs, "{settings}"));
        assert_eq!(ours.len(), theirs.len(), "{kind} {settings}");
    }
    Ok(log.lines("launch").into_iter().map(String::from).collect())
}

#[test]
fn geometry_arguments_environments_and_constructors() -> Result<()> {
    on_stand_in(|stand_in| {
        let flags = ["-fopenmp-version=52", "-fopenmp-extensions"];
        let program = stand_in.build("tests/scenarios/cuda/launches.cpp", &flags)?;
        let launches = compare(stand_in, &program, Llvm::V19, "")?;
        // Now and then clang 19 leaves one of these two kernels out of the image.
        let file = String::from_utf8_lossy(&std::fs::read(&program.executable)?).into_owned();
        let routines = ["nvptx$device$init", "nvptx$device$fini"];
        let routines = routines.into_iter().filter(|kernel| file.contains(kernel));
        for wanted in routines.chain(["reduction:", "/sorted/", "[132, 1, 1]"]) {
            assert!(
                launches.iter().any(|launch| launch.contains(wanted)),
                "no launch has {wanted}"
            );
        }
        let settings = [
            "LIBOMPTARGET_STACK_SIZE=4096 LIBOMPTARGET_HEAP_SIZE=1000000",
            "LIBOMPTARGET_SHARED_MEMORY_SIZE=512 LIBOMPTARGET_DEVICE_RTL_DEBUG=3",
            "LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT=8",
            "LIBOMPTARGET_REUSE_BLOCKS_FOR_HIGH_TRIP_COUNT=0",
        ];
        settings.iter().try_for_each(|each| compare(stand_in, &program, Llvm::V19, each).map(drop))
    })
}

#[test]
fn bare_kernels() -> Result<()> {
    on_stand_in(|stand_in| {
        let cases = [
            (Compiler::Clang19, "-g0", "blocks=[5, 1, 1] threads=[2, 1, 1]"),
            (Compiler::Clang22, "--no-offloadlib", "blocks=[5, 6, 7] threads=[2, 3, 4]"),
        ];
        for (compiler, flag, geometry) in cases {
            let build = Build::new(compiler, "tests/scenarios/cuda/bare.c");
            let build = build.flags(["-fopenmp-extensions", flag]);
            let program = GpuProgram::without_effect(&build, &NVIDIA.usual_gpu())?;
            let launches = compare(stand_in, &program, compiler.llvm(), "")?;
            assert!(matches!(&launches[..], [only] if only.contains(geometry)), "{launches:?}");
        }
        Ok(())
    })
}
