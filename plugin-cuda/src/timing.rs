//! Times a stream's work with an event before it and an event after it.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use plugin_abi::extension::Interval;
use plugin_abi::{Error, Result};

use crate::driver::Driver;
use crate::stream::{Event, Stream};

/// What the clock reads at its first event. Another stream's events may turn out to be earlier.
const FIRST_READING: u64 = 1 << 60;
/// The driver gives the time between two events as an `f32`, which over this long is good to 60 ns.
const LONGEST_DISTANCE: i64 = 1_000_000_000;

/// One GPU's clock. The driver only compares events, so this is a recent event and its time.
#[derive(Default)]
pub struct Clock(Mutex<Option<(Event, u64)>>);

impl Clock {
    /// The time of an event that has happened, and an event that is now spare.
    fn read(&self, event: Event) -> Result<(u64, Option<Event>)> {
        let mut reference = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut time = FIRST_READING;
        if let Some((known, known_time)) = &*reference {
            let distance = event.nanoseconds_since(known)?;
            let distance = distance.ok_or_else(|| Error::failed("an event has no time"))?;
            time = known_time.wrapping_add_signed(distance);
            if distance < LONGEST_DISTANCE {
                return Ok((time, Some(event)));
            }
        }
        Ok((time, reference.replace((event, time)).map(|(old, _)| old)))
    }
}

/// One stream's timings.
#[derive(Default)]
pub struct Timings {
    begun: Option<Event>,
    /// Oldest first.
    ended: VecDeque<(Event, Event)>,
    spare: Vec<Event>,
}

impl Timings {
    pub fn begin(&mut self, driver: &'static Driver, stream: &Stream) -> Result<()> {
        self.begun = Some(self.record(driver, stream)?);
        Ok(())
    }

    pub fn end(&mut self, driver: &'static Driver, stream: &Stream) -> Result<()> {
        let first = self.begun.take().ok_or_else(|| Error::failed("no timing has begun"))?;
        let last = self.record(driver, stream)?;
        self.ended.push_back((first, last));
        Ok(())
    }

    pub fn take(&mut self, clock: &Clock) -> Result<Option<Interval>> {
        let Some((first, last)) = self.ended.pop_front() else { return Ok(None) };
        let Some(duration) = last.nanoseconds_since(&first)? else {
            self.ended.push_front((first, last));
            return Ok(None);
        };
        let (start, spare) = clock.read(first)?;
        self.spare.extend(spare.into_iter().chain([last]));
        Ok(Some(Interval { start, end: start.wrapping_add_signed(duration.max(0)) }))
    }

    fn record(&mut self, driver: &'static Driver, stream: &Stream) -> Result<Event> {
        let event = self.spare.pop().map_or_else(|| Event::timed(driver), Ok)?;
        stream.record(&event).map(|()| event)
    }
}
