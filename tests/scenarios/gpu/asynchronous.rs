//! `nowait` work that stays in flight, and constructs that run ahead of the device.

use anyhow::{Context, Result};
use offload_tests::stand_in::{GpuProgram, Log, StandIn};
use offload_tests::{Run, program};
use offload_toolchain::gpu::Gpu;
use offload_toolchain::{Build, Target};

use crate::on_stand_in;

const FLAGS: &[&str] = &["-fopenmp-version=51", "-gline-tables-only"];

fn is_cuda(stand_in: &StandIn) -> bool {
    stand_in.vendor.backend == "cuda"
}

fn passes(run: Run) -> Result<Log> {
    let (outcome, log) = Log::of(run)?;
    outcome.succeeds_quietly().map(|_| log)
}

pub fn in_flight_program(stand_in: &StandIn) -> Result<GpuProgram> {
    stand_in.build("tests/scenarios/gpu/in_flight.c", FLAGS)
}

fn in_flight(stand_in: &StandIn, case: &str, count: u32) -> Result<Log> {
    let (runtime, program) = (stand_in.runtime()?, in_flight_program(stand_in)?);
    let run = stand_in.run(&runtime, &program).args([case, &count.to_string()]);
    passes(run.env("STAND_IN_HOLD", "held"))
}

fn ahead(stand_in: &StandIn, case: &str, finish: impl FnOnce(Run) -> Result<Log>) -> Result<Log> {
    let program = stand_in.build("tests/scenarios/gpu/run_ahead.c", FLAGS)?;
    let runtime = stand_in.runtime()?;
    finish(stand_in.run(&runtime, &program).args(case.split(' ')).env("OFFLOAD_RUN_AHEAD", "1"))
}

#[test]
fn independent_nowait_regions_are_all_in_flight_at_once() -> Result<()> {
    on_stand_in(|stand_in| {
        // The AMD stand-in's search for work grows with the square of what is queued.
        for count in [64, if is_cuda(stand_in) { 2000 } else { 200 }] {
            let log = in_flight(stand_in, "regions", count)?;
            assert_eq!(log.lines("launch").len(), count as usize + 1);
        }
        Ok(())
    })
}

#[test]
fn waiting_for_nowait_regions_leaves_the_processors_free() -> Result<()> {
    on_stand_in(|stand_in| {
        // Fewer regions than helper threads, and more. An emulator takes far longer over each poll.
        let many = if Target::current().is_emulated() { 10 } else { 64 };
        [4, many].into_iter().try_for_each(|count| in_flight(stand_in, "waiting", count).map(drop))
    })
}

#[test]
fn nowait_copies_are_all_in_flight_at_once() -> Result<()> {
    on_stand_in(|stand_in| {
        let kinds = ["enter", "update", "routine", "exit"];
        kinds.into_iter().try_for_each(|kind| in_flight(stand_in, kind, 64).map(drop))
    })
}

#[test]
fn large_nowait_results_are_all_in_flight_at_once() -> Result<()> {
    on_stand_in(|stand_in| {
        let kinds =
            ["region", "always", "update", "exit", "routine"].map(|it| format!("large_{it}"));
        kinds
            .into_iter()
            .try_for_each(|kind| in_flight(stand_in, &kind, 12).map(drop).context(kind))
    })
}

#[test]
fn work_in_flight_keeps_what_it_needs() -> Result<()> {
    on_stand_in(|stand_in| {
        let cases = [
            "large_upload",
            "unmapped_meanwhile",
            "mapped_meanwhile",
            "changed_meanwhile",
            "interop",
        ];
        cases.into_iter().try_for_each(|case| in_flight(stand_in, case, 1).map(drop).context(case))
    })
}

#[test]
fn regions_in_flight_do_not_use_up_the_memory() -> Result<()> {
    on_stand_in(|stand_in| {
        let (runtime, program) = (stand_in.runtime()?, in_flight_program(stand_in)?);
        let run = stand_in.run(&runtime, &program).args(["memory", "100"]);
        passes(run.envs([("STAND_IN_HOLD", "held"), ("STAND_IN_MEMORY", "268435456")])).map(drop)
    })
}

#[test]
fn a_fault_in_flight_names_its_region() -> Result<()> {
    on_stand_in(|stand_in| {
        let (runtime, program) = (stand_in.runtime()?, in_flight_program(stand_in)?);
        let run = stand_in.run(&runtime, &program).args(["regions", "20"]);
        let (outcome, _) =
            Log::of(run.envs([("STAND_IN_HOLD", "held"), ("STAND_IN_FAULT", "regions")]))?;
        outcome.aborts()?.stderr_has("in_flight.c:")?;
        outcome.stderr_has("the kernel in regions failed").map(drop)
    })
}

#[test]
fn a_time_loop_that_runs_ahead_waits_only_for_its_results() -> Result<()> {
    on_stand_in(|stand_in| {
        let log = ahead(stand_in, "time_loop", passes)?;
        assert_eq!(log.lines("launch").len(), 1010);
        let waits = ["cuStreamSynchronize", "cuEventSynchronize", "hsa_signal_wait_scacquire"];
        let waits: usize = waits.iter().map(|wait| log.count_calls(wait)).sum();
        assert!((10..=15).contains(&waits), "{waits} waits");
        Ok(())
    })
}

#[test]
fn run_ahead_waits_exactly_when_the_program_could_tell() -> Result<()> {
    on_stand_in(|stand_in| {
        let cases = [
            "chain",
            "chain_with_uploads",
            "depth",
            "sources",
            "copies_back",
            "threads",
            "forks",
            "leaks masked",
        ];
        cases.into_iter().try_for_each(|case| ahead(stand_in, case, passes).map(drop).context(case))
    })
}

/// The run passes, and gives exactly these reasons for not running ahead.
fn explains(run: Run, reasons: &[&str]) -> Result<Log> {
    let (outcome, log) = Log::of(run.env("LIBOMPTARGET_INFO", "4096"))?;
    reasons.iter().try_for_each(|text| outcome.stderr_has(text).map(drop))?;
    let count = outcome.stderr.matches("omptarget info: run-ahead ").count();
    outcome.exits_with(0)?.check(count == reasons.len(), "no other reason").map(|_| log)
}

#[test]
fn run_ahead_pauses_while_the_program_has_an_address_and_says_so() -> Result<()> {
    on_stand_in(|stand_in| {
        for (case, ways, text) in [
            ("holds", "allocated on_other_device pinned shared", "pauses until the program frees"),
            ("holds", "locked", "pauses while the program has host memory locked"),
            ("holds", "mapped_pointer device_pointer device_address", "until the program unmaps"),
            ("holds", "interop", "pauses while the program has an interop object"),
            ("attached", "earlier", "has ended: the program has the device address of"),
            ("leaks", "openly", "has ended: the program has a device address that came"),
        ] {
            for case in ways.split(' ').map(|way| format!("{case} {way}")) {
                ahead(stand_in, &case, |run| explains(run, &[text])).context(case)?;
            }
        }
        ahead(stand_in, "attached later", |run| explains(run, &["pauses until", "has ended"]))?;
        ahead(stand_in, "holds allocated", passes).map(drop)
    })
}

#[test]
fn a_kernel_that_may_wait_for_other_work_does_not_run_ahead() -> Result<()> {
    on_stand_in(|stand_in| {
        ahead(stand_in, "team", |run| explains(run, &["in a parallel or teams region"]))?;
        ahead(stand_in, "unfinished_task", |run| explains(run, &["are unfinished"])).map(drop)
    })
}

#[test]
fn run_ahead_ends_beside_other_code_that_uses_the_driver() -> Result<()> {
    on_stand_in(|stand_in| {
        let build = Build::new(Gpu::COMPILER, "tests/scenarios/gpu/foreign_memory.c");
        let build =
            build.without_openmp().flags([format!("-DIS_CUDA={}", is_cuda(stand_in) as u8)]);
        let library = build.shared("libvendor.so").compile()?;
        let beside = |way: &str, trusted: &str, text: Option<&str>| {
            ahead(stand_in, &format!("foreign {way}"), |run| {
                let run = run.env("LIBRARY", &library).env("OFFLOAD_RUN_AHEAD_TRUSTS", trusted);
                explains(run, text.as_slice())
            })
            .map(drop)
            .context(way.to_owned())
        };
        let trusted = "libother.so, libvendor ";
        beside("hidden", "libother.so,", Some("has ended: libvendor.so uses lib"))?;
        beside("unused", trusted, None)?;
        beside("asked", trusted, Some("omp_target_is_accessible"))?;
        let ways = ["argument", "private", "mapped", "routine"];
        ways.into_iter().try_for_each(|way| beside(way, trusted, Some("came from other code")))
    })
}

#[test]
fn a_program_is_not_trusted_for_its_name() -> Result<()> {
    on_stand_in(|stand_in| {
        let flags = [FLAGS, &["-DNAMES_A_DRIVER"]].concat();
        let built = stand_in.build("tests/scenarios/gpu/run_ahead.c", &flags)?;
        let program = GpuProgram { executable: stand_in.folder().join("mca_solver"), ..built };
        std::fs::hard_link(built.executable, &program.executable)?;
        let runtime = stand_in.runtime()?;
        let run = stand_in.run(&runtime, &program).env("OFFLOAD_RUN_AHEAD", "1");
        explains(run, &["has ended: mca_solver uses libcuda.so"]).map(drop)
    })
}

#[test]
fn a_late_fault_lists_the_kernels_that_may_have_caused_it() -> Result<()> {
    on_stand_in(|stand_in| {
        for case in ["fault", "fault at-exit"] {
            ahead(stand_in, case, |run| {
                let (outcome, log) = Log::of(run.env("STAND_IN_FAULT", "faulty"))?;
                outcome.aborts()?.stderr_has(", in step\n")?.stderr_has(", in faulty\n")?;
                outcome.stderr_has("run the program again without run-ahead").map(|_| log)
            })?;
        }
        Ok(())
    })
}

/// A stand-in does work only at a wait, so one that is missing gives a wrong result.
/// `cargo xtask test --run-ahead` does this for every program.
#[test]
fn the_mapping_programs_pass_with_run_ahead() -> Result<()> {
    let starts = ["basic/", "mapping/", "gpu/printf", "gpu/foreign_work"];
    on_stand_in(|stand_in| {
        let (runtime, mut programs) = (stand_in.runtime()?, program::all()?);
        programs.retain(|it| starts.iter().any(|start| it.name.starts_with(start)));
        programs.retain(|it| it.suits_gpus(stand_in.vendor));
        assert!(programs.len() > 10);
        for program in programs {
            let built =
                GpuProgram::new(&program.build(Gpu::COMPILER), &stand_in.vendor.usual_gpu())?;
            for case in &program.cases {
                let run = stand_in.run(&runtime, &built).env("OFFLOAD_RUN_AHEAD", "1");
                case.check(&case.configure(run).finish()?)?;
            }
        }
        Ok(())
    })
}
