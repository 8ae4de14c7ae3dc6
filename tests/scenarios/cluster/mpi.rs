//! The halo-exchange example, as a job of Debian's Open MPI that stays on this machine.

use anyhow::Result;
use offload_tests::{Build, Run};
use offload_toolchain::gpu::Gpu;
use offload_toolchain::setup;

pub const RANKS: usize = 4;

/// Ranks talk through shared memory, and to the launcher over loopback.
const SETTINGS: [(&str, &str); 12] = [
    ("OMPI_MCA_plm", "isolated"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_osc", "sm"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("OMPI_MCA_if_base_do_not_resolve", "1"),
    ("PMIX_MCA_ptl_base_if_include", "lo"),
    // This one plugin would try to connect to the machine's X servers.
    ("HWLOC_PLUGINS_BLACKLIST", "hwloc_gl"),
    // Containers often forbid the system call that this would use, and run as root.
    ("OMPI_MCA_btl_vader_single_copy_mechanism", "none"),
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
];

pub const MPIRUN: &str = "mpirun.openmpi";

pub fn halo_exchange() -> Result<Build> {
    program("docs/examples/halo_exchange.c")
}

pub fn program(source: &str) -> Result<Build> {
    setup::apt(&["openmpi-bin", "libopenmpi-dev"])?;
    let flags = Run::new("mpicc.openmpi").arg("--showme").finish()?;
    let flags = flags.succeeds()?.stdout.split_whitespace().skip(1);
    Ok(Build::new(Gpu::COMPILER, source).flags(["-g"]).flags(flags))
}

/// Gives a run of [`MPIRUN`] its options. The ranks' command line comes next.
pub fn job(mpirun: Run, session: &tempfile::TempDir) -> Run {
    let mpirun = mpirun.envs(SETTINGS).env("TMPDIR", session.path()).env("HOME", session.path());
    mpirun.args(["--oversubscribe", "--bind-to", "none", "-n", &RANKS.to_string()])
}
