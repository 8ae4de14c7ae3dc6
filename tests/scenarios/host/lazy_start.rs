//! Drivers and devices start only when a program needs them.

use std::path::Path;

use anyhow::Result;
use offload_tests::{Run, Runtime};

use crate::fixtures::{RAN_ON_DEVICE, build, one_region, probe_calls};

fn logged(runtime: &Runtime, program: &Path) -> Run {
    runtime.run(program).env("PROBE_LOG", "1")
}

fn probe_alone() -> Result<Runtime> {
    Runtime::with_plugins(&[])?.with_probe()
}

fn probe_and_host() -> Result<Runtime> {
    Runtime::with_plugins(&["host"])?.with_probe()
}

#[test]
fn no_plugin_is_called_before_main() -> Result<()> {
    let outcome = logged(&probe_alone()?, &one_region()?).finish()?;
    outcome.succeeds()?.stdout_has(RAN_ON_DEVICE)?.stderr_has("probe: load\n")?;
    outcome.check(outcome.stderr.starts_with("main starts\n"), "nothing before main").map(drop)
}

#[test]
fn a_driver_with_no_image_for_it_never_starts() -> Result<()> {
    let outcome = logged(&probe_and_host()?, &one_region()?).env("PROBE_DECLINES", "1").finish()?;
    outcome.succeeds()?.stdout_has(RAN_ON_DEVICE)?;
    let only_asked = probe_calls(&outcome, "") == probe_calls(&outcome, "accepts");
    outcome.stderr_has("probe: accepts")?.check(only_asked, "no call but accepts").map(drop)
}

#[test]
fn a_program_without_images_starts_no_driver() -> Result<()> {
    let program = build("no_image").offload(["-lomptarget"]).compile()?;
    let runtime = probe_and_host()?;
    runtime.check_serves(&program)?;
    let run = logged(&runtime, &program).env_remove("OMP_TARGET_OFFLOAD");
    run.finish()?.succeeds_quietly().map(drop)
}

#[test]
fn disabled_offload_starts_no_driver() -> Result<()> {
    let runtime = probe_and_host()?;
    let outcome =
        logged(&runtime, &one_region()?).env("OMP_TARGET_OFFLOAD", "disabled").finish()?;
    outcome.succeeds()?.stdout_has("ran on the host")?.stderr_lacks("probe: load").map(drop)
}

#[test]
fn only_a_device_in_use_is_opened() -> Result<()> {
    let runtime = probe_alone()?;
    let counting = logged(&runtime, &build("numbering").compile()?).finish()?;
    counting.succeeds()?.stdout_has("2 devices")?.stderr_lacks("probe: open")?;

    let using = logged(&runtime, &one_region()?).args(["1", "1"]).finish()?;
    using.succeeds()?.stdout_has(&RAN_ON_DEVICE.repeat(2))?;
    using.check(probe_calls(&using, "open") == ["open 1"], "device 1 to be opened, once")?;
    using.check(probe_calls(&using, "load_module").len() == 1, "one load of the image").map(drop)
}

#[test]
fn gpus_are_numbered_before_cpu_devices() -> Result<()> {
    let (runtime, program) = (probe_and_host()?, build("numbering").compile()?);
    for (device, opened) in [("0", &["open 0"][..]), ("1", &["open 1"]), ("2", &[]), ("5", &[])] {
        let outcome = logged(&runtime, &program).env("PROBE_GPU", "1").arg(device).finish()?;
        outcome.succeeds()?.stdout_has("6 devices")?;
        outcome.check(probe_calls(&outcome, "open") == opened, format_args!("{opened:?}"))?;
    }
    Ok(())
}
