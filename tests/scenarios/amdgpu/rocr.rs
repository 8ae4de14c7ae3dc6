//! Checks against the real thing: ROCr's headers, and Debian's build of its library.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use hsa_sys::{CONSTANTS, FUNCTIONS, STRUCTS};
use offload_tests::stand_in::{GpuProgram, Log};
use offload_tests::{Build, Run};
use offload_toolchain::gpu::Gpu;
use offload_toolchain::process::Tool;
use offload_toolchain::setup::{self, Conda};
use offload_toolchain::{Target, emulator, workspace};

use crate::on_stand_in;

/// Debian's headers are older than some attributes that the plugin asks for.
const HEADERS: Conda = Conda {
    name: "rocr-runtime",
    packages: &["--no-deps", "rocr-runtime=6.3.3"],
    links: &[],
    needed_by: "the tests against ROCr's headers",
};

const PREAMBLE: &str = "
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <type_traits>

template <size_t...> struct Sizes;
template <class T> constexpr size_t size = sizeof(T);
template <> constexpr size_t size<void> = 0;
template <class Result, class... Parameters>
Sizes<size<Result>, size<Parameters>...> *sizes(Result (*)(Parameters...));
";

fn with_headers(scenario: impl FnOnce(String) -> Result<()>) -> Result<()> {
    HEADERS.get()?.map_or(Ok(()), |folder| scenario(format!("-I{}/include", folder.display())))
}

/// A program that calls the HSA runtime itself, which its run has to preload.
fn client(source: &str, include: &str) -> Build {
    let source = format!("tests/scenarios/amdgpu/{source}");
    Build::new(Gpu::COMPILER, source).flags([include])
}

#[test]
fn every_constant_size_offset_and_signature_matches_the_headers() -> Result<()> {
    let mut text = String::from(PREAMBLE);
    let mut claim = |claim: String| writeln!(text, "static_assert({claim});");
    for (name, value) in CONSTANTS {
        claim(format!("{name} == {value}u"))?;
    }
    for layout in STRUCTS {
        let name = layout.name;
        claim(format!("sizeof({name}) == {}", layout.size))?;
        for (field, offset, size) in layout.fields {
            let field = field.trim_start_matches("r#");
            claim(format!("offsetof({name}, {field}) == {offset}"))?;
            claim(format!("sizeof({name}::{field}) == {size}"))?;
        }
    }
    for function in FUNCTIONS {
        let sizes = [function.result].into_iter().chain(function.parameters.iter().copied());
        let sizes = sizes.map(|size| size.to_string()).collect::<Vec<_>>().join(", ");
        claim(format!("std::is_same_v<decltype(sizes({})), Sizes<{sizes}> *>", function.name))?;
    }
    // The plugin finds a reset's details where it finds a fault's.
    claim(
        "offsetof(hsa_amd_event_t, hw_exception) == offsetof(hsa_amd_event_t, memory_fault)".into(),
    )?;

    with_headers(|include| {
        let folder = workspace::scratch()?;
        let file = folder.path().join("claims.cpp");
        fs::write(&file, text)?;
        Gpu::COMPILER.command()?.args(["-fsyntax-only", &include]).arg(file).read().map(drop)
    })
}

/// Its folder. It is unpacked, so that it is on no other test's search path.
fn debians_library() -> Result<PathBuf> {
    let lib = if Target::current().is_emulated() {
        emulator::libraries(
            "libhsa-runtime64-1 libhsakmt1 libelf1 libdrm2 libdrm-amdgpu1 libnuma1",
        )?
    } else {
        setup::apt(&["libhsakmt1", "libelf1"])?;
        setup::unpack("libhsa-runtime64-1")?.join("usr/lib")
    };
    Ok(lib.join(format!("{}-linux-gnu", Target::current().architecture())))
}

#[test]
fn without_rocm_or_without_a_gpu_there_are_no_devices_and_no_messages() -> Result<()> {
    on_stand_in(|stand_in| {
        let debian = debians_library()?;
        let runtime = stand_in.runtime()?;
        let program = stand_in.build("tests/scenarios/amdgpu/no_device.c", &[])?.executable;
        let machine_has_rocm =
            Run::new("/sbin/ldconfig").arg("-p").finish()?.stdout.contains(hsa_sys::LIBRARY);
        let machine_has_gpu = fs::exists("/dev/kfd")?;
        let cases = [
            (runtime.folder(), "ROCm was not found", machine_has_rocm),
            (&debian, "no usable AMD GPU (status 0x1008 from hsa_init)", machine_has_gpu),
        ];
        for (folder, reason, words_differ) in cases {
            let run = || runtime.run(&program).library_path(folder).env("ROCR_VISIBLE_DEVICES", "");
            run().env_remove("OMP_TARGET_OFFLOAD").finish()?.succeeds_quietly()?;
            let mandatory = run().finish()?;
            mandatory.aborts()?.stderr_has(if words_differ {
                "offload-rs: error"
            } else {
                reason
            })?;
        }
        Ok(())
    })
}

#[test]
fn the_stand_in_notices_mistakes() -> Result<()> {
    on_stand_in(|stand_in| {
        with_headers(|include| {
            let program = client("stand_in.c", &include).without_openmp().compile()?;
            let library = stand_in.folder().join(hsa_sys::LIBRARY);
            let run = |case| Run::new(&program).env("LD_PRELOAD", &library).arg(case).finish();
            run("lazy")?.succeeds_quietly()?;
            let mistakes = [
                ("pageable", "is pageable host memory"),
                ("no-access", "GPU 0 has no access"),
                ("reused-signal", "a signal was reused"),
                ("early-doorbell", "announced a packet of type 1"),
                ("late-body", "a packet changed after it was published"),
            ];
            for (case, complaint) in mistakes {
                run(case)?.aborts()?.stderr_has(complaint)?;
            }
            Ok(())
        })
    })
}

#[test]
fn an_interop_object_waits_for_the_programs_own_packets() -> Result<()> {
    on_stand_in(|stand_in| {
        with_headers(|include| {
            let build = client("interop.c", &include).flags(["-fopenmp-version=51"]);
            let program = GpuProgram::new(&build, &stand_in.vendor.usual_gpu())?;
            let runtime = stand_in.runtime()?;
            let run = stand_in.run(&runtime, &program);
            let (outcome, log) =
                Log::of(run.env("LD_PRELOAD", stand_in.folder().join(hsa_sys::LIBRARY)))?;
            outcome.succeeds_quietly()?;
            assert_eq!(log.count_calls("hsa_queue_destroy"), 1);
            Ok(())
        })
    })
}
