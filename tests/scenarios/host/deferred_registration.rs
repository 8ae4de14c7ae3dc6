//! Images that are registered while the runtime is loading its plugins.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use offload_tests::{Build, Outcome, Runtime};

use crate::fixtures::{build, probe_calls, source};

/// A deadlock should fail soon.
const TIMEOUT: Duration = Duration::from_secs(20);

fn hooks() -> Build {
    build("hooks").flags(["-Wno-priority-ctor-dtor"])
}

fn library() -> Build {
    build("library").shared("liblibrary.so")
}

/// A runtime whose only plugin is the probe, behind the library that `wrapper` builds.
fn runtime_with(wrapper: Build) -> Result<Runtime> {
    let runtime = Runtime::with_plugins(&[])?;
    let plugin = wrapper.source(Runtime::probe()?).shared("wrapper.so").compile()?;
    fs::copy(plugin, runtime.plugin_path("probe"))?;
    Ok(runtime)
}

fn run(runtime: &Runtime, case: &str, library: &Path) -> Result<Outcome> {
    let program = build("deferred").flags(["-rdynamic"]).compile()?;
    let run = runtime.run(program).arg(case).arg(library).env("PROBE_LOG", "1");
    let outcome = run.timeout(TIMEOUT).finish()?;
    outcome.succeeds()?.stderr_lacks("offload-rs")?;
    Ok(outcome)
}

#[test]
fn a_plugin_registers_its_own_image() -> Result<()> {
    let runtime = runtime_with(hooks().source(source("library")))?;
    run(&runtime, "by-plugin", &runtime.plugin_path("probe")).map(drop)
}

#[test]
fn a_library_that_a_plugin_needs_registers() -> Result<()> {
    let library = library().compile()?;
    let runtime = runtime_with(hooks().without_openmp().source(&library))?;
    run(&runtime, "by-plugin", &library).map(drop)
}

#[test]
fn unregistering_cancels_a_waiting_registration() -> Result<()> {
    let runtime = runtime_with(hooks().without_openmp())?;
    let outcome = run(&runtime, "cancelled", &library().compile()?)?;
    let loads = probe_calls(&outcome, "load_module").len();
    outcome.check(loads == 1, "only the program's image to be loaded").map(drop)
}

fn race_with_dlopen(case: &str) -> Result<()> {
    let library = hooks().source(source("library")).shared("libracing.so").compile()?;
    run(&Runtime::with_plugins(&["host"])?, case, &library).map(drop)
}

#[test]
fn another_thread_registers_from_inside_dlopen() -> Result<()> {
    race_with_dlopen("thread-registers")
}

#[test]
fn another_thread_offloads_from_inside_dlopen() -> Result<()> {
    race_with_dlopen("thread-offloads")
}
