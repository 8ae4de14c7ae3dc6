//! The scenarios behind `docs/reliability.md`. They use every plugin.

mod exit_and_fork;
mod faults;
mod libraries;
mod memory;
mod plugin_choice;

use anyhow::Result;
use offload_tests::stand_in::StandIn;
use offload_tests::{Build, Compiler};
use offload_toolchain::gpu::VENDORS;

fn source(name: &str) -> String {
    format!("tests/scenarios/reliability/c/{name}.c")
}

fn build(name: &str) -> Build {
    Build::new(Compiler::Clang22, source(name))
}

fn on_each_stand_in(scenario: impl Fn(&StandIn) -> Result<()>) -> Result<()> {
    VENDORS.into_iter().try_for_each(|vendor| StandIn::with(vendor, &scenario))
}
