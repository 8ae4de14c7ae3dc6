//! Times a stream's work. The GPU writes the times of each kernel and copy into its completion
//! signal, so a timing adds no packet, and only keeps signals from being reused until it is read.

use std::collections::VecDeque;
use std::sync::Arc;

use plugin_abi::extension::Interval;
use plugin_abi::{Error, Result};

use crate::operation::Operation;

/// The first and the last operation of a timing, if it has any.
type Ends = Option<[Arc<Operation>; 2]>;

#[derive(Default)]
pub struct Timings {
    begun: Option<Ends>,
    /// Oldest first.
    ended: VecDeque<Ends>,
}

impl Timings {
    pub fn begin(&mut self) {
        self.begun = Some(None);
    }

    /// Called for each kernel and copy that the stream has submitted.
    pub fn add(&mut self, operation: &Arc<Operation>) {
        match &mut self.begun {
            Some(Some([_, last])) => *last = operation.clone(),
            Some(empty) => *empty = Some([operation.clone(), operation.clone()]),
            None => {}
        }
    }

    pub fn end(&mut self) {
        self.ended.extend(self.begun.take());
    }

    pub fn take(&mut self) -> Result<Option<Interval>> {
        let is_over = |ends: &mut Ends| {
            ends.as_ref().is_none_or(|[_, last]| !matches!(last.is_done(), Ok(false)))
        };
        let Some(ends) = self.ended.pop_front_if(is_over) else { return Ok(None) };
        let [first, last] = ends.ok_or_else(|| Error::failed("no work was timed"))?;
        last.is_done()?;
        let interval = first.interval()?;
        Ok(Some(if Arc::ptr_eq(&first, &last) {
            interval
        } else {
            interval.join(last.interval()?)
        }))
    }
}
