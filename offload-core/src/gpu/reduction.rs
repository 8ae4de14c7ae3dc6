//! The launch environment, through which the teams of a kernel share a reduction's buffer.

use anyhow::{Context, Result};
use plugin_abi::ALLOCATION_ALIGNMENT;

use super::GpuKernel;
use crate::pool::{Allocator, Shape, Storage};
use crate::transfer::{Channel, Site};

impl GpuKernel {
    /// `None` if the kernel needs none. From clang 23 on the buffer comes first.
    pub fn launch_environment(
        &self,
        buffer_first: bool,
        memory: &mut Allocator,
        channel: &mut Channel,
    ) -> Result<Option<Storage>> {
        let bytes = self.environment.reduction_bytes;
        if bytes == 0 {
            return Ok(None);
        }
        let storage = memory.allocate(Shape::of_size(ALLOCATION_ALIGNMENT + bytes));
        let storage = storage.context("cannot make room for a reduction")?;
        let buffer = storage.address + ALLOCATION_ALIGNMENT;
        let words = if buffer_first { [buffer, 0, 0, 0] } else { [0, buffer, 0, 0] };
        for (position, word) in words.into_iter().enumerate() {
            channel.write_word(Site::lone(storage.address).offset(8 * position), word)?;
        }
        Ok(Some(storage))
    }
}
