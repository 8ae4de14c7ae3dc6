//! The messages between the plugin and a kernel process. Each request gets one [`Reply`].
//!
//! There are two sockets. [`Work`] goes to the thread that runs device code, and [`Query`] to a second
//! thread, so that the checker can read a variable while a kernel is stopped at a fault.

use std::ffi::CString;

use plugin_abi::Address;
use plugin_abi::strict::{Access, Extent, Plan, Tally, Verdict};
use plugin_abi::threads::{Concurrency, Hazard};
use serde::{Deserialize, Serialize};
pub use serde_bytes::ByteBuf;

/// Before its reply, the process may send any number of [`Reply::Fault`] and [`Reply::Hazard`], each
/// of which gets a [`Work::Resume`].
#[derive(Serialize, Deserialize)]
pub enum Work {
    Load {
        module: u64,
        image: ByteBuf,
        imports: Imports,
    },
    Unload {
        module: u64,
    },
    Launch {
        kernel: Address,
        arguments: Vec<u64>,
        plan: Plan,
        /// The allocations that have been freed since the last launch, whose pages must be closed.
        freed: Vec<Address>,
        /// What the monitor has granted ahead, for a launch that has no steps.
        granted: Vec<Extent>,
    },
    /// The same three for a virtual GPU.
    LoadGpu {
        module: u64,
        image: ByteBuf,
    },
    UnloadGpu {
        module: u64,
    },
    LaunchGrid {
        grid: Grid,
        arguments: Vec<u64>,
        plan: Plan,
        freed: Vec<Address>,
        concurrency: Concurrency,
    },
    /// Answers a fault.
    Resume(Verdict),
    /// Makes a copy of the process. After the reply, the copy's descriptors are sent.
    Fork,
    /// Runs the destructors of device code and ends the process, with no reply.
    Exit,
}

#[derive(Serialize, Deserialize)]
pub struct Grid {
    pub module: u64,
    pub kernel: CString,
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub dynamic_shared_bytes: u32,
    pub argument_bytes: usize,
}

/// It is answered at any time, even while a kernel runs.
#[derive(Serialize, Deserialize)]
pub enum Query {
    Symbol { module: u64, name: CString },
    Read { address: Address, size: usize },
    Write { address: Address, bytes: ByteBuf },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done,
    Failed(String),
    Fault(Access),
    Hazard(Box<Hazard>),
    Launched(Tally),
    Symbol(Option<(Address, usize)>),
    Bytes(ByteBuf),
}

/// What an image needs from the libraries of the program's process.
#[derive(Serialize, Deserialize)]
pub struct Imports {
    pub libraries: Vec<CString>,
    /// The image's absolute symbols, by the file offset of their value.
    pub absolute: Vec<(usize, LibraryAddress)>,
    /// The runtime's function through which each kernel is called.
    pub wrapper: LibraryAddress,
}

/// An address in one of [`Imports::libraries`], which each process loads in a different place.
#[derive(Serialize, Deserialize, Clone, Copy)]
pub struct LibraryAddress {
    pub library: usize,
    pub offset: usize,
}
