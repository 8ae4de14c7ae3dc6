//! Plugins that are broken, decline, fail or panic.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::Result;
use offload_tests::{Outcome, Runtime};

use crate::fixtures::{RAN_ON_DEVICE, build, check_one_message, one_region, probe_calls};

/// Runs a region beside the broken plugin, whose name sorts before the CPU plugin's.
fn check_skipped(runtime: &Runtime, cause: &str) -> Result<()> {
    let outcome = runtime.run(one_region()?).finish()?;
    outcome.succeeds()?.stdout_has(RAN_ON_DEVICE)?;
    outcome.stderr_has("offload-plugin-broken.so")?.stderr_has(cause)?;
    check_one_message(&outcome, "warning")
}

#[test]
fn a_broken_file_is_skipped_with_one_warning() -> Result<()> {
    let library = |variant: &str| -> Result<Vec<u8>> {
        let library = build("broken_plugin").without_openmp().flags([variant]);
        Ok(fs::read(library.shared("broken.so").compile()?)?)
    };
    let runtime = Runtime::with_plugins(&["host"])?;
    let whole = fs::read(runtime.plugin_path("host"))?;
    for (contents, cause) in [
        (Vec::new(), "not an ELF library"),
        (b"some text\n".repeat(20), "not an ELF library"),
        (whole[..whole.len() / 20].to_vec(), "truncated"),
        (library("-DNO_TABLE")?, "not an offload-rs plugin"),
        (library("-DOTHER_VERSION")?, "version 9999"),
        (library("-DMISSING_SYMBOL")?, "nobody_defines_this"),
    ] {
        fs::write(runtime.plugin_path("broken"), contents)?;
        check_skipped(&runtime, cause)?;
    }
    Ok(())
}

#[test]
fn a_dangling_link_is_skipped_with_one_warning() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    symlink("nowhere", runtime.plugin_path("broken"))?;
    check_skipped(&runtime, "No such file")
}

#[test]
fn with_no_device_mandatory_offload_lists_images_plugins_and_reasons() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?.with_probe()?;
    fs::write(runtime.plugin_path("broken"), "")?;
    let run = runtime.run(one_region()?).env("PROBE_DECLINES", "1");
    let outcome = run.env("OFFLOAD_HOST_DEVICES", "many").finish()?;
    check_one_message(outcome.aborts()?, "error")?;
    let message = outcome.stderr.split("offload-rs: error: ").nth(1).unwrap_or_default();
    for fragment in [
        "one_region.c:6:",
        "x86_64",
        "the probe was told to decline",
        "OFFLOAD_HOST_DEVICES is \"many\"",
        "not an ELF library",
        "help:",
    ] {
        outcome.check(message.contains(fragment), format_args!("{fragment:?} in the error"))?;
    }
    Ok(())
}

#[test]
fn with_no_plugin_regions_run_on_the_host_unless_offload_is_mandatory() -> Result<()> {
    let (runtime, program) = (Runtime::with_plugins(&[])?, one_region()?);
    let optional = runtime.run(&program).env_remove("OMP_TARGET_OFFLOAD").finish()?;
    optional.succeeds()?.stdout_has("ran on the host")?.stderr_lacks("offload-rs")?;

    let mandatory = runtime.run(&program).finish()?;
    mandatory.aborts()?.stderr_has(&runtime.folder().to_string_lossy())?;
    check_one_message(&mandatory, "error")
}

/// Has the first `call` fail, and then panic, and passes each outcome to `check`.
fn inject(runtime: &Runtime, call: &str, check: impl Fn(&Outcome) -> Result<()>) -> Result<()> {
    ["fail", "panic"].iter().try_for_each(|fault| {
        let run = runtime.run(one_region()?).env("PROBE_FAULT", format!("{fault} {call} 1"));
        check(&run.finish()?)
    })
}

#[test]
fn a_driver_that_cannot_start_leaves_the_others_working() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?.with_probe()?;
    ["load", "devices"].iter().try_for_each(|call| {
        inject(&runtime, call, |outcome| {
            outcome.succeeds()?.stdout_has(RAN_ON_DEVICE)?.stderr_has("injected fault")?;
            check_one_message(outcome, "warning")
        })
    })
}

#[test]
fn a_device_fault_gives_one_error_with_its_place_and_cause() -> Result<()> {
    let runtime = Runtime::with_plugins(&[])?.with_probe()?;
    let calls = ["open", "load_module", "start_module", "kernel", "allocate", "copy", "launch"];
    calls.iter().try_for_each(|call| {
        inject(&runtime, call, |outcome| {
            check_one_message(outcome.aborts()?, "error")?;
            let message = outcome.stderr.split("offload-rs: error: ").nth(1).unwrap_or_default();
            let is_complete = message.contains("one_region.c:6:")
                && message.contains(&format!("injected fault in {call}"));
            outcome.check(is_complete, "the place and the cause in the error").map(drop)
        })
    })
}

#[test]
fn an_allocation_that_finds_no_memory_is_tried_again() -> Result<()> {
    let runtime = Runtime::with_plugins(&[])?.with_probe()?;
    let run = runtime.run(one_region()?).env("PROBE_FAULT", "exhaust allocate 1");
    let outcome = run.env("PROBE_LOG", "1").finish()?;
    outcome.succeeds()?.stdout_has(RAN_ON_DEVICE)?.stderr_lacks("offload-rs")?;
    outcome.check(probe_calls(&outcome, "allocate").len() > 1, "a second allocation").map(drop)
}
