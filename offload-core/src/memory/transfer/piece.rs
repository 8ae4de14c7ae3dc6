//! The runs of bytes that a queue gathers, and where each lies on the device.

use plugin_abi::Address;

use super::timing::Label;
use crate::base::memory::DeviceMemory;
use crate::base::span::Span;

/// The device's side of a copy: its memory, and what is known of the memory around it.
#[derive(Clone, Copy)]
pub struct DeviceSide {
    pub memory: DeviceMemory,
    /// Sides with the same value lie in one allocation, so a transfer may span them.
    pub allocation: usize,
    /// The allocation holds nothing yet, so a transfer may overwrite its gaps.
    pub blank: bool,
}

impl DeviceSide {
    pub fn lone(memory: DeviceMemory) -> Self {
        Self { memory, allocation: memory.start.0, blank: false }
    }

    #[inline(always)]
    pub fn slice(self, offset: usize, size: usize) -> Self {
        Self { memory: self.memory.slice(offset, size), ..self }
    }
}

/// One run of bytes to move. Pieces may overlap only if they carry the same bytes, or if the later
/// one starts inside the earlier, in which case it wins.
#[derive(Clone, Copy)]
pub struct Piece {
    pub side: DeviceSide,
    pub action: Action,
    pub label: Label,
}

impl Piece {
    #[inline(always)]
    pub fn new(side: DeviceSide, action: Action) -> Self {
        Self { side, action, label: Label::default() }
    }

    #[inline(always)]
    pub fn span(&self) -> Span {
        self.side.memory.plain()
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.side.memory.size()
    }

    pub fn part(&self, offset: usize, size: usize) -> Self {
        let action = match self.action {
            Action::Upload(host) => Action::Upload(host + offset),
            Action::Download(host) => Action::Download(host + offset),
            other => other,
        };
        Self { side: self.side.slice(offset, size), action, ..*self }
    }
}

/// What to do with a piece. `Write` holds the word to store. Any other address is the start of a
/// `HostMemory` of the piece's size.
#[derive(Clone, Copy)]
pub enum Action {
    Upload(Address),
    Write(Address),
    Download(Address),
    Prefetch,
}
