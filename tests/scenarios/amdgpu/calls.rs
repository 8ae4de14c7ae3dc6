//! How many calls of the HSA runtime each kind of work takes.

use anyhow::Result;
use offload_tests::stand_in::{Log, StandIn};
use offload_tests::{Llvm, Runtime};

use crate::gpu::log_of;
use crate::on_stand_in;

/// The calls that one more region adds, once the first have warmed everything up.
fn steady_calls(stand_in: &StandIn, runtime: &Runtime, row: &str) -> Result<usize> {
    let calls =
        |regions| log_of(stand_in, runtime, row, regions).map(|log| log.lines("call").len());
    Ok((calls("6")? - calls("2")?).div_ceil(4))
}

#[test]
fn small_regions_that_move_data_take_at_most_half_of_llvms_calls() -> Result<()> {
    on_stand_in(|stand_in| {
        // LLVM adds a barrier packet only behind unfinished work, which here is all work.
        let rows = [
            ("empty/1", 5, 4),
            ("tofrom/512", 33, 8),
            ("reduction/1024", 45, 10),
            ("twenty-arrays/64", 285, 8),
        ];
        let (llvm, ours) = (Runtime::llvm(Llvm::V19)?, stand_in.runtime()?);
        for (row, llvm_calls, our_calls) in rows {
            assert_eq!(steady_calls(stand_in, &llvm, row)?, llvm_calls, "LLVM's {row}");
            assert_eq!(steady_calls(stand_in, &ours, row)?, our_calls, "{row}");
        }
        Ok(())
    })
}

#[test]
fn signals_buffers_and_queues_are_reused() -> Result<()> {
    on_stand_in(|stand_in| {
        let runtime = stand_in.runtime()?;
        let made = |log: Log| {
            ["hsa_signal_create", "hsa_amd_memory_pool_allocate", "hsa_queue_create"]
                .map(|call| log.count_calls(call))
        };
        // The longer run goes round its hardware queue several times.
        for (row, regions) in
            [("tofrom/512", "1000"), ("reduction/1024", "8"), ("tofrom/524288", "8")]
        {
            let few = made(log_of(stand_in, &runtime, row, "2")?);
            assert_eq!(made(log_of(stand_in, &runtime, row, regions)?), few, "{row}");
            assert_eq!(few[2], 1);
        }
        Ok(())
    })
}

#[test]
fn many_threads_share_a_few_hardware_queues() -> Result<()> {
    on_stand_in(|stand_in| {
        let log = log_of(stand_in, &stand_in.runtime()?, "tofrom/512x32", "10")?;
        assert!((1..=4).contains(&log.count_calls("hsa_queue_create")));
        Ok(())
    })
}
