//! Moves data between the host and one device, gathering small copies into few transfers.
//!
//! This is where addresses become memory accesses. A safe function takes [`HostMemory`] and
//! [`DeviceMemory`], which somebody has vouched for. One that takes a bare [`Transfer`] is unsafe.

mod copy_threads;
mod direct;
mod grid;
mod piece;
mod pinned;
mod ring;
mod running;
mod staging;
mod timeline;
pub mod timing;

use anyhow::{Context, Result};
use plugin_abi::{Address, Direction, Launch, Transfer, client};

pub use self::copy_threads::{never_share_copies, settle_thread};
use self::direct::{send, send_directly, send_shared};
pub use self::grid::{Axis, Grid, MAX_AXES, copy_on_host};
pub use self::piece::DeviceSide;
use self::piece::{Action, Piece};
pub use self::pinned::PinnedStore;
use self::running::KernelFlag;
pub use self::running::{Pause, RunningKernels};
use self::staging::Stage;
pub use self::timeline::Ticket;
use self::timeline::Timeline;
use self::timing::{Label, Stopwatch};
use crate::base::address::{DeviceAddress, POINTER_SIZE};
use crate::base::memory::{DeviceMemory, HostMemory};

/// An immediate device makes a copy of up to this size at once. A longer one waits for the flush, by
/// when the construct has released the mappings that it is not copying.
pub const BRIEF: usize = 64 << 10;

/// At least one row of `width` bytes.
#[derive(Clone, Copy)]
pub struct Rows {
    pub rows: usize,
    pub width: usize,
    pub pitch: usize,
}

/// A queue on a device, which one thread at a time uses.
pub struct WorkQueue {
    pinned: &'static PinnedStore,
    timeline: &'static Timeline,
    last_ticket: Option<Ticket>,
    immediate: bool,
    /// The queue has work that has not been waited for.
    busy: bool,
    kernel_flag: Option<&'static KernelFlag>,
    pieces: Vec<Piece>,
    planes: Vec<(Transfer, Label)>,
    stopwatch: Stopwatch,
    stage: Option<Stage>,
    event: Option<client::Event>,
}

impl WorkQueue {
    pub fn new(
        pinned: &'static PinnedStore,
        immediate: bool,
        kernels: Option<&'static RunningKernels>,
    ) -> Result<Self> {
        let driver = pinned.driver;
        let timeline = Timeline::new(driver.create_queue().context("cannot create a queue")?);
        Ok(Self {
            pinned,
            timeline,
            last_ticket: None,
            immediate,
            busy: false,
            kernel_flag: kernels.map(RunningKernels::add_flag),
            pieces: Vec::new(),
            planes: Vec::new(),
            stopwatch: Stopwatch::new(driver, &timeline.queue),
            stage: None,
            event: None,
        })
    }

    /// Whether the device finishes work in the call that queues it.
    #[inline]
    pub fn is_immediate(&self) -> bool {
        self.immediate
    }

    /// Whether [`Self::finish`] has anything to do, and so may take a while.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.busy || self.has_unsent()
    }

    #[inline]
    fn has_unsent(&self) -> bool {
        !self.pieces.is_empty() || !self.planes.is_empty()
    }

    #[inline]
    pub fn upload(&mut self, side: DeviceSide, host: HostMemory) -> Result<()> {
        self.add(Piece::new(side.slice(0, host.size()), Action::Upload(host.start.0)))
    }

    #[inline]
    pub fn download(&mut self, host: HostMemory, side: DeviceSide) -> Result<()> {
        self.add(Piece::new(side.slice(0, host.size()), Action::Download(host.start.0)))
    }

    #[inline]
    pub fn write_word(&mut self, side: DeviceSide, value: Address) -> Result<()> {
        self.add(Piece::new(side.slice(0, POINTER_SIZE), Action::Write(value)))
    }

    /// Uploads the runtime's own data, and waits.
    pub fn write<T>(&mut self, device: DeviceMemory, values: &[T]) -> Result<()> {
        let side = DeviceSide::lone(device).slice(0, size_of_val(values));
        self.add(Piece::new(side, Action::Upload(values.as_ptr() as Address)))?;
        self.finish()
    }

    /// Downloads into the runtime's own memory, and waits.
    pub fn read(&mut self, device: DeviceMemory, bytes: &mut [u8]) -> Result<()> {
        if !bytes.is_empty() {
            let side = DeviceSide::lone(device).slice(0, bytes.len());
            self.add(Piece::new(side, Action::Download(bytes.as_mut_ptr() as Address)))?;
        }
        self.finish()
    }

    pub fn read_pointer(&mut self, device: DeviceMemory) -> Result<DeviceAddress> {
        let mut word = [0; POINTER_SIZE];
        self.read(device, &mut word).map(|()| DeviceAddress(Address::from_ne_bytes(word)))
    }

    #[inline(always)]
    fn add(&mut self, piece: Piece) -> Result<()> {
        if self.immediate && piece.size() <= BRIEF && self.pieces.is_empty() {
            return send_directly(&self.timeline.queue, &piece);
        }
        let label = self.label();
        self.pieces.push(Piece { label, ..piece });
        Ok(())
    }

    #[inline(always)]
    fn label(&mut self) -> Label {
        if self.immediate { Label::default() } else { self.stopwatch.label() }
    }

    /// Gives the driver a kernel or a fill, which is the whole of an operation.
    #[inline(always)]
    fn submit<T>(&mut self, send: impl FnOnce(&client::Queue) -> T) -> T {
        let queue = &self.timeline.queue;
        if self.immediate { send(queue) } else { self.stopwatch.time_open(|| send(queue)) }
    }

    /// Adds a copy of rows that lie `pitch` apart on both sides, from the start of each.
    #[inline]
    pub fn add_rows(
        &mut self,
        direction: Direction,
        (host, device): (HostMemory, DeviceMemory),
        Rows { rows, width, pitch }: Rows,
    ) -> Result<()> {
        let extent = (rows - 1).saturating_mul(pitch).saturating_add(width);
        let (host, device) = (host.slice(0, extent).start.0, device.slice(0, extent).start.0);
        let row = match direction {
            Direction::ToDevice => Transfer::linear(direction, device, host, width),
            _ => Transfer::linear(Direction::ToHost, host, device, width),
        };
        let plane = Transfer { rows, source_pitch: pitch, destination_pitch: pitch, ..row };
        // SAFETY: every row lies in memory that was vouched for.
        unsafe { self.add_plane(&plane) }
    }

    /// Adds a transfer of any direction and any number of rows.
    ///
    /// # Safety
    /// Its rows are valid on both sides until the queue has finished.
    #[inline]
    pub unsafe fn add_plane(&mut self, plane: &Transfer) -> Result<()> {
        if self.immediate && plane.rows * plane.width <= BRIEF {
            // SAFETY: the caller's promise.
            return unsafe { send(&self.timeline.queue, plane) };
        }
        let label = self.label();
        self.planes.push((*plane, label));
        Ok(())
    }

    /// Fetches data that may be wanted once the queued work is done, so that one wait serves both.
    /// What does not fit the stage is left for the download itself.
    #[inline(never)]
    pub fn prefetch(&mut self, wanted: &mut Vec<DeviceSide>) {
        let stage = self.stage();
        stage.forget_prefetched();
        stage.fit(wanted);
        self.pieces.extend(wanted.drain(..).map(|side| Piece::new(side, Action::Prefetch)));
    }

    /// A large download into pinned memory is quicker without the stage, though it has to come later.
    pub fn gains_from_prefetch(&mut self, host: HostMemory) -> bool {
        let stage = self.stage();
        host.size() <= staging::LARGEST_STAGED
            || stage.may_grow && stage.is_pinned(host.plain()).is_ok_and(|pinned| !pinned)
    }

    /// Says whether what is flushed from now on is for a construct that will stay in flight.
    pub fn set_deferred(&mut self, is_deferred: bool) {
        if !self.immediate {
            self.stage().may_grow = is_deferred;
        }
    }

    fn stage(&mut self) -> &mut Stage {
        self.stage.get_or_insert_with(|| Stage::new(self.pinned, &self.timeline.queue))
    }

    /// Completes a download from what was prefetched before the last wait, if that covers it.
    pub fn take_prefetched(&self, host: HostMemory, side: DeviceSide) -> bool {
        self.stage.as_ref().is_some_and(|stage| stage.take_prefetched(host, side.memory.start))
    }

    /// Queues everything that was added. Returns whether that will keep the device busy for long.
    #[inline]
    pub fn flush(&mut self) -> Result<bool> {
        if self.has_unsent() { self.send_all() } else { Ok(false) }
    }

    fn send_all(&mut self) -> Result<bool> {
        let queue = &self.timeline.queue;
        let long = self.pieces.iter().any(|piece| piece.size() > staging::LARGEST_STAGED);
        let sent = if self.immediate {
            let pieces = self.pieces.iter().try_for_each(|piece| send_shared(queue, piece));
            // SAFETY: the promise made to `add_plane`.
            let send = |(plane, _): &(_, _)| unsafe { send(queue, plane) };
            pieces.and_then(|()| self.planes.iter().try_for_each(send))
        } else {
            self.busy = true;
            let stage = self.stage.get_or_insert_with(|| Stage::new(self.pinned, queue));
            // SAFETY: the promise made to `add_plane`.
            unsafe { stage.send(&mut self.pieces, &self.planes, &self.stopwatch) }
        };
        self.pieces.clear();
        self.planes.clear();
        self.stopwatch.forget_labels();
        sent.map(|()| long)
    }

    /// Returns when everything that was added or queued is done.
    #[inline]
    pub fn finish(&mut self) -> Result<()> {
        if self.has_work() { self.flush_and_wait() } else { Ok(()) }
    }

    /// Finishes in the middle of a construct's copies. The pending ones then leave the gaps between
    /// them alone.
    pub fn finish_early(&mut self) -> Result<()> {
        self.pieces.iter_mut().for_each(|piece| piece.side.blank = false);
        self.finish()
    }

    fn flush_and_wait(&mut self) -> Result<()> {
        // Even after a failure, nothing may still be touching the program's memory on return.
        let flushed = self.flush();
        let mut waited = Ok(());
        if std::mem::take(&mut self.busy) {
            waited = self.timeline.queue.wait();
            self.kernel_flag.inspect(|flag| flag.lower());
            self.last_ticket.filter(|_| waited.is_ok()).inspect(|ticket| ticket.note_done());
            if let Some(stage) = &mut self.stage {
                stage.complete(flushed.is_ok() && waited.is_ok());
            }
            self.stopwatch.collect();
        }
        flushed?;
        Ok(waited?)
    }

    /// # Safety
    /// The arguments are those that the kernel expects, and its module is loaded.
    #[inline(always)]
    pub unsafe fn launch(&mut self, kernel: &client::Kernel, launch: &Launch) -> Result<()> {
        self.flush()?;
        if let Some(stage) = &mut self.stage {
            stage.forget_prefetched();
        }
        if !self.immediate {
            self.busy = true;
            self.kernel_flag.inspect(|flag| flag.raise());
        }
        // SAFETY: the caller's promise.
        Ok(self.submit(
            #[inline(always)]
            |queue| unsafe { queue.launch(kernel, launch) },
        )?)
    }

    pub fn fill(&mut self, device: DeviceMemory, value: u8) -> Result<()> {
        self.busy = !self.immediate;
        // SAFETY: the memory was vouched for.
        Ok(self.submit(|queue| unsafe { queue.fill(device.start.0, value, device.size()) })?)
    }

    /// The error is the driver's own, so that the caller can recognise `UNSUPPORTED`.
    ///
    /// # Safety
    /// The run is valid on both devices until the queue has finished.
    pub unsafe fn copy_from_peer(
        &mut self,
        peer: &client::Device,
        run: &Transfer,
    ) -> plugin_abi::Result<()> {
        self.busy = !self.immediate;
        // SAFETY: the caller's promise.
        self.submit(|queue| unsafe {
            queue.copy_from_peer(run.destination, peer, run.source, run.width)
        })
    }

    /// Whether a wait would return at once. Everything must have been flushed.
    pub fn is_idle(&self) -> Result<bool> {
        Ok(!self.busy || self.timeline.queue.poll()?)
    }

    /// Whether the flushed work still reads the program's memory, or has something to give it.
    pub fn involves_host(&self) -> bool {
        self.stage.as_ref().is_some_and(Stage::involves_host)
    }

    /// A ticket for all the work that has been flushed; `None` if it has all been waited for.
    pub fn ticket(&mut self) -> Option<Ticket> {
        self.busy.then(|| *self.last_ticket.insert(self.timeline.ticket(self.last_ticket)))
    }

    /// As [`Self::ticket`], for work that others are to follow without waiting for what this queue gets next.
    pub fn exact_ticket(&mut self) -> Result<Option<Ticket>> {
        let ticket = self.ticket().map(|it| it.made_exact(&self.pinned.driver)).transpose()?;
        self.last_ticket = ticket.or(self.last_ticket);
        Ok(ticket)
    }

    /// Orders later work after another queue's. An event is recorded only now, and only if that
    /// work is still running, so threads that share no data never pay for one.
    pub fn follow(&mut self, ticket: Ticket) -> Result<()> {
        if ticket.is_done() || ticket.is_of(self.timeline) {
            return Ok(());
        }
        let spare = match &self.event {
            Some(event) => event,
            None => self.event.insert(self.pinned.driver.create_event()?),
        };
        self.busy = true;
        Ok(self.timeline.queue.order_after(ticket.event(spare)?)?)
    }

    pub fn follow_event(&mut self, event: &client::Event) -> Result<()> {
        self.busy = true;
        Ok(self.timeline.queue.order_after(event)?)
    }

    /// Leaves the waiting for the flushed work to whoever has a ticket for it.
    pub fn disown(&mut self) {
        self.busy = false;
        self.kernel_flag.inspect(|flag| flag.lower());
    }

    /// Follows work that some queue has disowned, perhaps this one, so that a wait covers it.
    pub fn adopt(&mut self, ticket: Ticket) -> Result<()> {
        self.busy = true;
        self.follow(ticket)
    }

    /// How much pinned memory the queue has for small copies.
    pub fn staging_bytes(&self) -> usize {
        self.stage.as_ref().map_or(0, Stage::held_bytes)
    }

    /// Lets other queues have the buffers for large copies.
    pub fn return_ring(&mut self) {
        self.stage.iter_mut().for_each(Stage::return_ring);
    }

    /// Called when the queue has been waited for, and may not be used for a long time.
    pub fn return_pinned_memory(&mut self) {
        self.stage.iter_mut().for_each(Stage::return_all);
    }
}
