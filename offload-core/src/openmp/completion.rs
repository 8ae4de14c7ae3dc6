//! Completes a construct on a device that queues its work.
//!
//! A construct is first *submitted*: it maps its data, and queues its copies and its kernel. It is then
//! *completed*: its work is waited for, it exits from its mappings, and its memory is released. There
//! are three ways from one to the other:
//!
//! - An ordinary construct waits.
//! - A `nowait` construct is [deferred](super::deferred), and completed when its work is done.
//! - A construct that [runs ahead](super::run_ahead) is completed at once, and its work stays queued.

use anyhow::Result;

use super::{announce, deferred, run_ahead};
use crate::base::item::MapType;
use crate::base::libomp::target_tasks::TargetTask;
use crate::device::open::ThreadContext;
use crate::observe::{self, Construct};

/// Whether a construct may be deferred, and whether it may run ahead.
#[derive(Clone, Copy)]
pub struct Ways {
    task: Option<TargetTask>,
    runs_ahead: bool,
}

/// Called before a construct is submitted.
#[inline(never)]
pub fn prepare(context: &mut ThreadContext, nowait: bool) -> Ways {
    let may_return = !observe::needs_completion(nowait);
    let task = (nowait && may_return).then(TargetTask::take).flatten();
    let runs_ahead = run_ahead::is_worth_trying(context, task, nowait);
    context.work.is_asynchronous = runs_ahead || task.is_some();
    // A stage that grows has to be waited for, which would break a chain that runs ahead.
    let stays_in_flight = !runs_ahead && task.is_some_and(|task| task.can_stay_unfinished());
    context.work.queue.set_deferred(stays_in_flight);
    Ways { task, runs_ahead }
}

/// Completes a construct that has been submitted, or leaves it in flight to be completed later.
#[inline(never)]
pub fn conclude(
    context: &mut ThreadContext,
    (kind, nowait): (Construct, bool),
    ways: Ways,
    submitted: Result<()>,
) -> Result<()> {
    context.work.is_asynchronous = false;
    context.work.queue.set_deferred(false);
    let kernel = context.launched.take();
    let submitted = submitted.and_then(|()| {
        run_ahead::watch_submission(context)?;
        if ways.runs_ahead && context.work.queue.has_work() {
            run_ahead::try_to(context, kernel.as_ref().map(|kernel| &kernel.id))?;
        }
        Ok(())
    });
    let complete = move |context: &mut ThreadContext, so_far: Result<()>| {
        let waited = context.work.wait();
        let mut result = so_far.and(waited);
        if let Some(kernel) = kernel {
            result = kernel.end(context, result);
        }
        let result = result.and_then(|()| exit(context));
        let result = result.map_err(|error| run_ahead::explain(error, context));
        if observe::is_active() {
            announce::end(context, kind, nowait, result.is_ok());
        }
        result
    };
    if submitted.is_err() {
        return complete(context, submitted);
    }
    // Another construct may be waiting for a Fortran region with gaps to end, on the last free helper.
    let is_plain = !context.list.has(MapType::SECTION) && context.data.substitutes.is_empty();
    let (task, location) = (ways.task.filter(|_| is_plain), context.list.location);
    deferred::complete_when_done(context, task, Some(location), announce::moved, complete)
}

fn exit(context: &mut ThreadContext) -> Result<()> {
    if std::mem::take(&mut context.work.exits_later) {
        context.data.exit_referenced(&context.list, &mut context.work)?;
    }
    run_ahead::foreign::watch_results(context)?;
    context.work.release_spent(&mut context.data.memory)
}
