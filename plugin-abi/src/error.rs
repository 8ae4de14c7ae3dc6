//! Errors that cross the plugin boundary.

use std::fmt;

use abi_stable::StableAbi;
use abi_stable::std_types::RString;

pub type Result<T> = std::result::Result<T, Error>;

/// What the runtime may do about an error. Not an enum, so that an unknown value is harmless.
#[repr(transparent)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
pub struct ErrorKind(u32);

impl ErrorKind {
    pub const FAILED: Self = Self(0);
    /// The runtime releases the memory that it has cached and tries once more.
    pub const OUT_OF_MEMORY: Self = Self(1);
    /// The plugin or device does not do this, or cannot run this image. Nothing is wrong.
    pub const UNSUPPORTED: Self = Self(2);
    /// The plugin panicked. Set by the boundary, never by a plugin.
    pub const PANICKED: Self = Self(3);
}

/// A failure, with a message for the user: lower case, no full stop, naming the cause.
#[repr(C)]
#[derive(StableAbi, Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: RString,
}

impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::FAILED, message)
    }

    pub fn out_of_memory(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::OUT_OF_MEMORY, message)
    }

    pub fn unsupported(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::UNSUPPORTED, message)
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
