//! What the compiler embeds in a program: device images, and the table of what is in them.

mod bind;
mod descriptor;
mod host;
pub mod indirect;
pub mod linkage;
pub mod variables;

pub use bind::{CONSTANTS, bind_device_queries};
pub use descriptor::{Descriptor, RawDescriptor};
pub use host::{HostFile, range_of};
pub use offload_images::bitcode::{Bitcode, Family};
pub use offload_images::elf::{compiler_versions, describe, symbol_bytes, symbol_table};
pub use offload_images::entries::{Contents, Entry, EntryKind};
