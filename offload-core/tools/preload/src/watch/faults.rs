//! Handles an access to a closed page.
//!
//! The checker hears only of those that use watched bytes. The others are to *neighbours*, which may be
//! anything, such as the heap's bookkeeping while `malloc` holds its lock. They cost as much, so a
//! page whose neighbours are busy is opened, and its watches lapse.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use offload_formats::host::HostAccess;
use offload_instruction::iced_x86::{Instruction, Register};
use offload_instruction::{Decoded, Operand};
use plugin_abi::Address;

use super::pages::{Term, pages_of};
use super::threads::Thread;
use super::x86_64::Context;
use super::{Bytes, CHECKER, State, lock, memory_map, signals};

/// A page's watches lapse each time that its neighbours have taken this many steps.
const STEPS_OF_PAGE: usize = 4096;
/// Without any limit, a loop beside a variable on the stack could take days.
const EXACT_STEPS_OF_PAGE: usize = 64 * STEPS_OF_PAGE;
const MOST_STEPS: usize = 4 * STEPS_OF_PAGE;

/// How many steps the neighbours on all pages may still take.
static STEPS: AtomicUsize = AtomicUsize::new(MOST_STEPS);
/// The code of the C library and of this one, which take locks that the checker needs.
static LIBRARIES: OnceLock<[Bytes; 2]> = OnceLock::new();

#[derive(Default)]
pub struct History {
    /// The instructions that have faulted, by address.
    code: BTreeMap<Address, Decoded>,
    /// The neighbours' steps on each page since its last lapse.
    steps: BTreeMap<Address, usize>,
}

impl History {
    pub fn forget(&mut self, pages: Bytes) {
        self.code.extract_if(pages.clone(), |_, _| true).for_each(drop);
        self.steps.extract_if(pages, |_, _| true).for_each(drop);
    }
}

pub fn find_libraries() {
    let areas = memory_map::areas();
    let around = |code| areas.iter().map(|(area, _)| area.clone()).find(|it| it.contains(&code));
    let code = [libc::gnu_get_libc_version as *const (), handle as _];
    LIBRARIES.get_or_init(|| code.map(|code| around(code as Address).unwrap_or_default()));
}

pub extern "C" fn allow_steps(steps: usize) {
    let add = |old: usize| Some(old.saturating_add(steps).min(MOST_STEPS));
    let _ = STEPS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
}

/// Returns false if the fault is not our doing.
pub fn handle(thread: &Thread, context: &mut Context, address: Address) -> bool {
    let (writes, byte) = (context.registers().was_writing(), address..address + 1);
    let mut state = lock();
    if context.was_fetching_code() || !state.pages.map.is_known_plain(address) {
        return false;
    }
    if !state.pages.denies(address, writes) {
        // Another thread has opened the page meanwhile.
    } else if thread.step.get().is_some() {
        state.pages.exempt(thread, Term::Step, &byte, writes);
    } else if thread.is_in_checker() {
        let bytes = context.rest_of_copy().filter(|_| !writes).unwrap_or(byte);
        state.pages.exempt(thread, Term::Loan, &bytes, writes);
        thread.has_loans.set(true);
    } else {
        let (instruction, operands, are_watched) = state.examine(context, address);
        drop(state);
        for (operand, _) in operands.iter().flatten().zip(are_watched).filter(|&(_, is)| is) {
            let &Operand { ref bytes, read, writes, is_exact } = operand;
            let (bytes, reads, code) = (bytes.clone().into(), read.is_some(), context.code());
            tell_checker(thread, &HostAccess { bytes, reads, writes, is_exact, code });
        }
        carry_out(thread, context, address, &instruction, &operands);
    }
    true
}

/// No instruction uses more than two places in memory, except those that gather and scatter.
type Operands = [Option<Operand>; 2];

impl State {
    /// Decodes the access, and says which of its operands the checker must hear of.
    fn examine(
        &mut self,
        context: &mut Context,
        address: Address,
    ) -> (Instruction, Operands, [bool; 2]) {
        let (code, registers) = (context.code(), context.registers());
        let is_library = LIBRARIES.wait().iter().any(|library| library.contains(&code));
        let decoded =
            self.faults.code.entry(code).or_insert_with(|| Decoded::new(code, is_library));
        let other = decoded.operands(&registers).find(|operand| !operand.bytes.contains(&address));
        let first = decoded.faulting_operand(&registers, Some(address));
        let (instruction, page) = (decoded.instruction, pages_of(&(address..address + 1)));
        let operands = [Some(first), other];
        let are_watched = operands.each_ref().map(|operand| {
            operand.as_ref().is_some_and(|it| self.pages.is_watched(&it.bytes, it.writes))
        });
        let uses_own_frame =
            instruction.is_stack_instruction() || instruction.memory_base() == Register::RSP;
        if are_watched[0] && is_library && uses_own_frame {
            // The watched variable has gone out of scope, and this may be `malloc`.
            self.pages.lapse(&page);
            return (instruction, operands, [false; 2]);
        }
        if are_watched == [false; 2] {
            let is_exact = CHECKER.wait().is_exact;
            let steps = self.faults.steps.entry(page.start).or_default();
            *steps = (*steps + 1) % if is_exact { EXACT_STEPS_OF_PAGE } else { STEPS_OF_PAGE };
            let take = |left: usize| left.checked_sub(1);
            let has_run_out =
                STEPS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_err();
            if *steps == 0 || has_run_out && !is_exact {
                self.pages.lapse(&page);
            }
        }
        (instruction, operands, are_watched)
    }
}

pub fn tell_checker(thread: &Thread, access: &HostAccess) {
    thread.with_dispatch(true, || {
        super::requests::enter();
        CHECKER.get().inspect(|checker| (checker.listener)(access));
        super::requests::leave();
    });
}

/// Gets the thread past its instruction, if the page is still closed.
fn carry_out(
    thread: &Thread,
    context: &mut Context,
    address: Address,
    instruction: &Instruction,
    operands: &Operands,
) {
    let can_finish = context.can_finish(instruction);
    let term = if can_finish { Term::Handler(&raw const *context as Address) } else { Term::Step };
    {
        let pages = &mut lock().pages;
        if !pages.denies(address, context.registers().was_writing()) {
            return;
        }
        for operand in operands.iter().flatten() {
            pages.exempt(thread, term, &operand.bytes, operand.writes);
        }
    }
    if can_finish {
        // SAFETY: the thread has stopped at this instruction.
        unsafe { context.finish(instruction) };
        lock().pages.end(thread, term);
    } else {
        // A handler of the program's would run with the page open, and might never return.
        thread.step.set(Some(context.blocked));
        context.blocked |= !signals::SYNCHRONOUS;
        context.trap_after_each_instruction(true);
    }
}

/// Returns false if the thread is not taking a step.
pub fn end_step(thread: &Thread, context: &mut Context) -> bool {
    let Some(blocked) = thread.step.take() else { return false };
    lock().pages.end(thread, Term::Step);
    context.blocked = blocked;
    context.trap_after_each_instruction(false);
    true
}
