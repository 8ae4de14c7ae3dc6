//! Decodes an instruction of the host's processor, as far as it decides what runs next.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod this;

pub use self::this::step;

/// Where one instruction can lead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// The instruction after it, unless it never goes on to that.
    pub next: Option<u64>,
    /// Code that it calls or jumps to.
    pub branch: Option<u64>,
    /// A word that holds the address which it calls or jumps to.
    pub slot: Option<u64>,
    /// An address that it computes, which may be a function's.
    pub mention: Option<u64>,
    /// The code at `branch` or `slot` returns to `next`.
    pub is_call: bool,
}
