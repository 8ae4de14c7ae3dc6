//! Puts waste into words. A remedy names only clauses that the directive it points at allows.

use super::waste::WasteKind::{self, *};

/// What the source has at the line that a piece of advice points at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// `target` or `target data`, and which ways it has moved the list item.
    Region {
        sends: bool,
        fetches: bool,
    },
    EnterData,
    ExitData,
    /// `exit data` or the end of `target data`. Only their lines tell them apart.
    AnyExit,
    /// It sends the item though that is on the device, as `always` and `firstprivate` ask.
    Forced,
    Update,
    Routine,
}

/// The kind's name in the profile, and what happened to the data.
pub fn problem(kind: WasteKind) -> (&'static str, &'static str) {
    match kind {
        SentAgain => ("sent-again", "was sent again with the same bytes"),
        FetchedAgain => ("fetched-again", "was copied back again with the same bytes"),
        ReturnedUnchanged => ("round-trip", "was copied back exactly as it had been sent"),
        SentBackUnchanged => ("round-trip", "was sent back exactly as it had come from the device"),
        MappedInLoop => ("mapped-in-loop", "was allocated and freed again"),
        NeverUsed => ("unused", "was sent, and then replaced or unmapped before any kernel ran"),
        NeverWritten => {
            ("unused", "was copied back, though nothing had been sent and no kernel had run")
        }
    }
}

/// A transfer that `is_needed_at_times` must not be dropped, which would change the result.
pub fn remedy(kind: WasteKind, source: Source, is_needed_at_times: bool, item: &str) -> String {
    let clause = if kind.is_upload() { "to" } else { "from" };
    match (kind, source) {
        (_, Source::Routine) => {
            "make this copy only when its result is needed and has changed".into()
        }
        (_, Source::Update) if is_needed_at_times => format!(
            "it does change at times: run `target update {clause}({item})` only when it has"
        ),
        (_, Source::Forced) => format!(
            "`always` or `firstprivate` sends it each time: keep it on the device with `target data \
             map(to: {item})`, use `map(to: {item})` here, and `target update` when it changes"
        ),
        (_, _) if is_needed_at_times => format!(
            "it does change at times: keep it on the device with `target data map({item})`, and \
             use `target update` only when the other side needs it"
        ),
        (SentAgain | FetchedAgain, Source::Update) => {
            format!(
                "run `target update {clause}({item})` only the first time, or when it has changed"
            )
        }
        (_, Source::Update) => format!("remove `{clause}({item})` here"),
        (SentAgain, _) => format!(
            "unless a kernel changes it, send it once, with `target data map(to: {item})` around \
             the loop"
        ),
        (FetchedAgain, _) => format!(
            "put `target data map(alloc: {item})` around the loop, and copy it back only when it \
             has changed, with `target update from({item})`"
        ),
        (SentBackUnchanged, _) => {
            format!(
                "leave it there, with `target data map(tofrom: {item})` around these constructs"
            )
        }
        (MappedInLoop, _) => format!(
            "map it once, with `target data map(alloc: {item})` around the loop, and move it with \
             `target update` where it has to move"
        ),
        (ReturnedUnchanged, _) => {
            format!("use {} for data that kernels only read", without_transfer(kind, source, item))
        }
        (NeverUsed | NeverWritten, _) => {
            format!("use {} here", without_transfer(kind, source, item))
        }
    }
}

/// The clause that does all that the directive's own does, except for the wasted transfer.
fn without_transfer(kind: WasteKind, source: Source, item: &str) -> String {
    let map_type = match source {
        Source::Region { fetches: true, .. } if kind.is_upload() => "from",
        Source::Region { sends: true, .. } if !kind.is_upload() => "to",
        Source::ExitData => "release",
        Source::AnyExit => {
            return format!(
                "`map(release: {item})` on `exit data`, or `map(to: {item})` on `target data`,"
            );
        }
        _ => "alloc",
    };
    format!("`map({map_type}: {item})`")
}
