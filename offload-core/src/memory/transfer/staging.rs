//! Packs small copies into pinned memory, so that neighbours on the device travel together and the
//! driver never has to block on pageable memory.

use std::iter::once;
use std::sync::Arc;

use anyhow::{Context, Result};
use plugin_abi::{Address, Direction, MemoryKind, Transfer, client};

use super::ring::{self, Ring};
use super::timing::{Label, Operation, Stopwatch};
use super::{Action, Piece, copy_on_host, send};
use crate::base::address::DeviceAddress;
use crate::base::memory::HostMemory;
use crate::base::span::Span;

pub const CAPACITY: usize = 1 << 20;
pub const LARGEST_STAGED: usize = 256 << 10;
/// Moving this many unwanted bytes costs less than another transfer.
const LARGEST_GAP: usize = 32 << 10;

pub struct Stage {
    driver: client::Device,
    queue: &'static client::Queue,
    /// Allocated at first need.
    buffer: Option<Address>,
    /// The bytes that queued transfers use.
    used: usize,
    /// Copies out of the buffer, to be made once the queue has been waited for.
    deliveries: Vec<Transfer>,
    /// Device ranges, where in the buffer each was fetched to, and when.
    prefetched: Vec<(Span, Address, Option<Arc<Operation>>)>,
    /// Set up for the first large copy; `None` inside if that was not possible.
    ring: Option<Option<Ring>>,
}

impl Stage {
    pub fn new(driver: client::Device, queue: &'static client::Queue) -> Self {
        Self {
            driver,
            queue,
            buffer: None,
            used: 0,
            deliveries: Vec::new(),
            prefetched: Vec::new(),
            ring: None,
        }
    }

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
        // What looks like a gap before this address may have been written by an earlier transfer.
        let mut written_to = 0;
        while let [first, after @ ..] = rest {
            let (mut count, mut span) = (1, first.span());
            if first.size() > LARGEST_STAGED {
                stopwatch.time_copy(once(first.label), None, || self.send_large(first))?;
            } else {
                let blank = first.site.blank && span.start >= written_to;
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

    fn send_large(&mut self, piece: &Piece) -> Result<()> {
        let (address, size) = (piece.span().start, piece.size());
        let (host, whole) = match piece.action {
            Action::Upload(host) => {
                (host, Transfer::linear(Direction::ToDevice, address, host, size))
            }
            Action::Download(host) => {
                (host, Transfer::linear(Direction::ToHost, host, address, size))
            }
            Action::Write(_) | Action::Prefetch => unreachable!("these pieces are small"),
        };
        // A driver refuses a run that starts in pinned memory and leaves it.
        let is_direct = size < ring::SMALLEST
            || self.driver.is_pinned(host)? && self.driver.is_pinned(host + size - 1)?;
        let ring = match &mut self.ring {
            _ if is_direct => &mut None,
            Some(ring) => ring,
            unset => unset.insert(Ring::new(self.driver, self.queue)?),
        };
        // SAFETY: a piece is made only of memory that was vouched for.
        unsafe {
            match ring {
                Some(ring) => ring.send(&whole),
                None => send(self.queue, &whole),
            }
        }
    }

    /// Moves pieces that all lie in `span`, on the device, with one transfer.
    fn send_run(&mut self, run: &[Piece], span: Span, stopwatch: &Stopwatch) -> Result<()> {
        let staged = self.take_room(span.size())?;
        for piece in run {
            let spot = staged + (piece.span().start - span.start);
            let on_host = |to, from| Transfer::linear(Direction::ToHost, to, from, piece.size());
            // SAFETY: the source is the piece's, and `span` has room for the piece.
            let stage = |from| unsafe { copy_on_host(&on_host(spot, from)) };
            match piece.action {
                Action::Upload(host) => stage(host),
                Action::Write(word) => stage(&raw const word as Address),
                Action::Download(host) => self.deliveries.push(on_host(host, spot)),
                Action::Prefetch => {}
            }
        }
        let mut prefetch = None;
        if matches!(run[0].action, Action::Prefetch) {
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

    /// Closes up the rows on the host's side, as many at a time as the buffer holds.
    ///
    /// # Safety
    /// As for [`Self::send`].
    unsafe fn send_plane(&mut self, plane: &Transfer) -> Result<()> {
        let width = plane.width;
        if plane.direction == Direction::WithinDevice || width > LARGEST_STAGED {
            // SAFETY: the caller's promise.
            return unsafe { send(self.queue, plane) };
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
            let staged = self.take_room(part.rows * width)?;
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

    pub fn room(&self) -> usize {
        CAPACITY - self.used
    }

    fn take_room(&mut self, size: usize) -> Result<Address> {
        let buffer = match self.buffer {
            Some(buffer) => buffer,
            None => {
                let buffer = self.driver.allocate(MemoryKind::Host, CAPACITY);
                *self.buffer.insert(buffer.context("cannot allocate pinned host memory")?)
            }
        };
        if self.used + size > CAPACITY {
            self.queue.wait()?;
            self.complete(true);
            self.prefetched.clear();
        }
        let room = buffer + self.used;
        self.used += size.next_multiple_of(64);
        Ok(room)
    }

    /// Called when the queue has been waited for.
    pub fn complete(&mut self, succeeded: bool) {
        if succeeded {
            // SAFETY: each belongs to a download that was vouched for, and is only now complete.
            self.deliveries.iter().for_each(|delivery| unsafe { copy_on_host(delivery) });
        }
        self.deliveries.clear();
        self.ring.iter_mut().flatten().for_each(Ring::complete);
        self.used = 0;
    }

    pub fn forget_prefetched(&mut self) {
        self.prefetched.clear();
    }

    pub fn take_prefetched(&self, host: HostMemory, device: DeviceAddress) -> bool {
        let (device, size) = (device.0, host.size());
        let found =
            self.prefetched.iter().find(|(span, ..)| span.contains(Span::new(device, size)));
        let Some((span, staged, prefetch)) = found else { return false };
        Operation::current()
            .zip(prefetch.as_ref())
            .inspect(|(copy, earlier)| copy.inherit(earlier));
        let source = staged + (device - span.start);
        // SAFETY: the buffer holds the span, and the host's side was vouched for.
        unsafe { copy_on_host(&Transfer::linear(Direction::ToHost, host.start.0, source, size)) };
        true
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
            && piece.site.allocation == first.site.allocation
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
