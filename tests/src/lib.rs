//! Runs OpenMP programs on the built runtime. `docs/testing.md` says how to add a test.
//!
//! - [`program`] finds the files under `tests/programs` and reads their header comments.
//! - A scenario compiles with [`Build`], installs a [`Runtime`], and checks a [`Run`]'s [`Outcome`].

pub mod findings;
mod outcome;
pub mod program;
mod run;
mod runtime;
pub mod settings;
pub mod stand_in;

pub use offload_toolchain::{Build, Compiler, Llvm};
pub use outcome::Outcome;
pub use run::{Run, TimedOut};
pub use runtime::{Runtime, cdylib};
