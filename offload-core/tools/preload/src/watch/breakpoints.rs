//! Watches a few words with the processor's debug registers, which cost their neighbours nothing.
//!
//! That is what remains for a scalar on a page that is too busy to stay closed, as a stack's is. A
//! register serves one thread, and stops it with SIGTRAP just after the access. So every thread gets one,
//! since a store that went unseen would make a later read look stale. Linux offers this from release
//! 5.13, through `perf_event_open`, which a machine may refuse. Nothing is watched then.

use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use offload_instruction::iced_x86::{Decoder, DecoderOptions, FlowControl, OpKind};
use plugin_abi::Address;
use plugin_abi::strict::PAGE;
use rangemap::RangeSet;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::Bytes;
use super::x86_64::{self, system_call};

const REGISTERS: usize = 4;
const WORD: usize = 8;
/// With more threads, a breakpoint takes too long to set.
const MOST_THREADS: usize = 32;
const TRAP_PERF: libc::c_int = 6;
/// Tells our signals from those of a profiler in the program.
const MARK: usize = 0x0ff1_0ad0;

/// The number of threads, which can be read without the lock.
static THREADS: AtomicUsize = AtomicUsize::new(0);

pub extern "C" fn threads() -> usize {
    THREADS.load(Relaxed).min(MOST_THREADS)
}

/// One thread's breakpoint, as the mapping that keeps it alive. The program might close a descriptor.
struct Event(Address);

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing reads it.
        let _ = unsafe { munmap(self.0 as _, PAGE) };
    }
}

#[derive(Default)]
pub struct Breakpoints {
    words: Vec<(Bytes, Vec<Event>)>,
    pub bytes: RangeSet<Address>,
    /// The system's id of each thread.
    threads: Vec<usize>,
}

impl Breakpoints {
    /// Notes that the calling thread has begun, or is about to end.
    pub fn note_thread(&mut self, is_alive: bool) {
        let id = rustix::thread::gettid().as_raw_nonzero().get() as usize;
        self.threads.retain(|&other| other != id);
        self.threads.extend(is_alive.then_some(id));
        THREADS.store(self.threads.len(), Relaxed);
    }

    /// For the child of a `fork`, which has no other thread and no event. Returns what was watched.
    pub fn after_fork(&mut self) -> RangeSet<Address> {
        let Self { words, bytes, .. } = std::mem::take(self);
        std::mem::forget(words);
        self.note_thread(true);
        bytes
    }

    /// Watches all of a short run, or the first word of a longer one, which a loop is likely to read.
    /// Returns the part that it watches.
    pub fn set(&mut self, run: &Bytes) -> Bytes {
        let end = if run.len() <= REGISTERS * WORD { run.end } else { run.start + WORD };
        let mut done = run.start..run.start;
        while done.end < end && self.words.len() < REGISTERS && self.threads.len() <= MOST_THREADS {
            let fits = |&size: &usize| done.end.is_multiple_of(size) && done.end + size <= end;
            let word = done.end..done.end + [WORD, 4, 2].into_iter().find(fits).unwrap_or(1);
            if !self.bytes.overlaps(&word) {
                let events = self.threads.iter().map(|&thread| open_event(&word, thread));
                let Some(events) = events.collect() else { break };
                self.words.push((word.clone(), events));
                self.bytes.insert(word.clone());
            }
            done.end = word.end;
        }
        done
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&Bytes) -> bool) {
        for (word, _) in self.words.extract_if(.., |(word, _)| !is_wanted(word)) {
            self.bytes.remove(word);
        }
    }

    pub fn oldest_if_full(&self) -> Option<Bytes> {
        (self.words.len() == REGISTERS).then(|| self.words[0].0.clone())
    }

    pub fn word_at(&self, address: Address) -> Option<Bytes> {
        self.words.iter().map(|(word, _)| word.clone()).find(|word| word.start == address)
    }
}

fn open_event(word: &Bytes, thread: usize) -> Option<Event> {
    const BREAKPOINT: usize = 5;
    const READS_AND_WRITES: usize = 3;
    /// `exclude_kernel`, `exclude_hv`, `remove_on_exec` and `sigtrap`.
    const FLAGS: usize = 1 << 5 | 1 << 6 | 1 << 36 | 1 << 37;
    const CLOSE_ON_EXEC: usize = 8;
    // The words of `struct perf_event_attr`.
    let mut attributes = [0; 16];
    let kind_and_size = BREAKPOINT | size_of_val(&attributes) << 32;
    let (period, accesses) = (1, READS_AND_WRITES << 32);
    attributes[..9].copy_from_slice(&[
        kind_and_size,
        0,
        period,
        0,
        0,
        FLAGS,
        accesses,
        word.start,
        word.len(),
    ]);
    attributes[15] = MARK;
    let arguments = [attributes.as_ptr() as _, thread, usize::MAX, usize::MAX, CLOSE_ON_EXEC, 0];
    // SAFETY: the call only reads the attributes, and returns a new descriptor. The mapping is new.
    unsafe {
        let number = system_call(libc::SYS_perf_event_open, &arguments);
        let event = (number >= 0).then(|| OwnedFd::from_raw_fd(number as _))?;
        let mapping = mmap(std::ptr::null_mut(), PAGE, ProtFlags::READ, MapFlags::SHARED, event, 0);
        mapping.ok().map(|mapping| Event(mapping as Address))
    }
}

/// The word whose use has raised this SIGTRAP, if it is one of ours.
pub fn cause_of(info: &libc::siginfo_t) -> Option<Address> {
    // SAFETY: the structure is larger. With this code, these are `si_addr` and `si_perf_data`.
    let [_, _, address, mark] = unsafe { std::ptr::from_ref(info).cast::<[usize; 4]>().read() };
    (info.si_code == TRAP_PERF && mark == MARK).then_some(address)
}

/// Where the instruction that ends at `end` could start, if it uses memory.
///
/// Code cannot be decoded backwards. But one of any 15 bytes starts an instruction, and decoding
/// forwards from the others soon falls into step with it. So there is seldom more than one answer.
pub fn starts_before(end: Address) -> Vec<Address> {
    const LONGEST: usize = 15;
    const RUN_UP: usize = 80;
    let mut code = [0; RUN_UP];
    // SAFETY: it writes only to the array.
    let mut read = |size| unsafe { x86_64::copy(code.as_mut_ptr() as _, end - size, size) };
    let size = [RUN_UP, (end % PAGE).min(RUN_UP)].into_iter().find(|&size| read(size));
    let code = &code[..size.unwrap_or_default()];
    let mut may_start: [bool; RUN_UP + 1] = std::array::from_fn(|at| at < LONGEST);
    let ends_there = |&at: &usize| {
        if !may_start[at] {
            return false;
        }
        let decoded = Decoder::new(64, &code[at..], DecoderOptions::NONE).decode();
        if decoded.is_invalid() {
            return false;
        }
        may_start[at + decoded.len()] = true;
        at + decoded.len() == code.len()
            && decoded.flow_control() == FlowControl::Next
            && decoded.op_kinds().any(|kind| kind == OpKind::Memory)
    };
    (0..code.len()).filter(ends_there).map(|at| end - code.len() + at).collect()
}
