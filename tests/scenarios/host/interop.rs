//! Interop objects, on a plugin that has native handles.

use anyhow::Result;
use offload_tests::Runtime;

use crate::fixtures::{build, probe_calls};

#[test]
fn interop_objects_have_their_own_queues_and_wait_for_them() -> Result<()> {
    let program = build("interop").flags(["-fopenmp-version=51"]).compile()?;
    let runtime = Runtime::with_plugins(&[])?.with_probe()?;
    for api in ["cuda_driver", "hsa"] {
        let run = runtime.run(&program).env("PROBE_API", api).env("PROBE_LOG", "1");
        let outcome = run.finish()?;
        let mut calls = probe_calls(outcome.succeeds()?, "");
        calls.retain(|call| call.starts_with('>') || *call == "wait");
        assert_eq!(
            calls.join(" "),
            "> use wait > callback > destroy wait wait > use60 and release wait wait \
             > another thread's sync > sync wait"
        );
    }
    Ok(())
}
