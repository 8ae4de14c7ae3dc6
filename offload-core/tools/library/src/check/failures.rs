//! Turns the runtime's fatal errors, and its warnings of sections that outrun a mapping, into findings.

use offload_formats::findings::{Finding, Kind, Site};
use offload_formats::observer::{Failure, Overlap, Span};

use super::buffer::BufferKey;
use super::construct::site_of;
use super::log::FindingBuilder;
use super::transfers::CHECK_LENGTH;
use super::{Checker, SETTINGS, heap, is_busy, with};
use crate::runtime;

/// Ends the program after a fatal error, if the checker is on.
pub extern "C" fn failed(failure: &Failure) {
    if SETTINGS.get().is_none() || is_busy() {
        return;
    }
    let site = site_of(failure.location);
    with(|checker| {
        let finding = match failure.overlap.as_ref().into_option() {
            Some(overlap) => checker.overlap(overlap, failure.is_fatal),
            None => {
                FindingBuilder(Finding::of_runtime(&failure.message, checker.last_device).into())
            }
        };
        let finding = finding.construct(&site, "here");
        if failure.is_fatal { checker.log.stop(finding) } else { checker.log.report(finding) }
    })
}

impl Checker {
    /// Either of the two may be the one that is too long. The host's allocations tell which.
    fn overlap(
        &self,
        &Overlap { name, host, mapping }: &Overlap,
        is_fatal: bool,
    ) -> FindingBuilder {
        let title = |name: &Option<String>, span: Span| match name {
            Some(name) => format!("`{name}`"),
            None => format!("a section of {} bytes", span.size),
        };
        let allocation_exceeded = |span: Span| {
            heap::allocation_around(span.start).filter(|allocation| span.end() > allocation.end)
        };
        let mut sides =
            [(runtime::text_of(name), host), (runtime::text_of(mapping.name), mapping.host)];
        if allocation_exceeded(host).is_none() && allocation_exceeded(mapping.host).is_some() {
            sides.reverse();
        }
        let [(name, span), (other_name, other)] = sides;
        let (own_title, other_title) = (title(&name, span), title(&other_name, other));
        let finding = |message| FindingBuilder::new(Kind::OutOfBounds, self.last_device, message);
        let mut finding = match allocation_exceeded(span) {
            Some(allocation) => finding(format!(
                "{own_title} runs past the end of the host's allocation, into {other_title}"
            ))
            .note(format!(
                "the section is of {} bytes from byte {}; the host allocated {}",
                span.size,
                span.start - allocation.start,
                allocation.len()
            ))
            .help(CHECK_LENGTH),
            None => finding(format!(
                "{own_title} lies only partly in the mapping of {other_title}"
            ))
            .warning_if(!is_fatal)
            .note(format!(
                "the section is of {} bytes from byte {} of the mapping, which has {}",
                span.size,
                span.start.wrapping_sub(other.start) as isize,
                other.size
            ))
            .help(
                "check both lengths; a mapping cannot grow, so map the whole range the first time",
            ),
        };
        finding.0.variable = name;
        let buffer = self.buffers.get(&BufferKey::allocated(mapping.device));
        if let Some(buffer) = buffer.filter(|buffer| buffer.freed_at.is_none()) {
            let label = format!("{buffer} is mapped here");
            finding.0.sites.mapping = Some(Site { label, ..(*buffer.created_at).clone() });
        }
        finding
    }
}
