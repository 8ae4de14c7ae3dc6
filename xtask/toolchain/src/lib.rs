//! What xtask and the tests share: installing compilers, building the runtime, compiling programs.
//!
//! Each tool is installed when it is first needed. Several processes may do all this at once.

mod compile;
mod compiler;
pub mod dist;
pub mod emulator;
pub mod found;
pub mod glibc;
pub mod gpu;
pub mod process;
pub mod setup;
mod target;
pub mod twin;
pub mod workspace;

pub use compile::Build;
pub use compiler::{Compiler, Llvm};
pub use target::Target;
