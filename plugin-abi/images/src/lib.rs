//! Reads what compilers put in a program: device images, the table of their kernels and variables,
//! and source places. It also holds each vendor's rule for which GPU can run which code.
//!
//! The runtime and the plugins share it. Any bytes may be given to a parser here, and
//! `tests/parsers` says what must then hold.

pub mod amd;
pub mod bitcode;
mod bitstream;
pub mod branches;
pub mod code_object;
pub mod container;
pub mod cubin;
pub mod elf;
pub mod embedded;
pub mod entries;
pub mod nvidia;
pub mod source;
