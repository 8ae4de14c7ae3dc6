//! The times of kernels and copies. As in ROCr, they are kept in the completion signal, and only if
//! they were asked for beforehand.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::agent::Agent;
use crate::engine;
use crate::status::*;

pub static COPIES_ARE_TIMED: AtomicBool = AtomicBool::new(false);

/// Each kind has its own function for reading its times.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timed {
    Kernel { gpu: usize },
    Copy,
}

fn times(signal: u64, wanted: Timed) -> Outcome<[u64; 2]> {
    let found = engine::with(|engine| engine.signal(signal).times);
    let found = found.filter(|&(kind, _)| kind == wanted).map(|(_, times)| times);
    found.ok_or_else(|| misuse(GENERIC, "the signal has no times for finished work of this kind"))
}

api! {
    fn hsa_amd_profiling_set_profiler_enabled(queue: usize, enable: i32) {
        engine::with(|engine| engine.queue(queue).set_timed(enable != 0));
    }

    fn hsa_amd_profiling_async_copy_enable(enable: bool) {
        COPIES_ARE_TIMED.store(enable, SeqCst);
    }

    fn hsa_amd_profiling_get_dispatch_time(agent: u64, signal: u64, time: *mut [u64; 2]) {
        *time = times(signal, Timed::Kernel { gpu: Agent::gpu(agent)? })?;
    }

    fn hsa_amd_profiling_get_async_copy_time(signal: u64, time: *mut [u64; 2]) {
        *time = times(signal, Timed::Copy)?;
    }
}
