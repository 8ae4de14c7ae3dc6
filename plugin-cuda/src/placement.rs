//! Device memory at a chosen address, through the driver's virtual memory calls.

use std::ptr;

use cudarc::driver::sys::*;
use plugin_abi::{Address, Error, Result};

use crate::driver::{Driver, output};

pub fn allocate_at(driver: &Driver, gpu: CUdevice, address: Address, size: usize) -> Result<()> {
    let wanted = address as CUdeviceptr;
    let location = CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: gpu };
    // SAFETY: zero is valid for every output and for these flags. The range is newly reserved.
    unsafe {
        let properties = CUmemAllocationProp {
            type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: std::mem::zeroed(),
            location,
            win32HandleMetaData: ptr::null_mut(),
            allocFlags: std::mem::zeroed(),
        };
        let start = output(|start| driver.cuMemAddressReserve(start, size, 0, wanted, 0))?;
        if start != wanted {
            driver.cuMemAddressFree(start, size)?;
            return Err(Error::failed("the addresses are in use"));
        }
        let memory = output(|memory| driver.cuMemCreate(memory, size, &properties, 0))?;
        driver.cuMemMap(start, size, 0, memory, 0)?;
        let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        Ok(driver.cuMemSetAccess(start, size, &CUmemAccessDesc { location, flags }, 1)?)
    }
}
