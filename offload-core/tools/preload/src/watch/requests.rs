//! What the checker asks of this library. Whatever needs the lock is sent to the thread's own signal
//! handler, as a system call that Linux does not have.

use std::sync::atomic::{Ordering, compiler_fence};

use offload_formats::host::Reason;
use offload_formats::observer::RSliceMut;
use plugin_abi::Address;
use plugin_abi::strict::Extent;

use super::lock;
use super::pages::{HAS_LAPSES, Term};
use super::system_calls::Call;
use super::threads::Thread;
use super::x86_64::{self, current_thread, system_call};

pub const NUMBER: libc::c_long = 0x00ff_10ad;

const WATCH: usize = 0;
const UNWATCH: usize = 1;
const NEXT_LAPSE: usize = 2;
const LEND: usize = 3;
const END_LOANS: usize = 4;
const WATCH_START: usize = 5;

fn send(request: usize, bytes: Extent, detail: usize) -> isize {
    // SAFETY: it only reaches `serve`.
    unsafe { system_call(NUMBER, &[request, bytes.start, bytes.end, detail, 0, 0]) }
}

pub fn serve(call: &Call) -> isize {
    let ([request, start, end, detail, ..], pages) = (call.arguments, &mut lock().pages);
    let reason = || [Reason::Newer, Reason::CopyingBack, Reason::CopyingIn][detail];
    match request {
        WATCH => return pages.watch(reason(), start..end).into(),
        WATCH_START => return pages.watch_start(reason(), start..end) as isize,
        UNWATCH => pages.unwatch(reason(), start..end),
        NEXT_LAPSE => {
            let bytes = pages.next_lapse();
            call.thread.answer.set([bytes.start, bytes.end]);
        }
        LEND => {
            pages.exempt(call.thread, Term::Loan, &(start..end), detail != 0);
            call.thread.has_loans.set(true);
        }
        _ => pages.end(call.thread, Term::Loan),
    }
    0
}

pub extern "C" fn watch(reason: Reason, bytes: Extent) -> bool {
    send(WATCH, bytes, reason as usize) == 1
}

pub extern "C" fn watch_start(reason: Reason, bytes: Extent) -> usize {
    send(WATCH_START, bytes, reason as usize) as usize
}

pub extern "C" fn unwatch(reason: Reason, bytes: Extent) {
    send(UNWATCH, bytes, reason as usize);
}

pub extern "C" fn next_lapse() -> Extent {
    if !HAS_LAPSES.load(Ordering::Acquire) {
        return Extent::default();
    }
    send(NEXT_LAPSE, Extent::default(), 0);
    let [start, end] = current_thread().answer.get();
    Extent { start, end }
}

/// Only the thread's own signal handlers share the depth, so this needs no locked instruction.
fn change_depth(thread: &Thread, change: i32) {
    compiler_fence(Ordering::SeqCst);
    let depth = thread.depth.load(Ordering::Relaxed).wrapping_add_signed(change);
    thread.depth.store(depth, Ordering::Relaxed);
    compiler_fence(Ordering::SeqCst);
}

pub extern "C" fn enter() {
    change_depth(current_thread(), 1);
}

pub extern "C" fn leave() {
    let thread = current_thread();
    change_depth(thread, -1);
    if !thread.is_in_checker() && thread.has_loans.take() {
        send(END_LOANS, Extent::default(), 0);
    }
}

pub extern "C" fn lend(bytes: Extent, for_writing: bool) {
    send(LEND, bytes, for_writing.into());
}

pub extern "C" fn read(address: Address, mut bytes: RSliceMut<u8>) -> bool {
    // SAFETY: it writes only to the slice.
    unsafe { x86_64::copy(bytes.as_mut_ptr() as Address, address, bytes.len()) }
}
