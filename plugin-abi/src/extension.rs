//! Tables added since the main one was frozen, each found by its id.
//!
//! An id names one layout for ever. A plugin answers an id that it does not know with null.

use abi_stable::StableAbi;
use abi_stable::std_types::RStr;

use crate::Address;
use crate::table::{Handle, Outcome};

/// The id of [`NativeHandlesTable`].
pub const NATIVE_HANDLES: u32 = 1;

#[repr(C)]
#[derive(StableAbi)]
pub struct NativeHandlesTable {
    pub native_handles:
        unsafe extern "C" fn(device: Handle, queue: Handle) -> Outcome<NativeHandles>,
}

/// The driver's handles for a device and one of its queues; zero where it has none.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct NativeHandles {
    /// The interface that the handles belong to: `cuda_driver` or `hsa`, for example.
    pub api: RStr<'static>,
    /// Its maker: `nvidia` or `amd`, for example.
    pub vendor: RStr<'static>,
    pub device: Address,
    pub context: Address,
    pub queue: Address,
}

/// The id of [`PlacementTable`].
pub const PLACEMENT: u32 = 2;

/// On a GPU, placed memory starts and ends at multiples of this; on a CPU device, at pages.
pub const GPU_PLACEMENT_UNIT: usize = 2 << 20;

#[repr(C)]
#[derive(StableAbi)]
pub struct PlacementTable {
    pub allocate_at: unsafe extern "C" fn(device: Handle, Address, size: usize) -> Outcome<()>,
}

/// The id of [`crate::strict::StrictTable`].
pub const STRICT: u32 = 3;
