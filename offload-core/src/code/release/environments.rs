//! The structures that LLVM's GPU device runtime shares with the host: `Shared/Environment.h`.

use std::ffi::CStr;

use plugin_abi::Address;

use super::Convention;

/// The variable that holds the [`DeviceEnvironment`].
pub const DEVICE_ENVIRONMENT: &CStr = c"__omp_rtl_device_environment";

/// The same in every release.
#[repr(C)]
pub struct DeviceEnvironment {
    pub debug: u32,
    pub devices: u32,
    pub number: u32,
    pub dynamic_shared_bytes: u32,
    pub clock_frequency: u64,
    pub indirect_table: Address,
    pub indirect_count: usize,
    pub resident_warps: u64,
}

/// Release 19's `malloc` for AMD takes from a range that the host puts in this variable.
pub const HEAP: &CStr = c"__omp_rtl_device_memory_pool";
/// That `malloc`'s statistics, and their first value: count, total, least and most.
pub const HEAP_TRACKER: (&CStr, [u64; 4]) =
    (c"__omp_rtl_device_memory_pool_tracker", [0, 0, u32::MAX as u64, 0]);

/// The value for [`HEAP`], which lies at `variable`.
pub fn heap_words(variable: Address, heap: Address, size: usize) -> [usize; 2] {
    // The device finds the heap's end by adding the second word to the address of this variable,
    // not of the heap. The plain size would make it trap at once, or never, by where the two lie.
    [heap, (heap + size).wrapping_sub(variable)]
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// An `ompx_bare` kernel, which has no environment.
    #[default]
    Bare,
    /// One thread runs the region, with a warp to itself, and wakes the others for parallel parts.
    Generic,
    /// Written as generic, with a team for each iteration, but optimised to need no extra warp.
    GenericSpmd,
    Spmd,
    /// Each thread runs at most one iteration. flang makes these from release 22 on.
    SpmdNoLoop,
}

/// The compiler's `KERNEL_kernel_environment`.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelEnvironment {
    pub mode: Mode,
    /// Zero is no limit.
    pub max_threads: u32,
    pub reduction: ReductionBuffer,
}

/// The size of the buffer through which teams combine their results. At most one part is not zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReductionBuffer {
    /// Up to release 22, teams take turns at a fixed number of places.
    pub fixed_bytes: usize,
    /// From release 23, each team has its own.
    pub bytes_per_team: usize,
}

impl KernelEnvironment {
    /// `None` if no known release writes such bytes.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let number =
            |at: usize| Some(i32::from_le_bytes(*bytes.get(at..)?.first_chunk()?).max(0) as u32);
        let mode = match bytes.get(2)? {
            1 => Mode::Generic,
            2 => Mode::Spmd,
            3 => Mode::GenericSpmd,
            6 => Mode::SpmdNoLoop,
            _ => return None,
        };
        let result_size = number(20)? as usize;
        let (fixed_bytes, bytes_per_team) = match bytes.len() {
            48 => (result_size * number(24)? as usize, 0),
            40 => (0, result_size),
            _ => return None,
        };
        let reduction = ReductionBuffer { fixed_bytes, bytes_per_team };
        Some(Self { mode, max_threads: number(8)?, reduction })
    }
}

/// The `dyn_groupprivate` memory that each team gets, with its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Groupprivate {
    Shared(u32),
    /// The request did not fit, and fell back to the device's ordinary memory.
    Global(u32),
    /// The request did not fit, and fell back to a null pointer.
    Null,
}

/// Passed for the launch environment of a kernel that needs none.
pub const NO_ENVIRONMENT: u64 = u64::MAX;

/// What a kernel finds behind its extra parameter, in device memory.
pub struct LaunchEnvironment {
    pub reduction_buffer: Address,
    pub groupprivate: Groupprivate,
    /// The teams' [`Groupprivate::Global`] memory, one after another.
    pub groupprivate_buffer: Address,
}

impl LaunchEnvironment {
    /// Whether a kernel with no reduction reads it.
    pub fn is_needed_for(groupprivate: Groupprivate, convention: Convention) -> bool {
        convention == Convention::EnvironmentLast && groupprivate != Groupprivate::Shared(0)
    }

    /// The reduction's counters are the zeros: the first word, or in 23 the low half of the third.
    pub fn words(&self, convention: Convention) -> [usize; 4] {
        let (size, fallback) = match self.groupprivate {
            Groupprivate::Shared(size) => (size as usize, 0),
            Groupprivate::Null => (0, 1),
            Groupprivate::Global(size) => (size as usize, 2),
        };
        match convention {
            Convention::EnvironmentLast => {
                [self.reduction_buffer, self.groupprivate_buffer, size << 32, fallback]
            }
            _ => [0, self.reduction_buffer, 0, 0],
        }
    }
}
