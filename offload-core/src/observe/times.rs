//! Asks for the device's times of copies, fills and kernels while an observer wants them.

use super::{Event, Phase, ompt, tools};
use crate::memory::transfer::timing::{self, Report};

pub fn are_wanted(device: usize) -> bool {
    tools::needs().device_times || ompt::is_tracing(device)
}

/// Called for each event, after the observers.
pub fn follow(device: usize, phase: Phase, event: &Event) {
    if let Event::Copy { .. } | Event::CopyFromPeer { .. } | Event::Fill(_) | Event::Launch { .. } =
        event
    {
        match phase {
            Phase::Begin if are_wanted(device) => timing::open(device, report),
            _ => timing::close(),
        }
    }
}

fn report(device: usize, report: Report) {
    super::note(device, || match report {
        Report::Queued(id) => Event::Queued { id },
        Report::Timed(id, interval) => Event::Timed { id, interval },
    });
}
