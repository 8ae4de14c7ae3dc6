//! How released memory is used again, and how it goes back to the driver.
//!
//! 1. A small block goes to the releasing thread's cache. A cache that grows too large is emptied
//!    into the arena.
//! 2. The arena joins free neighbours. A chunk that is wholly free goes to the reserve, as a large
//!    block does at once. A block too large to be pooled skips the reserve, and is freed.
//! 3. Whenever the reserve grows, [`Pool::trim`] frees what exceeds its limits.
//! 4. While the reserve is large, the [`trimmer`] thread frees what has been idle for a second, or
//!    everything if the device is half full.
//! 5. If an allocation fails, the thread empties its cache and the reserve, and tries once more.
//!
//! CUDA's `free` waits for all work on the device, whoever queued it. That adds two rules there.
//!
//! - `free` would wait for the runtime's own kernels, and one of them may be waiting for a kernel that
//!   this thread has yet to launch. So memory is freed only while none is running. Otherwise that is
//!   *put off*, and the trimmer tries again. A thread waits only if memory is short, or too much has
//!   been put off.
//! - Programs count on the wait: they release memory that a library's queued work still reads. So
//!   memory whose address the program has seen is *held back* before step 1. When enough has
//!   gathered, one wait for the whole device clears it all for reuse. The trimmer never makes that
//!   wait, which would break a graph capture in the program; it frees the large blocks instead.

use plugin_abi::Result;

use super::block::{Origin, Part};
use super::{Pool, Shared, trimmer};
use crate::base::span::Span;
use crate::memory::transfer::Pause;

/// When more bytes than this are held back, the pool waits for the device and reuses them.
const MOST_HELD_BACK: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// The call to the driver is put off if a kernel is running.
    CanWait,
    Now,
}

#[derive(Default)]
pub struct HeldBack {
    parts: Vec<Part>,
    bytes: usize,
}

impl Pool {
    /// Takes memory that work on other code's queues may still use.
    pub(super) fn hold_back(&'static self, part: Part) -> Result<()> {
        if matches!(part.block.origin(), Origin::Driver) {
            return self.give([part]);
        }
        let mut shared = self.shared.lock();
        shared.held_back.parts.push(part);
        shared.held_back.bytes += part.span.size();
        let is_due = shared.held_back.bytes > MOST_HELD_BACK;
        drop(shared);
        if is_due { self.clear_held_back(Urgency::CanWait) } else { Ok(()) }
    }

    fn clear_held_back(&'static self, urgency: Urgency) -> Result<()> {
        let Some(pause) = self.pause_launches(urgency) else { return self.put_off() };
        let parts = std::mem::take(&mut self.shared.lock().held_back).parts;
        if parts.is_empty() {
            return Ok(());
        }
        self.driver.wait_for_all_work()?;
        drop(pause);
        self.give(parts)
    }

    /// Holds the reserve to its limits, and empties it if others are short of memory.
    pub(super) fn trim(&'static self, urgency: Urgency) -> Result<()> {
        let available = self.available_if_due()?;
        if self.shared.lock().has_surplus(available) {
            let Some(_pause) = self.pause_launches(urgency) else { return self.put_off() };
            let surplus = self.shared.lock().take_surplus(available);
            self.return_to_driver(surplus)?;
        }
        self.hire_trimmer()
    }

    /// One round of the trimmer: frees what is surplus, has long been idle, or was put off.
    pub(super) fn sweep(&self) -> Result<()> {
        let available = self.available_if_due()?;
        let shared = self.shared.lock();
        if !(shared.has_surplus(available) || shared.reserve.has_stale() || shared.reserve.overdue)
        {
            return Ok(());
        }
        drop(shared);
        let Some(_pause) = self.pause_launches(Urgency::CanWait) else { return Ok(()) };
        let mut shared = self.shared.lock();
        shared.reserve.overdue = false;
        shared.give_up_held_back();
        let mut surplus = shared.reserve.stale();
        surplus.append(&mut shared.take_surplus(available));
        drop(shared);
        self.return_to_driver(surplus)
    }

    /// Frees all idle memory that the pool can, after an allocation has failed.
    pub(super) fn make_room(&'static self) -> Result<()> {
        self.clear_held_back(Urgency::Now)?;
        self.empty_reserve()
    }

    /// Frees what was put off, if that has grown too large, as it does in a program that always has a
    /// kernel running. The caller is about to allocate, which may wait for kernels in any case.
    pub(super) fn catch_up_if_overfull(&'static self) -> Result<()> {
        let shared = self.shared.lock();
        let unwanted = || shared.unwanted.iter().map(|span| span.size()).sum::<usize>();
        let is_overfull = shared.reserve.overdue
            && shared.reserve.is_overfull(shared.held_back.bytes + unwanted());
        drop(shared);
        if is_overfull {
            self.clear_held_back(Urgency::Now)?;
            self.trim(Urgency::Now)?;
        }
        Ok(())
    }

    /// Keeps new kernels from starting during a call that waits for the device. `None` if one is
    /// running, so that the call has to be put off. An urgent call pauses nothing, and goes ahead.
    fn pause_launches(&self, urgency: Urgency) -> Option<Pause> {
        match self.kernels {
            Some(kernels) if urgency == Urgency::CanWait => kernels.pause_if_none(),
            _ => Some(Pause::default()),
        }
    }

    fn put_off(&'static self) -> Result<()> {
        self.shared.lock().reserve.overdue = true;
        self.hire_trimmer()
    }

    fn hire_trimmer(&'static self) -> Result<()> {
        let is_needed = self.shared.lock().reserve.hires_trimmer();
        if is_needed && !trimmer::start(self) {
            self.shared.lock().reserve.lose_trimmer();
            if let Some(_pause) = self.pause_launches(Urgency::CanWait) {
                self.empty_reserve()?;
            }
        }
        Ok(())
    }

    /// The device's free memory, if it is time to ask the driver for that again.
    fn available_if_due(&self) -> Result<Option<usize>> {
        let is_due = self.shared.lock().reserve.pressure_check_is_due();
        is_due.then(|| self.driver.available_memory()).transpose()
    }

    fn empty_reserve(&self) -> Result<()> {
        let everything = self.shared.lock().take_surplus(Some(0));
        self.return_to_driver(everything)
    }

    fn return_to_driver(&self, spans: Vec<Span>) -> Result<()> {
        for span in spans {
            self.shared.lock().taken.remove(&span.start);
            // SAFETY: the span is a whole allocation, and its last user has waited for its queue.
            unsafe { self.driver.free(self.kind, span.start, span.size()) }?;
        }
        Ok(())
    }
}

impl Shared {
    fn has_surplus(&self, available: Option<usize>) -> bool {
        !self.unwanted.is_empty() || self.reserve.has_surplus(available)
    }

    fn take_surplus(&mut self, available: Option<usize>) -> Vec<Span> {
        let mut surplus = self.reserve.surplus(available);
        surplus.append(&mut self.unwanted);
        surplus
    }

    /// Sends the whole allocations among what is held back to the driver, which does the waiting.
    fn give_up_held_back(&mut self) {
        let is_whole = |part: &mut Part| matches!(part.block.origin(), Origin::Reserve);
        for part in Vec::from_iter(self.held_back.parts.extract_if(.., is_whole)) {
            self.held_back.bytes -= part.span.size();
            self.reserve.count_gone(part.span.size());
            self.close_header(part);
            self.unwanted.push(part.span);
        }
    }
}
