//! The extension for a [strict](crate::strict) device that runs a GPU's threads and sees each of
//! their accesses.
//!
//! Such a device reports its use of allocations to its `Monitor`, as any strict device does. A
//! [`ThreadMonitor`] hears of what only that device can know: accesses that nothing orders, and
//! the misuse of memory that kernels define or allocate themselves.

// The code that `sabi_trait` generates.
#![allow(non_local_definitions, unsafe_op_in_unsafe_fn, clippy::undocumented_unsafe_blocks)]

use abi_stable::std_types::{RBox, ROption, RString, RVec};
use abi_stable::{StableAbi, sabi_trait};
use serde::{Deserialize, Serialize};

use crate::strict::{Access, Extent};
use crate::table::{Handle, Outcome};

#[repr(C)]
#[derive(StableAbi)]
pub struct ThreadsTable {
    pub attach_thread_monitor:
        unsafe extern "C" fn(device: Handle, monitor: ThreadMonitorBox) -> Outcome<()>,
}

pub type ThreadMonitorBox = ThreadMonitor_TO<'static, RBox<()>>;

/// The checker's side. It is called on the thread that launched the kernel, and may end the process.
#[sabi_trait]
pub trait ThreadMonitor: Send + Sync {
    /// Follows the `Monitor`'s `plan` for each launch.
    fn concurrency(&self, device: usize) -> Concurrency;

    fn hazard(&self, device: usize, hazard: &Hazard);
}

#[repr(C)]
#[derive(StableAbi, Serialize, Deserialize, Clone, Debug, Default)]
pub struct Concurrency {
    /// The monitor's number for this launch.
    pub launch: u64,
    /// Earlier launches for which the program has not waited, so that they could still be running.
    pub unordered: RVec<u64>,
}

/// Unless it says otherwise, the kernel goes on, and an access that cannot be made is left out.
#[repr(u8)]
#[derive(StableAbi, Serialize, Deserialize, Clone, Debug)]
pub enum Hazard {
    Race {
        object: Object,
        access: ThreadAccess,
        earlier: ThreadAccess,
        guard: Guard,
    },
    OutOfBounds {
        object: Object,
        access: ThreadAccess,
    },
    /// A read of bytes that nothing has written.
    Unwritten {
        object: Object,
        access: ThreadAccess,
        is_all_unwritten: bool,
    },
    UseAfterFree {
        object: Object,
        access: ThreadAccess,
    },
    /// There is an object if it has been freed before.
    InvalidFree {
        object: ROption<Object>,
        access: ThreadAccess,
    },
    /// Threads wait for others that never come, and the kernel cannot go on. The accesses stand for
    /// the barriers at which two of the threads wait.
    Divergence {
        explanation: RString,
        one: ROption<ThreadAccess>,
        other: ROption<ThreadAccess>,
    },
}

/// What the later thread of a race has done to order its access, in vain.
#[repr(u8)]
#[derive(StableAbi, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    Nothing,
    /// It has taken a lock, or the like, that the earlier thread did not give up after its access.
    OtherLock,
    /// Both used the same `critical`, but in different teams.
    CriticalAcrossTeams,
}

/// A piece of memory with bounds of its own.
#[repr(C)]
#[derive(StableAbi, Serialize, Deserialize, Clone, Debug)]
pub struct Object {
    pub storage: Storage,
    pub bytes: Extent,
    /// Empty if it is not known.
    pub name: RString,
    /// The calls that allocated it and freed it.
    pub allocation: ROption<Access>,
    pub release: ROption<Access>,
}

#[repr(u8)]
#[derive(StableAbi, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// An allocation that the host made.
    Granted,
    /// A variable of the image.
    Global,
    /// A variable of which each team has its own.
    Shared,
    /// An array on a thread's stack.
    Local,
    /// What device code got from `malloc`.
    Heap,
}

#[repr(C)]
#[derive(StableAbi, Serialize, Deserialize, Clone, Debug)]
pub struct ThreadAccess {
    pub access: Access,
    /// As in [`Concurrency::launch`].
    pub launch: u64,
    pub block: u32,
    /// Its place in the block, counted along x first.
    pub thread: u32,
    pub is_atomic: bool,
    /// It is the read or the write of a statement such as `x += y`.
    pub is_update: bool,
    /// The optimiser has moved this read, perhaps out of a condition.
    pub is_moved: bool,
}
