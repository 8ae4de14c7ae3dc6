//! *Tickets*: names for work that is on a queue, by which other queues order their work after it.
//!
//! To *follow* a ticket is to make a queue wait for an event on the ticket's queue. Making a ticket
//! costs no call to the driver, because the follower records that event, and only if the work is not
//! known to be done. The follower then also waits for all that the queue was given in between. An
//! *exact* ticket avoids that by recording an event at once.

use anyhow::Result;
use plugin_abi::client;

use crate::base::sync::{AtomicU64, Once, Ordering};

/// A plugin's queue, and how much of its work is known to be done.
pub struct Timeline {
    pub queue: client::Queue,
    done: Progress,
    /// The event that is recorded again for each exact ticket.
    mark: Once<plugin_abi::Result<client::Event>>,
}

/// The position of the last ticket whose work is done.
#[derive(Default)]
struct Progress(AtomicU64);

impl Progress {
    fn reach(&self, position: u64) {
        self.0.fetch_max(position, Ordering::Release);
    }

    fn has_reached(&self, position: u64) -> bool {
        self.0.load(Ordering::Acquire) >= position
    }
}

/// Stands for the work that a queue had been given at some moment.
#[derive(Clone, Copy)]
pub struct Ticket {
    timeline: &'static Timeline,
    /// Grows with each ticket of the queue. Its lowest bit is [`EXACT`].
    position: u64,
}

/// Set in a ticket for which an event was recorded at once.
const EXACT: u64 = 1;

impl Timeline {
    pub fn new(queue: client::Queue) -> &'static Self {
        Box::leak(Box::new(Self { queue, done: Progress::default(), mark: Once::new() }))
    }

    /// The ticket after `last`, which is the queue's latest. It costs no call to the driver.
    pub fn ticket(&'static self, last: Option<Ticket>) -> Ticket {
        Ticket { timeline: self, position: (last.map_or(0, |last| last.position) | EXACT) + 1 }
    }
}

impl Ticket {
    /// Records an event for the ticket. The queue must have been given nothing since the ticket.
    pub(super) fn made_exact(self, driver: &client::Device) -> Result<Self> {
        let mark = self.timeline.mark.get_or_init(|| driver.create_event());
        self.timeline.queue.record(mark.as_ref().map_err(Clone::clone)?)?;
        Ok(Self { position: self.position | EXACT, ..self })
    }

    pub(super) fn is_done(self) -> bool {
        self.timeline.done.has_reached(self.position)
    }

    /// Called by whoever has waited for the work, on any queue.
    pub fn note_done(self) {
        self.timeline.done.reach(self.position);
    }

    pub(super) fn is_of(self, timeline: &Timeline) -> bool {
        std::ptr::eq(self.timeline, timeline)
    }

    /// An event that comes after the work: the ticket's own, or else `spare`, which is recorded now.
    pub(super) fn event(self, spare: &client::Event) -> Result<&client::Event> {
        match self.timeline.mark.get() {
            Some(Ok(mark)) if self.position & EXACT != 0 => Ok(mark),
            _ => Ok(self.timeline.queue.record(spare).map(|()| spare)?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::sync::weak::{self, Guarded};

    #[test]
    fn a_ticket_that_is_done_shows_its_work_whoever_notes_an_earlier_one() {
        weak::check(|| {
            let (done, data): (&Progress, _) = (Box::leak(Box::default()), Guarded::new());
            assert!(!done.has_reached(2));
            let earlier = weak::spawn(|| done.reach(2));
            let later = weak::spawn(|| {
                data.write();
                done.reach(4);
            });
            if done.has_reached(4) {
                data.write();
            }
            [earlier, later].into_iter().for_each(|thread| thread.join().unwrap());
            assert!(done.has_reached(4));
        });
    }
}
