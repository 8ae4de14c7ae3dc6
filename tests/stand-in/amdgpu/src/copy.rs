//! Asynchronous copies.

use std::sync::atomic::{AtomicU64, Ordering};

use stand_in::memory::Kind;
use stand_in::{log, setting};

use crate::agent::Agent;
use crate::engine::{self, Ending, Work};
use crate::memory::reach;
use crate::profiling::{COPIES_ARE_TIMED, Timed};
use crate::status::*;

/// `hsa_pitched_ptr_t`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pitched {
    base: usize,
    pitch: usize,
    slice: usize,
}

struct Copy {
    /// The GPU whose engine does it.
    gpu: usize,
    destination: Pitched,
    source: Pitched,
    width: usize,
    rows: usize,
}

impl Copy {
    /// Both sides must be within reach when it is submitted, and still when it runs.
    fn each_row(&self, copy: bool) {
        for row in 0..self.rows {
            let [to, from] = [self.destination, self.source]
                .map(|side| reach(self.gpu, side.base + row * side.pitch, self.width));
            insist(!to.overlaps(&from), "the two sides of a copy overlap");
            if copy {
                // SAFETY: the spans are allocated or locked.
                unsafe { to.copy_from(&from) };
            }
        }
    }

    unsafe fn submit(self, count: u32, signals: *const u64, completion: u64) -> Outcome {
        static COPIES: AtomicU64 = AtomicU64::new(0);
        // ROCr is stricter here than its header.
        require((count == 0) == signals.is_null(), INVALID_ARGUMENT, "a list's count and pointer")?;
        require(completion != 0, INVALID_ARGUMENT, "a copy has no completion signal")?;
        insist(self.width * self.rows > 0, "an empty copy never completes its signal");
        self.each_row(false);
        // SAFETY: the caller passes that many signals.
        let after = (0..count as usize).map(|index| unsafe { *signals.add(index) }).collect();
        let fails = setting("FAILED_COPY") == Some(COPIES.fetch_add(1, Ordering::Relaxed) + 1);
        let run = move || {
            if fails {
                return Ending::Failed;
            }
            self.each_row(true);
            Ending::Done
        };
        let timed = COPIES_ARE_TIMED.load(Ordering::SeqCst).then_some(Timed::Copy);
        let work = Work { after, behind: Vec::new(), completion, timed, run: Some(Box::new(run)) };
        engine::with(|engine| engine.submit(work));
        Ok(())
    }
}

fn is_device_memory(gpu: usize, address: usize) -> bool {
    matches!(reach(gpu, address, 1).kind(), Some(Kind::Device | Kind::Variable))
}

api! {
    fn hsa_amd_memory_async_copy(
        destination: usize, to: u64, source: usize, from: u64, size: usize,
        count: u32, signals: *const u64, completion: u64,
    ) {
        let agents = (Agent::get(from)?, Agent::get(to)?);
        let ((Agent::Gpu(gpu), _) | (_, Agent::Gpu(gpu))) = agents else {
            return Err(misuse(INVALID_AGENT, "copies between CPUs are not modelled"));
        };
        for (agent, address) in [(agents.0, source), (agents.1, destination)] {
            let wrong = matches!(agent, Agent::Cpu(_)) && is_device_memory(gpu, address);
            insist(!wrong, "a CPU is named as the agent of device memory");
        }
        log::line(format_args!("copy {:?} {:?} size={size}", agents.0, agents.1));
        let [destination, source] = [destination, source].map(|base| Pitched { base, pitch: 0, slice: 0 });
        Copy { gpu, destination, source, width: size, rows: 1 }.submit(count, signals, completion)?;
    }

    fn hsa_amd_memory_async_copy_rect(
        destination: *const Pitched, destination_offset: *const [u32; 3],
        source: *const Pitched, source_offset: *const [u32; 3], range: *const [u32; 3],
        agent: u64, direction: u32, count: u32, signals: *const u64, completion: u64,
    ) {
        let (gpu, destination, source) = (Agent::gpu(agent)?, *destination, *source);
        let [width, rows, depth] = (*range).map(|extent| extent as usize);
        let plain = depth == 1 && *destination_offset == [0; 3] && *source_offset == [0; 3];
        require(plain, INVALID_ARGUMENT, "offsets and depth are not modelled")?;
        for Pitched { base, pitch, slice } in [destination, source] {
            require((base | pitch | slice).is_multiple_of(4), INVALID_ARGUMENT, "a misaligned rectangle")?;
            require(width <= pitch, INVALID_ARGUMENT, "a rectangle is wider than its pitch")?;
        }
        let on_device = |side: Pitched| u32::from(is_device_memory(gpu, side.base));
        let actual = 2 * on_device(source) + on_device(destination);
        insist(direction == actual, "a rectangle's direction is wrong");
        if !setting("SDMA").unwrap_or(true) {
            return Err(OUT_OF_RESOURCES);
        }
        Copy { gpu, destination, source, width, rows }.submit(count, signals, completion)?;
    }
}
