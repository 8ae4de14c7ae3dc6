//! Gets pages from the system for memory that is about to be filled.
//!
//! Faulting in small pages one by one takes six times as long as the copy that fills them. A huge page
//! takes less than the copy, and makes kernels faster too. Only memory that is expected to be filled
//! whole gets one, so little more is resident than would be anyway.
//!
//! A hypervisor may have taken back the system's free huge pages, and each then costs five times as
//! much as its small ones. So after the first slow one, small pages are asked for, many at a time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::Address;

/// With small pages of 4 KiB.
pub const HUGE_PAGE: usize = 2 << 20;
/// Twice what that much memory takes in small pages.
const SLOW: Duration = Duration::from_micros(1500);

static HUGE_PAGES_ARE_SLOW: AtomicBool = AtomicBool::new(false);

/// Changes no contents. Whatever the system refuses is left to the copy's own page faults.
pub fn prepare(start: Address, size: usize) {
    let whole_pages = start.div_ceil(HUGE_PAGE)..(start + size) / HUGE_PAGE;
    for page in whole_pages.map(|number| number * HUGE_PAGE).filter(|&page| !is_resident(page)) {
        // SAFETY: neither kind of advice changes what the memory holds.
        let advise = |advice| _ = unsafe { libc::madvise(page as *mut _, HUGE_PAGE, advice) };
        if !HUGE_PAGES_ARE_SLOW.load(Relaxed) {
            advise(libc::MADV_HUGEPAGE);
        }
        let started = processor_time();
        advise(libc::MADV_POPULATE_WRITE);
        HUGE_PAGES_ARE_SLOW.fetch_or(processor_time() - started > SLOW, Relaxed);
    }
}

/// Whether seven eighths of the [`HUGE_PAGE`] bytes at `start` are. They need not be mapped any more.
pub fn is_nearly_resident(start: Address) -> bool {
    const UNWRITTEN: u8 = 2;
    let mut states = [UNWRITTEN; HUGE_PAGE / 4096];
    // SAFETY: it writes one byte for each small page, and none is under 4 KiB.
    unsafe { libc::mincore(start as *mut _, HUGE_PAGE, states.as_mut_ptr()) };
    let count = |wanted| states.iter().filter(|&&state| state == wanted).count();
    count(1) > 7 * count(0)
}

fn is_resident(page: Address) -> bool {
    let mut state = 0;
    // SAFETY: it writes one byte for the one small page that is asked about.
    unsafe { libc::mincore(page as *mut _, 1, &raw mut state) };
    state & 1 != 0
}

/// Unlike the wall clock, this stands still while another process has the core.
fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only the time.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_nearly_resident_only_when_most_of_it_has_been_written() {
        let (rights, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: every access lies in the new mapping.
        unsafe {
            let start = libc::mmap(std::ptr::null_mut(), HUGE_PAGE, rights, kind, -1, 0);
            libc::madvise(start, HUGE_PAGE, libc::MADV_NOHUGEPAGE);
            for (sixteenths, expected) in [(0, false), (12, false), (15, true)] {
                start.cast::<u8>().write_bytes(1, HUGE_PAGE / 16 * sixteenths);
                assert_eq!(is_nearly_resident(start.addr()), expected);
            }
            libc::munmap(start, HUGE_PAGE);
        }
        assert!(!is_nearly_resident(0));
    }
}
