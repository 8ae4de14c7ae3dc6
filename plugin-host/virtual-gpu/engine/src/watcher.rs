//! Shows a checker how threads take turns and wait for each other.

use crate::interface::Block;

/// It has no `self`, because an instrumented image calls the checker too, in the midst of a turn.
/// All but the first two functions concern the block of the latest [`Self::turn`].
pub trait Watcher: 'static {
    /// Blocks then run on the launching thread alone, in an order that does not depend on time.
    const IS_REPEATABLE: bool;

    /// The grid's block `number` starts in this record. Any earlier block in it has finished.
    fn block_starts(_block: &Block, _number: u64, _arguments: &[u64]) {}

    fn turn(_block: &Block) {}

    /// The block has finished, and its record and its shared memory are about to be freed.
    fn record_dropped() {}

    fn thread_runs(_number: usize) {}

    /// These lanes of a warp leave a barrier.
    fn barrier(_warp: usize, _lanes: u64) {}

    /// These lanes of a warp have met for a shuffle or a vote.
    fn exchange(_warp: usize, _lanes: u64) {}

    /// These threads wait for others that never come, and the launch is about to fail.
    fn divergence(_explanation: &str, _waiting: &mut dyn Iterator<Item = usize>) {}
}

/// The plain virtual GPU, at no cost.
pub struct Unwatched;

impl Watcher for Unwatched {
    const IS_REPEATABLE: bool = false;
}
