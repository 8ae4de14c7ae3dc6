//! Work that was handed to a GPU, each piece with a completion signal from a pool.

use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use hsa_sys::*;
use plugin_abi::extension::Interval;
use plugin_abi::{Error, Result};

use crate::fault::Fault;
use crate::hsa::{Hsa, call};
use crate::lock;

/// A wait polls for this long, since waking from an interrupt takes longer than a small kernel.
const SPIN_MILLISECONDS: u64 = 2;
/// Then it sleeps, and looks for a fault this often: a fault completes no signal.
const SLEEP_MILLISECONDS: u64 = 100;

/// Every operation of the process. One serves all GPUs, because work on one may wait for another.
pub struct Operations {
    pub hsa: &'static Hsa,
    pub fault: Fault,
    ticks_per_millisecond: u64,
    signals: Mutex<Signals>,
}

#[derive(Default)]
struct Signals {
    /// Each signal, and the operation that has it.
    slots: Vec<(hsa_signal_t, Weak<Operation>)>,
    free: Vec<usize>,
}

/// A copy, kernel or barrier. Its signal goes from 1 to 0, and is reused once nobody holds the
/// operation: neither a queue, nor an event, nor later work that has yet to see the 0.
pub struct Operation {
    home: &'static Operations,
    slot: usize,
    pub signal: hsa_signal_t,
    pub agent: hsa_agent_t,
    pub kernel: Option<KernelRun>,
    after: Mutex<Vec<Arc<Operation>>>,
    retired: AtomicBool,
}

pub struct KernelRun {
    pub name: Arc<str>,
    /// The address of its hardware queue.
    pub ring: usize,
}

impl Operations {
    pub fn new(hsa: &'static Hsa) -> Result<Self> {
        let ticks_per_millisecond = hsa.timestamp_frequency()? / 1000;
        Ok(Self { hsa, fault: Fault::default(), ticks_per_millisecond, signals: Mutex::default() })
    }

    /// Prepares an operation that the caller then submits, to start `after` the given ones.
    pub fn begin(
        &'static self,
        agent: hsa_agent_t,
        kernel: Option<KernelRun>,
        after: Vec<Arc<Operation>>,
    ) -> Result<Arc<Operation>> {
        self.fault.check()?;
        let mut signals = lock(&self.signals);
        let slot = match signals.free.pop() {
            Some(slot) => {
                // SAFETY: nothing uses a free signal.
                unsafe { (self.hsa.hsa_signal_store_screlease)(signals.slots[slot].0, 1) };
                slot
            }
            None => {
                let mut signal = hsa_signal_t::default();
                // SAFETY: an empty list of consumers lets any agent wait.
                unsafe { call!(self.hsa, hsa_signal_create(1, 0, null(), &mut signal)) }?;
                signals.slots.push((signal, Weak::new()));
                signals.slots.len() - 1
            }
        };
        let (signal, holder) = &mut signals.slots[slot];
        let (signal, after, retired) = (*signal, Mutex::new(after), AtomicBool::new(false));
        let operation =
            Arc::new(Operation { home: self, slot, signal, agent, kernel, after, retired });
        *holder = Arc::downgrade(&operation);
        Ok(operation)
    }

    pub fn live(&self) -> Vec<Arc<Operation>> {
        lock(&self.signals).slots.iter().filter_map(|(_, holder)| holder.upgrade()).collect()
    }

    /// For a caller whose work makes no progress: fails if it never will.
    pub fn check_stall(&self) -> Result<()> {
        self.fault.check()?;
        // Whatever waits for a failed copy waits for ever.
        self.live().iter().try_for_each(|operation| operation.is_done().map(drop))
    }
}

impl Operation {
    pub fn is_retired(&self) -> bool {
        self.retired.load(Ordering::Acquire)
    }

    pub fn value(&self) -> i64 {
        // SAFETY: signals are never destroyed.
        unsafe { (self.home.hsa.hsa_signal_load_scacquire)(self.signal) }
    }

    /// Whether it is unfinished and waits for nothing.
    pub fn is_running(&self) -> bool {
        self.value() > 0 && lock(&self.after).iter().all(|earlier| earlier.value() == 0)
    }

    pub fn is_done(&self) -> Result<bool> {
        if self.is_retired() { Ok(true) } else { self.judge(self.value()) }
    }

    pub fn wait(&self) -> Result<()> {
        let (mut state, mut milliseconds) = (HSA_WAIT_STATE_ACTIVE, SPIN_MILLISECONDS);
        while !self.is_retired() {
            let timeout = milliseconds * self.home.ticks_per_millisecond;
            let wait = self.home.hsa.hsa_signal_wait_scacquire;
            // SAFETY: signals are never destroyed.
            let value = unsafe { wait(self.signal, HSA_SIGNAL_CONDITION_LT, 1, timeout, state) };
            if self.judge(value)? {
                break;
            }
            if state == HSA_WAIT_STATE_BLOCKED {
                self.home.check_stall()?;
            }
            (state, milliseconds) = (HSA_WAIT_STATE_BLOCKED, SLEEP_MILLISECONDS);
        }
        Ok(())
    }

    /// When a finished kernel or copy ran. Timing was turned on before it was submitted.
    pub fn interval(&self) -> Result<Interval> {
        let (hsa, Self { agent, signal, .. }) = (self.home.hsa, self);
        // SAFETY: the signal is this operation's, and each output is the function's own type.
        let ticks = unsafe {
            if self.kernel.is_some() {
                let mut time = hsa_amd_profiling_dispatch_time_t::default();
                call!(hsa, hsa_amd_profiling_get_dispatch_time(*agent, *signal, &mut time))?;
                [time.start, time.end]
            } else {
                let mut time = hsa_amd_profiling_async_copy_time_t::default();
                call!(hsa, hsa_amd_profiling_get_async_copy_time(*signal, &mut time))?;
                [time.start, time.end]
            }
        };
        // ROCr gives zeros where the hardware wrote no time.
        if ticks[0] == 0 || ticks[1] < ticks[0] {
            return Err(Error::failed("the GPU gave no time"));
        }
        let rate = u128::from(self.home.ticks_per_millisecond);
        let [start, end] = ticks.map(|ticks| (u128::from(ticks) * 1_000_000 / rate) as u64);
        Ok(Interval { start, end })
    }

    fn judge(&self, value: i64) -> Result<bool> {
        // A kernel may complete although one of its accesses was dropped.
        self.home.fault.check()?;
        if value < 0 {
            return Err(Error::failed("a copy engine of the GPU reported a failed transfer"));
        }
        Ok(value == 0)
    }

    /// Notes that the operation was seen to be done, so that it needs the earlier ones no more.
    pub fn retire(&self) {
        self.retired.store(true, Ordering::Release);
        lock(&self.after).clear();
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        lock(&self.home.signals).free.push(self.slot);
    }
}
