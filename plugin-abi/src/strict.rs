//! The extension for a strict device: one that stops at memory accesses, and asks about them.
//!
//! The runtime gives the device a [`Monitor`], which is the checker of `offload check`, and gets an
//! [`Inspector`] in return. Each allocation has its pages to itself, with unused addresses on both
//! sides. Once the monitor has adopted it, a kernel can use none of them until the monitor has
//! answered its first access with a [`Verdict::Grant`]. After that the device reports accesses
//! outside the allocation, and reads of the bytes that the grant says to watch. Each access that it
//! stops to check is a *step*, of which a launch's [`Plan`] allows only so many.

// The code that `sabi_trait` generates.
#![allow(non_local_definitions, unsafe_op_in_unsafe_fn, clippy::undocumented_unsafe_blocks)]

use std::ffi::c_void;

use abi_stable::std_types::{RBox, RSlice, RString, RVec};
use abi_stable::{StableAbi, sabi_trait};
use serde::{Deserialize, Serialize};

use crate::table::{Handle, Outcome};
use crate::{Address, Transfer};

pub use abi_stable::sabi_trait::TD_Opaque;
pub use abi_stable::std_types::RSliceMut;

/// The largest that the system's pages can be.
pub const PAGE: usize = if cfg!(target_arch = "aarch64") { 65536 } else { 4096 };

#[repr(C)]
#[derive(StableAbi)]
pub struct StrictTable {
    pub attach_monitor: unsafe extern "C" fn(
        device: Handle,
        number: usize,
        monitor: MonitorBox,
    ) -> Outcome<InspectorBox>,
}

pub type MonitorBox = Monitor_TO<'static, RBox<()>>;
pub type InspectorBox = Inspector_TO<'static, RBox<()>>;

/// The checker's side. It is called on the thread that asked for the work, and may end the process.
#[sabi_trait]
pub trait Monitor: Send + Sync {
    /// A copy is about to be made.
    fn transfer(&self, device: usize, transfer: &Transfer);

    /// A kernel is about to run. A device runs one at a time.
    fn plan(&self, device: usize) -> Plan;

    /// A kernel is about to use memory that was not granted, or that is watched.
    fn kernel_fault(&self, device: usize, access: &Access) -> Verdict;

    fn kernel_ended(&self, device: usize, tally: &Tally);

    /// The instruction at `code` faulted on the host. Called from a signal handler, which passes
    /// the signal on if this returns.
    fn host_fault(&self, address: Address, writes: bool, code: Address);

    /// The address of a [`Wrapper`] in a shared library.
    fn wrapper(&self) -> Address;
}

/// The plugin's side, for all its devices. A monitor may call the first three while it is called.
#[sabi_trait]
pub trait Inspector: Send + Sync {
    /// Whether the address lies in the range from which allocations are made.
    fn owns(&self, address: Address) -> bool;

    /// Copies from an allocation's pages or from a variable. Returns whether it could.
    fn read(&self, device: usize, address: Address, bytes: RSliceMut<'_, u8>) -> bool;

    fn write(&self, device: usize, address: Address, bytes: RSlice<'_, u8>) -> bool;

    /// Puts the allocation that holds an address under the monitor, which hears nothing of the others.
    /// Returns whether the host and every device may use it.
    fn adopt(&self, address: Address) -> bool;

    /// Waits for running kernels, and holds the devices still until `after_fork`.
    fn before_fork(&self);

    /// In the child, switches to a copy of every device.
    fn after_fork(&self, is_child: bool);

    /// Runs the destructors of device code, as the process ends.
    fn finish(&self);
}

/// Runs where the kernels do, with [`Plan::context`], and calls `kernel(data)`. Returns whether the
/// kernel's threads have left a processor free, on which the program can wait without sleeping.
pub type Wrapper = unsafe extern "C" fn(
    context: RSlice<'_, u64>,
    kernel: unsafe extern "C" fn(*mut c_void),
    data: *mut c_void,
) -> bool;

#[repr(C)]
#[derive(StableAbi, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub start: Address,
    pub end: Address,
}

impl Extent {
    /// The whole pages that it touches.
    pub fn pages(self) -> Self {
        Self { start: self.start & !(PAGE - 1), end: self.end.next_multiple_of(PAGE) }
    }

    pub fn range(self) -> std::ops::Range<Address> {
        self.start..self.end
    }
}

impl From<std::ops::Range<Address>> for Extent {
    fn from(range: std::ops::Range<Address>) -> Self {
        Self { start: range.start, end: range.end }
    }
}

#[repr(C)]
#[derive(StableAbi, Serialize, Deserialize, Clone, Debug, Default)]
pub struct Plan {
    /// How many accesses may be examined one by one. Unless it is zero, earlier grants lapse.
    /// Without steps, an allocation is open to the ends of its pages.
    pub steps: u64,
    /// Parts of the modules' variables whose reading is to be reported.
    pub watched_variables: RVec<Extent>,
    pub context: RVec<u64>,
}

#[repr(C)]
#[derive(StableAbi, Serialize, Deserialize, Clone, Debug)]
pub struct Access {
    pub bytes: Extent,
    pub action: Action,
    /// The device holds no grant for these pages.
    pub is_first: bool,
    /// The file that holds the instruction, and its address there. Empty if that is not known.
    pub file: RString,
    pub code: Address,
}

/// For a read, what the next few instructions do with the value.
#[repr(u8)]
#[derive(StableAbi, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Write,
    Execute,
    /// They calculate with it, test it or pass it to a function.
    ReadAndUse,
    /// They store it elsewhere as it is.
    ReadAndCopy,
    /// They may throw it away, as happens to a bit-field's neighbours.
    ReadAndMask,
    Read,
}

#[repr(u8)]
#[derive(StableAbi, Serialize, Deserialize, Clone, Debug)]
pub enum Verdict {
    /// The kernel may use `valid`. Reads of `watched` are reported, until it writes there.
    Grant {
        valid: Extent,
        watched: RVec<Extent>,
    },
    Proceed,
    /// Proceed, and report no more accesses like this one in this launch.
    Dismiss,
}

#[repr(C)]
#[derive(StableAbi, Serialize, Deserialize, Clone, Debug, Default)]
pub struct Tally {
    pub steps: u64,
    /// Watched bytes that the kernel was seen to write. Past its steps, it may have written more.
    pub written: RVec<Extent>,
    /// There are too many allocations to keep the addresses between them closed.
    pub is_crowded: bool,
}
