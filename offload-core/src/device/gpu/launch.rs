//! The memory that one launch needs: a reduction's buffer, groupprivate memory, and the launch
//! environment that leads the kernel to them.

use anyhow::{Context, Result};
use plugin_abi::ALLOCATION_ALIGNMENT;

use super::{GpuKernel, Sizes};
use crate::code::groupprivate;
use crate::code::release::{Convention, Fallback, Groupprivate, LaunchEnvironment, Mode};
use crate::memory::pool::{Allocator, Shape, Storage};
use crate::memory::transfer::{DeviceSide, WorkQueue};

impl GpuKernel {
    pub fn groupprivate(&self, asked: &Sizes, convention: Convention) -> Result<Groupprivate> {
        let place = |fallback| groupprivate::place(asked.shared_bytes, self.shared_room, fallback);
        // Code that is not told of a fallback would use shared memory that it does not have.
        let obstacle = match self.environment.mode {
            _ if asked.fallback == Fallback::Abort => return place(Fallback::Abort),
            Mode::Bare => "a bare kernel cannot fall back to other memory",
            _ if !convention.can_fall_back() => {
                "only code from clang 23 on can fall back to other memory"
            }
            _ => return place(asked.fallback),
        };
        place(Fallback::Abort).context(obstacle)
    }

    /// `None` if the kernel needs none.
    pub fn launch_environment(
        &self,
        convention: Convention,
        blocks: [u32; 3],
        groupprivate: Groupprivate,
        memory: &mut Allocator,
        queue: &mut WorkQueue,
    ) -> Result<Option<Storage>> {
        // Only a bare kernel has more dimensions, and it has neither buffer.
        let teams = blocks[0] as usize;
        let reduction = self.environment.reduction;
        let reduction_bytes = reduction.fixed_bytes + reduction.bytes_per_team * teams;
        if reduction_bytes == 0 && !LaunchEnvironment::is_needed_for(groupprivate, convention) {
            return Ok(None);
        }
        let global_bytes = match groupprivate {
            Groupprivate::Global(size) => size as usize * teams,
            _ => 0,
        };
        let global_offset =
            ALLOCATION_ALIGNMENT + reduction_bytes.next_multiple_of(ALLOCATION_ALIGNMENT);
        let storage = memory.allocate(Shape::of_size(global_offset.saturating_add(global_bytes)));
        let storage = storage.with_context(|| match global_bytes {
            0 => "cannot make room for a reduction".into(),
            _ => format!("cannot make room for the groupprivate memory of {teams} teams"),
        })?;
        let buffer = |offset, bytes| if bytes == 0 { 0 } else { storage.address().0 + offset };
        let environment = LaunchEnvironment {
            reduction_buffer: buffer(ALLOCATION_ALIGNMENT, reduction_bytes),
            groupprivate,
            groupprivate_buffer: buffer(global_offset, global_bytes),
        };
        for (position, word) in environment.words(convention).into_iter().enumerate() {
            queue.write_word(DeviceSide::lone(storage.memory()).slice(8 * position, 8), word)?;
        }
        Ok(Some(storage))
    }
}
