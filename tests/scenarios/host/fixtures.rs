//! The C files in `c/`, and checks that several scenarios share.

use std::path::PathBuf;

use anyhow::Result;
use offload_tests::{Build, Compiler, Outcome};

pub fn source(name: &str) -> String {
    format!("tests/scenarios/host/c/{name}.c")
}

pub fn build(name: &str) -> Build {
    Build::new(Compiler::Clang22, source(name))
}

pub fn one_region() -> Result<PathBuf> {
    build("one_region").flags(["-g"]).compile()
}

/// What `one_region` prints.
pub const RAN_ON_DEVICE: &str = "ran on the device\n";

/// The calls in the probe plugin's log that start with `prefix`.
pub fn probe_calls<'a>(outcome: &'a Outcome, prefix: &str) -> Vec<&'a str> {
    let calls = outcome.stderr.lines().filter_map(|line| line.strip_prefix("probe: "));
    calls.filter(|call| call.starts_with(prefix)).collect()
}

/// Checks that the runtime printed exactly one message of this kind: `error` or `warning`.
pub fn check_one_message(outcome: &Outcome, kind: &str) -> Result<()> {
    let count = outcome.stderr.matches(&format!("offload-rs: {kind}: ")).count();
    outcome.check(count == 1, format_args!("one {kind}")).map(drop)
}
