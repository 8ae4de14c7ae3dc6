//! Hardware queues: rings of 64-byte AQL packets that the GPU's packet processor reads.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hsa_sys::*;
use plugin_abi::{Result, setting};

use crate::hsa::{attribute, call};
use crate::operation::Operations;
use crate::{fault, lock};

const COUNT_VARIABLE: &str = "LIBOMPTARGET_AMDGPU_NUM_HSA_QUEUES";
const SIZE_VARIABLE: &str = "LIBOMPTARGET_AMDGPU_HSA_QUEUE_SIZE";
/// The command processor serves four queues at once; more only take turns.
const DEFAULT_COUNT: u32 = 4;
const DEFAULT_SIZE: u32 = 512;

const PAUSE_WHEN_FULL: Duration = Duration::from_micros(50);
const PAUSES_PER_STALL_CHECK: u32 = 1000;

/// A packet of any type, whose first word holds its header.
#[derive(Clone, Copy)]
pub struct Packet([u32; 16]);

impl Packet {
    /// How many signals one barrier packet can wait for.
    pub const BARRIER_CAPACITY: usize = 5;

    /// The fences are system-wide because copy engines, the host and other GPUs share the data.
    const fn header(kind: u32) -> u16 {
        (kind << HSA_PACKET_HEADER_TYPE
            | HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE
            | HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE) as u16
    }

    pub fn dispatch(mut packet: hsa_kernel_dispatch_packet_t) -> Self {
        packet.header = Self::header(HSA_PACKET_TYPE_KERNEL_DISPATCH);
        // SAFETY: the structure is integers without padding.
        Self(unsafe { std::mem::transmute::<hsa_kernel_dispatch_packet_t, [u32; 16]>(packet) })
    }

    /// Holds up the ring until all `signals` are zero.
    pub fn barrier(signals: &[hsa_signal_t]) -> Self {
        let mut packet = hsa_barrier_and_packet_t::default();
        packet.dep_signal[..signals.len()].copy_from_slice(signals);
        Self::from_barrier(packet)
    }

    /// Completes `signal` once every earlier packet of the ring has completed.
    pub fn marker(signal: hsa_signal_t) -> Self {
        let header = 1 << HSA_PACKET_HEADER_BARRIER;
        Self::from_barrier(hsa_barrier_and_packet_t {
            header,
            completion_signal: signal,
            ..Default::default()
        })
    }

    fn from_barrier(mut packet: hsa_barrier_and_packet_t) -> Self {
        packet.header |= Self::header(HSA_PACKET_TYPE_BARRIER_AND);
        // SAFETY: the structure is integers without padding.
        Self(unsafe { std::mem::transmute::<hsa_barrier_and_packet_t, [u32; 16]>(packet) })
    }
}

pub struct Ring {
    operations: &'static Operations,
    queue: *mut hsa_queue_t,
    /// The read index when it was last loaded. The lock keeps doorbell values rising.
    known_read_index: Mutex<u64>,
    is_timed: bool,
}

// SAFETY: the queue is of the multi-producer type, and its descriptor is read-only.
unsafe impl Send for Ring {}
// SAFETY: as above.
unsafe impl Sync for Ring {}

impl Ring {
    pub fn address(&self) -> usize {
        self.queue as usize
    }

    pub fn write_index(&self) -> u64 {
        // SAFETY: the queue is alive.
        unsafe { (self.operations.hsa.hsa_queue_load_write_index_relaxed)(self.queue) }
    }

    /// Publishes at least one packet, waiting for room as needed. Returns the index after the last.
    ///
    /// # Safety
    /// Everything that the packets refer to stays valid until they have completed.
    pub unsafe fn submit(&self, packets: &[Packet]) -> Result<u64> {
        let hsa = self.operations.hsa;
        let mut read_index = lock(&self.known_read_index);
        // SAFETY: the queue is alive.
        let (queue, first) = unsafe {
            (
                &*self.queue,
                (hsa.hsa_queue_add_write_index_relaxed)(self.queue, packets.len() as u64),
            )
        };
        let size = u64::from(queue.size);
        // SAFETY: the doorbell gets the index of a packet that has been published.
        let announce = |index: u64| unsafe {
            (hsa.hsa_signal_store_screlease)(queue.doorbell_signal, index as i64)
        };
        for (index, packet) in (first..).zip(packets) {
            if index >= *read_index + size {
                // In a batch longer than the ring, the room comes from its own first packets.
                if index >= first + size {
                    announce(index - 1);
                }
                *read_index = self.wait_for_read_index(index + 1 - size)?;
            }
            let slot =
                (queue.base_address + (index % size) as usize * size_of::<Packet>()) as *mut u32;
            // SAFETY: the slot is reserved and has been consumed. The packet processor may be
            // watching its header, which is therefore stored last, atomically and with release.
            unsafe {
                slot.add(1).copy_from_nonoverlapping(packet.0[1..].as_ptr(), packet.0.len() - 1);
                AtomicU32::from_ptr(slot).store(packet.0[0], Ordering::Release);
            }
        }
        let end = first + packets.len() as u64;
        announce(end - 1);
        Ok(end)
    }

    fn wait_for_read_index(&self, wanted: u64) -> Result<u64> {
        let load = self.operations.hsa.hsa_queue_load_read_index_scacquire;
        loop {
            for _ in 0..PAUSES_PER_STALL_CHECK {
                // SAFETY: the queue is alive.
                let read_index = unsafe { load(self.queue) };
                if read_index >= wanted {
                    return Ok(read_index);
                }
                std::thread::sleep(PAUSE_WHEN_FULL);
            }
            self.operations.check_stall()?;
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: unfinished packets hold a reference to their ring, so there are none.
        unsafe { (self.operations.hsa.hsa_queue_destroy)(self.queue) };
    }
}

/// The few hardware queues of one GPU, which any number of streams share.
pub struct Rings {
    operations: &'static Operations,
    agent: hsa_agent_t,
    max_count: usize,
    size: u32,
    /// Each unfinished kernel holds a reference, so the count of references is a ring's load.
    shared: Mutex<Vec<Arc<Ring>>>,
    are_timed: AtomicBool,
}

impl Rings {
    pub fn new(operations: &'static Operations, agent: hsa_agent_t) -> Result<Self> {
        let limit = |attribute| operations.hsa.agent_info(agent, attribute);
        let count = positive(COUNT_VARIABLE, DEFAULT_COUNT)?.min(limit(attribute::QUEUES_MAX)?);
        // The limits are powers of two, as the size must be.
        let size = positive(SIZE_VARIABLE, DEFAULT_SIZE)?
            .max(limit(attribute::QUEUE_MIN_SIZE)?)
            .min(limit(attribute::QUEUE_MAX_SIZE)?)
            .next_power_of_two();
        let (shared, are_timed) = Default::default();
        Ok(Self { operations, agent, max_count: count as usize, size, shared, are_timed })
    }

    /// Makes the GPU note the times of all later kernels and copies. The packet processor may
    /// not notice that a ring in use has been changed, so those are replaced.
    pub fn turn_timing_on(&self) -> Result<()> {
        let mut rings = lock(&self.shared);
        if !self.are_timed.load(Ordering::Relaxed) {
            // SAFETY: it takes no pointer.
            unsafe { call!(self.operations.hsa, hsa_amd_profiling_async_copy_enable(true)) }?;
            self.are_timed.store(true, Ordering::Relaxed);
            rings.clear();
        }
        Ok(())
    }

    /// Whether a ring may take further kernels.
    pub fn is_current(&self, ring: &Ring) -> bool {
        ring.is_timed == self.are_timed.load(Ordering::Relaxed)
    }

    /// A shared ring. Another is made only when all are busy, since each takes memory for stacks.
    pub fn least_busy(&self) -> Result<Arc<Ring>> {
        let mut rings = lock(&self.shared);
        let best = rings.iter().min_by_key(|ring| Arc::strong_count(ring));
        if let Some(ring) = best
            && (Arc::strong_count(ring) == 1 || rings.len() >= self.max_count)
        {
            return Ok(ring.clone());
        }
        let ring = self.create()?;
        rings.push(ring.clone());
        Ok(ring)
    }

    /// A ring that is not shared.
    pub fn create(&self) -> Result<Arc<Ring>> {
        /// Leaves the runtime to size the private and group segments as kernels need them.
        const UNKNOWN: u32 = u32::MAX;
        let operations = self.operations;
        let data = std::ptr::from_ref(operations).cast_mut().cast();
        let mut queue = std::ptr::null_mut();
        // SAFETY: the data is what the callback expects, and lives for ever.
        unsafe {
            call!(
                operations.hsa,
                hsa_queue_create(
                    self.agent,
                    self.size,
                    HSA_QUEUE_TYPE_MULTI,
                    fault::on_queue_error,
                    data,
                    UNKNOWN,
                    UNKNOWN,
                    &mut queue,
                )
            )
        }?;
        let is_timed = self.are_timed.load(Ordering::Relaxed);
        let ring = Ring { operations, queue, known_read_index: Mutex::new(0), is_timed };
        if is_timed {
            // SAFETY: the queue is alive.
            unsafe { call!(operations.hsa, hsa_amd_profiling_set_profiler_enabled(queue, 1)) }?;
        }
        Ok(Arc::new(ring))
    }
}

fn positive(variable: &str, default: u32) -> Result<u32> {
    Ok(setting::read(variable)?.map_or(default, NonZeroU32::get))
}
