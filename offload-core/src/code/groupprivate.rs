//! The memory of `dyn_groupprivate` and `ompx_dyn_cgroup_mem`: where it goes, and on a CPU device
//! the memory itself.
//!
//! A CPU kernel starts its own threads, and any of them may ask for its team's memory. So a region
//! that has some gets a league id, which travels in the `default-device-var` ICV: libomp hands that
//! down to every team, thread and task, and OpenMP gives it no meaning inside a target region.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::{Result, bail};
use plugin_abi::Address;

use crate::base::libomp;
use crate::base::sync::{Mutex, Rank};
use crate::code::release::{Fallback, Groupprivate};

/// A CPU has no shared memory. It acts as if it had this much, which is more than any GPU has.
pub const CPU_LIMIT: u32 = 16 << 20;
/// Set in every league id, and in no device number.
const LEAGUE_BIT: i32 = 1 << 30;

/// Places `bytes` for each team, where the kernel leaves `room` bytes of shared memory free.
pub fn place(bytes: u32, room: u32, fallback: Fallback) -> Result<Groupprivate> {
    Ok(match fallback {
        _ if bytes <= room => Groupprivate::Shared(bytes),
        Fallback::Null => Groupprivate::Null,
        Fallback::DefaultMemory => Groupprivate::Global(bytes),
        Fallback::Abort => bail!(
            "it asks for {bytes} bytes of dynamic shared memory, and the device leaves it {room}"
        ),
    })
}

#[repr(align(64))]
struct Line {
    _bytes: MaybeUninit<[u8; 64]>,
}

/// A running region's memory. A team's part is allocated when it first asks.
struct League {
    groupprivate: Groupprivate,
    teams: BTreeMap<i32, Box<[MaybeUninit<Line>]>>,
}

/// By league id.
static LEAGUES: Mutex<BTreeMap<i32, League>> = Mutex::new(Rank::Leaf, BTreeMap::new());

/// Gives the CPU kernel that `run` calls this memory.
pub fn on_cpu<R>(groupprivate: Groupprivate, run: impl FnOnce() -> R) -> R {
    static NEXT: AtomicI32 = AtomicI32::new(0);
    let league_id = NEXT.fetch_add(1, Ordering::Relaxed) & (LEAGUE_BIT - 1) | LEAGUE_BIT;
    LEAGUES.lock().insert(league_id, League { groupprivate, teams: BTreeMap::new() });
    let default_device = libomp::omp_get_default_device();
    libomp::omp_set_default_device(league_id);
    let result = run();
    libomp::omp_set_default_device(default_device);
    LEAGUES.lock().remove(&league_id);
    result
}

/// What the calling thread's region has, as a word for a kernel that runs in another process.
pub fn current_word() -> u64 {
    let leagues = LEAGUES.lock();
    match leagues.get(&libomp::omp_get_default_device()).map(|league| league.groupprivate) {
        None => 0,
        Some(Groupprivate::Shared(size)) => size.into(),
        Some(Groupprivate::Global(size)) => u64::from(size) | 1 << 32,
        Some(Groupprivate::Null) => 2 << 32,
    }
}

/// [`on_cpu`], for such a word.
pub fn on_cpu_by_word(word: u64, run: impl FnOnce()) {
    match (word >> 32, word as u32) {
        (0, 0) => run(),
        (0, size) => on_cpu(Groupprivate::Shared(size), run),
        (1, size) => on_cpu(Groupprivate::Global(size), run),
        _ => on_cpu(Groupprivate::Null, run),
    }
}

/// The calling team's memory.
#[derive(Clone, Copy)]
struct Part {
    start: Address,
    size: usize,
    is_shared: bool,
}

impl Part {
    const NONE: Self = Self { start: 0, size: 0, is_shared: false };

    fn current() -> Self {
        thread_local! {
            /// The last answer, with its league id and team, for a kernel that asks in a loop.
            static LAST: Cell<([i32; 2], Part)> = const { Cell::new(([0; 2], Part::NONE)) };
        }
        let key = [libomp::omp_get_default_device(), libomp::omp_get_team_num()];
        if LAST.get().0 != key {
            LAST.set((key, Self::find(key).unwrap_or(Self::NONE)));
        }
        LAST.get().1
    }

    fn find([league_id, team]: [i32; 2]) -> Option<Self> {
        let mut leagues = LEAGUES.lock();
        let League { groupprivate, teams } = leagues.get_mut(&league_id)?;
        let (size, is_shared) = match *groupprivate {
            Groupprivate::Shared(size) => (size as usize, true),
            Groupprivate::Global(size) => (size as usize, false),
            Groupprivate::Null => return None,
        };
        let allocate = || Box::new_uninit_slice(size.div_ceil(size_of::<Line>()));
        let start = teams.entry(team).or_insert_with(allocate).as_mut_ptr() as Address;
        Some(Self { start, size, is_shared })
    }
}

/// What a CPU device's image calls in place of the host's routine of this name.
pub fn query(name: &str) -> Option<extern "C" fn(offset: usize) -> usize> {
    Some(match name {
        "omp_get_dyn_gprivate_ptr" => pointer,
        "omp_get_dyn_gprivate_nofb_ptr" => shared_pointer,
        "omp_get_dyn_gprivate_size" => size,
        "omp_get_dyn_gprivate_memspace" => memory_space,
        "llvm_omp_target_dynamic_shared_alloc" => start,
        _ => return None,
    })
}

extern "C" fn pointer(offset: usize) -> Address {
    match Part::current().start {
        0 => 0,
        start => start.wrapping_add(offset),
    }
}

extern "C" fn shared_pointer(offset: usize) -> Address {
    if Part::current().is_shared { pointer(offset) } else { 0 }
}

extern "C" fn start(_: usize) -> Address {
    pointer(0)
}

extern "C" fn size(_: usize) -> usize {
    Part::current().size
}

/// The handles are those of LLVM 23's `omp.h`.
extern "C" fn memory_space(_: usize) -> usize {
    const NULL: usize = 0;
    const CONTENTION_GROUP: usize = 5;
    const DEFAULT: usize = 99;
    match Part::current() {
        Part { size: 0, .. } => NULL,
        Part { is_shared: true, .. } => CONTENTION_GROUP,
        _ => DEFAULT,
    }
}
