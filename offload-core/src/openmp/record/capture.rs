//! Runs a target region while recording is on. A failure to record never fails the program.

use std::time::Duration;

use anyhow::{Context, Result};
use offload_formats::launch::{LaunchRef, TD_Opaque};
use offload_formats::observer::Tools;

use super::lent::Lent;
use crate::base::report;
use crate::code::image::Contents;
use crate::device::open::{Kernel, ThreadContext};
use crate::observe::{pause, tools};
use crate::openmp::construct::{self, Region};

/// Another thread's kernel may be waiting for this one.
const PATIENCE: Duration = Duration::from_secs(60);

#[cold]
#[inline(never)]
pub fn target(context: &mut ThreadContext, region: &Region) -> Result<()> {
    let recorder = tools::recorder().filter(|_| pause::is_recording_process());
    construct::target_with(context, region, |context, kernel| {
        let mut ran = None;
        let place = context.list.location.prefix();
        let choose = |it: &Tools| (it.choose_launch)((*kernel.name).into(), (*place).into()).into();
        if let Some((recorder, number)) = recorder.zip(recorder.and_then(choose)) {
            context.work.queue.finish_early()?;
            if let Err(error) = record(recorder, number, (context, kernel, region), &mut ran) {
                report::warn(format_args!("kernel {} was not recorded: {error:#}", kernel.name));
            }
        }
        ran.unwrap_or_else(|| construct::execute(context, kernel, region))
    })
}

/// `ran` gets the kernel's own result, if it comes to running it.
fn record(
    recorder: &Tools,
    number: u64,
    (context, kernel, region): (&mut ThreadContext, &Kernel, &Region),
    ran: &mut Option<Result<()>>,
) -> Result<()> {
    let _pause = pause::others(PATIENCE).context("other work on the devices did not end")?;
    let has_kernel = |contents: &Contents| contents.kernels.contains_key(&region.id.get());
    let own = context.device.programs().into_iter().find(|it| it.contents().is_ok_and(has_kernel));
    let own = own.context("its library has been closed")?;
    let mut programs = own.linked_programs(context.device);
    programs.insert(0, own);
    let mut lent = Lent { context, kernel, region, programs, ran: None };
    let recorded = (recorder.record)(number, LaunchRef::from_ptr(&mut lent, TD_Opaque));
    *ran = lent.ran;
    recorded.result()
}
