//! Shadow memory: what translated code may do to each byte of a closed page, without a fault.
//!
//! It only saves time. An access that it does not allow faults, and `protection` judges that. Kernels'
//! threads read and mark the shadow without a lock, so a byte's state only ever rises during a launch,
//! and the memory is reused but never freed.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::mem::offset_of;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use plugin_abi::Address;
use plugin_abi::strict::PAGE;

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum State {
    Invalid = 0,
    /// It may be written, which makes it free.
    Watched = 1,
    Free = 0xff,
}

/// After so many allowed accesses, the next one faults, so that `protection` can count them.
pub const BATCH: u64 = 256;
/// The widest access that can be allowed.
const WIDEST: usize = 64;
/// After so many accesses in a row to other pages, the original code and a new fault are quicker.
const MOST_MISSES: u32 = 256;
const TABLE_BITS: u32 = 12;
/// Spreads page numbers over the table, although those of allocations differ in few bits.
const MULTIPLIER: i32 = 0x9e37_79b1_u32 as i32;

/// The pages that [`check`] finds. Of two with the same place, it holds the one that faulted last.
static TABLE: [AtomicPtr<Page>; 1 << TABLE_BITS] = [const { AtomicPtr::new(ptr::null_mut()) }; _];

#[repr(C)]
struct Page {
    number: AtomicUsize,
    /// Its own, or that of an earlier page with which it shares one.
    counter: AtomicPtr<Counter>,
    own_counter: Counter,
    /// The bytes after the page are invalid, so that no access can run into the next one.
    states: UnsafeCell<[u8; PAGE + WIDEST]>,
}

// SAFETY: whatever other threads do to `states`, each byte holds a valid state.
unsafe impl Sync for Page {}

/// How many accesses of a batch are left. Threads can lose each other's counts, which allows a few more.
#[derive(Default)]
#[repr(transparent)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Starts a new batch if the last is over, and returns whether it was.
    pub fn renew(&self) -> bool {
        self.0.compare_exchange(0, BATCH, Relaxed, Relaxed).is_ok()
    }
}

#[derive(Default)]
pub struct Shadow {
    /// By their address.
    pages: BTreeMap<Address, &'static Page>,
    spare: Vec<&'static Page>,
}

impl Page {
    fn place(&self) -> &'static AtomicPtr<Self> {
        let hash = (self.number.load(Relaxed) as u32).wrapping_mul(MULTIPLIER as u32);
        &TABLE[(hash >> (32 - TABLE_BITS)) as usize]
    }

    fn withdraw(&self) {
        let this = ptr::from_ref(self).cast_mut();
        let _ = self.place().compare_exchange(this, ptr::null_mut(), Relaxed, Relaxed);
    }

    /// Those of these bytes that it holds, and the state of the first.
    fn part(&self, bytes: &Range<Address>) -> (Range<Address>, *mut u8) {
        let page = self.number.load(Relaxed) * PAGE;
        let [start, end] = [bytes.start, bytes.end].map(|at| at.clamp(page, page + PAGE));
        (start..end, self.states.get().cast::<u8>().wrapping_add(start - page))
    }

    fn set(&self, bytes: &Range<Address>, state: State) {
        let (part, states) = self.part(bytes);
        // SAFETY: they lie in the cell, and other threads only set states to `Free`.
        unsafe { states.write_bytes(state as u8, part.len()) };
    }

    /// The first of these bytes that has a state.
    fn find(&self, bytes: &Range<Address>, state: State) -> Option<Address> {
        let (part, states) = self.part(bytes);
        // SAFETY: they lie in the cell. A change that comes too late is seen by a later call.
        let found = unsafe { libc::memchr(states.cast(), state as _, part.len()) };
        (!found.is_null()).then(|| part.start + (found.addr() - states.addr()))
    }
}

impl Shadow {
    /// Lets translated code use a page. If that is new, the `states` are set in turn, and it gets the
    /// `counter`, which it makes if there is none.
    pub fn offer(
        &mut self,
        address: Address,
        states: impl Iterator<Item = (Range<Address>, State)>,
        counter: &mut Option<&'static Counter>,
    ) {
        let page = *self.pages.entry(address).or_insert_with(|| {
            let page = self.spare.pop().unwrap_or_else(|| {
                let (number, counter, own_counter) = Default::default();
                let states = UnsafeCell::new([State::Invalid as u8; _]);
                Box::leak(Box::new(Page { number, counter, own_counter, states }))
            });
            page.number.store(address / PAGE, Relaxed);
            page.own_counter.0.store(BATCH, Relaxed);
            let counter = *counter.get_or_insert(&page.own_counter);
            page.counter.store(ptr::from_ref(counter).cast_mut(), Relaxed);
            page.set(&(0..Address::MAX), State::Invalid);
            states.for_each(|(bytes, state)| page.set(&bytes, state));
            page
        });
        page.place().store(ptr::from_ref(page).cast_mut(), Release);
    }

    /// The opposite, for pages that have been opened.
    pub fn withdraw(&self, pages: &Range<Address>) {
        self.pages_with(pages).for_each(|page| page.withdraw());
    }

    pub fn set_free(&self, bytes: &Range<Address>) {
        self.pages_with(bytes).for_each(|page| page.set(bytes, State::Free));
    }

    /// The parts of these watched bytes that translated code has written.
    pub fn written(&self, watched: &Range<Address>) -> Vec<Range<Address>> {
        let mut runs = Vec::new();
        for page in self.pages_with(watched) {
            let mut rest = page.part(watched).0;
            while let Some(first) = page.find(&rest, State::Free) {
                rest.start = page.find(&(first + 1..rest.end), State::Watched).unwrap_or(rest.end);
                runs.push(first..rest.start);
            }
        }
        runs
    }

    /// Whether a page has a shadow, in which no byte is watched any more.
    pub fn is_all_written(&self, page: &Range<Address>) -> bool {
        self.pages.get(&page.start).is_some_and(|it| it.find(page, State::Watched).is_none())
    }

    pub fn clear(&mut self) {
        self.withdraw(&(0..Address::MAX));
        self.spare.extend(std::mem::take(&mut self.pages).into_values());
    }

    fn pages_with(&self, bytes: &Range<Address>) -> impl Iterator<Item = &'static Page> {
        self.pages.range(bytes.start & !(PAGE - 1)..bytes.end).map(|(_, &page)| page)
    }
}

/// Describes an access to [`check`]: its size, which is negative if it only writes. Zero is never allowed.
pub fn width(size: usize, only_writes: bool) -> i8 {
    let size = if size <= WIDEST { size as i8 } else { 0 };
    if only_writes { -size } else { size }
}

/// Takes an address in `rcx`, and pops a [`width`]. Keeps the flags and all other registers, and answers in `rcx`:
/// - 0, if the access is not allowed;
/// - 1, if the thread should also return to the original code;
/// - 2, if it is allowed. A write has then been noted.
#[unsafe(naked)]
pub unsafe extern "C" fn check() {
    std::arch::naked_asm!(
        ".pushsection .tbss, \"awT\", @nobits",
        ".balign 4",
        "offload_shadow_misses: .zero 4",
        ".popsection",
        "push rax",
        "lahf",
        "seto al",
        "push rax",
        "push rdx",
        // Find the page.
        "mov rax, rcx",
        "shr rax, {page_bits}",
        "imul edx, eax, {multiplier}",
        "shr edx, 32 - {table_bits}",
        "push rcx",
        "lea rcx, [rip + {table}]",
        "mov rdx, [rcx + 8 * rdx]",
        "pop rcx",
        "test rdx, rdx",
        "jz 6f",
        "cmp rax, [rdx + {number}]",
        "jne 6f",
        // Count the access.
        "and ecx, (1 << {page_bits}) - 1",
        "lea rcx, [rdx + rcx + {states}]",
        "mov rdx, [rdx + {counter}]",
        "mov rax, [rdx]",
        "sub rax, 1",
        "jb 6f",
        "mov [rdx], rax",
        "mov rax, [rsp + 32]",
        "test rax, rax",
        "jz 6f",
        "js 3f",
        // A read needs every byte to be free.
        "2:",
        "cmp byte ptr [rcx + rax - 1], {free}",
        "jne 6f",
        "dec eax",
        "jnz 2b",
        "jmp 5f",
        // A write needs both its ends to be valid, as the valid bytes are in one run.
        "3:",
        "neg rax",
        "cmp byte ptr [rcx], {invalid}",
        "je 6f",
        "cmp byte ptr [rcx + rax - 1], {invalid}",
        "je 6f",
        "4:",
        "mov byte ptr [rcx + rax - 1], {free}",
        "dec eax",
        "jnz 4b",
        "5:",
        "mov ecx, 2",
        "jmp 7f",
        // It is not allowed.
        "6:",
        "xor ecx, ecx",
        "inc dword ptr fs:[offload_shadow_misses@tpoff]",
        "cmp dword ptr fs:[offload_shadow_misses@tpoff], {most_misses}",
        "jb 8f",
        "inc ecx",
        "7:",
        "mov dword ptr fs:[offload_shadow_misses@tpoff], 0",
        "8:",
        "pop rdx",
        "pop rax",
        // This overflows if `seto` gave one.
        "add al, 127",
        "sahf",
        "pop rax",
        "ret 8",
        page_bits = const PAGE.ilog2(),
        multiplier = const MULTIPLIER,
        table_bits = const TABLE_BITS,
        table = sym TABLE,
        number = const offset_of!(Page, number),
        counter = const offset_of!(Page, counter),
        states = const offset_of!(Page, states),
        free = const State::Free as u8,
        invalid = const State::Invalid as u8,
        most_misses = const MOST_MISSES,
    )
}
