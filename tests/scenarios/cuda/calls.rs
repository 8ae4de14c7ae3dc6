//! How many driver calls each kind of work takes.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use offload_tests::stand_in::Log;
use offload_tests::{Llvm, Runtime};
use offload_toolchain::Target;

use crate::gpu::log_of;
use crate::on_stand_in;

const REGIONS: &str = "100";

/// The calls from each launch to the next, without the first region and the last.
fn regions(log: &Log) -> Vec<Vec<&str>> {
    let calls = log.lines("call");
    let mut regions: Vec<_> =
        calls.chunk_by(|_, next| *next != "cuLaunchKernel").map(Vec::from).collect();
    regions.pop();
    regions.split_off(2)
}

/// After a long wait the plugin polls for a while, so the shortest region is the steady one.
fn steady(log: &Log) -> Result<Vec<&str>> {
    regions(log).into_iter().min_by_key(Vec::len).context("nothing was launched")
}

#[test]
fn small_regions_take_few_calls_and_one_check_of_the_context() -> Result<()> {
    on_stand_in(|stand_in| {
        let rows = [
            ("empty/1", 2, 2),
            ("tofrom/512", 16, 4),
            ("reduction/1024", 22, 5),
            ("twenty-arrays/64", 142, 4),
        ];
        for (row, llvm_calls, most) in rows {
            let llvm = log_of(stand_in, &Runtime::llvm(Llvm::V19)?, row, "5")?;
            assert_eq!(steady(&llvm)?.len(), llvm_calls, "LLVM's {row}");
            let log = log_of(stand_in, &stand_in.runtime()?, row, REGIONS)?;
            let mut calls = steady(&log)?;
            // A stand-in is so slow at a reduction, or under an emulator, that every wait may be long.
            let is_slow = row.starts_with("reduction") || Target::current().is_emulated();
            calls.retain(|&call| call != "cuStreamQuery" || !is_slow);
            let checks = calls.iter().filter(|&&call| call == "cuCtxGetCurrent").count();
            assert!(checks == 1 && calls.len() - checks <= most, "{row}: {calls:?}");
        }
        Ok(())
    })
}

#[test]
fn no_region_but_the_first_allocates_or_creates_anything() -> Result<()> {
    on_stand_in(|stand_in| {
        for row in ["tofrom/512", "tofrom/524288", "reduction/1024", "twenty-arrays/64"] {
            let log = log_of(stand_in, &stand_in.runtime()?, row, "8")?;
            let calls: BTreeSet<_> = regions(&log).into_iter().flatten().collect();
            let is_costly =
                |call: &&str| ["Alloc", "Free", "Create"].iter().any(|w| call.contains(w));
            assert!(!calls.is_empty() && !calls.iter().any(is_costly), "{row}: {calls:?}");
        }
        Ok(())
    })
}

#[test]
fn large_copies_are_staged_unless_their_memory_is_pinned() -> Result<()> {
    on_stand_in(|stand_in| {
        let runtime = stand_in.runtime()?;
        let copies = |log: &Log, size: &str| {
            let copies = log.lines("copy");
            assert!(copies.iter().all(|copy| copy.contains("Pinned")), "{copies:?}");
            copies.iter().filter(|copy| copy.ends_with(size)).count()
        };
        assert_eq!(copies(&log_of(stand_in, &runtime, "upload/32", "1")?, "=4194304"), 16);
        assert_eq!(copies(&log_of(stand_in, &runtime, "pinned-upload/32", "1")?, "=33554432"), 2);
        Ok(())
    })
}

#[test]
fn each_thread_has_its_own_stream_and_needs_no_event() -> Result<()> {
    on_stand_in(|stand_in| {
        let log = log_of(stand_in, &stand_in.runtime()?, "tofrom/512x8", "20")?;
        assert_eq!(log.count_calls("cuStreamCreate"), 8);
        assert_eq!(log.count_calls("cuStreamWaitEvent"), 0);
        assert_eq!(log.count_calls("cuDevicePrimaryCtxRetain"), 1);
        assert_eq!(log.count_calls("cuModuleLoadData"), 1);
        Ok(())
    })
}

#[test]
fn gpus_copy_to_each_other_directly() -> Result<()> {
    on_stand_in(|stand_in| {
        let program = stand_in.build("tests/programs/gpu/every_device.c", &[])?;
        let (outcome, log) = Log::of(stand_in.run(&stand_in.runtime()?, &program))?;
        outcome.succeeds_quietly()?;
        assert_eq!(log.lines("module"), ["device=0 sm_90", "device=1 sm_90"]);
        assert_eq!(log.count_calls("cuCtxEnablePeerAccess"), 1);
        assert_eq!(log.count_calls("cuMemcpyPeerAsync"), 1);
        assert_eq!(log.lines("wrong-context"), [""; 0]);
        Ok(())
    })
}
