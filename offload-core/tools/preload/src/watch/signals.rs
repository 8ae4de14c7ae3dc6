//! Has the process's real signal handlers, and lets the program believe that it has.
//!
//! Three signals are ours. They are never blocked, since Linux would kill a thread that then raised
//! one, and the program's action for them is taken only if they are not our doing. For the other
//! signals, the program's handlers are moved to our stack: the thread's own may be closed.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{SIG_DFL, SIG_IGN, SIGSEGV, SIGSYS, SIGTRAP, siginfo_t};
use plugin_abi::Address;

use super::system_calls::{self, Call};
use super::x86_64::{self, Context, current_thread, system_call};
use super::{breakpoints, faults, lock};

const SIGNALS: usize = 65;
const OURS: u64 = bit(SIGSEGV) | bit(SIGSYS) | bit(SIGTRAP);
/// Those that cannot wait until an instruction has ended.
pub const SYNCHRONOUS: u64 = OURS | bit(libc::SIGBUS) | bit(libc::SIGFPE) | bit(libc::SIGILL);
/// glibc cancels a thread with it.
const SIGCANCEL: c_int = 32;
const SA_RESTORER: u64 = 0x0400_0000;
const SYS_USER_DISPATCH: c_int = 2;
const SEGV_ACCERR: c_int = 2;
const FAULT: isize = -libc::EFAULT as isize;
const INVALID: isize = -libc::EINVAL as isize;

const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// The system's `struct sigaction`, which differs from glibc's.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Action {
    handler: Address,
    flags: u64,
    restorer: Address,
    blocked: u64,
}

/// What the program has asked for.
pub struct Actions([Action; SIGNALS]);

impl Default for Actions {
    fn default() -> Self {
        Self([Action::default(); SIGNALS])
    }
}

/// The last function that the program gave for each signal, which can be read without the lock.
static HANDLERS: [AtomicUsize; SIGNALS] = [const { AtomicUsize::new(0) }; SIGNALS];

type Handler = unsafe extern "C-unwind" fn(c_int, &siginfo_t, &mut Context);

/// Sets the signals that the calling thread blocks, which never include ours, and returns the old ones.
pub fn block(signals: u64) -> u64 {
    change_blocked(libc::SIG_SETMASK, signals & !OURS)
}

fn change_blocked(how: c_int, signals: u64) -> u64 {
    let mut old = 0;
    let arguments = [how as _, &raw const signals as _, &raw mut old as _, size_of::<u64>(), 0, 0];
    // SAFETY: it uses only the two words.
    unsafe { system_call(libc::SYS_rt_sigprocmask, &arguments) };
    old
}

/// Returns the old action.
fn real_action(signal: c_int, new: Option<&Action>) -> Result<Action, isize> {
    let (new, mut old) = (new.map_or(0, |new| &raw const *new as Address), Action::default());
    let arguments = [signal as _, new, &raw mut old as _, size_of::<u64>(), 0, 0];
    // SAFETY: it uses only the two actions, whose handlers are ours or the program's.
    let result = unsafe { system_call(libc::SYS_rt_sigaction, &arguments) };
    if result == 0 { Ok(old) } else { Err(result) }
}

pub fn take_over() {
    let actions = &mut lock().actions;
    for signal in 1..SIGNALS as c_int {
        let _ = real_action(signal, None).and_then(|old| actions.set(signal, old));
    }
}

impl Actions {
    fn get(&self, signal: c_int) -> Result<Action, isize> {
        let real = real_action(signal, None)?;
        // With `SA_RESETHAND`, the system changes the handler by itself.
        let is_reset = real.handler == SIG_DFL;
        let own = self.0[signal as usize];
        Ok(Action { handler: if is_reset { SIG_DFL } else { own.handler }, ..own })
    }

    fn set(&mut self, signal: c_int, action: Action) -> Result<(), isize> {
        let flags = SA_RESTORER | (libc::SA_SIGINFO | libc::SA_ONSTACK) as u64;
        let restorer = x86_64::signal_return().start;
        let real = if bit(signal) & OURS != 0 {
            let flags = flags | (libc::SA_NODEFER | libc::SA_RESTART) as u64;
            Action { handler: ours as Handler as Address, flags, restorer, blocked: !SYNCHRONOUS }
        } else if let SIG_DFL | SIG_IGN = action.handler {
            action
        } else {
            HANDLERS[signal as usize].store(action.handler, Ordering::Release);
            // From release 2.41, glibc acts on a cancellation only in its own code, so the system call
            // that we are making for it must return.
            let dropped = if signal == SIGCANCEL { libc::SA_RESTART as u64 } else { 0 };
            let flags = flags | action.flags & !dropped;
            Action { handler: theirs as Handler as Address, flags, restorer, ..action }
        };
        real_action(signal, Some(&real))?;
        self.0[signal as usize] = action;
        Ok(())
    }
}

unsafe extern "C-unwind" fn ours(signal: c_int, info: &siginfo_t, context: &mut Context) {
    let thread = current_thread();
    thread.with_dispatch(false, || {
        // SAFETY: the page of a thread's `errno` is never closed.
        let (place, errno) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
        let is_handled = match (signal, info.si_code) {
            (SIGSYS, SYS_USER_DISPATCH) => {
                system_calls::handle(thread, context);
                true
            }
            (SIGSEGV, _) if faults::end_debugged_step(thread, context) => true,
            (SIGSEGV, SEGV_ACCERR) => {
                // SAFETY: this signal has an address.
                faults::handle(thread, context, unsafe { info.si_addr() } as _)
            }
            (SIGTRAP, libc::TRAP_TRACE) => faults::end_step(thread, context),
            (SIGTRAP, _) => breakpoints::cause_of(info)
                .inspect(|&word| faults::handle_breakpoint(thread, context, word))
                .is_some(),
            _ => false,
        };
        // SAFETY: as above.
        unsafe { *place = errno };
        if is_handled {
        } else if signal == SIGSEGV && info.si_code > 0 && context.rest_of_copy().is_some() {
            context.abandon_copy();
        } else {
            act_for_program(signal, info, context);
        }
    });
}

/// Does with one of our three signals what the system would have done.
fn act_for_program(signal: c_int, info: &siginfo_t, context: &mut Context) {
    let thread = current_thread();
    faults::end_step(thread, context);
    let action = {
        let action = &mut lock().actions.0[signal as usize];
        let is_once = action.flags & libc::SA_RESETHAND as u32 as u64 != 0;
        std::mem::replace(action, if is_once { Action::default() } else { *action })
    };
    match action.handler {
        SIG_IGN if info.si_code <= 0 => {}
        // SAFETY: it ends the process.
        SIG_DFL | SIG_IGN => unsafe {
            let _ = real_action(signal, Some(&Action::default()));
            libc::raise(signal);
        },
        handler => {
            block(context.blocked | action.blocked);
            call(handler, signal, info, context);
        }
    }
}

unsafe extern "C-unwind" fn theirs(signal: c_int, info: &siginfo_t, context: &mut Context) {
    let thread = current_thread();
    thread.with_dispatch(false, || {
        change_blocked(libc::SIG_UNBLOCK, OURS);
        // Only a signal that the stepped instruction has raised can get here.
        if thread.step.get().is_some() {
            faults::end_step(thread, context);
            block(context.blocked | bit(signal));
        }
        call(HANDLERS[signal as usize].load(Ordering::Acquire), signal, info, context);
    });
}

fn call(handler: Address, signal: c_int, info: &siginfo_t, context: &mut Context) {
    // SAFETY: it is the program's handler. One that takes only the signal ignores the rest.
    current_thread().with_dispatch(true, || unsafe {
        std::mem::transmute::<Address, Handler>(handler)(signal, info, context);
    });
    context.blocked &= !OURS;
}

/// Carries out `rt_sigaction`.
pub fn change_action(call: &Call) -> Result<(), isize> {
    let [signal, new, old, size, ..] = call.arguments;
    let new = call.read_if_given::<Action>(new).ok_or(FAULT)?;
    let previous = {
        let actions = &mut lock().actions;
        let previous = actions.get(signal as c_int)?;
        (size == size_of::<u64>()).then_some(()).ok_or(INVALID)?;
        new.map_or(Ok(()), |new| actions.set(signal as c_int, new))?;
        previous
    };
    call.write_if_given(old, previous).ok_or(FAULT)
}

/// Carries out `rt_sigprocmask`, which takes effect when our handler returns.
pub fn change_mask(call: &Call, context: &mut Context) -> Result<(), isize> {
    let ([how, new, old, size, ..], previous) = (call.arguments, context.blocked);
    (size == size_of::<u64>()).then_some(()).ok_or(INVALID)?;
    if let Some(signals) = call.read_if_given::<u64>(new).ok_or(FAULT)? {
        context.blocked = !OURS
            & match how as c_int {
                libc::SIG_BLOCK => previous | signals,
                libc::SIG_UNBLOCK => previous & !signals,
                libc::SIG_SETMASK => signals,
                _ => return Err(INVALID),
            };
    }
    call.write_if_given(old, previous).ok_or(FAULT)
}

/// Carries out `sigaltstack`, which only has to be remembered.
pub fn change_stack(call: &Call) -> Result<(), isize> {
    let ([new, old, ..], stack) = (call.arguments, &call.thread.programs_stack);
    let new = call.read_if_given(new).ok_or(FAULT)?;
    call.write_if_given(old, stack.replace(new.unwrap_or(stack.get()))).ok_or(FAULT)
}
