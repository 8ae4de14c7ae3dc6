//! The part of the HSA runtime's C interface that offload-rs uses, under its C names.
//!
//! Each declaration also describes itself in [`CONSTANTS`], [`STRUCTS`] or [`FUNCTIONS`], from which
//! a test compiles assertions against ROCr's headers.

#![allow(non_camel_case_types, non_upper_case_globals)]

mod constants;
mod functions;
mod structs;

pub use constants::*;
pub use functions::*;
pub use structs::*;

/// The library's soname. The name without a version comes only with the development package.
pub const LIBRARY: &str = "libhsa-runtime64.so.1";
