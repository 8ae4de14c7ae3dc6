//! Makes each of the program's system calls for it, with the pages that the call may use open.
//!
//! A signal handler of the program's may run during a call and never return, and a cancelled thread
//! unwinds from there. So nothing here has a destructor that lives across the call.

use std::mem::MaybeUninit;

use libc::c_long;
use offload_formats::host::HostAccess;
use plugin_abi::Address;

use super::arguments::{self, Use};
use super::pages::{Term, pages_of};
use super::threads::{self, Thread};
use super::x86_64::{self, ADDRESS_SPACE, Context, system_call};
use super::{Bytes, faults, lock, peers, requests, signals};

pub struct Call<'a> {
    pub thread: &'a Thread,
    pub number: c_long,
    pub arguments: [usize; 6],
    term: Term,
}

pub fn handle(thread: &Thread, context: &mut Context) {
    let (number, arguments) = context.system_call();
    let call = Call { thread, number, arguments, term: Term::Handler(&raw const *context as _) };
    let status = |result: Result<(), isize>| result.err().unwrap_or_default();
    let result = match number {
        requests::NUMBER => return context.set_result(requests::serve(&call)),
        libc::SYS_rt_sigreturn => return context.jump(x86_64::signal_return().start),
        libc::SYS_rt_sigaction => status(signals::change_action(&call)),
        libc::SYS_rt_sigprocmask => status(signals::change_mask(&call, context)),
        libc::SYS_sigaltstack => status(signals::change_stack(&call)),
        libc::SYS_fork | libc::SYS_vfork | libc::SYS_clone | libc::SYS_clone3 => {
            threads::clone(&call, context)
        }
        libc::SYS_exit => {
            threads::retire(thread);
            call.make()
        }
        libc::SYS_mmap
        | libc::SYS_munmap
        | libc::SYS_mremap
        | libc::SYS_mprotect
        | libc::SYS_pkey_mprotect
        | libc::SYS_shmat => call.change_memory(),
        // With these, the system uses the program's memory between system calls.
        libc::SYS_io_submit | libc::SYS_io_uring_setup => {
            lock().pages.turn_off();
            call.pass_on(context)
        }
        _ => call.pass_on(context),
    };
    lock().pages.end(thread, call.term);
    context.set_result(result);
}

/// Threads that spin call this often, and so does the checker while a kernel runs. It uses no memory, so
/// it can do without the signal.
#[unsafe(no_mangle)]
extern "C" fn sched_yield() -> libc::c_int {
    // SAFETY: it has no precondition.
    let call = || unsafe { system_call(libc::SYS_sched_yield, &[0; 6]) } as _;
    threads::current().map_or_else(call, |thread| thread.with_dispatch(false, call))
}

impl Call<'_> {
    fn make(&self) -> isize {
        // SAFETY: it is the program's own call.
        unsafe { system_call(self.number, &self.arguments) }
    }

    /// Keeps these bytes open until the call is over.
    pub fn exempt(&self, bytes: &Bytes, for_writing: bool) {
        lock().pages.exempt(self.thread, self.term, bytes, for_writing);
    }

    /// Reads plain data of the program's, if the address is valid.
    pub fn read<T: Copy>(&self, address: Address) -> Option<T> {
        self.exempt(&(address..address.saturating_add(size_of::<T>())), false);
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the copy fills the value, for which any bytes will do.
        unsafe {
            x86_64::copy(value.as_mut_ptr() as _, address, size_of::<T>())
                .then(|| value.assume_init())
        }
    }

    pub fn read_if_given<T: Copy>(&self, address: Address) -> Option<Option<T>> {
        if address == 0 { Some(None) } else { self.read(address).map(Some) }
    }

    pub fn write_if_given<T: Copy>(&self, address: Address, value: T) -> Option<()> {
        let size = if address == 0 { 0 } else { size_of::<T>() };
        self.exempt(&(address..address.saturating_add(size)), true);
        // SAFETY: the program has asked for the value there.
        unsafe { x86_64::copy(address, &raw const value as Address, size) }.then_some(())
    }

    fn pass_on(&self, context: &Context) -> isize {
        let mut is_watched = false;
        arguments::visit(self, &mut |bytes, usage| {
            let pages = &mut lock().pages;
            pages.exempt(self.thread, self.term, &bytes, usage != Use::Sent);
            is_watched |= usage != Use::Other && pages.is_watched(&bytes, usage == Use::Received);
        });
        signals::block(context.blocked);
        let result = self.make();
        signals::block(!signals::SYNCHRONOUS);
        let result = peers::finish(self, result);
        if is_watched && !self.thread.is_in_checker() {
            self.report(result.max(0) as usize, context.code());
        }
        result
    }

    /// Tells the checker of the watched bytes among the first `size` that the call could transfer.
    fn report(&self, mut size: usize, code: Address) {
        arguments::visit(self, &mut |bytes, usage| {
            let bytes = bytes.start..bytes.start + bytes.len().min(size);
            let (reads, writes) = (usage == Use::Sent, usage == Use::Received);
            if reads || writes {
                size -= bytes.len();
                let is_watched = lock().pages.is_watched(&bytes, writes);
                let access = HostAccess {
                    bytes: bytes.into(),
                    reads,
                    writes,
                    is_exact: true,
                    is_past: false,
                    code,
                };
                if is_watched {
                    faults::tell_checker(self.thread, &access);
                }
            }
        });
    }

    /// Carries out a call that changes the memory map. It does so under the lock, so that nothing is
    /// closed there meanwhile.
    fn change_memory(&self) -> isize {
        let [start, size, third, fourth, fifth, _] = self.arguments;
        let pages = |start: Address, size| pages_of(&(start..start.saturating_add(size)));
        let has = |word: usize, flag: libc::c_int| word & flag as usize != 0;
        let changed = match self.number {
            libc::SYS_mmap if !has(fourth, libc::MAP_FIXED) => [0..0, 0..0],
            libc::SYS_mremap if has(fourth, libc::MREMAP_FIXED) => {
                [pages(start, size), pages(fifth, third)]
            }
            libc::SYS_mprotect if has(third, libc::PROT_GROWSDOWN) => [ADDRESS_SPACE, 0..0],
            libc::SYS_shmat => [ADDRESS_SPACE, 0..0],
            _ => [pages(start, size), 0..0],
        };
        let mut state = lock();
        for pages in changed.into_iter().filter(|pages| !pages.is_empty()) {
            state.pages.lapse(&pages);
            state.pages.map.forget(pages.clone());
            state.faults.forget(pages);
        }
        let result = self.make();
        if let libc::SYS_mmap | libc::SYS_mremap = self.number
            && result > 0
        {
            let is_new = self.number == libc::SYS_mmap;
            let pages = pages(result as Address, if is_new { size } else { third });
            // Knowing this spares `malloc`'s large blocks a reading of the whole map.
            let is_plain = third == (libc::PROT_READ | libc::PROT_WRITE) as usize
                && fourth & libc::MAP_TYPE as usize == libc::MAP_PRIVATE as usize;
            match is_new && is_plain {
                true => state.pages.map.add_plain(pages),
                false => state.pages.map.forget(pages),
            }
        }
        result
    }
}
