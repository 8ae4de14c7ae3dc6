//! Plain data that crosses the plugin boundary.

use abi_stable::StableAbi;
pub use abi_stable::std_types::{RSlice, RString};

/// An address in host or device memory. Only 64-bit machines are supported.
pub type Address = usize;

/// Every allocation starts at a multiple of this.
pub const ALLOCATION_ALIGNMENT: usize = 256;

#[repr(u8)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceClass {
    /// Runs a kernel as a grid of blocks of threads.
    Gpu,
    /// Runs a kernel as one call of a function in the host's own instruction set.
    Cpu,
}

/// What is known of a device before it is opened.
#[repr(C)]
#[derive(StableAbi, Clone, Debug)]
pub struct DeviceIdentity {
    pub class: DeviceClass,
    /// The product's name.
    pub name: RString,
    /// As a compiler names it, such as `sm_90`.
    pub architecture: RString,
    /// Differs from every other device of this plugin, and is the same in every process.
    pub uid: RString,
}

/// Settings for opening a device. Zero keeps the driver's default.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug, Default)]
pub struct DeviceOptions {
    /// Bytes of stack for each device thread.
    pub stack_size: usize,
    /// Bytes for `malloc` in device code.
    pub heap_size: usize,
}

/// The properties of an open device. A CPU device leaves the launch limits at zero.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug, Default)]
pub struct DeviceFacts {
    /// Queued work is finished when the call that queued it returns, and any thread may call at any
    /// time. The runtime then stages no copies, and skips waits, events and thread binding.
    pub immediate: bool,
    /// Kernels can use any host address.
    pub reaches_host_memory: bool,
    /// The device works best on host memory in place, as an APU does.
    pub prefers_host_memory: bool,
    pub total_memory: usize,
    pub warp_size: u32,
    pub compute_units: u32,
    pub max_threads_per_unit: u32,
    pub max_threads_per_block: u32,
    pub max_blocks: [u32; 3],
    pub max_shared_bytes: u32,
    /// Ticks per second of the clock that device code reads.
    pub clock_frequency: u64,
}

#[repr(u8)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// For the device alone.
    Device,
    /// Pinned host memory that kernels reach at the same address.
    Host,
    /// Reached by both sides at the same address, and free to migrate.
    Shared,
}

#[repr(u8)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToDevice,
    ToHost,
    WithinDevice,
}

/// A copy of `rows` runs of `width` bytes each; neither is zero. The two sides do not overlap.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct Transfer {
    pub direction: Direction,
    /// The host side lies in [`MemoryKind::Host`] memory of this device.
    pub host_is_pinned: bool,
    pub destination: Address,
    pub source: Address,
    pub width: usize,
    pub rows: usize,
    /// Bytes from one row to the next: at least `width`.
    pub destination_pitch: usize,
    pub source_pitch: usize,
}

impl Transfer {
    /// A copy of one run of bytes.
    #[inline]
    pub fn linear(
        direction: Direction,
        destination: Address,
        source: Address,
        size: usize,
    ) -> Self {
        Self {
            direction,
            host_is_pinned: false,
            destination,
            source,
            width: size,
            rows: 1,
            destination_pitch: size,
            source_pitch: size,
        }
    }
}

/// A variable of a loaded module.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct Global {
    pub address: Address,
    pub size: usize,
}

#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug, Default)]
pub struct KernelFacts {
    /// The largest block that this kernel can run with; zero on a CPU device.
    pub max_threads_per_block: u32,
    /// The warp size that the kernel was compiled for; zero where only the device's is possible.
    pub warp_size: u32,
}

/// One run of a kernel. A CPU device uses only the arguments.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub dynamic_shared_bytes: u32,
    /// The parameters, packed at their natural alignment. A CPU device passes each word as one
    /// integer argument.
    pub arguments: RSlice<'a, u64>,
    /// How much of `arguments` the parameters fill: the last word may end in padding.
    pub argument_bytes: usize,
}
