//! Chooses how many blocks and threads a kernel runs with.

use anyhow::{Result, ensure};
use plugin_abi::DeviceFacts;

use super::{GpuKernel, Vendor};
use crate::base::config::GpuConfig;
use crate::code::release::{Fallback, Mode};

/// As a program asks for them, where zero leaves the choice to the runtime, or as they are chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub shared_bytes: u32,
    pub fallback: Fallback,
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
        let mode = self.environment.mode;
        if mode == Mode::Bare {
            let at_least_one = |sizes: [u32; 3]| sizes.map(|size| size.max(1));
            return Sizes {
                blocks: at_least_one(asked.blocks),
                threads: at_least_one(asked.threads),
                ..asked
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
        let mut block_limit = u64::from(facts.max_blocks[0]);
        if mode == Mode::SpmdNoLoop {
            // AMD limits a grid's threads, so smaller blocks than the largest can be more.
            if self.vendor == Vendor::Amd {
                let grid = block_limit * u64::from(facts.max_threads_per_block);
                block_limit = grid.min(u32::MAX.into()) / u64::from(threads);
            }
        } else if asked.blocks[0] == 0 {
            // OMP_NUM_TEAMS sets an ICV, which a clause overrides.
            block_limit = block_limit.min(config.max_teams.unwrap_or(u32::MAX).into());
            block_limit = block_limit.min(self.affordable_teams(&asked, facts));
        }
        let blocks = blocks.min(block_limit) as u32;
        Sizes { blocks: [blocks, 1, 1], threads: [threads, 1, 1], ..asked }
    }

    /// How many teams' own buffers fit in an eighth of the device's memory.
    fn affordable_teams(&self, asked: &Sizes, facts: &DeviceFacts) -> u64 {
        let is_global =
            asked.fallback == Fallback::DefaultMemory && asked.shared_bytes > self.shared_room;
        let groupprivate = if is_global { asked.shared_bytes as usize } else { 0 };
        let bytes = self.environment.reduction.bytes_per_team + groupprivate;
        (facts.total_memory / 8).checked_div(bytes).map_or(u64::MAX, |teams| teams.max(1) as u64)
    }

    /// A kernel without a loop would skip, in silence, each iteration that has no thread.
    pub fn check_coverage(&self, chosen: &Sizes, trips: u64) -> Result<()> {
        let (blocks, threads) = (chosen.blocks[0], chosen.threads[0]);
        ensure!(
            self.environment.mode != Mode::SpmdNoLoop
                || u64::from(blocks) * u64::from(threads) >= trips,
            "it needs a thread for each of its {trips} iterations, and can have only {blocks} \
             blocks of {threads}\n  help: compile it without -fopenmp-assume-teams-oversubscription"
        );
        Ok(())
    }
}

/// Where this runtime departs from LLVM. The stand-in scenarios compare all the rest.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::config::CONFIG;
    use crate::code::release::{KernelEnvironment, ReductionBuffer};

    fn kernel(vendor: Vendor, mode: Mode) -> GpuKernel {
        let environment = KernelEnvironment { mode, ..KernelEnvironment::default() };
        GpuKernel {
            vendor,
            prints: false,
            environment,
            block_limit: 1024,
            warp_size: 32,
            shared_room: 1000,
        }
    }

    /// Blocks and threads under `OMP_NUM_TEAMS=10 OMP_TEAMS_THREAD_LIMIT=16`.
    fn limited(mode: Mode, teams: u32, trips: u64) -> (u32, u32) {
        let kernel = kernel(Vendor::Nvidia, mode);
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
    fn a_kernel_without_a_loop_is_refused_under_any_limit_that_leaves_iterations_out() {
        let facts =
            DeviceFacts { max_threads_per_block: 1024, max_blocks: [100; 3], ..Default::default() };
        let covers = |vendor, teams, trips| {
            let kernel = kernel(vendor, Mode::SpmdNoLoop);
            let asked = Sizes { blocks: [teams, 0, 0], threads: [64, 0, 0], ..Sizes::default() };
            kernel
                .check_coverage(&kernel.geometry(asked, trips, &facts, &CONFIG.gpu), trips)
                .is_ok()
        };
        let limits = [(Vendor::Nvidia, 0, 6400), (Vendor::Amd, 0, 102_400), (Vendor::Amd, 3, 192)];
        for (vendor, teams, most) in limits {
            assert!(covers(vendor, teams, most) && !covers(vendor, teams, most + 1));
            assert!(!covers(vendor, teams, u64::MAX));
        }
    }

    #[test]
    fn teams_with_large_buffers_are_fewer_unless_the_program_counts_them() {
        let mut kernel = kernel(Vendor::Nvidia, Mode::Spmd);
        kernel.environment.reduction = ReductionBuffer { fixed_bytes: 0, bytes_per_team: 1000 };
        let facts =
            DeviceFacts { total_memory: 800_000, max_blocks: [1 << 30; 3], ..Default::default() };
        let teams = |teams, shared_bytes, fallback| {
            let asked = Sizes { blocks: [teams, 0, 0], shared_bytes, fallback, ..Sizes::default() };
            kernel.geometry(asked, 0, &facts, &CONFIG.gpu).blocks[0]
        };
        assert_eq!(teams(0, 4000, Fallback::Null), 100);
        assert_eq!(teams(0, 4000, Fallback::DefaultMemory), 20);
        assert_eq!(teams(500, 4000, Fallback::DefaultMemory), 500);
    }

    #[test]
    fn a_generic_kernel_has_workers_under_any_limit() {
        assert_eq!(limited(Mode::Generic, 0, 5), (5, 48));
    }
}
