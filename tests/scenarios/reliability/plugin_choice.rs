//! Where plugins are looked for, and which are used.

use std::fs;
use std::path::Path;

use anyhow::Result;
use offload_tests::{Outcome, Run, Runtime};

use crate::build;

const BOTH: &str = "host probe probe ";

fn list(runtime: &Runtime) -> Result<Run> {
    let program = build("list_devices").flags(["-rdynamic"]).compile()?;
    let run = runtime.run(program).env("OFFLOAD_HOST_DEVICES", "1");
    Ok(run.env("PROBE_HOST_PLUGIN", Runtime::built()?.join("offload-plugin-host.so")))
}

fn check(run: Run, devices: &str, warnings: &[&str]) -> Result<Outcome> {
    let outcome = run.finish()?;
    outcome
        .succeeds()?
        .check(outcome.stdout == devices, format_args!("the devices {devices:?}"))?;
    let count = outcome.stderr.lines().count();
    outcome.check(count == warnings.len(), format_args!("the warnings {warnings:?}"))?;
    warnings.iter().try_for_each(|warning| outcome.stderr_has(warning).map(drop))?;
    Ok(outcome)
}

/// A runtime with the CPU plugin, and a folder that holds the probe.
fn apart() -> Result<(Runtime, Runtime)> {
    Ok((Runtime::with_plugins(&["host"])?, Runtime::with_plugins(&[])?.with_probe()?))
}

#[test]
fn plugins_are_chosen_and_ordered_by_name() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?.with_probe()?;
    let choose = |names| Ok::<_, anyhow::Error>(list(&runtime)?.env("OFFLOAD_PLUGINS", names));
    check(choose("")?, BOTH, &[])?;
    check(choose(" Probe , HOST,\r\n")?, "probe probe host ", &[])?;
    check(choose("host,probe")?.env("PROBE_GPU", "1"), BOTH, &[])?;
    check(choose("-host")?, "probe probe ", &[])?;
    check(choose("host,probe,-probe")?, "host ", &[])?;
    check(choose("host,cdua")?, "host ", &["names \"cdua\", but the plugins are: host, probe"])?;
    choose("-host,-probe")?.finish()?.aborts()?.stderr_has("host: left out by OFFLOAD_PLUGINS")?;

    // A file that is left out is not opened.
    fs::write(runtime.plugin_path("broken"), "")?;
    check(choose("-broken")?, BOTH, &[]).map(drop)
}

#[test]
fn extra_folders_come_first_unless_the_process_is_privileged() -> Result<()> {
    let (runtime, extra) = apart()?;
    let (own, extra) = (runtime.folder().display(), extra.folder().display());
    let search = |path| Ok::<_, anyhow::Error>(list(&runtime)?.env("OFFLOAD_PLUGIN_PATH", path));
    check(search(format!("{extra}"))?, "probe probe host ", &[])?;
    check(search(format!("{own}: {extra}/ :{extra}\n"))?, BOTH, &[])?;
    check(search("/nonexistent".into())?, "host ", &["/nonexistent: No such file"])?;
    let privileged = search(format!("{extra}"))?.env("PRIVILEGED", "1");
    check(privileged, "host ", &["ignored in a privileged process"]).map(drop)
}

#[test]
fn nothing_loads_from_the_working_directory() -> Result<()> {
    let runtime = Runtime::with_plugins(&["host"])?;
    let folder = offload_toolchain::workspace::scratch()?;
    fs::copy(Runtime::probe()?, folder.path().join("offload-plugin-probe.so"))?;
    let here = || Ok::<_, anyhow::Error>(list(&runtime)?.current_dir(&folder));
    check(here()?.library_path("").library_path("."), "host ", &[])?;
    let warnings =
        ["\".\" in OFFLOAD_PLUGIN_PATH is ignored", "\"\" in OFFLOAD_PLUGIN_PATH is ignored"];
    check(here()?.env("OFFLOAD_PLUGIN_PATH", ".:"), "host ", &warnings).map(drop)
}

#[test]
fn a_duplicate_is_refused_by_name() -> Result<()> {
    let (runtime, extra) = apart()?;
    let copy_host = |to: &Path| fs::copy(runtime.plugin_path("host"), to);
    copy_host(&extra.plugin_path("host"))?;
    copy_host(&runtime.plugin_path("spare"))?;
    let refused = |name| {
        let file = runtime.plugin_path(name);
        format!("{}: a plugin named host is already loaded", file.display())
    };
    let run = list(&runtime)?.env("OFFLOAD_PLUGIN_PATH", extra.folder());
    check(run, BOTH, &[&refused("host"), &refused("spare")]).map(drop)
}
