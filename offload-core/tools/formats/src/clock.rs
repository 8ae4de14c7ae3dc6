//! The clock of every time that the runtime gives to a tool.

/// The host's monotonic clock, in nanoseconds. `Instant` hides its reading, and its arithmetic costs
/// more than the reading does.
#[inline]
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only stores the time.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
