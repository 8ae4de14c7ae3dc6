//! Recording and replaying on the CPU device.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use offload_tests::{Build, Compiler, Outcome, Run, Runtime};
use offload_toolchain::workspace;
use tempfile::TempDir;

/// A runtime, and a folder in which programs run and record to `saved`.
struct Desk {
    runtime: Runtime,
    folder: TempDir,
}

impl Desk {
    fn new() -> Result<Self> {
        Ok(Self { runtime: Runtime::with_plugins(&["host"])?, folder: workspace::scratch()? })
    }

    fn offload(&self, subcommand: &str, options: &str) -> Result<Run> {
        let run = self.runtime.offload(subcommand)?.current_dir(&self.folder);
        Ok(run.args(options.split_whitespace()))
    }

    fn record(&self, options: &str, program: &Path) -> Result<Run> {
        Ok(self.offload("record", options)?.args(["-o", "saved", "--"]).arg(program))
    }

    fn record_case(&self, options: &str, case: &str) -> Result<Outcome> {
        self.record(options, &program(Compiler::Clang22, "cases.c")?)?.arg(case).finish()
    }

    fn replay(&self, options: &str) -> Result<Outcome> {
        self.offload("replay", options)?.finish()
    }

    fn check_matches(&self, folder: &str, summary: &str) -> Result<()> {
        let outcome = self.replay(folder)?;
        outcome.succeeds()?.stdout_has(summary)?.check(outcome.stderr.is_empty(), "quiet").map(drop)
    }

    fn files(&self, folder: &str) -> Result<Vec<String>> {
        let entries = self.folder.path().join(folder).read_dir()?;
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into()));
        let mut names: Vec<String> = names.collect::<Result<_>>()?;
        names.sort();
        Ok(names)
    }
}

fn build(compiler: Compiler, name: &str) -> Build {
    Build::new(compiler, format!("tests/scenarios/record/{name}")).flags(["-g"])
}

fn program(compiler: Compiler, name: &str) -> Result<PathBuf> {
    build(compiler, name).compile()
}

#[test]
fn pointers_survive_and_the_program_is_not_needed() -> Result<()> {
    for compiler in Compiler::CLANGS {
        if !compiler.install()? {
            continue;
        }
        let desk = Desk::new()?;
        let copy = desk.folder.path().join("program");
        Run::new("cp").arg(program(compiler, "pointers.c")?).arg(&copy).finish()?.succeeds()?;
        desk.record("", &copy)?.finish()?.succeeds()?.stderr_has("2 recordings in saved")?;
        fs::remove_file(copy)?;
        assert_eq!(desk.files("saved")?, ["link_nodes_l24.rec", "walk_l34.rec"]);
        desk.check_matches("saved", "2 of 2 recordings matched")?;
        let repeated = desk.replay("saved/walk_l34.rec --repeat 3 --device 2")?;
        repeated.succeeds()?.stdout_has("of 3 runs")?.stdout_has("pointers.c:34:")?;
        repeated.stdout_has("on device 2")?;
    }
    Ok(())
}

fn edited(compiler: Compiler, edit: u32) -> Result<String> {
    // An editor may give the file a new inode, which is part of each kernel's name.
    let folder = workspace::scratch()?;
    let copy = folder.path().join("edited.c");
    fs::copy(workspace::root().join("tests/scenarios/record/edited.c"), &copy)?;
    let build = if edit == 1 {
        Build::new(compiler, copy).flags(["-g"])
    } else {
        build(compiler, "edited.c")
    };
    let program = build.flags([format!("-DEDIT={edit}")]).compile()?;
    Ok(program.display().to_string())
}

#[test]
fn a_rebuilt_kernel_gets_the_recorded_variables_and_arguments() -> Result<()> {
    for compiler in Compiler::CLANGS {
        if !compiler.install()? {
            continue;
        }
        let desk = Desk::new()?;
        desk.record("", edited(compiler, 0)?.as_ref())?.finish()?.succeeds()?;
        let options = format!("saved --program {}", edited(compiler, 1)?);
        desk.check_matches(&options, "2 of 2 recordings matched")?;
    }
    Ok(())
}

#[test]
fn a_rebuilt_kernel_is_judged_with_a_tolerance_or_refused_with_the_reason() -> Result<()> {
    let desk = Desk::new()?;
    desk.record("--kernel l30", edited(Compiler::Clang22, 0)?.as_ref())?.finish()?.succeeds()?;
    let replay = |edit, options: &str| {
        desk.replay(&format!("saved --program {} {options}", edited(Compiler::Clang22, edit)?))
    };
    replay(2, "")?
        .exits_with(1)?
        .stdout_has("as rebuilt: main, line 121")?
        .stdout_has("`out`: ")?;
    for options in ["--tolerance 1e-14", "--absolute-tolerance 1D-14 --precision DOUBLE"] {
        let outcome = replay(2, options)?;
        outcome.succeeds()?.stdout_has("`out`, read in double precision: the largest")?;
    }
    replay(2, "--tolerance 1e-17")?.exits_with(1)?.stdout_has("of 100 beyond the tolerance")?;
    replay(2, "--tolerance nan")?.exits_with(2)?.stderr_has("such as 1e-12")?;

    replay(3, "")?.exits_with(2)?.stderr_has("uses `argc`, which the recorded one did not")?;
    replay(4, "")?.exits_with(2)?.stderr_has("at these lines: 115, 118, 121")?;
    replay(4, "--line 121")?.succeeds()?;
    let other = program(Compiler::Clang22, "pointers.c")?;
    let outcome = desk.replay(&format!("saved --program {}", other.display()))?;
    outcome.exits_with(2)?.stderr_has("none in the same function").map(drop)
}

#[test]
fn fortran_and_unified_memory_replay() -> Result<()> {
    let fortran = build(Compiler::Flang22, "scale.f90").runtime(Runtime::built()?);
    for program in [fortran.compile()?, program(Compiler::Clang22, "unified.c")?] {
        let desk = Desk::new()?;
        desk.record("", &program)?.finish()?.succeeds()?.stderr_lacks("warning")?;
        desk.check_matches("saved", "1 of 1 recording matched")?;
    }
    Ok(())
}

#[test]
fn a_bitcode_image_is_recorded_as_it_was_compiled() -> Result<()> {
    let desk = Desk::new()?;
    let bitcode =
        build(Compiler::Clang19, "pointers.c").flags(["-fopenmp-target-jit"]).compile()?;
    desk.record("", &bitcode)?.env("OFFLOAD_JIT_CACHE_SIZE", "0").finish()?.succeeds()?;
    let without_compiler = desk.offload("replay", "saved")?.env("OFFLOAD_JIT_CLANG", "/missing");
    without_compiler.finish()?.succeeds()?.stdout_has("2 of 2 recordings matched").map(drop)
}

#[test]
fn kernels_and_launches_can_be_chosen() -> Result<()> {
    let (desk, pointers) = (Desk::new()?, program(Compiler::Clang22, "pointers.c")?);
    let none = desk.record("--kernel absent", &pointers)?.finish()?;
    none.succeeds()?.stderr_has("nothing was recorded")?.stderr_has("\"absent\"")?;
    desk.record("--launch 0", &pointers)?.finish()?.exits_with(2)?.stderr_has("a number from 1")?;
    desk.record("--kernel Point*.c:34 --launch 2-9", &pointers)?.finish()?.succeeds()?;
    assert_eq!(desk.files("saved")?, ["walk_l34-2.rec", "walk_l34-3.rec"]);
    desk.check_matches("saved", "launch 3 of")
}

#[test]
fn static_variables_function_pointers_and_locks_survive() -> Result<()> {
    let desk = Desk::new()?;
    desk.record_case("--launch 2", "statics")?.succeeds()?;
    desk.check_matches("saved", "1 of 1 recording matched")
}

#[test]
fn other_threads_stay_out_of_a_recording() -> Result<()> {
    let desk = Desk::new()?;
    desk.record_case("--launch 9-14", "threads")?.succeeds()?.stderr_lacks("warning")?;
    desk.check_matches("saved", "6 of 6 recordings matched")
}

#[test]
fn a_difference_is_named_and_fails() -> Result<()> {
    let desk = Desk::new()?;
    desk.record_case("", "process_id")?.succeeds()?;
    let outcome = desk.replay("saved --repeat 5")?;
    outcome.exits_with(1)?.stdout_has("output differs in run 1\n    `data`: ")?;
    outcome.stdout_has("of 2097152 bytes, the first at offset 20971").map(drop)
}

#[test]
fn the_geometry_is_the_recorded_one_unless_it_is_changed() -> Result<()> {
    let desk = Desk::new()?;
    let record = desk.record("", &program(Compiler::Clang22, "cases.c")?)?.arg("geometry");
    let recorded = record.envs([("OMP_NUM_TEAMS", "1"), ("OMP_NUM_THREADS", "1")]).finish()?;
    recorded.succeeds()?.stdout_has("1 teams of 1\n")?;
    desk.check_matches("saved", "1 teams of 1\n")?;
    desk.replay("saved --teams 17 --threads 256")?.exits_with(2)?.stderr_has("too many")?;
    desk.check_matches("saved --teams 3 --threads 5", "3 teams of 5\n")
}

#[test]
fn a_kernel_that_crashes_leaves_its_input() -> Result<()> {
    let desk = Desk::new()?;
    let crashed = desk.record_case("", "crash")?;
    assert_eq!(crashed.stderr_has("did not end")?.status.signal(), Some(libc::SIGSEGV));
    desk.replay("saved")?.exits_with(2)?.stderr_has("unfinished crashed: signal: 11").map(drop)
}

#[test]
fn host_memory_that_is_left_out_is_named() -> Result<()> {
    let outcome = Desk::new()?.record_case("", "stray")?;
    outcome.succeeds()?.stderr_has("lacks the host memory that `unmapped").map(drop)
}

#[test]
fn a_full_disk_leaves_no_file_and_the_program_goes_on() -> Result<()> {
    let desk = Desk::new()?;
    // The input is all zeros and fits; the output does not.
    let limited = r#"trap '' XFSZ; ulimit -f 1000; exec "$0" large"#;
    let run = desk.record("", Path::new("sh"))?.args(["-c", limited]);
    let outcome = run.arg(program(Compiler::Clang22, "cases.c")?).finish()?;
    outcome.succeeds()?.stderr_has("was not recorded: cannot write")?.stderr_has("too large")?;
    assert_eq!(desk.files("saved")?, [""; 0]);
    Ok(())
}

#[test]
fn a_damaged_recording_is_refused() -> Result<()> {
    let desk = Desk::new()?;
    desk.record_case("", "large")?.succeeds()?;
    let file = desk.folder.path().join("saved").join(&desk.files("saved")?[0]);
    let mut bytes = fs::read(&file)?;
    fs::write(&file, &bytes[..bytes.len() / 2])?;
    desk.replay("saved")?.exits_with(2)?.stderr_has("it has been cut short")?;
    bytes[1 << 20] ^= 1;
    fs::write(&file, &bytes)?;
    desk.replay("saved")?.exits_with(2)?.stderr_has("has been altered").map(drop)
}

#[test]
fn nothing_is_overwritten_and_ranks_write_apart() -> Result<()> {
    let (desk, unified) = (Desk::new()?, program(Compiler::Clang22, "unified.c")?);
    for (variable, rank) in [("OMPI_COMM_WORLD_RANK", "0"), ("PMI_RANK", "1")] {
        desk.record("", &unified)?.env(variable, rank).finish()?.succeeds()?;
    }
    assert_eq!(desk.files("saved")?, ["rank0", "rank1"]);
    desk.record("", &unified)?.finish()?.exits_with(2)?.stderr_has("already holds recordings")?;
    let by_variable =
        desk.runtime.run(&unified).current_dir(desk.folder.path().join("saved/rank0"));
    by_variable.env("LIBOMPTARGET_RECORD", "1").finish()?.succeeds_quietly()?;
    desk.check_matches("saved", "3 of 3 recordings matched")
}

#[test]
fn signals_and_the_status_pass_through_the_command() -> Result<()> {
    let script = "trap 'exit 9' USR1; kill -USR1 $PPID; while :; do sleep 0.05; done";
    let desk = Desk::new()?;
    desk.record("", Path::new("sh"))?.args(["-c", script]).finish()?.exits_with(9).map(drop)
}

#[test]
fn llvms_calls_replay_a_block_and_start_recording() -> Result<()> {
    let desk = Desk::new()?;
    let tool = desk.runtime.run(program(Compiler::Clang19, "tool.c")?).current_dir(&desk.folder);
    tool.finish()?.succeeds()?.stderr_has("has not prepared this device")?;
    let output = fs::read(desk.folder.path().join(&desk.files(".")?[0]))?;
    assert_eq!(output[8..], 42u64.to_le_bytes());
    desk.check_matches(".", "1 of 1 recording matched")
}
