//! Keeps the work of a `nowait` construct or an `_async` routine in flight while its thread goes on.
//!
//! 1. The construct has been submitted, and holds references to its mappings but no claims.
//! 2. Its submission, list items and references move from the thread's context into an [`InFlight`]
//!    record. The record is left with the *target task*, which is libomp's task for the construct.
//! 3. From time to time one of libomp's helper threads asks whether the task is finished, and the
//!    runtime polls the record's queue.
//! 4. The thread that finds the work done moves the record into its own context, and
//!    [completes](super::completion) the construct there.

use anyhow::{Context, Result};

use crate::base::libomp::target_tasks::TargetTask;
use crate::base::source::Location;
use crate::device::open::{InFlight, Lease, ThreadContext};

/// Runs `complete`, which must begin by waiting for the context's work. If the task can stay unfinished
/// and the device has room, that happens later, on any thread, once the work is done or has failed.
/// Otherwise it happens now.
pub fn complete_when_done(
    context: &mut ThreadContext,
    task: Option<TargetTask>,
    location: Option<Location>,
    announce: fn(&ThreadContext, Move),
    complete: impl FnOnce(&mut ThreadContext, Result<()>) -> Result<()> + Send + 'static,
) -> Result<()> {
    let task = task.filter(|task| context.work.queue.has_work() && task.can_stay_unfinished());
    let Some(task) = task else { return complete(context, Ok(())) };
    let record = match context.work.queue.flush().and_then(|_| context.set_aside()) {
        Ok(Some(record)) => record,
        no_room => return complete(context, no_room.map(drop)),
    };
    let (device, token) = (context.device, std::ptr::from_ref(&*record).addr());
    announce(context, Move::Away(token));
    let mut unfinished = Some((record, complete));
    let complete_if_done = Box::new(move || {
        let mut context = Lease::on(device)?;
        let mut polled = Ok(true);
        let is_over = |(record, _): &mut (Box<InFlight>, _)| {
            polled = record.work.queue.is_idle();
            !matches!(polled, Ok(false))
        };
        let Some((record, complete)) = unfinished.take_if(is_over) else { return Ok(false) };
        announce(&context, Move::Back(token));
        context.take_up(record, |context| complete(context, polled.map(drop))).map(|()| true)
    });
    task.leave(location, complete_if_done);
    Ok(())
}

/// A construct in flight leaves its thread, or reaches the thread that completes it. The number
/// identifies the construct.
pub enum Move {
    Away(usize),
    Back(usize),
}

/// Completes a routine's work, and then runs `then`.
pub fn finish_routine(
    context: &mut ThreadContext,
    task: Option<TargetTask>,
    routine: &'static str,
    then: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<()> {
    context.work.queue.set_deferred(task.is_some_and(|task| task.can_stay_unfinished()));
    let flushed = context.work.queue.flush();
    context.work.queue.set_deferred(false);
    complete_when_done(
        context,
        task.filter(|_| flushed.is_ok()),
        None,
        |_, _| {},
        move |context, so_far| {
            context.work.wait().and(so_far).and(flushed).context(routine)?;
            then()
        },
    )
}
