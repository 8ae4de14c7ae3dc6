//! Recording and replaying on a stand-in GPU.

use anyhow::Result;
use offload_tests::stand_in::{GpuProgram, Log};
use offload_tests::{Outcome, Run, Runtime};
use offload_toolchain::workspace;

use crate::on_stand_in;

/// The blocks and threads of the last launch.
fn grid(log: &Log) -> &str {
    let launch = log.lines("launch").pop().unwrap_or_default();
    launch
        .split_once("blocks=")
        .and_then(|(_, rest)| rest.split_once(" shared"))
        .unwrap_or_default()
        .0
}

#[test]
fn pointers_and_the_grid_survive() -> Result<()> {
    on_stand_in(|stand_in| {
        let (runtime, folder) = (stand_in.runtime()?, workspace::scratch()?);
        let program = stand_in.build("tests/scenarios/record/pointers.c", &[])?;
        let offload = |subcommand| -> Result<Run> {
            let twins = program.twin.iter().map(|twin| ("STAND_IN_TWINS", twin));
            Ok(runtime
                .offload(subcommand)?
                .library_path(stand_in.folder())
                .envs(twins)
                .current_dir(&folder))
        };
        let replay = |options: &str| -> Result<(Outcome, Log)> {
            Log::of(offload("replay")?.args(options.split(' ')))
        };
        let record = offload("record")?.args(["-o", ".", "--launch=1-2"]).arg(&program.executable);
        let (outcome, recorded) = Log::of(record.env("OMP_TEAMS_THREAD_LIMIT", "2"))?;
        outcome.succeeds()?.stderr_lacks("warning")?;

        let (outcome, replayed) = replay(".")?;
        outcome.succeeds()?.stdout_has("3 of 3 recordings matched")?.stderr_lacks("warning")?;
        assert!(grid(&recorded).ends_with("threads=[2, 1, 1]"));
        assert_eq!(grid(&replayed), grid(&recorded));
        let (outcome, changed) = replay("walk_l34.rec --teams 2 --threads 4")?;
        outcome.succeeds()?.stdout_has("2 blocks of 4 threads")?;
        assert_eq!(grid(&changed), "[2, 1, 1] threads=[4, 1, 1]");

        // Its input has only plain pointers; the hidden ones that it writes must then differ.
        let elsewhere =
            offload("replay")?.arg("link_nodes_l24.rec").env("STAND_IN_IGNORE_ADDRESSES", "true");
        let (outcome, _) = Log::of(elsewhere)?;
        outcome.exits_with(1)?.stderr_has("at other addresses")?.stdout_has("of 1024 bytes")?;
        outcome.check(outcome.stdout.matches("the first at").count() == 1, "one difference")?;

        let bare = Runtime::with_plugins(&[])?;
        let refused = bare.offload("replay")?.arg(folder.path()).finish()?;
        refused.exits_with(2)?.stderr_has("no device here can run this kernel").map(drop)
    })
}

#[test]
fn a_rebuilt_kernel_gets_its_arguments_in_its_own_order() -> Result<()> {
    on_stand_in(|stand_in| {
        let (runtime, folder) = (stand_in.runtime()?, workspace::scratch()?);
        // A stand-in keeps static variables and functions in the twin, which is not recorded.
        let direct = "-Dchosen(x)=halve(x)";
        let [old, new] = ["-DEDIT=0", "-DEDIT=2"]
            .map(|edit| stand_in.build("tests/scenarios/record/edited.c", &["-g", direct, edit]));
        let (old, new) = (old?, new?);
        let offload = |subcommand, program: &GpuProgram| -> Result<Run> {
            let twins = program.twin.iter().map(|twin| ("STAND_IN_TWINS", twin));
            let run = runtime.offload(subcommand)?.library_path(stand_in.folder());
            Ok(run.envs(twins).current_dir(&folder))
        };
        Log::of(offload("record", &old)?.args(["-o", "."]).arg(&old.executable))?.0.succeeds()?;
        let replay = offload("replay", &new)?.args([".", "--tolerance=1e-14", "--program"]);
        let (outcome, _) = Log::of(replay.arg(&new.executable))?;
        outcome.succeeds()?.stdout_has("within the tolerance")?.stderr_lacks("warning").map(drop)
    })
}

#[test]
fn the_command_describes_the_gpus_and_explains_a_missing_driver() -> Result<()> {
    on_stand_in(|stand_in| {
        let runtime = stand_in.runtime()?;
        let program = stand_in.build("tests/scenarios/record/pointers.c", &[])?.executable;
        let (info, _) = Log::of(runtime.offload("info")?.library_path(stand_in.folder()))?;
        info.succeeds()?.stdout_has("2 devices")?.stdout_has("compute units")?;
        let inspect = || anyhow::Ok(runtime.offload("inspect")?.arg(&program));
        let (inspected, _) = Log::of(inspect()?.library_path(stand_in.folder()))?;
        inspected.succeeds()?.stdout_has(&format!("runs on {} 0", stand_in.vendor.backend))?;

        let other = Runtime::with_plugins(&[])?;
        let refused = other.offload("inspect")?.arg(&program).finish()?;
        refused
            .exits_with(1)?
            .stdout_has("no plugin is installed")?
            .stdout_has("run on the host")
            .map(drop)
    })
}
