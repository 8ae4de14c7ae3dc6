//! Device memory at a chosen address, through the runtime's virtual memory calls.

use hsa_sys::*;
use plugin_abi::{Address, Error, Result};

use crate::hsa::Hsa;
use crate::topology::Pool;

/// As `call!`, for a function that older runtimes lack.
macro_rules! call_newer {
    ($hsa:expr, $function:ident($($argument:expr),*)) => {
        match $hsa.$function {
            Some(function) => $hsa.check(stringify!($function), function($($argument),*)),
            None => Err(Error::unsupported("choosing addresses needs ROCm 6")),
        }
    };
}

pub fn allocate_at(hsa: &Hsa, pool: &Pool, address: Address, size: usize) -> Result<()> {
    let (mut start, mut memory) = Default::default();
    let access = hsa_amd_memory_access_desc_t {
        permissions: HSA_ACCESS_PERMISSION_RW,
        agent_handle: pool.owner,
    };
    // SAFETY: the pool and its agent are the runtime's, and the range is newly reserved.
    unsafe {
        call_newer!(hsa, hsa_amd_vmem_address_reserve(&mut start, size, address as u64, 0))?;
        if start != address {
            call_newer!(hsa, hsa_amd_vmem_address_free(start, size))?;
            return Err(Error::failed("the addresses are in use"));
        }
        let kind = MEMORY_TYPE_PINNED;
        call_newer!(hsa, hsa_amd_vmem_handle_create(pool.handle, size, kind, 0, &mut memory))?;
        call_newer!(hsa, hsa_amd_vmem_map(start, size, 0, memory, 0))?;
        call_newer!(hsa, hsa_amd_vmem_set_access(start, size, &access, 1))
    }
}
