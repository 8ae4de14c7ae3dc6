//! Gives each thread a record, a stack for signals, and Syscall User Dispatch: a feature of Linux 5.11
//! that turns the thread's system calls into SIGSYS while a certain byte is set.
//!
//! A new thread has none of these. So the call that makes one is carried out by our handler. The child
//! first prepares itself, and then takes on a copy of the state in which its parent made the call.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering};

use libc::c_long;
use plugin_abi::Address;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use super::own_heap::FreeLists;
use super::pages::Term;
use super::system_calls::Call;
use super::x86_64::{self, ADDRESS_SPACE, Context, system_call};
use super::{Bytes, faults, lock, signals, symbol};

/// The program's own signal handlers run on it too.
const STACK_SIZE: usize = 8 << 20;
/// The size of glibc's record of a thread, which starts at the thread pointer.
const GLIBC_RECORD: usize = 2304;

/// How far below the thread pointer lies data that the system, or our handlers, use at any time.
static VITAL_BELOW: OnceLock<usize> = OnceLock::new();

/// Whether each thread has a record.
static HAS_RECORDS: AtomicBool = AtomicBool::new(false);

/// The calling thread's record, once the process has been taken over, which is before it has two.
pub fn current() -> Option<&'static Thread> {
    HAS_RECORDS.load(Ordering::Relaxed).then(x86_64::current_thread)
}

/// Never zero.
pub fn current_id() -> Address {
    current().map_or(1, Thread::id)
}

/// It lies just above its signal stack. Only its own thread changes it while that lives.
#[repr(C)]
pub struct Thread {
    own_address: Address,
    /// Whether system calls become signals. They do except in this library's handlers.
    is_dispatching: AtomicU8,
    /// How many times it has entered the checker and not left.
    pub depth: AtomicU32,
    pub has_loans: Cell<bool>,
    free_blocks: FreeLists,
    /// During a step, the signals that the program has blocked.
    pub step: Cell<Option<u64>>,
    /// The signal stack that the program believes it has.
    pub programs_stack: Cell<libc::stack_t>,
    /// The answer to a request that has more than one word.
    pub answer: Cell<[Address; 2]>,
    /// The child of `vfork`, which runs with every page open.
    is_borrowing: Cell<bool>,
}

/// Records that can be used again, once the system no longer has a thread with the given id.
#[derive(Default)]
pub struct Threads(Vec<(Address, Option<usize>)>);

impl Threads {
    fn new_record(&mut self) -> Option<&'static Thread> {
        let process = rustix::process::getpid().as_raw_nonzero().get() as usize;
        // SAFETY: signal zero only asks whether the thread exists.
        let lives = |id| unsafe { system_call(libc::SYS_tgkill, &[process, id, 0, 0, 0, 0]) == 0 };
        let address = match self.0.iter().position(|(_, id)| !id.is_some_and(lives)) {
            Some(index) => self.0.swap_remove(index).0,
            None => {
                let (size, rights) =
                    (STACK_SIZE + size_of::<Thread>(), ProtFlags::READ | ProtFlags::WRITE);
                let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::STACK;
                // SAFETY: a new mapping.
                let stack = unsafe { mmap_anonymous(std::ptr::null_mut(), size, rights, flags) };
                stack.ok()? as Address + STACK_SIZE
            }
        };
        let none =
            libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
        let (is_dispatching, depth, has_loans, step, answer, is_borrowing) = Default::default();
        let (own_address, programs_stack) = (address, Cell::new(none));
        // SAFETY: the memory is never unmapped, and no thread is using it. The free blocks of its last
        // thread are kept, and in a new mapping, zeroes are empty lists.
        unsafe {
            let free_blocks = (&raw const (*(address as *const Thread)).free_blocks).read();
            (address as *mut Thread).write(Thread {
                own_address,
                is_dispatching,
                depth,
                has_loans,
                free_blocks,
                step,
                programs_stack,
                answer,
                is_borrowing,
            });
            Some(&*(address as *const Thread))
        }
    }
}

impl Thread {
    pub fn id(&self) -> Address {
        self.own_address
    }

    pub fn is_in_checker(&self) -> bool {
        self.depth.load(Ordering::Relaxed) > 0
    }

    /// `None` in a borrowing child, whose own threads would share this record.
    pub fn free_blocks(&self) -> Option<&FreeLists> {
        (!self.is_borrowing.get()).then_some(&self.free_blocks)
    }

    /// Runs `work` with system calls becoming signals, or not. It may never return.
    pub fn with_dispatch<T>(&self, is_on: bool, work: impl FnOnce() -> T) -> T {
        let old = self.is_dispatching.swap(is_on.into(), Ordering::SeqCst);
        let result = work();
        self.is_dispatching.store(old, Ordering::SeqCst);
        result
    }

    fn signal_stack(&self) -> libc::stack_t {
        libc::stack_t { ss_sp: (self.id() - STACK_SIZE) as _, ss_flags: 0, ss_size: STACK_SIZE }
    }

    /// Returns whether the system has the feature.
    fn enable_dispatch(&self) -> bool {
        const SET_SYSCALL_USER_DISPATCH: usize = 59;
        let (free, switch) = (x86_64::signal_return(), self.is_dispatching.as_ptr() as Address);
        let arguments = [SET_SYSCALL_USER_DISPATCH, 1, free.start, free.len(), switch, 0];
        // SAFETY: the byte stays valid for as long as the thread.
        unsafe { system_call(libc::SYS_prctl, &arguments) == 0 }
    }

    /// Makes this the calling thread's record, and starts to turn its system calls into signals.
    fn adopt(&'static self) {
        x86_64::set_current_thread(self);
        HAS_RECORDS.store(true, Ordering::Relaxed);
        let pointer = x86_64::thread_pointer();
        let vital: Bytes = pointer.saturating_sub(*VITAL_BELOW.wait())..pointer + GLIBC_RECORD;
        lock().pages.exempt(self, Term::Thread, &vital, true);
        lock().pages.add_thread();
        self.is_dispatching.store(1, Ordering::SeqCst);
    }
}

/// Takes over the process, whose only thread is the caller. Returns whether that is possible.
pub fn install() -> bool {
    VITAL_BELOW.get_or_init(|| {
        let sequences = symbol(libc::RTLD_DEFAULT, c"__rseq_offset") as *const isize;
        // SAFETY: both are glibc's, and the second is missing before release 2.35.
        let (errno, sequences) = unsafe { (libc::__errno_location(), sequences.as_ref()) };
        let errno = x86_64::thread_pointer() - errno as Address;
        errno.max(sequences.map_or(0, |&offset| offset.min(0).unsigned_abs()))
    });
    let Some(thread) = lock().threads.new_record().filter(|thread| thread.enable_dispatch()) else {
        return false;
    };
    faults::find_libraries();
    let blocked = signals::block(!0);
    let (ours, programs) = (thread.signal_stack(), thread.programs_stack.as_ptr());
    // SAFETY: the stack is the thread's own for as long as it lives.
    unsafe { libc::sigaltstack(&raw const ours, programs) };
    signals::take_over();
    thread.adopt();
    thread.with_dispatch(false, || signals::block(blocked));
    true
}

/// Carries out `fork`, `vfork`, `clone` or `clone3`.
pub fn clone(call: &Call, context: &Context) -> isize {
    let [first, second, third, fourth, ..] = call.arguments;
    // The flags, the child's stack, and the places where the system may store its id.
    let (flags, stack, ids) = match call.number {
        libc::SYS_fork => (0, 0, [0; 3]),
        libc::SYS_vfork => (libc::CLONE_VM | libc::CLONE_VFORK, 0, [0; 3]),
        libc::SYS_clone => (first as _, second, [third, fourth, 0]),
        _ => {
            call.exempt(&(first..first.saturating_add(second)), false);
            let [flags, file, child, parent, _, stack] =
                call.read::<[usize; 6]>(first).unwrap_or_default();
            (flags as _, stack, [file, child, parent])
        }
    };
    ids.iter()
        .for_each(|&id| call.exempt(&(id..id.saturating_add(size_of::<libc::pid_t>())), true));
    let mut state = lock();
    if flags & libc::CLONE_VM == 0 && stack == 0 {
        // SAFETY: it is the program's call. The child gets a copy of this stack, and of the lock.
        let result = unsafe { system_call(call.number, &call.arguments) };
        if result == 0 {
            state.pages.after_fork(call.thread);
            call.thread.enable_dispatch();
        }
        return result;
    }
    let Some(child) = state.threads.new_record() else { return -libc::ENOMEM as isize };
    // A child with memory of its own never uses the lock, and its pages stay open.
    let is_borrowing = flags & libc::CLONE_VFORK != 0 || flags & libc::CLONE_VM == 0;
    child.is_borrowing.set(is_borrowing);
    drop(state);
    if is_borrowing {
        call.exempt(&ADDRESS_SPACE, true);
    }
    // SAFETY: it is the program's call, and the child's stack is unused.
    let result = unsafe {
        let copy = context.copy_below(child.id());
        x86_64::clone(call.number as c_long, &call.arguments, child, copy, start)
    };
    if result < 0 || is_borrowing {
        lock().threads.0.push((child.id(), None));
    }
    result
}

unsafe extern "C" fn start(thread: &'static Thread, context: &mut Context, stack: Address) -> ! {
    if stack != 0 {
        context.set_stack(stack);
    }
    context.set_result(0);
    context.signal_stack = thread.signal_stack();
    if thread.is_borrowing.get() {
        x86_64::set_current_thread(thread);
    } else {
        thread.enable_dispatch();
        thread.adopt();
    }
    // SAFETY: it is the state in which the program expects its child to be.
    unsafe { context.resume() }
}

/// Called just before a thread ends.
pub fn retire(thread: &Thread) {
    let mut state = lock();
    state.pages.end(thread, Term::Thread);
    state.pages.breakpoints.note_thread(false);
    let id = rustix::thread::gettid().as_raw_nonzero().get() as usize;
    state.threads.0.push((thread.id(), Some(id)));
}
