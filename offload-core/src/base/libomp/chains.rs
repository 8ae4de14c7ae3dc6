//! Recognises a chain of target tasks, in which each depends on the one before.
//!
//! Only speed depends on the answer. Work that runs ahead is done in one order on a device, which
//! costs a chain nothing, but would keep independent tasks from overlapping.

use std::cell::Cell;

use super::tasks::Dependence;

/// After a task that broke the chain, this many must continue it before it is a chain again. A
/// pipeline is made of shorter chains that are meant to overlap.
const LINKS_AFTER_BREAK: u32 = 16;
/// This many of a task's dependences are compared with the next task's.
const REMEMBERED: usize = 8;

type Dependences = [Option<Dependence>; REMEMBERED];

thread_local! {
    static PREVIOUS: Cell<Dependences> = const { Cell::new([None; REMEMBERED]) };
    static LINKS_NEEDED: Cell<u32> = const { Cell::new(0) };
}

/// Called for each target task with dependences that this thread makes.
pub fn continues(dependences: &[Dependence]) -> bool {
    let previous = PREVIOUS.replace(std::array::from_fn(|index| dependences.get(index).copied()));
    // One task is no chain, and all that came later would have to wait for it.
    if previous[0].is_none() {
        return false;
    }
    let mut earlier = previous.iter().flatten();
    let is_link = earlier.any(|earlier| dependences.iter().any(|later| later.follows(earlier)));
    LINKS_NEEDED.set(if is_link {
        LINKS_NEEDED.get().saturating_sub(1)
    } else {
        LINKS_AFTER_BREAK
    });
    LINKS_NEEDED.get() == 0
}
