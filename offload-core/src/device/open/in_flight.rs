//! The record of a construct whose work is in flight while no thread waits for it. `openmp::deferred`
//! tells how it is used.

use std::mem::swap;

use anyhow::Result;

use super::ThreadContext;
use crate::base::item::ItemList;
use crate::base::sync::Ordering::Relaxed;
use crate::mapping::References;
use crate::memory::submission::Submission;

/// A device has `ROOM` for this many small constructs in flight. One that holds much memory counts as
/// several, so that together they take at most one `MEMORY_SHARE`th of the device's memory, and
/// `PINNED_BYTES` of staging blocks.
const ROOM: usize = 4096;
const MEMORY_SHARE: usize = 8;
const PINNED_BYTES: usize = 128 << 20;

/// All that a construct needs in order to complete. A spare record has an idle queue, which it swaps
/// for the context's when it is used again.
pub struct InFlight {
    pub work: Submission,
    references: References,
    list: ItemList,
    /// How much of the device's [`ROOM`] the construct takes.
    weight: usize,
}

impl ThreadContext {
    /// Takes the running construct out of the context. `None` if the device has no room for it.
    pub fn set_aside(&mut self) -> Result<Option<Box<InFlight>>> {
        let device = self.device;
        let part = |bytes: usize, whole: usize| bytes.div_ceil((whole / ROOM).max(1));
        let own_bytes = if self.work.exits_later { self.data.own_bytes(&self.list) } else { 0 };
        let weight = part(own_bytes, device.facts.total_memory / MEMORY_SHARE)
            .max(part(self.work.queue.staging_bytes(), PINNED_BYTES))
            .max(1);
        let admit = |taken: usize| Some(taken + weight).filter(|&taken| taken <= ROOM);
        if device.room_taken.fetch_update(Relaxed, Relaxed, admit).is_err() {
            return Ok(None);
        }
        let spare = device.spare_records.lock().pop();
        let mut record = match spare {
            Some(record) => record,
            None => Box::new(InFlight {
                work: device.new_submission()?,
                references: References::new(),
                list: ItemList::default(),
                weight,
            }),
        };
        record.weight = weight;
        self.exchange(&mut record);
        record.work.queue.return_ring();
        Ok(Some(record))
    }

    /// Makes the record the running construct for the length of `complete`.
    pub fn take_up(
        &mut self,
        mut record: Box<InFlight>,
        complete: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.exchange(&mut record);
        complete(self)?;
        self.exchange(&mut record);
        record.work.queue.return_pinned_memory();
        self.device.room_taken.fetch_sub(record.weight, Relaxed);
        self.device.spare_records.lock().push(record);
        Ok(())
    }

    fn exchange(&mut self, record: &mut InFlight) {
        swap(&mut self.work, &mut record.work);
        swap(&mut self.list, &mut record.list);
        self.data.exchange_references(&mut record.references);
    }
}
