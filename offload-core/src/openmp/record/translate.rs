//! Turns the runtime's description of a launch into the tools' one, and back.

use std::ffi::CString;

use anyhow::{Result, ensure};
use offload_formats::launch as lent;
use offload_formats::recording::{self as stored, Execution, Geometry};
use offload_formats::request::Replay;

use crate::base::config::CONFIG;
use crate::base::libomp;
use crate::code::cpu;
use crate::code::image::{Entry, EntryKind};
use crate::code::release::{Convention, Fallback};
use crate::device::gpu::Sizes;
use crate::device::open::{Kernel, KernelId, ThreadContext};
use crate::openmp::construct::Region;

/// A geometry that was meant for a GPU must not exhaust the machine.
const MOST_CPU_THREADS: i32 = 4096;

pub fn lent_entry(&Entry { kind, address, size, ref name }: &Entry) -> lent::Entry {
    let kind = match kind {
        EntryKind::Variable => lent::EntryKind::Variable,
        EntryKind::Indirect => lent::EntryKind::Function,
        EntryKind::VirtualTable => lent::EntryKind::VirtualTable,
    };
    lent::Entry { kind, symbol: name.to_string_lossy().into_owned().into(), address, size }
}

pub fn entry(&lent::Entry { kind, ref symbol, address, size }: &lent::Entry) -> Result<Entry> {
    let kind = match kind {
        lent::EntryKind::Variable => EntryKind::Variable,
        lent::EntryKind::Function => EntryKind::Indirect,
        lent::EntryKind::VirtualTable => EntryKind::VirtualTable,
    };
    Ok(Entry { kind, address, size, name: CString::new(symbol.as_str())? })
}

pub fn stored_convention(convention: Convention) -> stored::Convention {
    match convention {
        Convention::Plain => stored::Convention::Plain,
        Convention::EnvironmentFirst => stored::Convention::EnvironmentFirst,
        Convention::EnvironmentLast => stored::Convention::EnvironmentLast,
    }
}

pub fn geometry(Sizes { blocks, threads, shared_bytes, fallback }: Sizes) -> Geometry {
    let fallback = match fallback {
        Fallback::Abort => stored::Fallback::Abort,
        Fallback::Null => stored::Fallback::Null,
        Fallback::DefaultMemory => stored::Fallback::DefaultMemory,
    };
    Geometry { blocks, threads, shared_bytes, fallback }
}

fn sizes(Geometry { blocks, threads, shared_bytes, fallback }: Geometry) -> Sizes {
    let fallback = match fallback {
        stored::Fallback::Abort => Fallback::Abort,
        stored::Fallback::Null => Fallback::Null,
        stored::Fallback::DefaultMemory => Fallback::DefaultMemory,
    };
    Sizes { blocks, threads, shared_bytes, fallback }
}

/// How the region would run now, on this thread.
pub fn execution(context: &ThreadContext, kernel: &Kernel, region: &Region) -> Execution {
    match kernel.gpu {
        Some(gpu) => {
            let chosen =
                gpu.geometry(region.sizes, region.trips, &context.device.facts, &CONFIG.gpu);
            let shared_bytes = chosen.shared_bytes.max(CONFIG.gpu.least_shared_bytes);
            Execution::Gpu(geometry(Sizes { shared_bytes, ..chosen }))
        }
        None => Execution::Cpu {
            threads: cpu::default_threads(),
            teams: cpu::teams_of(context.device.listing.number).count(),
            teams_thread_limit: cpu::teams_of(context.device.listing.number).thread_limit(),
        },
    }
}

/// The region that runs as the recorded one did, but for the changes asked for. For a CPU kernel this also
/// changes the host's OpenMP settings.
pub fn prepare_region(
    context: &ThreadContext,
    kernel: &Kernel,
    id: KernelId,
    replay: &Replay,
) -> Result<Region> {
    let [new_teams, new_threads] = [replay.teams, replay.threads].map(|it| it.into_option());
    let mut asked = sizes(replay.asked);
    match (replay.execution, kernel.gpu) {
        (Execution::Gpu(chosen), Some(gpu)) => {
            let exact = gpu.request_for(sizes(chosen), &context.device.facts);
            // Blocks of another size need another number of them.
            let blocks = if new_threads.is_some() { asked.blocks } else { exact.blocks };
            asked = Sizes { blocks, ..exact };
        }
        (Execution::Cpu { threads, teams, teams_thread_limit }, _) => {
            let or = |option: Option<u32>, recorded| option.map_or(recorded, |value| value as i32);
            let (teams, threads) = (or(new_teams, teams), or(new_threads, threads));
            // Unless told, libomp gives all teams together no more threads than there are cores.
            let is_changed = new_teams.or(new_threads).is_some();
            let in_all = if is_changed { threads.saturating_mul(teams.max(1)) } else { 0 };
            ensure!(
                in_all <= MOST_CPU_THREADS,
                "{teams} teams of {threads} threads are too many for a CPU device, whose limit is \
                 {MOST_CPU_THREADS} threads in all"
            );
            let teams_thread_limit = or(new_threads, teams_thread_limit);
            cpu::replace_initial_values(
                context.device.listing.number,
                threads,
                teams,
                teams_thread_limit,
            );
            libomp::set_defaults(&[
                ("KMP_TEAMS_THREAD_LIMIT", in_all),
                ("OMP_NUM_THREADS", threads),
                ("OMP_NUM_TEAMS", teams),
                ("OMP_TEAMS_THREAD_LIMIT", teams_thread_limit),
            ]);
        }
        (Execution::Gpu(_), None) => {}
    }
    asked.blocks[0] = new_teams.unwrap_or(asked.blocks[0]);
    asked.threads[0] = new_threads.unwrap_or(asked.threads[0]);
    let convention = match replay.convention {
        stored::Convention::Plain => Convention::Plain,
        stored::Convention::EnvironmentFirst => Convention::EnvironmentFirst,
        stored::Convention::EnvironmentLast => Convention::EnvironmentLast,
    };
    Ok(Region { id, sizes: asked, trips: replay.trips, convention, nowait: false })
}
