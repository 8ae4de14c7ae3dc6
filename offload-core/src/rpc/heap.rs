//! Device memory for `malloc` in kernels.
//!
//! It cannot come from the pool, which may return memory to the driver at any call. A driver waits
//! for running kernels before it frees, and the kernel is waiting for us. So what a kernel frees is
//! kept for reuse, until a thread whose kernel has ended calls [`Heap::trim`].

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use plugin_abi::{Address, ErrorKind, MemoryKind, client};

use crate::span::Span;
use crate::sync::{Mutex, Rank};

/// The allocator in LLVM's GPU C library asks for multiples of this, and finds the start of one by
/// rounding an address down.
const SLAB: usize = 2 << 20;
const SMALLEST: usize = 16;

pub struct Heap {
    driver: client::Device,
    state: Mutex<State>,
}

/// Addresses by size.
type Shelves = BTreeMap<usize, Vec<Address>>;

#[derive(Default)]
struct State {
    /// The driver's allocations, by the address of the whole slabs inside.
    allocations: BTreeMap<Address, Span>,
    /// A block smaller than a slab has a power of two for its size, and is half of a larger one.
    free: Shelves,
    /// The size of each block that the device holds.
    lent: BTreeMap<Address, usize>,
    lent_small: usize,
    /// Slabs that were halved.
    divided: Vec<Address>,
    /// Of no use, for their alignment.
    rejects: Vec<Span>,
    is_driver_unaligned: bool,
}

impl Heap {
    pub fn new(driver: client::Device) -> Self {
        Self { driver, state: Mutex::new(Rank::Leaf, State::default()) }
    }

    /// Null if there is no room.
    pub fn allocate(&self, size: usize) -> Result<Address> {
        let size = match size {
            ..SLAB => size.max(SMALLEST).next_power_of_two(),
            _ if size < isize::MAX as usize => size.next_multiple_of(SLAB),
            _ => return Ok(0),
        };
        loop {
            let mut state = self.state.lock();
            if let Some(address) = state.take(size) {
                return Ok(address);
            }
            let usable = size.max(SLAB);
            let asked = usable + if state.is_driver_unaligned { SLAB } else { 0 };
            drop(state);
            match self.driver.allocate(MemoryKind::Device, asked) {
                Ok(start) => self.state.lock().add(Span::new(start, asked), usable),
                Err(error) if error.kind() == ErrorKind::OUT_OF_MEMORY => return Ok(0),
                Err(error) => return Err(error.into()),
            }
        }
    }

    pub fn free(&self, address: Address) -> Result<()> {
        if address == 0 {
            return Ok(());
        }
        let mut state = self.state.lock();
        let size = state.lent.remove(&address);
        let size =
            size.with_context(|| format!("it frees {address:#x}, which is not allocated"))?;
        state.lent_small -= usize::from(size < SLAB);
        state.free.entry(size).or_default().push(address);
        Ok(())
    }

    /// Gives the driver back what is free.
    pub fn trim(&self) -> Result<()> {
        let surplus = self.state.lock().surplus();
        surplus.into_iter().try_for_each(|span| {
            // SAFETY: it is a whole allocation, of which device code has freed every part.
            Ok(unsafe { self.driver.free(MemoryKind::Device, span.start, span.size()) }?)
        })
    }
}

impl State {
    fn take(&mut self, size: usize) -> Option<Address> {
        let largest = if size < SLAB { SLAB } else { size.saturating_mul(2) };
        let mut shelves = self.free.range_mut(size..=largest);
        let (mut found, address) = shelves.find_map(|(&size, shelf)| Some((size, shelf.pop()?)))?;
        if size < SLAB {
            self.divided.extend((found == SLAB).then_some(address));
            self.lent_small += 1;
            while found > size {
                found /= 2;
                self.free.entry(found).or_default().push(address + found);
            }
        }
        self.lent.insert(address, found);
        Some(address)
    }

    fn add(&mut self, allocation: Span, usable: usize) {
        let start = allocation.start.next_multiple_of(SLAB);
        if start + usable > allocation.end {
            self.is_driver_unaligned = true;
            self.rejects.push(allocation);
        } else {
            self.allocations.insert(start, allocation);
            self.free.entry(usable).or_default().push(start);
        }
    }

    fn surplus(&mut self) -> Vec<Span> {
        let mut unused: Vec<_> = self.free.split_off(&SLAB).into_values().flatten().collect();
        if self.lent_small == 0 {
            self.free.clear();
            unused.append(&mut self.divided);
        }
        let unused = unused.iter().filter_map(|start| self.allocations.remove(start));
        unused.chain(self.rejects.drain(..)).collect()
    }
}
