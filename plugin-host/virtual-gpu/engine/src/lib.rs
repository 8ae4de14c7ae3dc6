//! Runs a GPU kernel's grid of threads on the CPU, for the virtual GPU and the stand-in drivers.
//!
//! `offload-retarget` compiles a GPU's bitcode into an *image*: a shared object in which every
//! operation between threads has become a request to this engine (see [`interface`]). Each GPU
//! thread is a fiber, which runs until it makes a request or ends.
//!
//! | Module | Decides |
//! |---|---|
//! | `grid` | Which blocks run on which operating-system thread |
//! | `block` | Which warp runs next, and when a barrier opens |
//! | `warp` | Which lanes take part in a shuffle or vote |

mod block;
mod cores;
mod description;
mod fiber;
mod grid;
pub mod interface;
pub mod listing;
mod model;
mod per_process;
mod processor;
mod signals;
mod warp;
mod watcher;

use std::ffi::CStr;

use host_loader::module::Module;
use plugin_abi::{Error, Launch, Result};

pub use self::cores::remember_cores;
pub use self::description::Description;
use self::interface::{Entry, KernelFacts};
pub use self::model::Model;
pub use self::warp::lanes_in;
use self::watcher::Unwatched;
pub use self::watcher::Watcher;

/// The GPU's size. It is the same on every machine, so that launches get the same grids.
pub const COMPUTE_UNITS: u32 = 64;
pub const THREADS_PER_UNIT: u32 = 2048;
pub const MAX_THREADS_PER_BLOCK: u32 = 1024;

/// A kernel of a started module. It must not be run after the module is dropped.
#[derive(Clone, Copy)]
pub struct Kernel {
    entry: Entry,
    pub facts: KernelFacts,
}

impl From<&Description> for Kernel {
    fn from(description: &Description) -> Self {
        // SAFETY: in an image, a symbol that has facts beside it is a kernel's entry.
        let entry = unsafe { std::mem::transmute::<usize, Entry>(description.entry) };
        Self { entry, facts: description.facts }
    }
}

impl Kernel {
    /// See [`Description::find`].
    pub fn find(module: &Module, name: &CStr) -> Option<Self> {
        Description::find(module, name).as_ref().map(Self::from)
    }

    /// Runs every block, and returns when all have ended or one has failed.
    ///
    /// # Safety
    /// The module is loaded, and the arguments' values are those that the kernel expects.
    pub unsafe fn run(&self, launch: &Launch) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run_watched::<Unwatched>(launch) }
    }

    /// # Safety
    /// As for [`Self::run`].
    pub unsafe fn run_watched<W: Watcher>(&self, launch: &Launch) -> Result<()> {
        let (given, wanted) = (launch.argument_bytes, self.facts.argument_bytes as usize);
        if given < wanted {
            return Err(Error::failed(format_args!(
                "it takes {wanted} bytes of arguments, and was given {given}"
            )));
        }
        let (threads, limit) = (launch.threads, self.facts.max_threads);
        let count = threads.iter().fold(1u32, |count, &size| count.saturating_mul(size));
        if !(1..=limit).contains(&count) {
            return Err(Error::failed(format_args!(
                "a block of {threads:?} threads is not allowed; it was compiled for at most {limit}"
            )));
        }
        // SAFETY: the caller's promise.
        unsafe { grid::run::<W>(self, launch) }.map_err(Error::failed)
    }
}
