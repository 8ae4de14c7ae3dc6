//! The machine as the runtime sees it: GPUs, and a host made of every CPU agent and its pools.

use hsa_sys::*;
use offload_images::amd::TargetId;
use plugin_abi::{DeviceClass, DeviceFacts, DeviceIdentity, Error, Result};

use crate::hsa::{Hsa, attribute};

/// Grids count work-items in 32 bits, which this many of the largest blocks cannot overflow.
const MAX_BLOCKS_YZ: u32 = 65535;

pub struct Topology {
    /// One for each NUMA node.
    cpus: Vec<hsa_agent_t>,
    pub gpus: Vec<Gpu>,
}

pub struct Gpu {
    pub agent: hsa_agent_t,
    /// Never empty; the GPU's own comes first.
    pub isas: Vec<TargetId>,
}

/// A memory pool, with the GPUs that can be given access to its allocations.
#[derive(Clone)]
pub struct Pool {
    pub handle: hsa_amd_memory_pool_t,
    pub owner: hsa_agent_t,
    pub size: usize,
    pub gpus: Vec<hsa_agent_t>,
}

/// The pools that one GPU works with.
pub struct Pools {
    /// Its own memory, which is coherent with others only between kernels.
    pub coarse: Pool,
    /// Host memory that is coherent while a kernel runs.
    pub fine: Pool,
    pub kernarg: Pool,
}

impl Topology {
    pub fn discover(hsa: &Hsa) -> Result<Self> {
        let mut topology = Self { cpus: Vec::new(), gpus: Vec::new() };
        for agent in hsa.agents()? {
            match hsa.agent_info(agent, attribute::DEVICE_TYPE)? {
                HSA_DEVICE_TYPE_CPU => topology.cpus.push(agent),
                HSA_DEVICE_TYPE_GPU => topology.gpus.extend(Gpu::new(hsa, agent)?),
                _ => {}
            }
        }
        Ok(topology)
    }

    pub fn pools(&self, hsa: &Hsa, gpu: &Gpu) -> Result<Pools> {
        const KERNARG: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT;
        const FINE: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED;
        const COARSE: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED;

        // Runtimes before ROCm 6.0 do not say which CPU is nearest.
        let nearest = hsa.agent_info(gpu.agent, attribute::NEAREST_CPU).ok();
        let mut cpus = self.cpus.clone();
        cpus.sort_by_key(|&cpu| Some(cpu) != nearest);

        let find = |owners: &[hsa_agent_t], name: &str, suits: fn(u32) -> bool| {
            self.find_pool(hsa, gpu, owners, suits)?.ok_or_else(|| {
                Error::failed(format_args!("the HSA runtime offers the GPU no {name} memory"))
            })
        };
        Ok(Pools {
            coarse: find(&[gpu.agent], "coarse-grained", |flags| flags & COARSE != 0)?,
            // Argument memory is fine-grained too, but uncached.
            fine: find(&cpus, "fine-grained", |flags| flags & (FINE | KERNARG) == FINE)?,
            kernarg: find(&cpus, "kernel argument", |flags| flags & KERNARG != 0)?,
        })
    }

    /// The first pool of `owners` that `gpu` can use and whose flags suit.
    fn find_pool(
        &self,
        hsa: &Hsa,
        gpu: &Gpu,
        owners: &[hsa_agent_t],
        suits: fn(u32) -> bool,
    ) -> Result<Option<Pool>> {
        for &owner in owners {
            for handle in pools_in_segment(hsa, owner, HSA_AMD_SEGMENT_GLOBAL)? {
                if !suits(hsa.pool_info(handle, attribute::GLOBAL_FLAGS)?) {
                    continue;
                }
                // A NUMA node without memory has pools of size zero.
                let size = hsa.pool_info(handle, attribute::POOL_SIZE)?;
                let mut gpus = Vec::new();
                for each in &self.gpus {
                    gpus.extend(hsa.can_reach(each.agent, handle)?.then_some(each.agent));
                }
                if size > 0 && gpus.contains(&gpu.agent) {
                    return Ok(Some(Pool { handle, owner, size, gpus }));
                }
            }
        }
        Ok(None)
    }
}

fn pools_in_segment(
    hsa: &Hsa,
    agent: hsa_agent_t,
    segment: u32,
) -> Result<Vec<hsa_amd_memory_pool_t>> {
    let mut pools = Vec::new();
    for pool in hsa.pools(agent)? {
        pools.extend((hsa.pool_info(pool, attribute::SEGMENT)? == segment).then_some(pool));
    }
    Ok(pools)
}

impl Gpu {
    /// `None` for an agent that runs no kernels of ours.
    fn new(hsa: &Hsa, agent: hsa_agent_t) -> Result<Option<Self>> {
        if hsa.agent_info(agent, attribute::FEATURES)? & HSA_AGENT_FEATURE_KERNEL_DISPATCH == 0 {
            return Ok(None);
        }
        let names = hsa.isa_names(agent)?;
        let isas: Vec<_> = names.iter().filter_map(|name| TargetId::from_isa_name(name)).collect();
        Ok((!isas.is_empty()).then_some(Self { agent, isas }))
    }

    pub fn identity(&self, hsa: &Hsa) -> Result<DeviceIdentity> {
        let name: String = hsa.agent_info(self.agent, attribute::PRODUCT_NAME)?.into();
        let uuid: String = hsa.agent_info(self.agent, attribute::UUID)?.into();
        let domain = hsa.agent_info(self.agent, attribute::PCI_DOMAIN)?;
        let location = hsa.agent_info(self.agent, attribute::PCI_LOCATION)?;
        Ok(DeviceIdentity {
            class: DeviceClass::Gpu,
            name: if name.is_empty() { "AMD GPU".into() } else { name.into() },
            architecture: self.isas[0].to_string().into(),
            // The UUID alone will not do: a GPU without one says `GPU-XX`, and the partitions of
            // one GPU may share theirs.
            uid: format!("{uuid}-{domain:04x}:{location:04x}").into(),
        })
    }

    pub fn facts(&self, hsa: &Hsa, pools: &Pools) -> Result<DeviceFacts> {
        let agent = self.agent;
        let warp_size = hsa.agent_info(agent, attribute::WAVEFRONT_SIZE)?;
        let max_threads_per_block = hsa.agent_info(agent, attribute::WORKGROUP_MAX_SIZE)?;
        let max_grid = hsa.agent_info(agent, attribute::GRID_MAX_DIM)?;
        let max_shared_bytes = match pools_in_segment(hsa, agent, HSA_AMD_SEGMENT_GROUP)?[..] {
            [group, ..] => hsa.pool_info(group, attribute::POOL_SIZE)? as u32,
            [] => 0,
        };
        // With xnack the GPU retries an access once the system has mapped the page.
        let xnack = self.isas[0].xnack == Some(true);
        Ok(DeviceFacts {
            immediate: false,
            reaches_host_memory: xnack,
            prefers_host_memory: xnack && self.is_apu(hsa),
            total_memory: pools.coarse.size,
            warp_size,
            compute_units: hsa.agent_info(agent, attribute::COMPUTE_UNITS)?,
            max_threads_per_unit: hsa.agent_info(agent, attribute::WAVES_PER_UNIT)? * warp_size,
            max_threads_per_block,
            max_blocks: [max_grid.x / max_threads_per_block, MAX_BLOCKS_YZ, MAX_BLOCKS_YZ],
            max_shared_bytes,
            // Unknown before ROCm 5.3, which only spoils the device's timer.
            clock_frequency: hsa.agent_info(agent, attribute::CLOCK_FREQUENCY).unwrap_or(0),
        })
    }

    /// False before ROCm 6.1, which cannot say; the GPU then works on copies.
    fn is_apu(&self, hsa: &Hsa) -> bool {
        let properties = hsa.agent_info(self.agent, attribute::MEMORY_PROPERTIES);
        // The constant is a bit's position, although the header writes it as a mask.
        properties.is_ok_and(|bits| bits[0] >> HSA_AMD_MEMORY_PROPERTY_AGENT_IS_APU & 1 == 1)
    }
}
