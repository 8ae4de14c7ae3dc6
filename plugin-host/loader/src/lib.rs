//! Loads CPU images from memory and calls their kernels, for the CPU plugin and the stand-in GPUs.

pub mod call;
mod first_touch;
pub mod machine;
pub mod memory;
pub mod module;
mod symbols;
