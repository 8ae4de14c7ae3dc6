//! What every other part uses: the process's own services, locks, and plain data.

pub mod address;
pub mod config;
pub mod item;
pub mod libomp;
pub mod loader;
pub mod lookup_cache;
pub mod memory;
pub mod processor;
pub mod report;
pub mod shutdown;
pub mod sort;
pub mod span;
pub mod streams;
pub mod summary;
pub mod sync;

pub use offload_images::source;
