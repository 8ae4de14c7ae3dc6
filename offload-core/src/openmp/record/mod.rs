//! The runtime's share of recording a launch and replaying it: it lends the launch to the tools, which
//! know the file. `offload_formats::launch` is the interface.

mod capture;
pub mod external;
mod lent;
mod live_memory;
mod placement;
pub mod replay;
mod translate;

pub use capture::target;
