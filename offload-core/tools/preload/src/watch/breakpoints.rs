//! Watches a few words with the processor's debug registers, which cost their neighbours nothing.
//!
//! That is what remains for a scalar on a page that is too busy to stay closed, as a stack's is. A
//! register serves one thread, and stops it with SIGTRAP just after the access. Linux offers this from
//! release 5.13, through `perf_event_open`, which a machine may refuse. Nothing is watched then.

use std::os::fd::{FromRawFd, OwnedFd};

use offload_instruction::iced_x86::{Decoder, DecoderOptions, FlowControl, OpKind};
use plugin_abi::Address;
use plugin_abi::strict::PAGE;
use rangemap::RangeSet;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::Bytes;
use super::x86_64::{self, system_call};

const REGISTERS: usize = 4;
const WORD: usize = 8;
const TRAP_PERF: libc::c_int = 6;
/// Tells our signals from those of a profiler in the program.
const MARK: usize = 0x0ff1_0ad0;

#[derive(Default)]
pub struct Breakpoints {
    /// Each word, with the mapping that keeps its event alive. The program might close a descriptor.
    words: Vec<(Bytes, Address)>,
    pub bytes: RangeSet<Address>,
}

impl Breakpoints {
    /// Watches all of a short run for the calling thread, or the first word of a longer one, which a
    /// loop is likely to read. Returns the part that it watches.
    pub fn set(&mut self, run: &Bytes) -> Bytes {
        let end = if run.len() <= REGISTERS * WORD { run.end } else { run.start + WORD };
        let mut done = run.start..run.start;
        while done.end < end && self.words.len() < REGISTERS {
            let fits = |&size: &usize| done.end.is_multiple_of(size) && done.end + size <= end;
            let word = done.end..done.end + [WORD, 4, 2].into_iter().find(fits).unwrap_or(1);
            if !self.bytes.overlaps(&word) {
                let Some(event) = open_event(&word) else { break };
                self.words.push((word.clone(), event));
                self.bytes.insert(word.clone());
            }
            done.end = word.end;
        }
        done
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&Bytes) -> bool) {
        for (word, event) in self.words.extract_if(.., |(word, _)| !is_wanted(word)) {
            self.bytes.remove(word);
            // SAFETY: the mapping is ours, and nothing reads it.
            let _ = unsafe { munmap(event as _, PAGE) };
        }
    }

    pub fn oldest_if_full(&self) -> Option<Bytes> {
        (self.words.len() == REGISTERS).then(|| self.words[0].0.clone())
    }

    pub fn word_at(&self, address: Address) -> Option<Bytes> {
        self.words.iter().map(|(word, _)| word.clone()).find(|word| word.start == address)
    }
}

fn open_event(word: &Bytes) -> Option<Address> {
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
    let arguments = [attributes.as_ptr() as _, 0, usize::MAX, usize::MAX, CLOSE_ON_EXEC, 0];
    // SAFETY: the call only reads the attributes, and returns a new descriptor. The mapping is new.
    unsafe {
        let number = system_call(libc::SYS_perf_event_open, &arguments);
        let event = (number >= 0).then(|| OwnedFd::from_raw_fd(number as _))?;
        let mapping = mmap(std::ptr::null_mut(), PAGE, ProtFlags::READ, MapFlags::SHARED, event, 0);
        mapping.ok().map(|mapping| mapping as Address)
    }
}

/// The word whose use has raised this SIGTRAP, if it is one of ours.
pub fn cause_of(info: &libc::siginfo_t) -> Option<Address> {
    // SAFETY: the structure is larger. With this code, these are `si_addr` and `si_perf_data`.
    let [_, _, address, mark] = unsafe { std::ptr::from_ref(info).cast::<[usize; 4]>().read() };
    (info.si_code == TRAP_PERF && mark == MARK).then_some(address)
}

/// Where an instruction that uses memory and ends at `end` could start, the longest first. The code
/// alone cannot tell which of them has run.
pub fn starts_before(end: Address) -> impl Iterator<Item = Address> {
    const LONGEST: usize = 15;
    let mut code = [0; LONGEST];
    // SAFETY: it writes only to the array.
    let mut read = |size| unsafe { x86_64::copy(code.as_mut_ptr() as _, end - size, size) };
    let size = [LONGEST, (end % PAGE).min(LONGEST)].into_iter().find(|&size| read(size));
    let size = size.unwrap_or_default();
    let ends_there = move |&length: &usize| {
        let decoded = Decoder::new(64, &code[size - length..size], DecoderOptions::NONE).decode();
        decoded.len() == length
            && decoded.flow_control() == FlowControl::Next
            && decoded.op_kinds().any(|kind| kind == OpKind::Memory)
    };
    (1..=size).rev().filter(ends_there).map(move |length| end - length)
}
