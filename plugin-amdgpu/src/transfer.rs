//! Copies and fills, by the GPU's copy engines. They reach only device and pinned memory.

use hsa_sys::*;
use plugin_abi::{Address, Direction, Error, Result, Transfer};

use crate::device::AmdDevice;
use crate::hsa::call;
use crate::stream::Stream;

/// Pageable memory goes through a pinned buffer of at most this size. Pinning it in place instead
/// would fail for read-only pages.
const MAX_BOUNCE: usize = 1 << 20;
const FILL_SEED: usize = 64 << 10;
/// The bases and pitches of rectangular copies are multiples of this.
const WORD: usize = 4;

impl AmdDevice {
    /// # Safety
    /// Both sides are valid until the stream has been waited for.
    pub unsafe fn transfer(&self, stream: &Stream, transfer: &Transfer) -> Result<()> {
        let mut direct = *transfer;
        let (host, pitch) = match transfer.direction {
            Direction::ToDevice => (&mut direct.source, transfer.source_pitch),
            _ => (&mut direct.destination, transfer.destination_pitch),
        };
        if transfer.direction != Direction::WithinDevice && !transfer.host_is_pinned {
            let span = (transfer.rows - 1) * pitch + transfer.width;
            match self.memory.pinned_address(*host, span) {
                Some(address) => *host = address,
                // SAFETY: the caller's promise.
                None => return unsafe { self.bounce(stream, transfer) },
            }
        }
        // SAFETY: the caller's promise, and the GPU reaches both sides.
        unsafe { self.copy_rows(stream, &direct) }
    }

    /// # Safety
    /// As for `transfer`.
    pub unsafe fn transfer_from_peer(
        &self,
        stream: &Stream,
        destination: Address,
        peer: &Self,
        source: Address,
        size: usize,
    ) -> Result<()> {
        if !self.memory.is_open_to(&peer.memory, destination, size)
            || !peer.memory.is_open_to(&self.memory, source, size)
        {
            return Err(Error::unsupported("the GPUs cannot reach each other's memory"));
        }
        // SAFETY: the caller's promise, and both GPUs reach both sides.
        unsafe { self.copy_run(stream, (destination, self.agent), (source, peer.agent), size) }
    }

    /// Fills by doubling a seed. The runtime's own fill takes no signals, only whole words, and
    /// none of the pageable memory that an APU works on.
    ///
    /// # Safety
    /// As for `transfer`.
    pub unsafe fn set_bytes(
        &self,
        stream: &Stream,
        start: Address,
        value: u8,
        size: usize,
    ) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        let seed = vec![value; size.min(FILL_SEED)];
        let first =
            Transfer::linear(Direction::ToDevice, start, seed.as_ptr() as Address, seed.len());
        // SAFETY: the caller's promise, and `bounce` has read the seed when it returns.
        unsafe { self.bounce(stream, &first) }?;
        let mut filled = seed.len();
        while filled < size {
            let more = filled.min(size - filled);
            // SAFETY: both halves lie in the caller's range.
            unsafe {
                self.copy_run(stream, (start + filled, self.agent), (start, self.agent), more)
            }?;
            filled += more;
        }
        Ok(())
    }

    /// Copies between the device and pageable memory, tile by tile, and returns when it is done.
    unsafe fn bounce(&self, stream: &Stream, transfer: &Transfer) -> Result<()> {
        let pitch = transfer.width.min(MAX_BOUNCE).next_multiple_of(WORD);
        let tile_rows = transfer.rows.min(MAX_BOUNCE / pitch);
        let buffer = self.memory.bounce.take(pitch * tile_rows)?;
        let copy_tile = |tile: Transfer| {
            let fill = Transfer { destination: buffer.address, destination_pitch: pitch, ..tile };
            let drain = Transfer { source: buffer.address, source_pitch: pitch, ..tile };
            // SAFETY: the tile lies in the caller's ranges, and fits the buffer.
            unsafe {
                if tile.direction == Direction::ToDevice {
                    // Queued work may still write the source.
                    stream.wait()?;
                    copy_on_host(&fill);
                    self.copy_rows(stream, &drain)?;
                    stream.wait()
                } else {
                    self.copy_rows(stream, &fill)?;
                    stream.wait().map(|()| copy_on_host(&drain))
                }
            }
        };
        let copied = (0..transfer.rows).step_by(tile_rows).try_for_each(|row| {
            let mut columns = (0..transfer.width).step_by(pitch);
            columns.try_for_each(|column| copy_tile(tile(transfer, row, tile_rows, column, pitch)))
        });
        if copied.is_err() {
            // A copy engine may still be using it.
            std::mem::forget(buffer);
        }
        copied
    }

    unsafe fn copy_rows(&self, stream: &Stream, transfer: &Transfer) -> Result<()> {
        // SAFETY: the caller's promise.
        if transfer.rows > 1 && unsafe { self.copy_rectangle(stream, transfer) } {
            return Ok(());
        }
        // Naming the host's agent selects a copy engine for each direction, so that the two overlap.
        let (gpu, host) = (self.agent, self.memory.fine.owner);
        let (to, from) = match transfer.direction {
            Direction::ToDevice => (gpu, host),
            Direction::ToHost => (host, gpu),
            Direction::WithinDevice => (gpu, gpu),
        };
        (0..transfer.rows).try_for_each(|row| {
            let run = tile(transfer, row, 1, 0, transfer.width);
            // SAFETY: the row lies in the caller's ranges.
            unsafe { self.copy_run(stream, (run.destination, to), (run.source, from), run.width) }
        })
    }

    /// Queues all rows as one copy, if the runtime takes it. It refuses very large pitches, and
    /// every rectangle when its DMA engines are turned off.
    unsafe fn copy_rectangle(&self, stream: &Stream, transfer: &Transfer) -> bool {
        let side = |base, pitch| hsa_pitched_ptr_t { base, pitch, slice: 0 };
        let to = side(transfer.destination, transfer.destination_pitch);
        let from = side(transfer.source, transfer.source_pitch);
        let aligned = (to.base | to.pitch | from.base | from.pitch).is_multiple_of(WORD);
        let (true, Ok(x), Ok(y)) = (aligned, transfer.width.try_into(), transfer.rows.try_into())
        else {
            return false;
        };
        let (origin, range) = (hsa_dim3_t::default(), hsa_dim3_t { x, y, z: 1 });
        let direction = match transfer.direction {
            Direction::ToDevice => hsaHostToDevice,
            Direction::ToHost => hsaDeviceToHost,
            Direction::WithinDevice => hsaDeviceToDevice,
        };
        let queued = stream.copy(|after, done| {
            let (count, after) = signal_list(after);
            // SAFETY: the caller's promise, and the stream keeps the signals.
            unsafe {
                call!(
                    self.hsa,
                    hsa_amd_memory_async_copy_rect(
                        &to, &origin, &from, &origin, &range, self.agent, direction, count, after,
                        done,
                    )
                )
            }
        });
        queued.is_ok()
    }

    unsafe fn copy_run(
        &self,
        stream: &Stream,
        (destination, to): (Address, hsa_agent_t),
        (source, from): (Address, hsa_agent_t),
        size: usize,
    ) -> Result<()> {
        // The runtime would accept an empty copy and never complete its signal.
        if size == 0 {
            return Ok(());
        }
        stream.copy(|after, done| {
            let (count, after) = signal_list(after);
            // SAFETY: the caller's promise, and the stream keeps the signals.
            unsafe {
                call!(
                    self.hsa,
                    hsa_amd_memory_async_copy(
                        destination,
                        to,
                        source,
                        from,
                        size,
                        count,
                        after,
                        done
                    )
                )
            }
        })
    }
}

/// The runtime refuses an empty list unless its pointer is null, whatever its header says.
fn signal_list(signals: &[hsa_signal_t]) -> (u32, *const hsa_signal_t) {
    let start = if signals.is_empty() { std::ptr::null() } else { signals.as_ptr() };
    (signals.len() as u32, start)
}

/// The part of `whole` that starts at `row` and `column` and has at most the given extent.
fn tile(whole: &Transfer, row: usize, rows: usize, column: usize, width: usize) -> Transfer {
    Transfer {
        destination: whole.destination + row * whole.destination_pitch + column,
        source: whole.source + row * whole.source_pitch + column,
        rows: rows.min(whole.rows - row),
        width: width.min(whole.width - column),
        ..*whole
    }
}

/// # Safety
/// Both sides are valid host memory.
unsafe fn copy_on_host(transfer: &Transfer) {
    for row in 0..transfer.rows {
        let run = tile(transfer, row, 1, 0, transfer.width);
        // SAFETY: the caller's promise.
        unsafe { (run.destination as *mut u8).copy_from(run.source as *const u8, run.width) };
    }
}
