//! The start and the end of a process that has several plugins, and its children.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use offload_tests::Runtime;
use offload_tests::stand_in::{Log, StandIn};
use offload_toolchain::gpu::VENDORS;
use offload_toolchain::workspace;

use crate::{build, for_cpu_and, on_each_stand_in};

#[test]
fn every_mix_and_order_of_plugins_ends_cleanly() -> Result<()> {
    let [first, second] = VENDORS;
    StandIn::with(first, |first| {
        StandIn::with(second, |second| {
            let (runtime, program) = (Runtime::new()?, for_cpu_and(&VENDORS)?);
            // The drivers start in the order of the list, and shut down in reverse.
            for (plugins, devices) in [
                ("cuda,amdgpu,host", "0 2 4"),
                ("cuda,host,amdgpu", "4 2 0"),
                ("amdgpu,cuda,host", "2 0 4"),
                ("amdgpu,host,cuda", "0 4 2"),
                ("host,cuda,amdgpu", "2 4 0"),
                ("host,amdgpu,cuda", "4 0 2"),
                ("cuda,amdgpu", "3 1"),
                ("host,amdgpu", "3 1"),
                ("cuda,host", "1 3"),
            ] {
                let run = runtime.run(&program).args(devices.split(' '));
                let run = run.library_path(first.folder()).library_path(second.folder());
                let run = run.env("OFFLOAD_PLUGINS", plugins).env("OFFLOAD_HOST_DEVICES", "2");
                Log::of(run)?.0.succeeds_quietly()?;
            }
            Ok(())
        })
    })
}

#[test]
fn a_child_keeps_the_cpu_devices_and_is_refused_the_gpus() -> Result<()> {
    on_each_stand_in(|stand_in| {
        let (runtime, program) = (Runtime::new()?, for_cpu_and(&[stand_in.vendor])?);
        // GPU 0 is open, and GPU 1 is not.
        let run =
            || runtime.run(&program).arg("0").library_path(stand_in.folder()).env("FORK", "1");
        let (outcome, _) = Log::of(run())?;
        outcome.succeeds()?.stdout_has("2 3 4 5 work\nthe child's signal is 0")?;
        outcome.check(outcome.stdout.starts_with('2'), "no GPU to work")?;
        outcome.stderr_has("omp_target_alloc failed: device 1 (")?;

        let (outcome, _) = Log::of(run().env("CHILD_USES_GPU", "1"))?;
        outcome.succeeds()?.stdout_has(&format!("the child's signal is {}", libc::SIGABRT))?;
        outcome.stderr_has("offload-rs: error: device 0 (")?;
        outcome.stderr_has("cannot be used after fork, because its driver was started").map(drop)
    })
}

#[test]
fn threads_that_start_together_initialise_everything_once() -> Result<()> {
    let (runtime, program) = (Runtime::with_plugins(&[])?.with_probe()?, build("first_touch"));
    let program = program.compile()?;
    fs::write(runtime.plugin_path("broken"), "")?;
    for _ in 0..20 {
        let outcome = runtime.run(&program).env("PROBE_LOG", "1").finish()?;
        outcome.succeeds()?;
        for (line, expected) in [
            ("offload-rs: warning: ", 1),
            ("probe: load\n", 1),
            ("probe: devices\n", 1),
            ("probe: open 0\n", 1),
            ("probe: open 1\n", 1),
            ("probe: load_module\n", 2),
        ] {
            let count = outcome.stderr.matches(line).count();
            outcome.check(count == expected, format_args!("{line:?} {expected} times"))?;
        }
    }
    Ok(())
}

#[test]
fn no_file_is_left_behind() -> Result<()> {
    let (runtime, folder) = (Runtime::with_plugins(&["host"])?, workspace::scratch()?);
    let program = build("all_devices").compile()?;
    // Device 99 ends the program with an abort.
    for last in ["3", "99"] {
        let run = runtime.run(&program).args(["0", "1", last]).current_dir(&folder);
        let outcome = run.env("TMPDIR", folder.path()).env("HOME", folder.path()).finish()?;
        if last == "99" { outcome.aborts() } else { outcome.succeeds_quietly() }?;
        ensure!(is_empty(folder.path())?, "a file was left behind\n{outcome}");
    }
    Ok(())
}

fn is_empty(folder: &Path) -> Result<bool> {
    Ok(folder.read_dir()?.next().is_none())
}
