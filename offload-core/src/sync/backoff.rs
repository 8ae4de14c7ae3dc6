//! Waiting by polling.

use std::time::Duration;

use super::primitives::{SLEEPS_PER_SECOND, sleep, spin_loop, yield_now};

const SPINS: u32 = 6;
const YIELDS: u32 = 64;

/// Pauses that grow from a spin to a short sleep: most waits last nanoseconds, a few a whole copy.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    #[cold]
    pub fn pause(&mut self) {
        match self.0 {
            0..SPINS => (0..1 << self.0).for_each(|_| spin_loop()),
            SPINS..YIELDS => yield_now(),
            _ => sleep(Duration::from_secs(1) / SLEEPS_PER_SECOND),
        }
        self.0 = self.0.saturating_add(1);
        if self.has_slept(5) {
            crate::exit::check_wait_can_end();
        }
    }

    /// Counts pauses and reads no clock, so the true time is somewhat longer.
    pub fn has_slept(&self, seconds: u32) -> bool {
        self.0.saturating_sub(YIELDS) / SLEEPS_PER_SECOND >= seconds
    }

    /// Returns whether `done` came true in about that time.
    pub fn wait_up_to(&mut self, seconds: u32, mut done: impl FnMut() -> bool) -> bool {
        while !done() {
            if self.has_slept(seconds) {
                return false;
            }
            self.pause();
        }
        true
    }
}
