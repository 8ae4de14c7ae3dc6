//! The stable interface between the offload-rs runtime and its device plugins.
//!
//! The bargain: a plugin is a thin, unchecked driver that knows nothing of OpenMP. It reports
//! facts and performs primitives. The runtime validates once and decides everything else.
//! `docs/writing-a-plugin.md` numbers the rules of both sides.
//!
//! - A plugin implements [`Plugin`] and [`Device`], and calls [`export_plugin!`].
//! - The runtime opens it through [`client`].
//! - [`table`] is what passes between the two. It is frozen for each [`ABI_VERSION`], and grows
//!   only through [`extension`] tables.

mod backend;
pub mod client;
pub mod elf;
mod error;
#[doc(hidden)]
pub mod export;
pub mod extension;
#[doc(hidden)]
pub mod first_touch;
#[cfg(test)]
mod frozen;
#[doc(hidden)]
pub mod library;
mod object;
#[doc(hidden)]
pub mod processors;
pub mod setting;
pub mod strict;
pub mod table;
#[cfg(test)]
mod tests;
pub mod threads;
mod types;

pub use backend::{Device, Plugin};
pub use error::{Error, ErrorKind, Result};
pub use types::*;

/// The major version of the interface. Any change to [`table`] or to a type in it raises this.
pub const ABI_VERSION: u32 = 1;
