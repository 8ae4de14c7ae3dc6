//! Virtual memory management.

use stand_in::virtual_memory;

use crate::status::*;

const PINNED: u32 = 1;
const ON_DEVICE: u32 = 1;
const READ_WRITE: u32 = 3;

api! {
    #[needs(current)]
    fn cuMemAddressReserve(start: *mut usize, size: usize, alignment: usize, wanted: usize, flags: u64) {
        require(alignment == 0 && flags == 0, INVALID_VALUE, "an alignment, or flags")?;
        *start = virtual_memory::reserve(wanted, size).ok_or(OUT_OF_MEMORY)?;
    }

    fn cuMemAddressFree(start: usize, size: usize) {
        require(virtual_memory::free(start, size), INVALID_VALUE, "no such bare reservation")?;
    }

    fn cuMemCreate(handle: *mut u64, size: usize, properties: *const [u32; 4], flags: u64) {
        let [kind, handle_types, place, device] = *properties;
        let plain = (kind, handle_types, place, flags) == (PINNED, 0, ON_DEVICE, 0);
        let created = virtual_memory::create(device as usize, size).filter(|_| plain);
        *handle = created.ok_or_else(|| misuse(INVALID_VALUE, "bad size or properties"))?;
    }

    fn cuMemMap(start: usize, size: usize, offset: usize, handle: u64, flags: u64) {
        let mapped = offset == 0 && flags == 0 && virtual_memory::map(start, size, handle);
        require(mapped, INVALID_VALUE, "the memory does not fit a reservation")?;
    }

    fn cuMemSetAccess(start: usize, size: usize, access: *const [u32; 3], count: usize) {
        let [place, device, rights] = *access;
        let opened = (count, place, rights) == (1, ON_DEVICE, READ_WRITE)
            && virtual_memory::open_to(device as usize, start, size);
        require(opened, INVALID_VALUE, "only full access by the memory's own GPU is modelled")?;
    }
}
