//! Judges a kernel's accesses to the buffers that it may use.
//!
//! A strict device reports a launch in four kinds of call:
//! 1. `plan`, before the kernel runs. `choice` decides whether the launch is *examined*, which means
//!    that the device stops at doubtful accesses one by one.
//! 2. `kernel_access`, when the kernel first touches a buffer. The checker *grants* the buffer, and
//!    lists the bytes that are unwritten or stale, which the device then *watches*. Memory that
//!    cannot be granted is left to `wild_accesses`, and ends the program.
//! 3. `kernel_access` again, for each access outside a granted buffer or read of watched bytes.
//! 4. `kernel_ended`, with the watched bytes that the kernel wrote. The redzones of its buffers
//!    then show the overruns at which the device did not stop.

use offload_formats::findings::{Kind, Limit, Severity};
use plugin_abi::strict::{Access, Action, Extent, Plan, Tally, Verdict};

use super::Checker;
use super::buffer::{Buffer, BufferKey, Role};
use super::construct::this_thread;
use super::contents::{Bytes, overlap};
use super::log::FindingBuilder;
use super::unordered::{Hazard, race_with_copy};

pub const IN_KERNEL: &str = "in this kernel";

/// The verb for an access in a message, and the label for its source line.
pub fn verb(access: &Access) -> (&'static str, &'static str) {
    match access.action {
        Action::Write => ("writes", "written here"),
        Action::Execute => ("calls into", "called here"),
        _ => ("reads", "read here"),
    }
}

impl Checker {
    pub(super) fn plan(&mut self, device: usize) -> Plan {
        let steps = self.choose_examination(device).steps;
        self.log.count_launch(steps > 0);
        let mut plan = Plan { steps, ..Plan::default() };
        for key in self.buffers.variables(device).filter(|_| steps > 0).collect::<Vec<_>>() {
            plan.watched_variables.extend(self.doubtful_bytes(key).into_iter().map(Extent::from));
            self.take_snapshot(key);
        }
        plan
    }

    /// The bytes of a buffer that are stale, unwritten or being copied in, if this thread's launch is to
    /// look for them.
    fn doubtful_bytes(&mut self, key: BufferKey) -> Vec<Bytes> {
        let (Some(construct), Some(buffer)) =
            (self.constructs.get_mut(&this_thread()), self.buffers.get(&key))
        else {
            return Vec::new();
        };
        let is_compared = construct.examination.may_compare(buffer.span.size);
        let hazards = construct.hazards.iter().filter(|it| it.key == key && it.is_incoming);
        let mut doubtful: Vec<_> = hazards.map(|hazard| hazard.bytes.clone()).collect();
        if construct.created.binary_search(&key).is_err() {
            self.look_at(key, is_compared);
        }
        if let Some(buffer) = self.buffers.get_mut(&key).filter(|_| is_compared) {
            buffer.find_writes(&buffer.bytes());
            doubtful.extend(buffer.find_stale());
            doubtful.extend(buffer.contents.unwritten.iter().cloned());
        }
        doubtful
    }

    pub(super) fn kernel_access(&mut self, device: usize, access: &Access) -> Verdict {
        let bytes = access.bytes.range();
        let is_here = |(_, buffer): &(BufferKey, &Buffer)| {
            buffer.is_usable_on(device) && buffer.extent().pages().range().contains(&bytes.start)
        };
        let found = self.buffers.around(device, bytes.start).find(is_here).map(|(key, _)| key);
        // An access may start before its buffer, so try its last byte too.
        let found = found.or_else(|| {
            let last = self.buffers.nearest(device, bytes.end - 1).filter(|_| !access.is_first);
            last.map(|(key, _)| key)
        });
        let is_code = access.action == Action::Execute;
        match found.filter(|key| !(is_code || access.is_first && key.variable_of.is_some())) {
            Some(key) if access.is_first => self.grant(key),
            Some(key) => self.judge(key, access),
            None if access.is_first => {
                let finding = self.wild_access(device, access);
                let site = self.site();
                self.log
                    .stop(finding.construct(&site, IN_KERNEL).kernel_access(access, verb(access).1))
            }
            None => Verdict::Proceed,
        }
    }

    /// Lets the running kernel use a buffer, and says which of its bytes the device must watch.
    fn grant(&mut self, key: BufferKey) -> Verdict {
        let watched = self.doubtful_bytes(key);
        let Some(buffer) = self.buffers.get_mut(&key) else { return Verdict::Proceed };
        if let Some(construct) = self.constructs.get_mut(&this_thread()) {
            construct.used.push(key);
            buffer.note_kernel(&construct.site);
        }
        buffer.poison();
        let valid = buffer.extent();
        self.take_snapshot(key);
        Verdict::Grant { valid, watched: watched.into_iter().map(Extent::from).collect() }
    }

    /// Reports an access to a granted buffer if it is out of bounds, or reads data that is unwritten,
    /// stale or being copied in.
    fn judge(&mut self, key: BufferKey, access: &Access) -> Verdict {
        let (site, bytes) = (self.site(), access.bytes.range());
        let Some(buffer) = self.buffers.get_mut(&key) else { return Verdict::Proceed };
        let inside = overlap(&bytes, &buffer.bytes());
        let (mut race, mut verdict) = (None, Verdict::Proceed);
        if let Some(construct) = self.constructs.get_mut(&this_thread()) {
            let is_met = |it: &&Hazard| {
                it.key == key && it.is_incoming && !overlap(&it.bytes, &bytes).is_empty()
            };
            for hazard in construct.hazards.iter().filter(is_met) {
                let copier = hazard.copier.as_ref();
                race = race.or_else(|| Some(race_with_copy(buffer, verb(access).0, copier?)));
                construct.reads.push((key, overlap(&hazard.bytes, &bytes)));
                verdict = Verdict::Dismiss;
            }
        }
        let finding = if inside != bytes && buffer.role != Role::Variable {
            buffer.has_reported_overrun |= access.action == Action::Write;
            Some(out_of_bounds(buffer, &format!("a kernel {}", verb(access).0), &bytes))
        } else {
            let construct = self.constructs.get(&this_thread());
            let item = || construct.map_or_else(|| buffer.item().into(), |it| buffer.item_in(it));
            let unwritten = uninitialized(buffer, &inside, access.action, item);
            let stale = unwritten.is_none().then(|| stale(buffer, &inside, item)).flatten();
            buffer.has_reported_unwritten_read |=
                unwritten.as_ref().is_some_and(|it| it.0.severity != Severity::Note);
            unwritten.or(stale).or(race)
        };
        let Some(finding) = finding else { return verdict };
        self.log.report(finding.construct(&site, IN_KERNEL).kernel_access(access, verb(access).1));
        Verdict::Dismiss
    }

    pub(super) fn kernel_ended(&mut self, device: usize, tally: &Tally) {
        // Bytes that a kernel wrote are neither unwritten nor stale, even if their value is the old one.
        for written in tally.written.iter().map(|extent| extent.range()) {
            let key = self.buffers.nearest(device, written.start).map(|(key, _)| key);
            if let Some(buffer) = key.and_then(|key| self.buffers.get_mut(&key)) {
                buffer.contents.unwritten.remove(written.clone());
                buffer.contents.order.host_newer.remove(written);
            }
        }
        if tally.is_crowded {
            self.unexamined_launches += 1;
            self.log.note_limit(Limit::ManyMappings);
        }
        let Some(construct) = self.current_construct() else { return };
        let (mut used, site) = (construct.used.clone(), construct.site.clone());
        used.sort_unstable();
        used.dedup();
        for key in used {
            if let Some(buffer) =
                self.buffers.get_mut(&key).filter(|buffer| buffer.contents.is_poisoned)
            {
                buffer.note_kernel(&site);
            }
            self.check_redzones(key);
        }
        self.end_examination();
    }

    /// Reports writes next to a buffer at which the device did not stop.
    pub(super) fn check_redzones(&mut self, key: BufferKey) {
        let Some(buffer) = self.buffers.get_mut(&key) else { return };
        let overruns = buffer.take_overruns();
        for (_, side) in overruns.into_iter().zip(SIDES).filter(|&(is_overrun, _)| is_overrun) {
            let finding = overrun(buffer, format!("a kernel writes {side} of {buffer}"));
            self.log.report(
                finding.construct(&buffer.last_kernel.clone().unwrap_or_default(), IN_KERNEL),
            );
        }
    }
}

const SIDES: [&str; 2] = ["before the start", "past the end"];

/// The finding for an access outside a buffer. `what_happened` begins its message, as in "a kernel
/// reads".
pub fn out_of_bounds(buffer: &Buffer, what_happened: &str, bytes: &Bytes) -> FindingBuilder {
    let valid = buffer.bytes();
    overrun(buffer, format!("{what_happened} {} of {buffer}", side(&valid, bytes)))
        .note(bounds_note(&valid, bytes))
}

pub fn side(valid: &Bytes, bytes: &Bytes) -> &'static str {
    SIDES[usize::from(bytes.start >= valid.start)]
}

pub fn bounds_note(valid: &Bytes, bytes: &Bytes) -> String {
    let (offset, width) = (bytes.start.wrapping_sub(valid.start) as isize, bytes.len());
    let valid = match valid.len().checked_sub(1) {
        Some(last) => format!("the valid bytes are 0 to {last}"),
        None => "there are no valid bytes".into(),
    };
    format!("the access is at byte {offset} and {width} wide; {valid}")
}

/// Whether a read of unwritten bytes is surely a mistake. Copying a struct whole, unset members and
/// all, is none.
pub fn is_certainly_used(action: Action, bytes: &Bytes, is_all_unwritten: bool) -> bool {
    match action {
        Action::ReadAndUse => is_all_unwritten || bytes.len() >= 4,
        Action::ReadAndCopy => is_all_unwritten,
        _ => false,
    }
}

fn overrun(buffer: &Buffer, message: String) -> FindingBuilder {
    let help = if buffer.is_allocation() {
        "check the index, and that the size given to the allocation is in bytes".into()
    } else if let Some(component) = &buffer.component {
        format!("check the index, or widen `{component}` in the mapper")
    } else if buffer.is_part_of_struct {
        format!("name all the members that are used, or map the whole of `{}`", buffer.item())
    } else if buffer.item().contains(':') {
        let syntax = if buffer.is_fortran { "" } else { "; in C it is [start:length]" };
        format!("check the index, or widen the section in {}{syntax}", buffer.clause())
    } else {
        format!("check the index, or add what is missing to {}", buffer.clause())
    };
    FindingBuilder::about(Kind::OutOfBounds, buffer, message).help(help)
}

/// `item` gives the kernel's name for the buffer, here and below.
fn uninitialized(
    buffer: &Buffer,
    bytes: &Bytes,
    action: Action,
    item: impl Fn() -> String,
) -> Option<FindingBuilder> {
    if bytes.is_empty() || !buffer.is_unwritten(bytes) {
        return None;
    }
    let is_all_unwritten = buffer.is_unwritten(&buffer.bytes());
    // A byte or two can equal the poison by chance.
    let word = overlap(&(bytes.start / 4 * 4..bytes.end.next_multiple_of(4)), &buffer.bytes());
    if !is_all_unwritten && !buffer.holds_poison(&word) {
        return None;
    }
    let is_certain = is_certainly_used(action, bytes, is_all_unwritten);
    // A kernel that mirrors a boundary often moves a few corner cells that no kernel sets or uses.
    let is_harmless =
        action == Action::ReadAndCopy && !is_certain && buffer.contents.synced.is_empty();
    let help = if buffer.is_allocation() {
        "fill it first, with `omp_target_memcpy` or in a kernel".into()
    } else if buffer.map_type.to {
        "only a part of it was copied in: name the other members or elements in `map(to: ...)`"
            .into()
    } else if buffer.map_type.from {
        format!("to copy the host's value in, {}", buffer.advice_to_copy_in())
    } else {
        format!(
            "to copy the host's value in, {}, or add `target update to({})` before the kernel",
            buffer.advice_to_copy_in(),
            item()
        )
    };
    let what = if is_all_unwritten {
        format!("{buffer}, which")
    } else {
        format!("a part of {buffer} that")
    };
    let finding = FindingBuilder::about(
        Kind::Uninitialized,
        buffer,
        format!("a kernel reads {what} was never copied in or written"),
    )
    .warning_if(!is_certain)
    .harmless_if(is_harmless)
    .note(format!(
        "the read is at byte {} of {}",
        bytes.start - buffer.span.start,
        buffer.span.size
    ));
    Some(finding.help(help))
}

fn stale(buffer: &Buffer, bytes: &Bytes, item: impl Fn() -> String) -> Option<FindingBuilder> {
    let (offset, item) = (buffer.first_stale(bytes)? - buffer.span.start, item());
    let finding = FindingBuilder::about(
        Kind::StaleCopy,
        buffer,
        format!("a kernel reads a stale copy of {buffer}"),
    )
    .warning()
    .note(format!("the host has changed byte {offset} of {} since the last copy", buffer.span.size))
    .note("a `map` clause copies nothing if the data is already on the device");
    Some(finding.help(format!(
        "add `target update to({item})` before the kernel, or use `map(always, to: {item})` on the kernel"
    )))
}
