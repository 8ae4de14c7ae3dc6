//! What one construct has given a device to do, and the memory that this work needs until it is done.

use anyhow::Result;

use super::backlog::{Backlog, End, Launch};
use super::pool::{Allocator, Storage};
use super::transfer::{DeviceSide, WorkQueue};

/// One submission serves construct after construct, so that its lists keep their capacity.
pub struct Submission {
    /// The queue holds the staging blocks, and the results that have yet to be delivered from them.
    pub queue: WorkQueue,
    /// The construct only queues its work. `openmp::completion` decides who waits for it, and when.
    pub is_asynchronous: bool,
    /// The construct has mappings to exit from once its work is done.
    pub exits_later: bool,
    /// A region's private copies.
    pub privates: Vec<Storage>,
    /// What the construct will copy back, unless another thread maps it too.
    pub likely_results: Vec<DeviceSide>,
    /// Memory that only queued work still needs. [`Self::release_spent`] returns it to the pool.
    pub spent: Vec<Storage>,
    /// The device's backlog, if run-ahead is on.
    backlog: Option<&'static Backlog>,
    /// Where the backlog ended when the queue was last ordered after it.
    followed: Option<End>,
}

impl Submission {
    pub fn new(queue: WorkQueue, backlog: Option<&'static Backlog>) -> Self {
        Self {
            queue,
            is_asynchronous: false,
            exits_later: false,
            privates: Vec::new(),
            likely_results: Vec::new(),
            spent: Vec::new(),
            backlog,
            followed: None,
        }
    }

    /// Fetches the likely results behind the queued work, so that one wait serves both.
    #[inline(always)]
    pub fn prefetch_results(&mut self) {
        if !self.likely_results.is_empty() {
            self.queue.prefetch(&mut self.likely_results);
        }
    }

    /// Returns when the work is done.
    #[inline(always)]
    pub fn wait(&mut self) -> Result<()> {
        if self.queue.has_work() { self.wait_and_clear_backlog() } else { Ok(()) }
    }

    #[inline(never)]
    fn wait_and_clear_backlog(&mut self) -> Result<()> {
        self.queue.finish()?;
        if let Some((backlog, followed)) = self.backlog.zip(self.followed.take()) {
            backlog.clear(followed, &mut self.spent);
        }
        Ok(())
    }

    /// Orders the work that is queued from now on after the device's backlog.
    pub fn follow_backlog(&mut self) -> Result<()> {
        let Some((last, end)) = self.backlog.and_then(Backlog::last) else { return Ok(()) };
        self.followed = Some(end);
        self.queue.adopt(last)
    }

    /// Adds the queued work to the backlog, if the work no longer reads or writes the program's host
    /// memory and the backlog takes it. Returns whether it did; the queue then has nothing to wait for.
    pub fn run_ahead(&mut self, kernel: Option<Launch>) -> bool {
        let backlog = self.backlog.filter(|_| !self.queue.involves_host());
        let is_added = backlog
            .zip(self.queue.ticket())
            .is_some_and(|(backlog, work)| backlog.add(self.followed, work, kernel));
        if is_added {
            self.followed = None;
            self.queue.disown();
        }
        is_added
    }

    /// Releases memory that the construct is done with. With run-ahead, work in the backlog may still
    /// use it, so it is kept for [`Self::release_spent`].
    #[inline(always)]
    pub fn release(&mut self, storage: Storage, memory: &mut Allocator) -> Result<()> {
        match self.backlog {
            None => return memory.release(storage),
            Some(_) => self.spent.push(storage),
        }
        Ok(())
    }

    /// Gives the spent memory to the pool, or to the backlog if that has work. The construct's own
    /// work must be done or in the backlog. This may wait, so no mapping may be claimed.
    pub fn release_spent(&mut self, memory: &mut Allocator) -> Result<()> {
        if !self.spent.is_empty() && self.backlog.is_some_and(|it| !it.keep(&mut self.spent)) {
            self.follow_backlog()?;
            self.wait()?;
        }
        self.spent.drain(..).try_for_each(|storage| memory.release(storage))
    }

    /// Returns when the backlog's work is done.
    pub fn wait_for_backlog(&mut self, memory: &mut Allocator) -> Result<()> {
        self.follow_backlog()?;
        self.wait()?;
        self.release_spent(memory)
    }
}
