//! *Staging*: small copies pass through pinned memory, so that neighbours on the device travel in one
//! transfer, and the driver never has to block on pageable memory.
//!
//! A work queue on a device that is not immediate does it like this:
//!
//! 1. Each upload or download is only noted, as a *piece*.
//! 2. A flush, which a launch or a wait also makes, passes the pieces to [`Stage::send`]. That sorts
//!    them by direction and device address, and joins neighbours in one allocation into a *run*.
//! 3. Each run gets room in a pinned block, borrowed from the device's [`PinnedStore`], and is queued
//!    as one transfer. An upload's bytes are copied into the block now. A download leaves a
//!    *delivery*: a note of where in the program's memory its bytes belong.
//! 4. When the queue has been waited for, [`Stage::complete`] makes the deliveries, and the blocks can
//!    be used again. If the stage fills up before then, it makes that wait itself.
//!
//! A *prefetch* is a download with no delivery. It is queued behind a kernel, before it is certain
//! that the construct will copy the data back. If the construct does, and no other has used the
//! mapping, [`Stage::take_prefetched`] supplies the bytes without a second wait.
//!
//! A piece above [`LARGEST_STAGED`] goes through a [`Ring`] if it is long enough and its host memory
//! is pageable. Otherwise the driver is given the program's own memory, as it is for any piece if no more
//! memory can be pinned.
//!
//! Both of those keep the thread until a download has arrived, as a full stage does. So for a deferred
//! construct, whose thread has to go on, the stage *grows* instead, and takes large pieces too.

use std::iter::once;
use std::sync::Arc;

use anyhow::Result;
use plugin_abi::{Address, Direction, Transfer, client};

use super::pinned::{PinnedStore, block_size};
use super::ring::{self, Ring};
use super::timing::{Label, Operation, Stopwatch};
use super::{Action, DeviceSide, Piece, copy_on_host, copy_threads, send};
use crate::base::address::DeviceAddress;
use crate::base::memory::HostMemory;
use crate::base::span::Span;

/// The most pinned memory that one queue's transfers use between two waits, unless the stage grows.
const CAPACITY: usize = 1 << 20;
/// Beyond this, a thread would spend as long on emptying the stage as it does with a ring.
const MOST_GROWTH: usize = 64 << 20;
/// A larger piece is sent by itself, through the ring or directly.
pub const LARGEST_STAGED: usize = 256 << 10;
/// Moving this many unwanted bytes costs less than another transfer.
const LARGEST_GAP: usize = 32 << 10;

/// One work queue's pinned memory, and what is still to be copied out of it.
pub struct Stage {
    pinned: &'static PinnedStore,
    queue: &'static client::Queue,
    /// The pinned blocks. After a wait, only the last is used again.
    blocks: Vec<Span>,
    /// The part of the last block that no queued transfer uses.
    free: Span,
    /// The bytes that queued transfers use.
    used: usize,
    /// How much more than [`CAPACITY`] they may use.
    growth: usize,
    pub may_grow: bool,
    /// Copies from the blocks to the program, to be made once the queue has been waited for.
    deliveries: Vec<Transfer>,
    /// For each prefetch: the device's range, its place in the blocks, and the record of its times.
    prefetched: Vec<(Span, Address, Option<Arc<Operation>>)>,
    /// Borrowed for the first large copy.
    ring: Option<Ring>,
    /// A queued transfer has the program's own memory as one side, or is a prefetch.
    involves_host: bool,
}

impl Stage {
    pub fn new(pinned: &'static PinnedStore, queue: &'static client::Queue) -> Self {
        Self {
            pinned,
            queue,
            blocks: Vec::new(),
            free: Span::default(),
            used: 0,
            growth: 0,
            may_grow: false,
            deliveries: Vec::new(),
            prefetched: Vec::new(),
            ring: None,
            involves_host: false,
        }
    }

    /// Queues the transfers for the pieces, and then for the planes, which are copies of many rows.
    ///
    /// # Safety
    /// The planes are valid on both sides until the queue has been waited for.
    pub unsafe fn send(
        &mut self,
        pieces: &mut [Piece],
        planes: &[(Transfer, Label)],
        stopwatch: &Stopwatch,
    ) -> Result<()> {
        self.prefetched.clear();
        // Stable, so that of two pieces at one address the later still wins.
        pieces.sort_by_key(|piece| (is_upload(piece), piece.span().start));
        let mut rest = &*pieces;
        // An upload may overwrite the gaps between its pieces only in new memory, and only from
        // this address on: an earlier transfer may have written what lies before it.
        let mut written_to = 0;
        while let [first, after @ ..] = rest {
            let (mut count, mut span) = (1, first.span());
            if first.size() > LARGEST_STAGED {
                self.send_large(first, stopwatch)?;
            } else {
                let blank = first.side.blank && span.start >= written_to;
                (count, span) = longest_run(first, after, blank || !is_upload(first));
                self.send_run(&rest[..count], span, stopwatch)?;
            }
            if is_upload(first) {
                written_to = written_to.max(span.end);
            }
            rest = &rest[count..];
        }
        planes.iter().try_for_each(|(plane, label)| {
            // SAFETY: the caller's promise.
            stopwatch.time_copy(once(*label), None, || unsafe { self.send_plane(plane) })
        })
    }

    fn send_large(&mut self, piece: &Piece, stopwatch: &Stopwatch) -> Result<()> {
        let size = piece.size();
        let is_staged = match piece.action {
            Action::Upload(host) | Action::Download(host) => {
                self.may_grow && !self.is_pinned(Span::new(host, size))? && self.grow(size)
            }
            _ => true,
        };
        if !is_staged {
            return self.send_singly(std::slice::from_ref(piece), stopwatch);
        }
        (0..size).step_by(CAPACITY).try_for_each(|offset| {
            let part = piece.part(offset, CAPACITY.min(size - offset));
            self.send_run(&[part], part.span(), stopwatch)
        })
    }

    /// A driver refuses a run that starts in pinned memory and leaves it, so both ends count.
    pub fn is_pinned(&self, host: Span) -> Result<bool> {
        let driver = self.pinned.driver;
        Ok(driver.is_pinned(host.start)? && driver.is_pinned(host.end - 1)?)
    }

    fn send_singly(&mut self, pieces: &[Piece], stopwatch: &Stopwatch) -> Result<()> {
        pieces.iter().try_for_each(|piece| match piece.action {
            // The download is made when it is needed.
            Action::Prefetch => Ok(()),
            _ => stopwatch.time_copy(once(piece.label), None, || self.send_unstaged(piece)),
        })
    }

    fn send_unstaged(&mut self, piece: &Piece) -> Result<()> {
        let (address, size) = (piece.span().start, piece.size());
        let (host, whole) = match piece.action {
            Action::Upload(host) => {
                (host, Transfer::linear(Direction::ToDevice, address, host, size))
            }
            Action::Download(host) => {
                (host, Transfer::linear(Direction::ToHost, host, address, size))
            }
            Action::Write(word) => {
                let word =
                    Transfer::linear(Direction::ToDevice, address, &raw const word as _, size);
                // SAFETY: the word outlives the wait, and the device's side was vouched for.
                return unsafe { send(self.queue, &word) }.and_then(|()| Ok(self.queue.wait()?));
            }
            Action::Prefetch => unreachable!("a prefetch needs the stage"),
        };
        let needs_no_ring = size < ring::SMALLEST || self.is_pinned(Span::new(host, size))?;
        if !needs_no_ring && self.ring.is_none() {
            self.ring = self.pinned.take_ring()?;
        }
        // SAFETY: a piece is made only of memory that was vouched for.
        unsafe {
            match self.ring.as_mut().filter(|_| !needs_no_ring) {
                Some(ring) => ring.send(self.queue, &whole),
                None => self.send_directly(&whole),
            }
        }
    }

    /// # Safety
    /// As for [`Self::send`].
    unsafe fn send_directly(&mut self, transfer: &Transfer) -> Result<()> {
        self.involves_host = true;
        // SAFETY: the caller's promise.
        unsafe { send(self.queue, transfer) }
    }

    /// Moves pieces that all lie in `span`, on the device, with one transfer.
    fn send_run(&mut self, run: &[Piece], span: Span, stopwatch: &Stopwatch) -> Result<()> {
        let Some(staged) = self.take_room(span.size())? else {
            return self.send_singly(run, stopwatch);
        };
        for piece in run {
            let spot = staged + (piece.span().start - span.start);
            let on_host = |to, from| Transfer::linear(Direction::ToHost, to, from, piece.size());
            // SAFETY: the source is the piece's, and `span` has room for the piece.
            let stage = |from| unsafe { copy(&on_host(spot, from)) };
            match piece.action {
                Action::Upload(host) => stage(host),
                Action::Write(word) => stage(&raw const word as Address),
                Action::Download(host) => self.deliveries.push(on_host(host, spot)),
                Action::Prefetch => {}
            }
        }
        let mut prefetch = None;
        if matches!(run[0].action, Action::Prefetch) {
            self.involves_host = true;
            prefetch = stopwatch.prefetch();
            self.prefetched.push((span, staged, prefetch.clone()));
        }
        let transfer = if is_upload(&run[0]) {
            Transfer::linear(Direction::ToDevice, span.start, staged, span.size())
        } else {
            Transfer::linear(Direction::ToHost, staged, span.start, span.size())
        };
        // SAFETY: the span runs from one piece to another in the same allocation.
        let send = || unsafe { send(self.queue, &Transfer { host_is_pinned: true, ..transfer }) };
        stopwatch.time_copy(run.iter().map(|piece| piece.label), prefetch, send)
    }

    /// Stages a plane's rows with no gaps between them, as many at a time as [`CAPACITY`] allows.
    ///
    /// # Safety
    /// As for [`Self::send`].
    unsafe fn send_plane(&mut self, plane: &Transfer) -> Result<()> {
        let width = plane.width;
        if plane.direction == Direction::WithinDevice || width > LARGEST_STAGED {
            // SAFETY: the caller's promise.
            return unsafe { self.send_directly(plane) };
        }
        let most_rows = CAPACITY / width;
        for first in (0..plane.rows).step_by(most_rows) {
            let part = Transfer {
                rows: most_rows.min(plane.rows - first),
                source: plane.source + first * plane.source_pitch,
                destination: plane.destination + first * plane.destination_pitch,
                host_is_pinned: true,
                ..*plane
            };
            let Some(staged) = self.take_room(part.rows * width)? else {
                let part = Transfer { host_is_pinned: plane.host_is_pinned, ..part };
                // SAFETY: the caller's promise.
                unsafe { self.send_directly(&part) }?;
                continue;
            };
            let inward = Transfer { destination: staged, destination_pitch: width, ..part };
            let outward = Transfer { source: staged, source_pitch: width, ..part };
            // SAFETY: the caller's promise, and the room that was just taken.
            unsafe {
                if plane.direction == Direction::ToDevice {
                    copy_on_host(&inward);
                    send(self.queue, &outward)?;
                } else {
                    send(self.queue, &inward)?;
                    self.deliveries.push(outward);
                }
            }
        }
        Ok(())
    }

    /// Keeps the pieces that there is room to prefetch.
    pub fn fit(&mut self, wanted: &mut Vec<DeviceSide>) {
        let mut room = self.room();
        wanted.retain(|side| {
            // With the padding that keeps its alignment, or that follows it in the stage.
            let (size, needed) = (side.memory.size(), side.memory.size() + 64);
            let fits = size <= LARGEST_STAGED && needed <= room;
            room -= if fits { needed } else { 0 };
            fits || self.grow(size)
        });
    }

    fn room(&self) -> usize {
        (CAPACITY + self.growth).saturating_sub(self.used)
    }

    /// Returns whether the stage has got room for this many more bytes.
    fn grow(&mut self, size: usize) -> bool {
        // What the blocks for it will take.
        let rest = size % CAPACITY;
        let size = size - rest + if rest > 0 { block_size(rest) } else { 0 };
        let grows =
            self.may_grow && self.growth + size <= MOST_GROWTH && self.pinned.allow_growth(size);
        self.growth += if grows { size } else { 0 };
        grows
    }

    /// Finds `size` bytes of pinned memory, if there are any. If the stage is full, this first waits for
    /// the queue.
    fn take_room(&mut self, size: usize) -> Result<Option<Address>> {
        if size > self.room() && !self.grow(size) {
            self.queue.wait()?;
            self.complete(true);
            self.prefetched.clear();
        }
        if self.used == 0
            && let Some(&last) = self.blocks.last()
        {
            if self.blocks.len() > 1 {
                self.pinned.give_blocks(self.blocks.drain(..self.blocks.len() - 1));
            }
            self.free = last;
        }
        let padded = size.next_multiple_of(64);
        if self.free.size() < padded {
            // Doubling leads to one block that serves all later constructs. Growth is not kept for them.
            let last = self.blocks.last().filter(|_| self.growth == 0);
            let wanted = last.map_or(0, |last| 2 * last.size()).clamp(padded, CAPACITY);
            let Some(block) = self.pinned.take_block(wanted)? else { return Ok(None) };
            self.free = block;
            self.blocks.push(block);
        }
        let room = self.free.start;
        self.free.start += padded;
        self.used += padded;
        Ok(Some(room))
    }

    /// Growth has a limit of its own, so it is left out.
    pub fn held_bytes(&self) -> usize {
        self.blocks.iter().map(|block| block.size()).sum::<usize>().saturating_sub(self.growth)
    }

    /// A stage that has grown counts too, since only a wait lets it shrink.
    pub fn involves_host(&self) -> bool {
        self.involves_host || !self.deliveries.is_empty() || self.growth > 0
    }

    pub fn return_ring(&mut self) {
        self.ring.take().into_iter().for_each(|ring| self.pinned.give_ring(ring));
    }

    pub fn return_all(&mut self) {
        if self.used == 0 {
            self.prefetched.clear();
            self.free = Span::default();
            self.pinned.give_blocks(self.blocks.drain(..));
        }
        self.return_ring();
    }

    /// Delivers the downloads, and lets the blocks be used again. Called when the queue has been
    /// waited for.
    pub fn complete(&mut self, succeeded: bool) {
        if succeeded {
            // SAFETY: each belongs to a download that was vouched for, and is only now complete.
            self.deliveries.iter().for_each(|delivery| unsafe { copy(delivery) });
        }
        self.deliveries.clear();
        self.ring.iter_mut().for_each(Ring::complete);
        (self.used, self.involves_host) = (0, false);
        if self.growth > 0 {
            self.pinned.count_shrinking(std::mem::take(&mut self.growth));
        }
    }

    pub fn forget_prefetched(&mut self) {
        self.prefetched.clear();
    }

    /// Fills `host` from an earlier prefetch of the bytes at `device`. False if there was none.
    pub fn take_prefetched(&self, host: HostMemory, device: DeviceAddress) -> bool {
        let wanted = Span::new(device.0, host.size());
        // A large piece was fetched in parts, which are listed in order.
        let mut next = wanted.start;
        for (span, staged, prefetch) in &self.prefetched {
            if next == wanted.end || !span.contains(Span::new(next, 1)) {
                continue;
            }
            Operation::current()
                .zip(prefetch.as_ref())
                .inspect(|(copy, earlier)| copy.inherit(earlier));
            let (to, from) = (host.start.0 + (next - wanted.start), staged + (next - span.start));
            let size = span.end.min(wanted.end) - next;
            // SAFETY: the buffer holds the span, and the host's side was vouched for.
            unsafe { copy(&Transfer::linear(Direction::ToHost, to, from, size)) };
            next += size;
        }
        next == wanted.end
    }
}

/// # Safety
/// Both sides are valid host memory.
unsafe fn copy(transfer: &Transfer) {
    // SAFETY: the caller's promise.
    unsafe {
        match transfer.rows == 1 && transfer.width > LARGEST_STAGED {
            true => copy_threads::copy(transfer.destination, transfer.source, transfer.width),
            false => copy_on_host(transfer),
        }
    }
}

fn is_upload(piece: &Piece) -> bool {
    matches!(piece.action, Action::Upload(_) | Action::Write(_))
}

/// How many pieces, from `first` on, one transfer can carry, and the device range that it covers.
fn longest_run(first: &Piece, after: &[Piece], may_cross_gaps: bool) -> (usize, Span) {
    let largest_gap = if may_cross_gaps { LARGEST_GAP } else { 0 };
    let mut span = first.span();
    let joined = after.iter().take_while(|piece| {
        let end = span.end.max(piece.span().end);
        let joins = is_upload(piece) == is_upload(first)
            && piece.side.allocation == first.side.allocation
            && piece.span().start <= span.end + largest_gap
            && piece.size() <= LARGEST_STAGED
            && end - span.start <= CAPACITY;
        if joins {
            span.end = end;
        }
        joins
    });
    (1 + joined.count(), span)
}
