//! Loads CPU images from memory and calls their kernels, for the CPU plugin and the stand-in GPUs.

pub mod call;
pub mod machine;
pub mod memory;
pub mod module;
#[cfg_attr(target_arch = "aarch64", path = "processor/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "processor/x86_64.rs")]
mod processor;
mod symbols;
