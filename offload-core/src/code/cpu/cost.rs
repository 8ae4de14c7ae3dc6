//! Bounds the cost of one iteration of a kernel's parallel loop, by following its machine code.
//!
//! There is a bound if the iteration has no loop and no call, whatever the data. It then also cannot
//! ask how many threads there are, or wait for another.

use std::collections::hash_map::Entry;

use offload_images::branches::Step;
use rustc_hash::{FxHashMap, FxHashSet};

use super::reach::Code;

/// A kernel with more instructions than this is not followed to its end.
const LONGEST_WALK: u32 = 2_000;

/// What an import does in a kernel that is just one parallel loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It starts or ends the loop or its regions, and does that for a thread alone too.
    Frames,
    /// It starts to combine the threads' results, once the loop is over.
    Reduces,
    /// It starts a region, and calls a function of the kernel's.
    Enters,
    /// clang's start of a loop that is shared out.
    Shares,
    /// clang's start of a parallel region, which is in the loop over the team's chunks.
    Forks,
    /// flang's loop, which calls a function for each iteration.
    Iterates,
    /// flang passes its answer to that loop. Anywhere else, the program wants to know.
    CountsThreads,
}

impl Role {
    pub fn of(import: &str) -> Option<Self> {
        let Some(name) = import.strip_prefix("__kmpc_") else {
            return (import == "omp_get_num_threads").then_some(Self::CountsThreads);
        };
        match name {
            "global_thread_num" | "barrier" | "for_static_fini" => Some(Self::Frames),
            "fork_teams" | "parallel_51" | "parallel_60" => Some(Self::Enters),
            "fork_call" => Some(Self::Forks),
            "reduce" | "reduce_nowait" => Some(Self::Reduces),
            "end_reduce" | "end_reduce_nowait" => Some(Self::Frames),
            "target_init" | "target_deinit" => Some(Self::Frames),
            _ if name.starts_with("for_static_init_") => Some(Self::Shares),
            _ => name.starts_with("distribute_for_static_loop_").then_some(Self::Iterates),
        }
    }
}

/// The most instructions that one iteration of the kernel's loop takes. `None` if there is no bound,
/// or if the kernel is more than that loop.
pub fn iteration_cost(code: &Code, kernel: u64) -> Option<u32> {
    // Each function comes with the role of the import that calls it.
    let (mut pending, mut followed, mut cost) = (vec![(kernel, None)], 0, 1);
    let (mut has_forked, mut is_region_a_loop) = (false, false);
    while let Some((entry, caller)) = pending.pop() {
        let function = Function::read(code, entry)?;
        let calls = |role| function.calls.contains(&role);
        let enters = [Role::Iterates, Role::Forks, Role::Enters].into_iter().find(|&it| calls(it));
        let is_iteration = caller == Some(Role::Iterates);
        followed += function.length;
        is_region_a_loop |= caller == Some(Role::Forks) && calls(Role::Shares);
        if followed > LONGEST_WALK
            || enters.is_some() && function.bodies.is_empty()
            || is_iteration && (function.longest_loop > 0 || !function.calls.is_empty())
            || calls(Role::CountsThreads) && !calls(Role::Iterates)
            || calls(Role::Forks) && std::mem::replace(&mut has_forked, true)
        {
            return None;
        }
        // Loops side by side are forms of the same one, such as a vectorised one and its remainder.
        cost = cost.max(if is_iteration { function.length } else { function.longest_loop });
        pending.extend(function.bodies.iter().map(|&body| (body, enters)));
    }
    (!has_forked || is_region_a_loop).then_some(cost)
}

/// A function that calls only imports with a role, and whose loops hold no other loop, and no call
/// but that of [`Role::Forks`]. What follows a call of [`Role::Reduces`] does not count.
#[derive(Default)]
struct Function {
    /// Both count instructions.
    length: u32,
    longest_loop: u32,
    calls: Vec<Role>,
    /// The functions whose addresses it takes.
    bodies: Vec<u64>,
}

/// What the search knows of one instruction.
#[derive(Clone, Copy, Default)]
struct Visit {
    /// It is a call that no loop may hold.
    is_costly: bool,
    /// The search has left it, having seen all that it leads to.
    is_done: bool,
    /// The first instruction of the loop that it is in.
    head: Option<u64>,
    /// If it is such a head: whether a jump back has been seen, and the loop's instructions so far.
    has_jump_back: bool,
    loop_length: u32,
}

impl Function {
    /// Searches depth first. A jump to an instruction that is not done closes a loop, with that as its
    /// head. An instruction is in the loop if it leads to such a jump while the head is not done.
    fn read(code: &Code, entry: u64) -> Option<Self> {
        let (mut function, mut visits) = (Self::default(), FxHashMap::<u64, Visit>::default());
        // An instruction is here twice: to be entered, and then with its step, to be left.
        let mut path = vec![(entry, None::<Step>)];
        while let Some((address, step)) = path.pop() {
            let Some(step) = step else {
                if let Entry::Vacant(place) = visits.entry(address) {
                    let (step, role) = function.enter(code, address)?;
                    let is_costly = role.is_some_and(|role| role != Role::Forks);
                    place.insert(Visit { is_costly, ..Visit::default() });
                    path.push((address, Some(step)));
                    path.extend(successors(step).map(|next| (next, None)));
                }
                continue;
            };
            let mut own_head = None;
            for next in successors(step) {
                let visit = visits.get_mut(&next)?;
                let head = match visit.is_done {
                    // Two jumps back to one head may be two loops.
                    false if std::mem::replace(&mut visit.has_jump_back, true) => return None,
                    false => Some(next),
                    true => visit.head.filter(|head| !visits[head].is_done),
                };
                if head.is_some() && own_head.is_some() && own_head != head {
                    return None;
                }
                own_head = own_head.or(head);
            }
            if let Some(head) = own_head {
                let length = &mut visits.get_mut(&head)?.loop_length;
                *length += 1;
                function.longest_loop = function.longest_loop.max(*length);
            }
            let visit =
                visits.get_mut(&address).filter(|it| !it.is_costly || own_head.is_none())?;
            (visit.is_done, visit.head) = (true, own_head);
        }
        Some(function)
    }

    /// Notes one instruction. If it calls or jumps to an import, that has the role.
    fn enter(&mut self, code: &Code, address: u64) -> Option<(Step, Option<Role>)> {
        let mut step = code.step(address).filter(|_| self.length < LONGEST_WALK)?;
        self.length += 1;
        self.bodies.extend(step.mention.filter(|&place| code.holds(place)));
        if step.is_call || step.slot.is_some() {
            // The linker's stub for an import may start with a landing pad.
            let in_stub = || {
                let first = code.step(step.branch?)?;
                first.slot.or_else(|| code.step(first.next?)?.slot)
            };
            let role = code.role(step.slot.or_else(in_stub)?)?;
            self.calls.push(role);
            if role == Role::Reduces {
                only_combines(code, step.next.take()?)?;
            }
            return Some((step, Some(role)));
        }
        Some((step, None))
    }
}

/// Checks that the code from here to the function's end shares out no more work. It may have any
/// loops and calls, as atomic updates do on aarch64, since more threads would not speed those up.
fn only_combines(code: &Code, start: u64) -> Option<()> {
    let (mut pending, mut seen) = (vec![start], FxHashSet::default());
    while let Some(address) = pending.pop() {
        if seen.insert(address) {
            let step = code.step(address).filter(|_| seen.len() < LONGEST_WALK as usize)?;
            if let Some(slot) = step.slot {
                code.role(slot).filter(|role| matches!(role, Role::Frames | Role::Reduces))?;
            }
            pending.extend(step.branch.into_iter().chain(step.next));
        }
    }
    Some(())
}

/// The instructions of the same function that may come next.
fn successors(step: Step) -> impl Iterator<Item = u64> {
    step.branch.filter(|_| !step.is_call).into_iter().chain(step.next)
}
