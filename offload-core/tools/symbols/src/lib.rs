//! Turns symbols and addresses into what the programmer wrote, for the command and the tools library.
//! - [`names`] demangles C++ and Fortran, and takes a kernel's name apart.
//! - [`lines`] finds the source line of an instruction.
//! - [`kernels`] finds the file and the parameters of a Fortran kernel.
//! - [`parameters`] lists an image's kernels, and the variables that one of them takes.
//! - [`variables`] finds where a loaded image and its variables are.

pub mod kernels;
pub mod lines;
pub mod names;
pub mod parameters;
pub mod variables;
