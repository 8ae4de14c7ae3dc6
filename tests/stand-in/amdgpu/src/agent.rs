//! The agents: two CPUs, the second without memory of its own; the GPUs; and a signal processor.

use std::sync::LazyLock;

use stand_in::{memory, setting};

use crate::status::*;
use crate::system::{Visitor, put, visit};

pub const MAX_THREADS: u32 = 1024;
pub const QUEUE_SIZES: std::ops::RangeInclusive<u32> = 64..=131_072;
pub const MAX_QUEUES: usize = 128;
const CPU_COUNT: usize = 2;

/// For each GPU, its target IDs.
pub static GPUS: LazyLock<Vec<Vec<String>>> = LazyLock::new(|| {
    let default = || ["gfx90a:sramecc+:xnack-"; 2].join(",");
    let gpus = setting("GPUS").unwrap_or_else(default);
    gpus.split_terminator(',').map(|gpu| gpu.split('/').map(String::from).collect()).collect()
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    Cpu(usize),
    Gpu(usize),
    Dsp,
}

impl Agent {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..CPU_COUNT).map(Self::Cpu).chain((0..GPUS.len()).map(Self::Gpu)).chain([Self::Dsp])
    }

    fn node(self) -> u64 {
        Self::all().position(|agent| agent == self).expect("an agent") as u64
    }

    /// Its low byte is free to number the agent's pools and instruction sets.
    pub fn handle(self) -> u64 {
        0xa6e0_0000 + (self.node() << 8)
    }

    pub fn get(handle: u64) -> Outcome<Self> {
        let found = Self::all().find(|agent| agent.handle() == handle);
        found.ok_or_else(|| misuse(INVALID_AGENT, format_args!("{handle:#x} is no agent")))
    }

    pub fn gpu(handle: u64) -> Outcome<usize> {
        match Self::get(handle)? {
            Self::Gpu(gpu) => Ok(gpu),
            other => Err(misuse(INVALID_AGENT, format_args!("{other:?} is no GPU"))),
        }
    }
}

unsafe fn put_text(place: *mut u8, text: &str, size: usize) {
    // SAFETY: the caller passes room for the attribute.
    let place = unsafe { std::slice::from_raw_parts_mut(place, size) };
    place.fill(0);
    place[..text.len()].copy_from_slice(text.as_bytes());
}

unsafe fn gpu_info(gpu: usize, attribute: u32, value: *mut u8) -> Outcome {
    let processor = GPUS[gpu][0].split(':').next().expect("a processor");
    let is_rdna = processor.starts_with("gfx1");
    let is_apu = setting("APU").unwrap_or(false);
    // SAFETY: each has the type that the headers give.
    unsafe {
        match attribute {
            0 => put_text(value, processor, 63),
            6 => put(value, if is_rdna { 32u32 } else { 64 }),
            7 => put(value, [MAX_THREADS as u16; 3]),
            8 => put(value, MAX_THREADS),
            9 => put(value, [u32::MAX; 3]),
            12 => put(value, MAX_QUEUES as u32),
            13 => put(value, *QUEUE_SIZES.start()),
            14 => put(value, *QUEUE_SIZES.end()),
            // The chip: an MI300A or an MI300X.
            0xa000 => put(value, if is_apu { 0x74a0u32 } else { 0x74a1 }),
            0xa002 => put(value, if is_rdna { 96u32 } else { 104 }),
            0xa006 => put(value, (gpu as u32 + 3) << 8),
            0xa009 => put_text(value, "AMD stand-in", 64),
            0xa00a => put(value, 32u32),
            0xa00f => put(value, 0u32),
            0xa011 => put_text(value, "GPU-XX", 7),
            0xa015 => put(value, memory::available(gpu) as u64),
            0xa016 => put(value, 100_000_000u64),
            0xa113 => put(value, Agent::Cpu(gpu % CPU_COUNT).handle()),
            // ROCr sets the bit whose position is HSA_AMD_MEMORY_PROPERTY_AGENT_IS_APU.
            0xa114 => put(value, u64::from(is_apu) << 1),
            _ => return Err(misuse(INVALID_ARGUMENT, format_args!("attribute {attribute:#x}"))),
        }
    }
    Ok(())
}

api! {
    fn hsa_iterate_agents(visitor: Visitor, data: usize) {
        visit(Agent::all().map(Agent::handle), visitor, data)?;
    }

    fn hsa_agent_get_info(handle: u64, attribute: u32, value: *mut u8) {
        let agent = Agent::get(handle)?;
        match (attribute, agent) {
            (2, _) => put(value, u32::from(matches!(agent, Agent::Gpu(_)))),
            (16, _) => put(value, agent.node() as u32),
            (17, Agent::Cpu(_)) => put(value, 0u32),
            (17, Agent::Gpu(_)) => put(value, 1u32),
            (17, Agent::Dsp) => put(value, 2u32),
            _ => gpu_info(Agent::gpu(handle)?, attribute, value)?,
        }
    }

    fn hsa_agent_iterate_isas(agent: u64, visitor: Visitor, data: usize) {
        let count = GPUS[Agent::gpu(agent)?].len() as u64;
        visit(agent + 1..=agent + count, visitor, data)?;
    }

    fn hsa_isa_get_info_alt(isa: u64, attribute: u32, value: *mut u8) {
        let target = &GPUS[Agent::gpu(isa & !0xff)?][(isa & 0xff) as usize - 1];
        let name = format!("amdgcn-amd-amdhsa--{target}");
        // ROCr counts and writes a terminator, though hsa.h says otherwise.
        match attribute {
            0 => put(value, name.len() as u32 + 1),
            1 => put_text(value, &name, name.len() + 1),
            _ => return Err(misuse(INVALID_ARGUMENT, "this ISA attribute is not modelled")),
        }
    }
}
