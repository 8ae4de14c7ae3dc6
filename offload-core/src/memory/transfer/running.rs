//! Which of the runtime's kernels are running on a device, for calls that would wait for them all.
//!
//! A launching thread raises its own flag, then looks for a pause. A thread that wants to make such
//! a call announces a pause, then looks at every flag. So at least one of the two sees the other,
//! and launches write nothing that is shared.

use std::time::{Duration, Instant};

use crate::base::sync::unmodelled::Ordering::{Release, SeqCst};
use crate::base::sync::unmodelled::{AtomicBool, AtomicU32};
use crate::base::sync::{Backoff, Mutex, Rank};

/// The call that paused launches may itself be waiting for another library's work, which may be long
/// or depend on our kernel. The unit test must not depend on the clock.
const LONGEST_PAUSE: Duration = if cfg!(test) { Duration::MAX } else { Duration::from_millis(100) };

pub struct RunningKernels {
    pauses: AtomicU32,
    flags: Mutex<Vec<&'static KernelFlag>>,
}

/// Raised while one queue has a kernel that has not been waited for.
#[repr(align(64))]
pub struct KernelFlag {
    is_raised: AtomicBool,
    device: &'static RunningKernels,
}

/// Holds launches back until it is dropped. The default holds back none.
#[derive(Default)]
pub struct Pause(Option<&'static RunningKernels>);

impl RunningKernels {
    pub fn new() -> &'static Self {
        Box::leak(Box::new(Self { pauses: 0.into(), flags: Mutex::new(Rank::Leaf, Vec::new()) }))
    }

    pub(super) fn add_flag(&'static self) -> &'static KernelFlag {
        let flag = Box::leak(Box::new(KernelFlag { is_raised: false.into(), device: self }));
        self.flags.lock().push(flag);
        flag
    }

    /// `None` if a kernel is running.
    pub fn pause_if_none(&'static self) -> Option<Pause> {
        self.pauses.fetch_add(1, SeqCst);
        let pause = Pause(Some(self));
        self.flags.lock().iter().all(|flag| !flag.is_raised.load(SeqCst)).then_some(pause)
    }
}

impl KernelFlag {
    #[inline(never)]
    pub fn raise(&self) {
        self.is_raised.store(true, SeqCst);
        let is_paused = || self.device.pauses.load(SeqCst) > 0;
        if is_paused() {
            let (start, mut backoff) = (Instant::now(), Backoff::default());
            while is_paused() && start.elapsed() < LONGEST_PAUSE {
                backoff.pause();
            }
        }
    }

    pub fn lower(&self) {
        self.is_raised.store(false, Release);
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        if let Some(kernels) = self.0 {
            kernels.pauses.fetch_sub(1, SeqCst);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::sync::weak::{self, Guarded};

    #[test]
    fn no_kernel_runs_during_a_pause() {
        weak::check(|| {
            let (kernels, device) = (RunningKernels::new(), Guarded::new());
            let flag = kernels.add_flag();
            let launch = move || {
                flag.raise();
                device.write();
                flag.lower();
            };
            launch();
            let launcher = weak::spawn(launch);
            if let Some(_pause) = kernels.pause_if_none() {
                device.write();
            }
            launcher.join().unwrap();
        });
    }
}
