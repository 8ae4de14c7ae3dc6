//! Chooses how many blocks and threads a kernel runs with.

use plugin_abi::DeviceFacts;

use super::{GpuKernel, Mode, Vendor};
use crate::config::GpuConfig;

/// As a program asks for them, where zero leaves the choice to the runtime, or as they are chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub shared_bytes: u32,
}

impl GpuKernel {
    /// A program's limits count a team's threads, and the main thread's warp comes on top.
    fn extra_threads(&self, facts: &DeviceFacts) -> u32 {
        let warp_size = if self.warp_size > 0 { self.warp_size } else { facts.warp_size };
        if self.environment.mode == Mode::Generic { warp_size } else { 0 }
    }

    /// What a program would ask for, to get exactly `chosen`.
    pub fn request_for(&self, mut chosen: Sizes, facts: &DeviceFacts) -> Sizes {
        chosen.threads[0] = chosen.threads[0].saturating_sub(self.extra_threads(facts)).max(1);
        chosen
    }

    /// `trips` is the loop's number of iterations, or zero if that is unknown.
    pub fn geometry(
        &self,
        asked: Sizes,
        trips: u64,
        facts: &DeviceFacts,
        config: &GpuConfig,
    ) -> Sizes {
        let shared_bytes = asked.shared_bytes.max(config.least_shared_bytes);
        let mode = self.environment.mode;
        if mode == Mode::Bare {
            let at_least_one = |sizes: [u32; 3]| sizes.map(|size| size.max(1));
            return Sizes {
                blocks: at_least_one(asked.blocks),
                threads: at_least_one(asked.threads),
                shared_bytes,
            };
        }
        let (usual_threads, usual_blocks) = match self.vendor {
            Vendor::Nvidia => (128, 3200),
            Vendor::Amd => (256, config.teams_per_unit.saturating_mul(facts.compute_units).max(1)),
        };
        let block_for = |team: u32| team.saturating_add(self.extra_threads(facts));
        let limits = [
            self.environment.max_threads,
            self.block_limit,
            config.max_threads.map_or(0, block_for),
        ];
        let thread_limit = limits
            .into_iter()
            .filter(|&limit| limit > 0)
            .fold(facts.max_threads_per_block, u32::min);
        let mut threads = match asked.threads[0] {
            0 => usual_threads,
            threads => block_for(threads),
        }
        .min(thread_limit)
        .max(1);

        let spread = matches!(mode, Mode::Spmd | Mode::SpmdNoLoop);
        let blocks = if asked.blocks[0] > 0 {
            asked.blocks[0].into()
        } else if trips == 0 {
            usual_blocks.into()
        } else {
            // A short loop gets smaller blocks, so that it reaches more of the device.
            if mode == Mode::Spmd && asked.threads[0] == 0 {
                let enough = trips.div_ceil(usual_blocks.into()).min(threads.into()) as u32;
                threads = threads.min(enough.next_power_of_two().max(config.least_threads));
            }
            let needed = if spread { trips.div_ceil(threads.into()) } else { trips };
            if config.reuse_blocks && mode != Mode::SpmdNoLoop {
                needed.min(usual_blocks.into())
            } else {
                needed
            }
        };
        // OMP_NUM_TEAMS sets an ICV, which a clause overrides; a kernel with no loop needs them all.
        let capped = asked.blocks[0] == 0 && mode != Mode::SpmdNoLoop;
        let block_limit =
            config.max_teams.filter(|_| capped).unwrap_or(u32::MAX).min(facts.max_blocks[0]);
        let blocks = blocks.min(block_limit.into()) as u32;
        Sizes { blocks: [blocks, 1, 1], threads: [threads, 1, 1], shared_bytes }
    }
}

/// Where this runtime departs from LLVM. The stand-in scenarios compare all the rest.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::CONFIG;
    use crate::gpu::Environment;

    /// Blocks and threads under `OMP_NUM_TEAMS=10 OMP_TEAMS_THREAD_LIMIT=16`.
    fn limited(mode: Mode, teams: u32, trips: u64) -> (u32, u32) {
        let environment = Environment { mode, ..Environment::default() };
        let kernel =
            GpuKernel { vendor: Vendor::Nvidia, environment, block_limit: 1024, warp_size: 32 };
        let facts = DeviceFacts {
            max_threads_per_block: 1024,
            max_blocks: [1 << 30; 3],
            ..DeviceFacts::default()
        };
        let config = GpuConfig { max_teams: Some(10), max_threads: Some(16), ..CONFIG.gpu };
        let asked = Sizes { blocks: [teams, 0, 0], ..Sizes::default() };
        let sizes = kernel.geometry(asked, trips, &facts, &config);
        (sizes.blocks[0], sizes.threads[0])
    }

    #[test]
    fn a_clause_overrides_the_number_of_teams_in_the_environment() {
        assert_eq!(limited(Mode::Spmd, 0, 16000), (10, 16));
        assert_eq!(limited(Mode::Spmd, 50, 16000), (50, 16));
    }

    #[test]
    fn a_kernel_without_a_loop_gets_a_thread_for_each_iteration() {
        assert_eq!(limited(Mode::SpmdNoLoop, 0, 160_001), (10_001, 16));
    }

    #[test]
    fn a_generic_kernel_has_workers_under_any_limit() {
        assert_eq!(limited(Mode::Generic, 0, 5), (5, 48));
    }
}
