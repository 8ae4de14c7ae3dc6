//! Scenarios that hold for every GPU back end. Each one's `main.rs` includes them.

pub mod asynchronous;
mod bitcode;
mod releases;
mod spoiled;
mod times;

use anyhow::Result;
use offload_tests::stand_in::{GpuProgram, Log, StandIn};
use offload_tests::{Build, Compiler, Llvm, Runtime};

use crate::on_stand_in;

const WORK: &str = "tests/bench/gpu/work.c";

/// Runs a row of the benchmark.
pub fn log_of(stand_in: &StandIn, runtime: &Runtime, row: &str, iterations: &str) -> Result<Log> {
    let run = stand_in.run(runtime, &stand_in.build(WORK, &[])?);
    let (outcome, log) = Log::of(run.args([row, iterations]))?;
    outcome.succeeds().map(|_| log)
}

/// Returns the launches, after comparing them, their packets, the constructors, the limits and the output.
pub fn compare(
    stand_in: &StandIn,
    program: &GpuProgram,
    llvm: Llvm,
    settings: &str,
) -> Result<Vec<String>> {
    let run = |runtime| {
        let settings = settings.split_whitespace().filter_map(|setting| setting.split_once('='));
        Log::of(stand_in.run(&runtime, program).envs(settings))
    };
    let (expected, their_log) = run(Runtime::llvm(llvm)?)?;
    let (outcome, log) = run(stand_in.runtime()?)?;
    assert_eq!(outcome.succeeds()?.stdout, expected.succeeds()?.stdout);
    for kind in ["launch", "packet", "init-array", "fini-array", "limit"] {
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
fn a_profile_sees_the_bytes_and_adds_no_waits() -> Result<()> {
    on_stand_in(|stand_in| {
        let (runtime, folder) = (stand_in.runtime()?, offload_toolchain::workspace::scratch()?);
        let trace = folder.path().join("trace.json");
        let program = stand_in.build(WORK, &[])?;
        let run = stand_in.run(&runtime, &program).env("LIBOMPTARGET_PROFILE", &trace);
        let (outcome, log) = Log::of(run.args(["twenty-arrays/64", "5"]))?;
        outcome.succeeds()?;
        let plain = log_of(stand_in, &runtime, "twenty-arrays/64", "5")?;
        let copies = |log: &Log| {
            log.lines("call")
                .iter()
                .filter(|call| call.contains("cpy") || call.contains("memory_async_copy"))
                .count()
        };
        assert_eq!(copies(&log), copies(&plain));

        let trace: serde_json::Value = serde_json::from_slice(&std::fs::read(trace)?)?;
        let sites = trace["offloadProfiles"][0]["sites"].as_array().into_iter().flatten();
        let totals = ["kernels", "bytes_to_device", "bytes_to_host"];
        let mut totals = sites.map(|site| totals.map(|total| site[total].as_u64()));
        assert!(totals.any(|site| site == [5, 5 * 20 * 512, 5 * 20 * 512].map(Some)), "{trace}");
        Ok(())
    })
}

#[test]
fn bare_kernels_get_what_llvm_gives_them() -> Result<()> {
    on_stand_in(|stand_in| {
        let cases = [
            (Compiler::Clang19, "-g0", "blocks=[5, 1, 1] threads=[2, 1, 1]"),
            (Compiler::Clang22, "--no-offloadlib", "blocks=[5, 6, 7] threads=[2, 3, 4]"),
        ];
        for (compiler, flag, geometry) in cases {
            let build = Build::new(compiler, "tests/scenarios/gpu/bare.c");
            let build = build.flags(["-fopenmp-extensions", flag]);
            let program = GpuProgram::without_effect(&build, &stand_in.vendor.usual_gpu())?;
            let launches = compare(stand_in, &program, compiler.llvm(), "")?;
            assert!(matches!(&launches[..], [only] if only.contains(geometry)), "{launches:?}");
        }
        Ok(())
    })
}

#[test]
fn whichever_call_fails_the_result_is_right_or_the_error_is_clear() -> Result<()> {
    on_stand_in(|stand_in| {
        let (runtime, program) =
            (stand_in.runtime()?, stand_in.build("tests/scenarios/gpu/tour.cpp", &[])?);
        for position in 1.. {
            let run =
                stand_in.run(&runtime, &program).env("STAND_IN_FAIL", format!("*:{position}"));
            let (outcome, log) = Log::of(run)?;
            let call = log.lines("injected").concat();
            if call.is_empty() {
                outcome.succeeds_quietly()?.check(position > 30, "many calls")?;
                break;
            }
            outcome.stderr_lacks("panicked")?.stderr_lacks("tour.cpp:")?;
            if !outcome.status.success() {
                outcome.exits_with(3).or_else(|_| outcome.aborts())?;
                outcome.stderr_has("offload-rs: ")?.stderr_has(&format!("from {call})"))?;
            }
        }
        Ok(())
    })
}

#[test]
fn exit_handlers_older_than_the_driver_can_still_offload() -> Result<()> {
    on_stand_in(|stand_in| {
        let (runtime, program) =
            (stand_in.runtime()?, stand_in.build("tests/scenarios/gpu/exit.cpp", &[])?);
        let outcome = stand_in.run(&runtime, &program).finish()?;
        outcome.exits_with(7)?.stdout_has("the destructor saw 3")?;
        outcome.check(outcome.stderr.is_empty(), "no message").map(drop)
    })
}

#[test]
fn the_driver_is_left_alone_until_a_program_offloads_to_it() -> Result<()> {
    on_stand_in(|stand_in| {
        let program = stand_in.build(WORK, &[])?;
        let (outcome, log) = Log::of(stand_in.run(&stand_in.runtime()?, &program).arg("list"))?;
        outcome.succeeds()?;
        assert_eq!(log.lines("call"), [""; 0]);
        Ok(())
    })
}

#[test]
fn the_plugin_passes_plugin_test() -> Result<()> {
    on_stand_in(|stand_in| {
        let program = stand_in.build("tests/scenarios/host/plugin_sample.c", &[])?;
        let runtime = stand_in.runtime()?;
        let run = runtime.offload("plugin-test")?.library_path(stand_in.folder());
        let run = run.arg(runtime.plugin_path(stand_in.vendor.backend)).arg(&program.executable);
        let (outcome, _) = Log::of(run.envs(program.twin.map(|twin| ("STAND_IN_TWINS", twin))))?;
        // Only CPU devices have to survive fork.
        outcome.succeeds()?.stdout_has("21 rules kept, 0 broken, 1 not checked").map(drop)
    })
}
