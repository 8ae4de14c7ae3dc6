//! For one executable, the device gets from this runtime what it gets from LLVM's.

use anyhow::Result;
use offload_tests::Llvm;

use crate::gpu::compare;
use crate::on_stand_in;

#[test]
fn geometry_arguments_environments_and_constructors() -> Result<()> {
    on_stand_in(|stand_in| {
        let flags = ["-fopenmp-version=52", "-fopenmp-extensions"];
        let program = stand_in.build("tests/scenarios/gpu/launches.cpp", &flags)?;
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
