//! The environment variables through which `cargo xtask test` passes on its options.

use anyhow::{Result, bail};
use offload_toolchain::dist::Profile;
use offload_toolchain::workspace;

/// What the tests run on: `debug` (the default), `release`, or for the programs `llvm`.
pub const RUNTIME: &str = "OFFLOAD_TEST_RUNTIME";
/// The only back end to build and install.
pub const BACKEND: &str = "OFFLOAD_TEST_BACKEND";
/// Set when the programs run under valgrind.
pub const VALGRIND: &str = "OFFLOAD_TEST_VALGRIND";
/// Set when only the programs on the stand-in drivers run, with run-ahead.
pub const RUN_AHEAD: &str = "OFFLOAD_TEST_RUN_AHEAD";
/// Set when the runtime has just been built, so that each test executable need not check.
pub const ALREADY_BUILT: &str = "OFFLOAD_TEST_ALREADY_BUILT";

fn value(variable: &str) -> String {
    std::env::var(variable).unwrap_or_default().trim().to_lowercase()
}

pub fn on_llvm() -> bool {
    value(RUNTIME) == "llvm"
}

pub fn under_valgrind() -> bool {
    !value(VALGRIND).is_empty()
}

pub fn with_run_ahead() -> bool {
    !value(RUN_AHEAD).is_empty()
}

pub fn profile() -> Result<Profile> {
    match value(RUNTIME).as_str() {
        "" | "debug" => Ok(Profile::Debug),
        "release" => Ok(Profile::Release),
        other => bail!("{RUNTIME} is {other:?}, and this test needs debug or release"),
    }
}

pub fn backends() -> Result<Vec<&'static str>> {
    let chosen = value(BACKEND);
    let mut backends = workspace::backends()?;
    backends.retain(|&backend| chosen.is_empty() || backend == chosen);
    Ok(backends)
}
