//! Addresses that are reserved, given memory and opened to a GPU in separate calls. A misuse
//! returns false or `None`.
//!
//! The wanted address is only a hint, and `STAND_IN_IGNORE_ADDRESSES=true` ignores it.

use std::collections::BTreeMap;
use std::sync::Mutex;

use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use crate::memory::{self, Block, Kind};

const GRANULE: usize = 2 << 20;

/// By start and size: the device whose memory is mapped there, if any is.
static RESERVED: Mutex<BTreeMap<(usize, usize), Option<usize>>> = Mutex::new(BTreeMap::new());
/// The device and size of each piece of memory. Its handle is its position.
static CREATED: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());

pub fn reserve(wanted: usize, size: usize) -> Option<usize> {
    let hint = if crate::setting("IGNORE_ADDRESSES") == Some(true) { 0 } else { wanted };
    // SAFETY: a new mapping, which replaces none.
    let start =
        unsafe { mm::mmap_anonymous(hint as _, size, ProtFlags::empty(), MapFlags::PRIVATE) };
    let start = start.ok()? as usize;
    RESERVED.lock().unwrap().insert((start, size), None);
    Some(start)
}

pub fn free(start: usize, size: usize) -> bool {
    let bare = RESERVED.lock().unwrap().remove(&(start, size)) == Some(None);
    // SAFETY: the range was reserved here, and has no memory.
    bare && unsafe { mm::munmap(start as _, size) }.is_ok()
}

pub fn create(device: usize, size: usize) -> Option<u64> {
    let mut created = CREATED.lock().unwrap();
    created.push((device, size));
    (size > 0 && size.is_multiple_of(GRANULE)).then_some(created.len() as u64 - 1)
}

pub fn map(start: usize, size: usize, handle: u64) -> bool {
    let created = CREATED.lock().unwrap().get(handle as usize).copied();
    match (RESERVED.lock().unwrap().get_mut(&(start, size)), created) {
        (Some(place @ None), Some((device, bytes))) if bytes == size => *place = Some(device),
        _ => return false,
    }
    start.is_multiple_of(GRANULE)
}

pub fn open_to(device: usize, start: usize, size: usize) -> bool {
    let protection = MprotectFlags::READ | MprotectFlags::WRITE;
    let mapped = RESERVED.lock().unwrap().get(&(start, size)) == Some(&Some(device));
    // SAFETY: the range was reserved here.
    let opened = mapped && unsafe { mm::mprotect(start as _, size, protection) }.is_ok();
    opened && memory::register(Block { start, size, kind: Kind::Device, device })
}
