//! Gets pages from the system for device memory that is about to be filled.
//!
//! Faulting in small pages one by one takes six times as long as the copy that fills them. A huge page
//! takes less than the copy, and makes kernels faster too. Only memory that a copy covers whole gets
//! one, so no more is resident than would be anyway.
//!
//! A hypervisor may have taken back the system's free huge pages, and each then costs five times as
//! much as its small ones. So after the first slow one, small pages are asked for, many at a time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use plugin_abi::Address;
use rustix::mm::{self, Advice};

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
        let advise = |advice| _ = unsafe { mm::madvise(page as *mut _, HUGE_PAGE, advice) };
        if !HUGE_PAGES_ARE_SLOW.load(Relaxed) {
            advise(Advice::LinuxHugepage);
        }
        let started = processor_time();
        advise(Advice::LinuxPopulateWrite);
        HUGE_PAGES_ARE_SLOW.fetch_or(processor_time() - started > SLOW, Relaxed);
    }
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
