//! Finds buffers by their keys, and by the addresses in or near them. Each argument of each launch is
//! looked up, and nearly all are scalars or the start of a buffer.

use std::collections::BTreeSet;
use std::ops::Index;

use plugin_abi::Address;
use rustc_hash::FxHashMap;

use super::INSPECTOR;
use super::buffer::{Buffer, BufferKey};

/// A freed buffer stays until its addresses are used again, to explain a use after the free.
#[derive(Default)]
pub struct Buffers {
    all: FxHashMap<BufferKey, Box<Buffer>>,
    /// The keys of the two kinds, in order.
    allocated: BTreeSet<Address>,
    variables: BTreeSet<BufferKey>,
}

impl Buffers {
    pub fn get(&self, key: &BufferKey) -> Option<&Buffer> {
        self.all.get(key).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, key: &BufferKey) -> Option<&mut Buffer> {
        self.all.get_mut(key).map(Box::as_mut)
    }

    /// The keys of the allocated buffers, in order.
    pub fn allocated(&self) -> impl Iterator<Item = BufferKey> {
        self.allocated.iter().copied().map(BufferKey::allocated)
    }

    /// The keys of a device's `declare target` variables, in order.
    pub fn variables(&self, device: usize) -> impl Iterator<Item = BufferKey> {
        let key = |start| BufferKey { variable_of: Some(device), start };
        self.variables.range(key(0)..key(Address::MAX)).copied()
    }

    /// A variable of any device that holds the address.
    pub fn variable_at(&self, address: Address) -> Option<&Buffer> {
        self.variables.iter().rev().map(|key| &self[key]).find(|it| it.distance(address) == 0)
    }

    pub fn mark_inherited(&mut self) {
        self.all.values_mut().for_each(|buffer| buffer.is_inherited = true);
    }

    /// The allocated buffers on either side of an address, or else the variable that holds it.
    pub fn around(
        &self,
        device: usize,
        address: Address,
    ) -> impl Iterator<Item = (BufferKey, &Buffer)> {
        let keys = if is_in_device_range(address) {
            let before = self.allocated.range(..=address).next_back();
            let after = self.allocated.range(address + 1..).next();
            [before, after].map(|start| start.copied().map(BufferKey::allocated))
        } else {
            let key = |start| BufferKey { variable_of: Some(device), start };
            let before = self.variables.range(key(0)..=key(address)).next_back().copied();
            [before.filter(|key| self[key].distance(address) == 0), None]
        };
        keys.into_iter().flatten().map(|key| (key, &self[&key]))
    }

    /// The buffer that holds an address, or else the allocated one that lies closest to it.
    pub fn nearest(&self, device: usize, address: Address) -> Option<(BufferKey, &Buffer)> {
        let key = BufferKey::allocated(address);
        match self.get(&key) {
            Some(buffer) if is_in_device_range(address) => Some((key, buffer)),
            _ => self.around(device, address).min_by_key(|(_, buffer)| buffer.distance(address)),
        }
    }

    /// Adds an allocated buffer, in place of those that were freed from the same pages.
    pub fn insert_allocated(&mut self, buffer: Buffer) {
        let key = BufferKey::allocated;
        let is_freed = |&start: &Address| self.all[&key(start)].freed_at.is_some();
        let freed: Vec<_> =
            self.allocated.extract_if(buffer.extent().pages().range(), is_freed).collect();
        freed.into_iter().for_each(|start| _ = self.all.remove(&key(start)));
        self.allocated.insert(buffer.span.start);
        self.all.insert(key(buffer.span.start), buffer.into());
    }

    pub fn insert_variable(&mut self, key: BufferKey, buffer: Buffer) {
        self.variables.insert(key);
        self.all.insert(key, buffer.into());
    }

    pub fn remove_variable(&mut self, key: BufferKey) {
        self.variables.remove(&key);
        self.all.remove(&key);
    }
}

impl Index<&BufferKey> for Buffers {
    type Output = Buffer;

    fn index(&self, key: &BufferKey) -> &Buffer {
        &self.all[key]
    }
}

/// Whether the address lies in the range from which strict devices allocate.
pub fn is_in_device_range(address: Address) -> bool {
    INSPECTOR.get().is_some_and(|inspector| inspector.owns(address))
}
