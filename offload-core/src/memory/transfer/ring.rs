//! Moves a large run of pageable memory through a ring of pinned buffers. While the device works on
//! one, several threads fill or empty the next; a driver does the same with a single thread.

use anyhow::Result;
use plugin_abi::{Address, Direction, ErrorKind, MemoryKind, Transfer, client};

use super::{copy_threads, send};
use crate::base::sync::{AtomicUsize, Ordering};

/// Below this there is too little to share out.
pub const SMALLEST: usize = 1 << 20;
const BUFFERS: usize = 3;
const BUFFER_SIZE: usize = 4 << 20;
const SMALLEST_PART: usize = 512 << 10;
/// Bounds the pinned memory. Further threads leave their copies to the driver.
const MAX_RINGS: usize = 16;

static RINGS: AtomicUsize = AtomicUsize::new(0);

pub struct Ring {
    buffers: Vec<Buffer>,
    /// How many parts have passed through.
    turn: usize,
}

struct Buffer {
    start: Address,
    /// Stands for the last transfer from or to the buffer.
    event: client::Event,
    in_flight: bool,
    /// That transfer is on a queue that had the ring earlier.
    is_inherited: bool,
    /// Where that transfer's bytes belong on the host, and their number.
    delivery: Option<(Address, usize)>,
}

impl Ring {
    /// `None` if no more memory can be pinned.
    pub fn new(driver: client::Device) -> Result<Option<Self>> {
        if RINGS.fetch_add(1, Ordering::Relaxed) >= MAX_RINGS {
            return Ok(None);
        }
        let events = (0..BUFFERS).map(|_| driver.create_event());
        let events = events.collect::<plugin_abi::Result<Vec<_>>>()?;
        let start = match driver.allocate(MemoryKind::Host, BUFFERS * BUFFER_SIZE) {
            Err(error) if error.kind() == ErrorKind::OUT_OF_MEMORY => {
                RINGS.store(MAX_RINGS, Ordering::Relaxed);
                return Ok(None);
            }
            start => start?,
        };
        let buffers = events.into_iter().zip((start..).step_by(BUFFER_SIZE));
        let buffer = |(event, start)| Buffer {
            start,
            event,
            in_flight: false,
            is_inherited: false,
            delivery: None,
        };
        Ok(Some(Self { buffers: buffers.map(buffer).collect(), turn: 0 }))
    }

    /// An upload has read its source on return. A download has arrived.
    ///
    /// # Safety
    /// Both sides are valid until the queue has been waited for.
    pub unsafe fn send(&mut self, queue: &client::Queue, whole: &Transfer) -> Result<()> {
        // A short run goes in four parts, so that it overlaps with itself too.
        let part_size =
            whole.width.div_ceil(4).next_multiple_of(4096).clamp(SMALLEST_PART, BUFFER_SIZE);
        for offset in (0..whole.width).step_by(part_size) {
            let (to, from) = (whole.destination + offset, whole.source + offset);
            let size = part_size.min(whole.width - offset);
            let buffer = self.next_buffer();
            buffer.vacate()?;
            let part = if whole.direction == Direction::ToDevice {
                // SAFETY: the caller's promise, and a part fits its buffer.
                unsafe { copy_threads::copy(buffer.start, from, size) };
                Transfer::linear(Direction::ToDevice, to, buffer.start, size)
            } else {
                buffer.delivery = Some((to, size));
                Transfer::linear(Direction::ToHost, buffer.start, from, size)
            };
            // SAFETY: as above.
            unsafe { send(queue, &Transfer { host_is_pinned: true, ..part }) }?;
            queue.record(&buffer.event)?;
            (buffer.in_flight, buffer.is_inherited) = (true, false);
        }
        if whole.direction == Direction::ToHost {
            (0..BUFFERS).try_for_each(|_| self.next_buffer().vacate())?;
        }
        Ok(())
    }

    fn next_buffer(&mut self) -> &mut Buffer {
        self.turn += 1;
        &mut self.buffers[self.turn % BUFFERS]
    }

    /// Called when the queue has been waited for. A delivery is left only after a failure.
    pub fn complete(&mut self) {
        for buffer in &mut self.buffers {
            buffer.in_flight &= buffer.is_inherited;
            buffer.delivery = None;
        }
    }

    /// Called before another queue gets it, whose waits say nothing of this one's transfers.
    pub fn hand_over(&mut self) {
        self.buffers.iter_mut().for_each(|buffer| buffer.is_inherited = true);
    }
}

impl Buffer {
    fn vacate(&mut self) -> Result<()> {
        if std::mem::take(&mut self.in_flight) {
            self.event.wait()?;
        }
        if let Some((host, size)) = self.delivery.take() {
            // SAFETY: the promise made to `Ring::send`, which makes every delivery before it returns.
            unsafe { copy_threads::copy(host, self.start, size) };
        }
        Ok(())
    }
}
