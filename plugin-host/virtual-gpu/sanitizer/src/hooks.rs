//! Where the image and the engine call in. Neither passes any state, so the process has one sanitizer.

use plugin_abi::Address;
use virtual_gpu_engine::interface::Block;
use virtual_gpu_engine::{Watcher, lanes_in};

use crate::interface::flag::WRITES;
use crate::interface::{Hooks, Purpose, Site};
use crate::{Link, Sanitizer};

static mut SANITIZER: *mut Sanitizer = std::ptr::null_mut();

/// # Safety
/// It is called on the one thread that uses this crate, and no earlier reference is used afterwards.
pub unsafe fn start(link: Link) -> &'static mut Sanitizer {
    // SAFETY: the caller's promise.
    unsafe {
        if SANITIZER.is_null() {
            SANITIZER = Box::leak(Box::new(Sanitizer::new(link)));
        }
        sanitizer()
    }
}

/// # Safety
/// As for [`start`], which has been called.
#[inline]
pub unsafe fn sanitizer() -> &'static mut Sanitizer {
    // SAFETY: the caller's promise.
    unsafe { &mut *SANITIZER }
}

/// Only for the functions below.
#[inline]
fn this() -> &'static mut Sanitizer {
    // SAFETY: they are called only while `run` runs a kernel, on its thread. None of them calls
    // device code or switches to another fiber, so they do not nest.
    unsafe { sanitizer() }
}

pub const HOOKS: Hooks = Hooks {
    touch,
    read,
    write: plain::<WRITES>,
    call,
    arrive,
    fence,
    lock,
    allocate,
    free,
    exempt,
    add_array,
    remove_arrays,
};

// Each of these three tries what is quickest, and otherwise jumps to the next.
extern "C" fn read(site: &mut Site, address: Address, size: usize, base: Address) -> Address {
    match this().is_saturated(site, address, size) {
        true => address,
        false => plain::<0>(site, address, size, base),
    }
}

#[inline(never)]
extern "C" fn plain<const KIND: u16>(
    site: &mut Site,
    address: Address,
    size: usize,
    base: Address,
) -> Address {
    match this().touch_if_simple(site, address, size, KIND) {
        true => address,
        false => touch(site, address, size, base),
    }
}

#[inline(never)]
extern "C" fn touch(site: &mut Site, address: Address, size: usize, base: Address) -> Address {
    this().touch(site, address, size, base)
}

extern "C" fn call(site: &mut Site, function: Address) {
    this().call(site, function);
}

extern "C" fn arrive(site: &mut Site) {
    let this = this();
    this.team.barriers[this.thread] = this.number_of(site);
}

extern "C" fn fence(is_for_team: bool) {
    let this = this();
    this.order.fence(&mut this.team.clocks, is_for_team);
}

extern "C" fn lock(address: Address, is_taken: bool) {
    let this = this();
    let place = crate::releases::Place { address, team: 0, is_critical: true };
    match is_taken {
        true => this.order.acquire(&mut this.team.clocks, place, true),
        false => this.order.release(&this.team.clocks, place, true),
    }
}

extern "C" fn allocate(size: usize, code: Address) -> Address {
    this().memory.allocate(size, code)
}

extern "C" fn free(address: Address, code: Address, may_be_foreign: bool) {
    this().free(address, code, may_be_foreign);
}

extern "C" fn exempt(address: Address) {
    let memory = &mut this().memory;
    if let Some(number) = memory.heap_block(address) {
        memory.regions[number].purpose = Purpose::Exempt;
    }
}

extern "C" fn add_array(address: Address, size: usize) {
    let this = this();
    this.memory.add_array(&mut this.team.memory, this.thread, address..address + size);
}

extern "C" fn remove_arrays(count: usize) {
    let this = this();
    this.memory.remove_arrays(&mut this.team.memory, this.thread, count);
}

pub struct Hooked;

impl Watcher for Hooked {
    const IS_REPEATABLE: bool = true;

    fn block_starts(block: &Block, number: u64, arguments: &[u64]) {
        Self::turn(block);
        let (this, threads) = (this(), block.size.iter().product::<u32>() as usize);
        this.order.begin_team(&mut this.team.clocks, number, threads);
        let start = this.team.clocks.start;
        this.memory.begin_team(&mut this.team.memory, block, threads, arguments, start);
        this.team.barriers.clear();
        this.team.barriers.resize(threads, 0);
    }

    fn turn(block: &Block) {
        this().switch_to(std::ptr::from_ref(block).addr());
    }

    fn record_dropped() {
        let this = this();
        this.memory.remove_team(std::mem::take(&mut this.team).memory);
    }

    #[inline]
    fn thread_runs(number: usize) {
        let this = this();
        this.thread = number;
        this.order.switch_to(&this.team.clocks, number);
    }

    fn barrier(warp: usize, lanes: u64) {
        let this = this();
        let first = warp * this.order.view.lanes as usize;
        lanes_in(lanes).for_each(|lane| this.team.barriers[first + lane] = 0);
        this.order.barrier(&mut this.team.clocks, warp, lanes);
    }

    fn exchange(warp: usize, lanes: u64) {
        let this = this();
        this.order.exchange(&mut this.team.clocks, warp, lanes);
    }

    fn divergence(explanation: &str, waiting: &mut dyn Iterator<Item = usize>) {
        this().report_divergence(explanation, waiting);
    }
}
