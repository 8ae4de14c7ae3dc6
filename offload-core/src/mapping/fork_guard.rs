//! Keeps other threads from changing any of a device's mappings during a `fork`.

use std::any::Any;

use super::index::Table;
use super::slot::Mapping;
use crate::base::sync::{Attempt, Backoff, Claim, Claimant};

pub struct ForkGuard {
    table: &'static Table,
    shards: Option<Box<dyn Any>>,
    claims: Vec<Claim<Mapping>>,
}

impl ForkGuard {
    pub fn new(table: &'static Table) -> Self {
        Self { table, shards: None, claims: Vec::new() }
    }

    /// Claims the slots that have been added since the last call. False if it ran out of time.
    pub fn claim_all(&mut self, seconds: u32) -> bool {
        self.table.all_slots().skip(self.claims.len()).all(|slot| {
            Backoff::default().wait_up_to(seconds, || {
                let Attempt::Claimed(claim) = slot.try_claim(Claimant::OLDEST, 0) else {
                    return false;
                };
                self.claims.push(claim);
                true
            })
        })
    }

    pub fn has_every_slot(&self) -> bool {
        self.table.all_slots().count() == self.claims.len()
    }

    pub fn lock_shards(&mut self) {
        self.shards = Some(Box::new(self.table.lock_all()));
    }

    pub fn unlock_shards(&mut self) {
        self.shards = None;
    }

    /// The threads whose updates were in progress do not exist in the child.
    pub fn forget_readers(&mut self) {
        self.claims.iter_mut().for_each(|mapping| mapping.readers = 0);
    }
}
