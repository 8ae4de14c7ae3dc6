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
use offload_instruction::{Decoded, Operand, Registers};
use plugin_abi::Address;

use super::pages::{Term, pages_of};
use super::threads::Thread;
use super::x86_64::{ADDRESS_SPACE, Context};
use super::{Bytes, CHECKER, State, breakpoints, lock, memory_map, signals};

/// A page's watches lapse each time that its neighbours have taken this many steps.
const STEPS_OF_PAGE: usize = 4096;
/// Without any limit, a loop beside a variable on the stack could take days.
const EXACT_STEPS_OF_PAGE: usize = 64 * STEPS_OF_PAGE;
const MOST_STEPS: usize = 2 * STEPS_OF_PAGE;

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
    fn decoded(&mut self, code: Address) -> &Decoded {
        self.code.entry(code).or_insert_with(|| Decoded::new(code, is_library(code)))
    }

    /// Counts a step that was of no use, and returns whether its page has had enough of them.
    fn is_too_busy(&mut self, page: Address) -> bool {
        let is_exact = CHECKER.wait().is_exact;
        let steps = self.steps.entry(page).or_default();
        *steps = (*steps + 1) % if is_exact { EXACT_STEPS_OF_PAGE } else { STEPS_OF_PAGE };
        let take = |left: usize| left.checked_sub(1);
        let has_run_out = STEPS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_err();
        *steps == 0 || has_run_out && !is_exact
    }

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

pub extern "C" fn allow_steps(more: usize, least: usize) -> usize {
    let add = |old: usize| Some(old.saturating_add(more).min(MOST_STEPS));
    let _ = STEPS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
    least.saturating_sub(STEPS.fetch_max(least, Ordering::Relaxed))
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
            tell_checker(thread, &access_of(operand, context.code()));
        }
        carry_out(thread, context, address, &instruction, &operands);
    }
    true
}

fn access_of(operand: &Operand, code: Address) -> HostAccess {
    let &Operand { ref bytes, read, writes, is_exact } = operand;
    let (bytes, reads) = (bytes.clone().into(), read.is_some());
    HostAccess { bytes, reads, writes, is_exact, is_past: false, code }
}

/// What an instruction has done to `word`, if it has just run and used that.
fn past_access(decoded: &Decoded, registers: &Registers, word: &Bytes) -> Option<HostAccess> {
    let instruction = &decoded.instruction;
    let (code, result) = (instruction.ip() as Address, instruction.op0_register().full_register());
    let address = [instruction.memory_base(), instruction.memory_index()];
    let is_there = |it: &Operand| it.bytes.start < word.end && word.start < it.bytes.end;
    let mut operands = decoded.operands(registers);
    let operand = if result.is_gpr() && address.map(Register::full_register).contains(&result) {
        // It has overwritten its own address. An operand as wide as the word must have covered that.
        let operand = operands.find(|it| it.bytes.len() >= word.len())?;
        Operand { bytes: word.clone(), ..operand }
    } else {
        operands.find(is_there)?
    };
    Some(HostAccess { is_past: true, ..access_of(&operand, code) })
}

/// What is certain of an access that is one of these two.
fn common_part(one: HostAccess, other: HostAccess) -> HostAccess {
    let bytes = one.bytes.start.max(other.bytes.start)..one.bytes.end.min(other.bytes.end);
    let is_exact = one.is_exact && other.is_exact && one.reads == other.reads;
    HostAccess { bytes: bytes.into(), writes: one.writes || other.writes, is_exact, ..other }
}

/// Handles the use of the word at `address`, by the instruction that has just ended.
pub fn handle_breakpoint(thread: &Thread, context: &mut Context, address: Address) {
    let end = context.code();
    if thread.is_in_checker() || super::is_locked_by_caller() || LIBRARIES.wait()[1].contains(&end)
    {
        return;
    }
    let starts = breakpoints::starts_before(end);
    let access = lock().examine_past(context, &starts, address);
    if let Some(access) = access {
        // The stack then shows the instruction, as it does at a fault.
        context.jump(access.code);
        tell_checker(thread, &access);
        context.jump(end);
    }
}

fn is_library(code: Address) -> bool {
    LIBRARIES.wait().iter().any(|library| library.contains(&code))
}

/// Whether a watched variable that this uses has gone out of scope. The code may be `malloc`, in which
/// the checker must not be called.
fn is_in_librarys_frame(instruction: &Instruction) -> bool {
    is_library(instruction.ip() as Address)
        && (instruction.is_stack_instruction() || instruction.memory_base() == Register::RSP)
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
        let decoded = self.faults.decoded(code);
        let other = decoded.operands(&registers).find(|operand| !operand.bytes.contains(&address));
        let first = decoded.faulting_operand(&registers, Some(address));
        let (instruction, page) = (decoded.instruction, pages_of(&(address..address + 1)));
        let operands = [Some(first), other];
        let are_watched = operands.each_ref().map(|operand| {
            operand.as_ref().is_some_and(|it| self.pages.is_watched(&it.bytes, it.writes))
        });
        if are_watched[0] && is_in_librarys_frame(&instruction) {
            self.pages.lapse(&page);
            return (instruction, operands, [false; 2]);
        }
        if are_watched == [false; 2] && self.faults.is_too_busy(page.start) {
            self.pages.give_up(&page);
        }
        (instruction, operands, are_watched)
    }

    /// The access to a word with a breakpoint, if the checker must hear of it. Its instruction begins at
    /// one of `starts`.
    fn examine_past(
        &mut self,
        context: &mut Context,
        starts: &[Address],
        address: Address,
    ) -> Option<HostAccess> {
        let (word, registers) = (self.pages.breakpoints.word_at(address)?, context.registers());
        let accesses = starts.iter().filter_map(|&code| {
            let decoded = self.faults.decoded(code);
            past_access(decoded, &registers, &word)
                .filter(|_| !is_in_librarys_frame(&decoded.instruction))
        });
        match accesses.reduce(common_part) {
            Some(it) if self.pages.is_watched(&it.bytes.range(), it.writes) => return Some(it),
            Some(_) if !self.faults.is_too_busy(pages_of(&word).start) => {}
            // An access that is not understood may have been a write, after which nothing is stale.
            _ => self.pages.lapse(&word),
        }
        None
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

/// Ends a step whose trap a debugger has taken, and returns false for any other fault. gdb cannot pass
/// SIGTRAP on in silence, so `offload check --gdb` has it flip the bits of the instruction pointer.
pub fn end_debugged_step(thread: &Thread, context: &mut Context) -> bool {
    let code = !context.code();
    let is_step = ADDRESS_SPACE.contains(&code) && end_step(thread, context);
    if is_step {
        context.jump(code);
    }
    is_step
}

/// Returns false if the thread is not taking a step.
pub fn end_step(thread: &Thread, context: &mut Context) -> bool {
    let Some(blocked) = thread.step.take() else { return false };
    lock().pages.end(thread, Term::Step);
    context.blocked = blocked;
    context.trap_after_each_instruction(false);
    true
}
