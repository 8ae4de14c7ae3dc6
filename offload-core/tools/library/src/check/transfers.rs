//! Checks each copy before it is made, and notes what it changes.

use std::sync::Arc;

use offload_formats::findings::{Kind, Site};
use offload_formats::observer::{Directive, Span};
use plugin_abi::{Address, Direction, Transfer};
use rangemap::RangeSet;

use super::buffer::{Buffer, BufferKey, Role};
use super::buffers::is_in_device_range;
use super::construct::this_thread;
use super::contents::{Bytes, overlap};
use super::leaks::lost_result;
use super::log::FindingBuilder;
use super::wild_accesses::{host_misuse, misuse};
use super::{Checker, heap, host};

const IN_COPY: &str = "in this copy";
pub const CHECK_LENGTH: &str =
    "check the length against the host's array: a section counts elements, and a routine bytes";
/// A run of unwritten bytes shorter than this may be a struct's padding.
const LONGEST_PADDING: usize = 7;

impl Checker {
    pub(super) fn transfer(&mut self, device: usize, transfer: &Transfer) {
        let &Transfer { direction, source, destination, width, rows, .. } = transfer;
        let whole = |start, pitch| start..start + (rows - 1) * pitch + width;
        let sides = [
            (
                whole(source, transfer.source_pitch),
                direction != Direction::ToDevice,
                "a copy reads",
            ),
            (
                whole(destination, transfer.destination_pitch),
                direction != Direction::ToHost,
                "a copy writes",
            ),
        ];
        let on_host = sides.iter().find(|side| !side.1).map(|side| (side.0.clone(), side.2));
        let [from, to] = sides.map(|(bytes, is_on_device, what_happened)| match is_on_device {
            true => self.device_side(device, &bytes, what_happened),
            false => self.host_side(&bytes, what_happened),
        });
        if let Some((bytes, _)) = &on_host {
            self.budget.note_copy(rows * width);
            self.lend(bytes, direction == Direction::ToHost);
        }
        if let Some((bytes, what_happened)) = on_host
            && let Some(finding) = host_overrun(device, &bytes, what_happened)
        {
            let finding = self.in_copy_of(from.or(to), finding);
            self.log.stop(finding);
        }
        to.inspect(|&key| self.spoil_snapshots(key));
        for row in 0..rows {
            let source = source + row * transfer.source_pitch;
            let destination = destination + row * transfer.destination_pitch;
            let other = |address| (direction != Direction::WithinDevice).then_some(address);
            from.inspect(|&key| self.copy_out(key, source..source + width, other(destination)));
            to.inspect(|&key| self.copy_in(key, destination..destination + width, other(source)));
        }
    }

    pub(super) fn fill(&mut self, device: usize, span: Span) {
        let bytes = span.range();
        if super::INSPECTOR.get().is_some()
            && let Some(key) = self.device_side(device, &bytes, "`omp_target_memset` writes")
        {
            self.spoil_snapshots(key);
            self.copy_in(key, bytes, None);
        }
    }

    /// Returns the buffer that holds the device's side of a copy, and ends the program if that side
    /// is not valid. `None` is for memory that device code allocated, and variables that the host
    /// does not have.
    fn device_side(
        &mut self,
        device: usize,
        bytes: &Bytes,
        what_happened: &str,
    ) -> Option<BufferKey> {
        let finding = match self.buffers.nearest(device, bytes.start) {
            Some((key, buffer))
                if buffer.is_usable_on(device) && overlap(bytes, &buffer.bytes()) == *bytes =>
            {
                return Some(key);
            }
            Some((_, buffer)) => misuse(buffer, device, what_happened, bytes),
            None if host::is_readable(bytes.start) => FindingBuilder::new(
                Kind::HostMemory,
                device,
                format!("{what_happened} host memory as if it were on device {device}"),
            )
            .help("for the host's side, pass `omp_get_initial_device()` as the device"),
            None => return None,
        };
        let site = self.site();
        self.log.stop(finding.construct(&site, IN_COPY))
    }

    /// Ends the program if the host's side of a copy lies in device memory. It returns no buffer.
    fn host_side(&mut self, bytes: &Bytes, what_happened: &str) -> Option<BufferKey> {
        let (_, buffer) =
            self.buffers.nearest(0, bytes.start).filter(|_| is_in_device_range(bytes.start))?;
        if buffer.role == Role::Shared
            && buffer.freed_at.is_none()
            && overlap(bytes, &buffer.bytes()) == *bytes
        {
            return None;
        }
        let mut finding =
            host_misuse(buffer, &format!("the host's side of {what_happened}"), bytes);
        if finding.0.kind == Kind::DeviceMemory {
            finding.0.help = vec!["a device pointer goes in `is_device_ptr`, not `map`; a routine needs its device's number".into()];
        }
        let site = self.site();
        self.log.stop(finding.construct(&site, IN_COPY))
    }

    /// Names the running copy and its mapping, whose map type may not be known yet.
    fn in_copy_of(&self, key: Option<BufferKey>, mut finding: FindingBuilder) -> FindingBuilder {
        let buffer =
            key.and_then(|key| self.buffers.get(&key)).filter(|buffer| buffer.host.is_some());
        if let Some(buffer) = buffer {
            finding.0.message += &format!(", for {buffer}");
            finding.0.variable = buffer.name.clone();
            finding.0.sites.mapping =
                Some(Site { label: "mapped here".into(), ..Site::clone(&buffer.created_at) });
        }
        finding.construct(&self.site(), IN_COPY)
    }

    /// What a copy in either direction starts with. Returns the place of its construct, if it has one.
    fn before_copy(
        &mut self,
        key: BufferKey,
        bytes: &Bytes,
        host: Option<Address>,
        is_back: bool,
    ) -> Option<Arc<Site>> {
        let original = self.buffers.get_mut(&key).and_then(|buffer| {
            buffer.note_copied_part(bytes);
            buffer.original(bytes.start)
        });
        if host.is_some() && host == original {
            self.note_copy(key, bytes, is_back);
        }
        let site = self.current_construct().map(|construct| construct.site.clone());
        if site.is_none() {
            host.inspect(|&host| self.note_routine_copy(key, bytes, host, is_back));
            self.check_call(key, bytes, "a copy", !is_back);
        }
        site
    }

    /// Notes a copy into a buffer. `source` is its host address, if it comes from the host.
    fn copy_in(&mut self, key: BufferKey, bytes: Bytes, source: Option<Address>) {
        let construct_site = self.before_copy(key, &bytes, source, false);
        let Some(buffer) = self.buffers.get_mut(&key) else { return };
        let is_construct = construct_site.is_some();
        buffer.contents.unwritten.remove(bytes.clone());
        if source.is_some() && source == buffer.original(bytes.start) {
            if let Some(site) = construct_site
                && let Some(finding) = lost_result(buffer, &bytes, "overwritten")
            {
                self.log.report(finding.release(&site, "the host's data is copied over them here").help(format!(
                    "to keep the result, add `target update from({})` before that copy, or send only what the host changed",
                    buffer.item_at(&site)
                )));
            }
            if !buffer.sync(bytes, true) {
                let message = "a copy reads host memory that is not readable".into();
                // It is only a warning, since the program's own fault handler may make it readable.
                let finding =
                    FindingBuilder::new(Kind::OutOfBounds, buffer.device, message).warning();
                let finding = self.in_copy_of(Some(key), finding.help(CHECK_LENGTH));
                self.log.report(finding);
            }
        } else if is_construct {
            buffer.separate(bytes);
        } else {
            buffer.contents.order.forget(&bytes);
            buffer.contents.synced.remove(bytes);
        }
    }

    /// Notes a copy out of a buffer. `destination` is its host address, if it goes to the host.
    fn copy_out(&mut self, key: BufferKey, bytes: Bytes, destination: Option<Address>) {
        let construct_site = self.before_copy(key, &bytes, destination, true);
        let Some(buffer) = self.buffers.get_mut(&key) else { return };
        let original = buffer.host.map(|host| host + (bytes.start - buffer.span.start));
        if let Some(site) =
            construct_site.filter(|_| destination.is_some() && destination == original)
        {
            if let Some(freed) = &buffer.host_freed_at {
                let finding = FindingBuilder::about(
                    Kind::FreedWhileMapped,
                    buffer,
                    format!("{buffer} is copied back to host memory that has been freed"),
                )
                .release(freed, "freed here")
                .help("free it after the mapping ends");
                self.log.stop(finding.construct(&site, "copied back here"));
            }
            self.scratch.note_copy_back(buffer, self.log.launches());
            self.constructs.entry(this_thread()).and_modify(|construct| {
                match &mut construct.copied_back {
                    Some((_, copied)) => copied.insert(bytes.clone()),
                    none => *none = Some((key, RangeSet::from([bytes.clone()]))),
                }
            });
        }
        let host = destination.map(|start| start..start + bytes.len());
        if destination.is_none() || destination != original {
            buffer.contents.saved_elsewhere.insert(bytes);
            // The original stays as stale as it was, but the destination may be another buffer's.
            host.inspect(|host| self.release(host));
            return;
        }
        if buffer.is_being_unmapped {
            buffer.contents.synced.remove(bytes);
        } else {
            buffer.sync(bytes, false);
        }
        host.inspect(|host| self.release_copied(key, host));
    }

    /// Ends a copy. Warns if a list item that has been copied back, perhaps in many transfers, held
    /// unwritten bytes.
    pub(super) fn item_copied(&mut self) {
        self.end_write();
        self.end_routine_copy();
        let Some(construct) = self.constructs.get_mut(&this_thread()) else { return };
        let Some((key, copied)) = construct.copied_back.take() else { return };
        let Some(buffer) =
            self.buffers.get_mut(&key).filter(|buffer| !buffer.has_reported_unwritten_read)
        else {
            return;
        };
        copied.iter().for_each(|bytes| buffer.find_writes(bytes));
        if let Some(finding) = unwritten_copy(buffer, &copied, construct.directive) {
            self.log.report(finding.construct(&construct.site, "copied back here"));
        }
    }
}

/// Whether the host's side of a copy is larger than the memory that it starts in.
fn host_overrun(device: usize, bytes: &Bytes, what_happened: &str) -> Option<FindingBuilder> {
    let finding =
        |what| FindingBuilder::new(Kind::OutOfBounds, device, format!("{what_happened} {what}"));
    let finding = match heap::allocation_around(bytes.start) {
        Some(allocation) if bytes.end > allocation.end => {
            finding("past the end of the host's allocation").note(format!(
                "the copy is of {} bytes from byte {}; the host allocated {}",
                bytes.len(),
                bytes.start - allocation.start,
                allocation.len()
            ))
        }
        None if host::has_hole(bytes) => finding("memory that the host does not have")
            .note(format!("the copy is of {} bytes from {:#x}", bytes.len(), bytes.start)),
        _ => return None,
    };
    Some(finding.help(CHECK_LENGTH))
}

/// The finding for unwritten bytes among those copied back, unless they look like a struct's
/// padding.
fn unwritten_copy(
    buffer: &Buffer,
    copied: &RangeSet<Address>,
    directive: Option<Directive>,
) -> Option<FindingBuilder> {
    let runs: Vec<_> = buffer.contents.unwritten.intersection(copied).collect();
    let size: usize = copied.iter().map(|run| run.len()).sum();
    let (first, total) = (runs.first()?, runs.iter().map(|run| run.len()).sum::<usize>());
    // Short runs are taken for padding, except one that looks like a forgotten element. Padding
    // would repeat in an array of structs, and seldom lies at the edge of a single struct.
    let is_at_edge = first.start == buffer.span.start || first.end == buffer.span.end();
    let is_element = is_at_edge || buffer.item().contains(':');
    let is_one_element =
        is_element && runs.len() == 1 && first.len() >= 4 && 16 * first.len() <= size;
    if total < size && !is_one_element && runs.iter().all(|run| run.len() <= LONGEST_PADDING) {
        return None;
    }
    // A buffer for messages is often packed with gaps, and the host keeps nothing of its own there.
    let is_staging = directive == Some(Directive::Update) && buffer.map_type_name() == "alloc";
    let finding = FindingBuilder::about(
        Kind::Uninitialized,
        buffer,
        format!("copying {buffer} back overwrites the host's data with bytes that nothing wrote"),
    )
    .warning()
    .harmless_if(is_staging && 2 * total <= size)
    .note(format!(
        "{total} of {size} bytes were never written, the first at byte {}",
        first.start - buffer.span.start
    ));
    Some(finding.help(match buffer.map_type.to {
        true => "copy back only the members or elements that were copied in or written".into(),
        false => format!(
            "to keep the host's values there, {}; or copy back only what the kernels write",
            buffer.advice_to_copy_in()
        ),
    }))
}
