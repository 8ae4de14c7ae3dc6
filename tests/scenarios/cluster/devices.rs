//! Which device each rank uses, and that it leaves the others alone.

use std::collections::BTreeSet;
use std::fs;

use anyhow::Result;
use offload_tests::stand_in::{GpuProgram, StandIn};
use offload_tests::{Outcome, Runtime};
use offload_toolchain::gpu::NVIDIA;

use crate::mpi::{self, MPIRUN, RANKS};

pub fn each_rank_saw(outcome: &Outcome, devices: usize) -> Result<()> {
    outcome.succeeds()?;
    (0..RANKS).try_for_each(|rank| {
        let line = format!("rank {rank} ran on device {} of {devices}: 0 cells", rank % devices);
        outcome.stdout_has(&line).map(drop)
    })
}

#[test]
fn ranks_exchange_halos_between_cpu_devices() -> Result<()> {
    let (runtime, program) = (Runtime::new()?, mpi::halo_exchange()?.compile()?);
    runtime.check_serves(&program)?;
    let session = tempfile::tempdir()?;
    each_rank_saw(&mpi::job(runtime.run(MPIRUN), &session).arg(program).finish()?, 4)
}

#[test]
fn each_rank_initialises_only_its_own_gpu_of_two() -> Result<()> {
    StandIn::with(&NVIDIA, |stand_in| {
        let runtime = stand_in.runtime()?;
        let program = GpuProgram::new(&mpi::halo_exchange()?, &NVIDIA.usual_gpu())?;
        let launcher = GpuProgram { executable: MPIRUN.into(), twin: program.twin };
        let bind = [runtime.command()?, "run".into(), "--bind-ranks".into()];
        // First the program chooses its GPU, and then it is shown only one.
        for (wrapper, visible) in [(&bind[..0], 2), (&bind[..], 1)] {
            let session = tempfile::tempdir()?;
            let outcome = mpi::job(stand_in.run(&runtime, &launcher), &session)
                .env("STAND_IN_GPUS", "90,90")
                .args(["sh", "-c", r#"STAND_IN_LOG=$HOME/$OMPI_COMM_WORLD_RANK exec "$@""#, "sh"])
                .args(wrapper)
                .arg(&program.executable)
                .finish()?;
            each_rank_saw(&outcome, visible)?;
            outcome.stderr_lacks("misuse")?;
            for rank in 0..RANKS {
                let log = fs::read_to_string(session.path().join(rank.to_string()))?;
                assert_eq!(log.matches("call cuDevicePrimaryCtxRetain").count(), 1, "{log}");
                let used = log.split_whitespace().filter_map(|word| word.strip_prefix("device="));
                let own = (rank % 2).to_string();
                assert_eq!(used.collect::<BTreeSet<_>>(), [own.as_str()].into(), "rank {rank}");
            }
        }
        Ok(())
    })
}
