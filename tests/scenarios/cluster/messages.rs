//! `offload check` and the buffers of MPI calls.

use anyhow::Result;
use offload_tests::Runtime;
use offload_tests::findings::Checked;

use crate::mpi::{self, MPIRUN};

const SOURCE: &str = "tests/scenarios/cluster/messages.c";

fn check(arguments: &[&str]) -> Result<Checked> {
    let (runtime, session) = (Runtime::with_plugins(&["host"])?, tempfile::tempdir()?);
    let program = mpi::program(SOURCE)?.compile()?;
    let check = mpi::job(runtime.run(MPIRUN), &session).arg(runtime.command()?).arg("check");
    Checked::run(check, |run| run.arg(program).args(arguments))
}

#[test]
fn messages_may_be_in_device_memory_and_count_as_accesses() -> Result<()> {
    let checked = check(&[])?;
    checked.finds_what_is_marked(SOURCE)?;
    checked.outcome.stderr_has("`MPI_Send` reads `s[0:N]`, which is newer on the device")?;
    checked.outcome.check(checked.report["exit_code"] == 0, "the right messages").map(drop)
}

#[test]
fn a_message_must_fit_its_device_buffer() -> Result<()> {
    check(&["overrun"])?.outcome.stderr_has("past the end of `r[0:N]` [out-of-bounds]").map(drop)
}
