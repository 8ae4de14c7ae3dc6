//! AQL queues. A packet is checked when the doorbell announces it, and keeps its slot until it and
//! every packet before it have finished.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU32, Ordering};

use stand_in::image::number;
use stand_in::log;

use crate::agent::{Agent, MAX_QUEUES, QUEUE_SIZES};
use crate::dispatch::Dispatch;
use crate::engine::{self, CHANGED, Ending, Engine, Run, Work, WorkId};
use crate::profiling::Timed;
use crate::status::*;

const INVALID: u32 = 1;
const KERNEL_DISPATCH: usize = 2;
const BARRIER_AND: usize = 3;
const BARRIER_BIT: usize = 1 << 8;
/// Both fences have system scope.
const SYSTEM_FENCES: usize = 0x1400;
/// A doorbell's handle is its queue's address with this bit.
const DOORBELL: u64 = 1 << 60;

pub type Packet = [u8; 64];
pub type ErrorCallback = unsafe extern "C" fn(u32, usize, usize);

/// `hsa_queue_t`
#[repr(C)]
struct Descriptor {
    kind: u32,
    features: u32,
    base_address: usize,
    doorbell: u64,
    size: u32,
    reserved: u32,
    id: u64,
}

#[repr(align(64))]
struct Slot([AtomicU32; 16]);

impl Slot {
    fn read(&self) -> Packet {
        let words = self.0.each_ref().map(|word| word.load(Ordering::Acquire).to_le_bytes());
        words.as_flattened().try_into().expect("64 bytes")
    }
}

/// Where a queue's errors go.
#[derive(Clone, Copy)]
pub struct Reporter {
    pub callback: ErrorCallback,
    pub queue: usize,
    pub data: usize,
}

pub struct Queue {
    gpu: usize,
    reporter: Reporter,
    slots: &'static [Slot],
    write_index: u64,
    read_index: u64,
    /// The packets from the read index on that the doorbell has announced, as they were then.
    announced: VecDeque<(WorkId, Packet)>,
    is_timed: bool,
}

impl Queue {
    fn slot(&self, index: u64) -> &'static Slot {
        &self.slots[index as usize % self.slots.len()]
    }

    pub fn set_timed(&mut self, is_timed: bool) {
        insist(self.write_index == 0, "timing was changed on a used queue, which may not notice");
        self.is_timed = is_timed;
    }

    pub fn release_slots(&mut self, unfinished: &BTreeMap<WorkId, Work>) {
        while let Some((_, packet)) =
            self.announced.pop_front_if(|(id, _)| !unfinished.contains_key(id))
        {
            let slot = self.slot(self.read_index);
            insist(slot.read() == packet, "a packet changed after it was published");
            // The rest is left as rubbish, so that a producer has to write every field.
            slot.0[1..].iter().for_each(|word| word.store(!0, Ordering::Relaxed));
            slot.0[0].store(INVALID, Ordering::Release);
            self.read_index += 1;
        }
    }

    fn decode(&self, packet: Packet) -> Work {
        let header = number(&packet, 0, 2);
        let fenced = header & !(0xff | BARRIER_BIT) == SYSTEM_FENCES;
        let (after, run): (_, Run) = match header & 0xff {
            KERNEL_DISPATCH => {
                let dispatch = Dispatch::check(self.gpu, packet);
                let reporter = self.reporter;
                (Vec::new(), Box::new(move || dispatch.run(reporter)))
            }
            BARRIER_AND => {
                let reserved = number(&packet, 2, 6) | number(&packet, 48, 8);
                insist(reserved == 0, "a barrier packet's reserved fields are not zero");
                let signals = (1..=5).map(|slot| number(&packet, 8 * slot, 8) as u64);
                (signals.filter(|&signal| signal != 0).collect(), Box::new(|| Ending::Done))
            }
            kind => log::fatal(format_args!("the doorbell announced a packet of type {kind}")),
        };
        insist(fenced, format_args!("header {header:#x} leaves caches stale"));
        // Kernels overlap. A packet is held up by a barrier packet, or by all with its barrier bit.
        let holds_up = |earlier: &Packet| {
            let earlier = number(earlier, 0, 2);
            header & BARRIER_BIT != 0 || earlier & 0xff == BARRIER_AND
        };
        let earlier = self.announced.iter().rev().filter(|(_, earlier)| holds_up(earlier));
        let count = if header & BARRIER_BIT != 0 { usize::MAX } else { 1 };
        let behind = earlier.take(count).map(|&(id, _)| id).collect();
        let is_timed = self.is_timed && header & 0xff == KERNEL_DISPATCH;
        let timed = is_timed.then_some(Timed::Kernel { gpu: self.gpu });
        Work { after, behind, completion: number(&packet, 56, 8) as u64, timed, run: Some(run) }
    }
}

impl Engine {
    pub fn queue(&mut self, address: usize) -> &mut Queue {
        let queue = self.queues.get_mut(&address);
        queue.unwrap_or_else(|| log::fatal(format_args!("{address:#x} is no live queue")))
    }
}

pub fn of_doorbell(signal: u64) -> Option<usize> {
    (signal & DOORBELL != 0).then_some((signal & !DOORBELL) as usize)
}

/// Takes in the packets up to and including `index`.
pub fn ring(address: usize, index: u64) {
    engine::with(|engine| {
        let queue = engine.queue(address);
        let first = queue.read_index + queue.announced.len() as u64;
        insist(index + 1 >= first, "the doorbell went backwards");
        insist(index < queue.write_index, "the doorbell announced a slot that nobody reserved");
        insist(index < queue.read_index + queue.slots.len() as u64, "a full queue was overrun");
        for index in first..=index {
            let queue = engine.queue(address);
            let packet = queue.slot(index).read();
            let work = queue.decode(packet);
            let id = engine.submit(work);
            engine.queue(address).announced.push_back((id, packet));
        }
    });
}

api! {
    fn hsa_queue_create(
        agent: u64, size: u32, kind: u32, callback: ErrorCallback, data: usize,
        _private_size: u32, _group_size: u32, result: *mut usize,
    ) {
        let gpu = Agent::gpu(agent)?;
        let valid = size.is_power_of_two() && QUEUE_SIZES.contains(&size) && kind <= 1;
        require(valid, INVALID_ARGUMENT, format_args!("a queue of size {size} and type {kind}"))?;
        if engine::with(|engine| engine.queues.values().filter(|q| q.gpu == gpu).count()) == MAX_QUEUES {
            return Err(OUT_OF_RESOURCES);
        }
        let slot = |_| Slot(std::array::from_fn(|word| if word == 0 { INVALID } else { !0 }.into()));
        let slots: &[Slot] = Vec::from_iter((0..size).map(slot)).leak();
        let base_address = slots.as_ptr() as usize;
        let descriptor = Descriptor { kind, features: 1, base_address, doorbell: 0, size, reserved: 0, id: 0 };
        let descriptor = Box::leak(Box::new(descriptor));
        let address = &raw const *descriptor as usize;
        (descriptor.doorbell, descriptor.id) = (address as u64 | DOORBELL, address as u64);
        let reporter = Reporter { callback, queue: address, data };
        let announced = VecDeque::new();
        let queue = Queue { gpu, reporter, slots, write_index: 0, read_index: 0, announced, is_timed: false };
        engine::with(|engine| engine.queues.insert(address, queue));
        *result = address;
    }

    fn hsa_queue_destroy(address: usize) {
        let queue = engine::with(|engine| engine.queues.remove(&address));
        let queue = queue.ok_or_else(|| misuse(INVALID_QUEUE, "a queue was destroyed twice"))?;
        insist(queue.announced.is_empty(), "a queue was destroyed with packets in it");
    }
}

infallible_api! {
    fn hsa_queue_add_write_index_relaxed(queue: usize, count: u64) -> u64 {
        engine::with(|engine| {
            let queue = engine.queue(queue);
            queue.write_index += count;
            queue.write_index - count
        })
    }

    fn hsa_queue_load_write_index_relaxed(queue: usize) -> u64 {
        engine::with(|engine| engine.queue(queue).write_index)
    }

    fn hsa_queue_load_read_index_scacquire(queue: usize) -> u64 {
        engine::with(|engine| {
            let queue = engine.queue(queue);
            let read_index = queue.read_index;
            if queue.write_index - read_index > queue.slots.len() as u64
                && let Some(&(oldest, _)) = queue.announced.front()
                && engine.urged.insert(oldest)
            {
                log::line(format_args!("full-queue index={read_index}"));
                CHANGED.notify_all();
            }
            read_index
        })
    }
}
