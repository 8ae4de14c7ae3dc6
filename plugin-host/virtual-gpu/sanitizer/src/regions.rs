//! A *region* is a piece of memory with bounds of its own. Sites remember regions by number.

use std::ops::{Index, IndexMut, Range};
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use plugin_abi::Address;
use plugin_abi::threads::Storage;

use crate::interface::Purpose;
use crate::order::Time;
use crate::shadow::{Shadow, WIDEST};

pub type Bytes = Range<Address>;

const BITS: usize = usize::BITS as usize;

pub struct Region {
    pub start: Address,
    /// Its size while it may be used, and otherwise zero.
    pub usable: usize,
    pub size: usize,
    pub storage: Storage,
    pub purpose: Purpose,
    /// Accesses before this time were to an earlier team's copy of it.
    pub born: Time,
    pub shadow: Shadow,
    /// By offset, the bytes whose reading is reported. It is empty if there never were any.
    pub watched: FixedBitSet,
    /// The bytes that the checker asked to watch, and that have been written since.
    pub written: FixedBitSet,
    pub name: Option<Rc<str>>,
    /// Tells it from others in reports. It is the same for each team's copy of a variable, and for
    /// all that one call of `malloc` gives.
    pub identity: usize,
    /// For heap memory that has been freed, the call that did so.
    pub freed_by: Address,
}

impl Region {
    pub fn new(bytes: Bytes, storage: Storage, purpose: Purpose) -> Self {
        Self {
            start: bytes.start,
            usable: bytes.len(),
            size: bytes.len(),
            storage,
            purpose,
            born: 0,
            shadow: Shadow::default(),
            watched: FixedBitSet::new(),
            written: FixedBitSet::new(),
            name: None,
            identity: bytes.start,
            freed_by: 0,
        }
    }

    fn vacant() -> Self {
        Self::new(0..0, Storage::Local, Purpose::Exempt)
    }

    pub fn bytes(&self) -> Bytes {
        self.start..self.start + self.size
    }

    #[inline]
    pub fn allows(&self, address: Address, size: usize) -> bool {
        let offset = address.wrapping_sub(self.start);
        offset < self.usable && size <= self.usable - offset
    }

    /// The address from which its shadow counts offsets.
    #[inline]
    pub fn origin(&self) -> Address {
        self.start / WIDEST * WIDEST
    }

    /// A quick test, which may also say yes if only bytes nearby are watched.
    #[inline]
    pub fn may_watch(&self, offset: usize, size: usize) -> bool {
        let word = self.watched.as_slice().get(offset / BITS);
        word.is_some_and(|word| {
            offset % BITS + size > BITS || (word >> (offset % BITS)) << (BITS - size.max(1)) != 0
        })
    }

    /// The checker knows what it holds, and judges the reads of watched bytes.
    pub fn is_the_checkers(&self) -> bool {
        matches!(self.storage, Storage::Granted | Storage::Global)
    }

    pub fn mark_unwritten(&mut self) {
        self.watched.grow(self.size);
        self.watched.insert_range(..);
    }

    /// For the checker.
    pub fn watch(&mut self, bytes: Bytes) {
        self.watched.grow(self.size);
        self.written.grow(self.size);
        let offset = |address: Address| address.saturating_sub(self.start).min(self.size);
        self.watched.insert_range(offset(bytes.start)..offset(bytes.end));
    }

    /// Stops watching for the checker, and adds the watched bytes that were written to `runs`.
    pub fn take_written(&mut self, runs: &mut Vec<Bytes>) {
        self.watched = FixedBitSet::new();
        let mut last = None::<Bytes>;
        for (index, &word) in std::mem::take(&mut self.written).as_slice().iter().enumerate() {
            let mut rest = word;
            while rest != 0 {
                let first = rest.trailing_zeros();
                let end = first + (rest >> first).trailing_ones();
                rest &= usize::MAX.unbounded_shl(end);
                let [first, end] = [first, end].map(|bit| self.start + index * BITS + bit as usize);
                match &mut last {
                    Some(run) if run.end == first => run.end = end,
                    _ => runs.extend(last.replace(first..end)),
                }
            }
        }
        runs.extend(last);
    }
}

/// How far an address lies outside some bytes.
pub fn distance(bytes: &Bytes, address: Address) -> usize {
    bytes.start.saturating_sub(address).max(address.saturating_add(1).saturating_sub(bytes.end))
}

/// Number zero, and each number that is not in use, has a region that allows nothing.
pub struct Regions {
    all: Vec<Region>,
    vacant: Vec<u32>,
}

impl Default for Regions {
    fn default() -> Self {
        Self { all: vec![Region::vacant()], vacant: Vec::new() }
    }
}

impl Regions {
    pub fn add(&mut self, region: Region) -> u32 {
        let number = self.vacant.pop().unwrap_or_else(|| {
            self.all.push(Region::vacant());
            self.all.len() as u32 - 1
        });
        self[number] = region;
        number
    }

    #[inline]
    pub fn get(&self, number: u32) -> Option<&Region> {
        self.all.get(number as usize)
    }

    pub fn remove(&mut self, number: u32) {
        self[number] = Region::vacant();
        self.vacant.push(number);
    }
}

impl Index<u32> for Regions {
    type Output = Region;

    #[inline]
    fn index(&self, number: u32) -> &Region {
        &self.all[number as usize]
    }
}

impl IndexMut<u32> for Regions {
    #[inline]
    fn index_mut(&mut self, number: u32) -> &mut Region {
        &mut self.all[number as usize]
    }
}
