//! Tables added since the main one was frozen, each found by its id.
//!
//! An id names one layout for ever. A plugin answers an id that it does not know with null.

use abi_stable::StableAbi;
use abi_stable::std_types::{ROption, RSlice, RStr, RVec};
use goblin::elf::{Elf, header};

use crate::table::{Handle, Outcome, Table};
use crate::{Address, Error, Result};

/// An extension's table.
///
/// # Safety
/// A plugin answers `ID` with this table, or with null.
pub(crate) unsafe trait Extension: 'static {
    const ID: u32;
}

/// Ties tables to their ids.
macro_rules! identify {
    ($($table:ty = $id:expr;)*) => {$(
        // SAFETY: `frozen.rs` holds each id to one layout.
        unsafe impl Extension for $table {
            const ID: u32 = $id;
        }
    )*};
}

identify! {
    NativeHandlesTable = NATIVE_HANDLES;
    PlacementTable = PLACEMENT;
    crate::strict::StrictTable = STRICT;
    ImagesTable = IMAGES;
    KernelsTable = KERNELS;
    WaitsTable = WAITS;
    PagesTable = PAGES;
    ForkTable = FORK;
    TimingTable = TIMING;
    crate::threads::ThreadsTable = THREADS;
}

impl Table {
    /// The plugin's table of this type, if it has one.
    pub(crate) fn find<T: Extension>(&self) -> Option<&'static T> {
        // SAFETY: the id fixes the table's type, and plugins are never unloaded.
        unsafe { (self.extension)(T::ID).cast::<T>().as_ref() }
    }

    /// The same, for a call that has no answer without the extension.
    pub(crate) fn require<T: Extension>(&self) -> Result<&'static T> {
        let missing = || Error::unsupported(format_args!("the plugin lacks extension {}", T::ID));
        self.find().ok_or_else(missing)
    }
}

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

/// The id of [`ImagesTable`].
pub const IMAGES: u32 = 4;

#[repr(C)]
#[derive(StableAbi)]
pub struct ImagesTable {
    pub launch_contract: extern "C" fn(image: RSlice<'_, u8>) -> Outcome<LaunchContract>,
    pub bitcode_translator: unsafe extern "C" fn(plugin: Handle) -> Outcome<RVec<RVec<u8>>>,
}

/// How an image's kernels expect to be set up and launched. Not an enum, so that a later value is
/// harmless.
#[repr(transparent)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchContract(u32);

impl LaunchContract {
    /// A kernel is one call, which starts its own threads.
    pub const CALL: Self = Self(0);
    /// The image holds LLVM's GPU device runtime, in its form for NVIDIA. Kernels get a grid.
    pub const LLVM_NVPTX: Self = Self(1);
    /// The same in its form for AMD, whose `malloc` may want a heap from the host.
    pub const LLVM_AMDGPU: Self = Self(2);

    /// The answer for a plugin that gives none: it goes by the machine in the ELF header.
    pub fn usual_for(image: &[u8]) -> Self {
        match Elf::parse_header(image).map(|header| header.e_machine) {
            Ok(header::EM_CUDA) => Self::LLVM_NVPTX,
            Ok(header::EM_AMDGPU) => Self::LLVM_AMDGPU,
            _ => Self::CALL,
        }
    }
}

/// The id of [`KernelsTable`].
pub const KERNELS: u32 = 5;

#[repr(C)]
#[derive(StableAbi)]
pub struct KernelsTable {
    pub static_shared_bytes: unsafe extern "C" fn(device: Handle, kernel: Handle) -> Outcome<u32>,
    pub parameters:
        unsafe extern "C" fn(device: Handle, kernel: Handle) -> Outcome<RVec<Parameter>>,
}

/// The bytes of [`crate::Launch::arguments`] that one of a kernel's parameters takes.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub offset: usize,
    pub size: usize,
}

/// The id of [`WaitsTable`].
pub const WAITS: u32 = 6;

#[repr(C)]
#[derive(StableAbi)]
pub struct WaitsTable {
    pub memory_calls_wait: unsafe extern "C" fn(device: Handle) -> Outcome<bool>,
    pub wait_for_all_work: unsafe extern "C" fn(device: Handle) -> Outcome<()>,
}

/// The id of [`PagesTable`].
pub const PAGES: u32 = 7;

#[repr(C)]
#[derive(StableAbi)]
pub struct PagesTable {
    pub reaches: unsafe extern "C" fn(device: Handle, Address) -> Outcome<bool>,
    pub discard: unsafe extern "C" fn(device: Handle, Address, size: usize) -> Outcome<()>,
}

/// The id of [`ForkTable`].
pub const FORK: u32 = 8;

#[repr(C)]
#[derive(StableAbi)]
pub struct ForkTable {
    pub survives_fork: bool,
}

/// The id of [`TimingTable`].
pub const TIMING: u32 = 11;

#[repr(C)]
#[derive(StableAbi)]
pub struct TimingTable {
    pub begin_timing: unsafe extern "C" fn(device: Handle, queue: Handle) -> Outcome<()>,
    pub end_timing: unsafe extern "C" fn(device: Handle, queue: Handle) -> Outcome<()>,
    pub take_timing:
        unsafe extern "C" fn(device: Handle, queue: Handle) -> Outcome<ROption<Interval>>,
}

/// When some work ran, in nanoseconds.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    pub start: u64,
    pub end: u64,
}

impl Interval {
    /// The shortest interval that holds both.
    pub fn join(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}

/// The id of [`crate::threads::ThreadsTable`].
pub const THREADS: u32 = 12;
