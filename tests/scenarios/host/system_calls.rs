//! What the runtime asks of the operating system and the heap.

use std::path::Path;

use anyhow::Result;
use offload_tests::{Build, Compiler, Outcome, Runtime};
use offload_toolchain::setup;

use crate::fixtures::{RAN_ON_DEVICE, one_region, source};

/// The trace is the outcome's stderr.
fn trace(program: &Path, arguments: &[&str]) -> Result<Outcome> {
    setup::apt(&["strace"])?;
    let runtime = Runtime::with_plugins(&["host"])?;
    let outcome =
        runtime.run("strace").args(["-f", "-qq"]).arg(program).args(arguments).finish()?;
    outcome.succeeds()?.stderr_has("offload-plugin-host.so")?;
    Ok(outcome)
}

#[test]
fn images_load_without_a_temporary_file() -> Result<()> {
    let outcome = trace(&one_region()?, &["0", "1", "2", "3"])?;
    outcome.stdout_has(&RAN_ON_DEVICE.repeat(4))?;
    let creating = ["O_CREAT", "O_TMPFILE", "creat(", "mkdir", "mknod"];
    // libomp announces itself to other copies in a file.
    let mut calls = outcome.stderr.lines().filter(|call| !call.contains("__KMP_REGISTERED_LIB"));
    assert_eq!(calls.find(|call| creating.iter().any(|word| call.contains(word))), None);
    Ok(())
}

#[test]
fn repeated_constructs_use_neither_the_heap_nor_system_calls() -> Result<()> {
    for compiler in Compiler::CLANGS {
        if !compiler.install()? {
            continue;
        }
        let program = Build::new(compiler, source("steady_state")).flags(["-rdynamic"]);
        let outcome = trace(&program.compile()?, &[])?;
        let is_marker = |call: &&str| call.contains("steady-state-marker");
        assert_eq!(outcome.stderr.lines().filter(is_marker).count(), 2);
        let after_first = outcome.stderr.lines().skip_while(|call| !is_marker(call)).skip(1);
        let between: Vec<_> = after_first.take_while(|call| !is_marker(call)).collect();
        assert!(between.is_empty(), "{compiler}: {between:#?}");
    }
    Ok(())
}
