//! Judges the buffers of the program's MPI calls.
//!
//! One in device memory is treated as a kernel's access would be, and MPI gets the address at which
//! the host can use it. One in host memory counts as used at the call, whenever MPI really does so.

use offload_formats::findings::{Kind, Site};
use offload_formats::host::{HostAccess, MessageBuffer, OPEN_VIEW_DISTANCE};

use super::buffer::{Buffer, BufferKey, Role};
use super::buffers::is_in_device_range;
use super::contents::{Bytes, overlap};
use super::log::FindingBuilder;
use super::wild_accesses::misuse;
use super::{Checker, host, with};

const IN_CALL: &str = "in this call";

pub extern "C" fn on_message(message: &MessageBuffer) -> isize {
    let &MessageBuffer { address, bytes, is_dense, reads, writes, .. } = message;
    with(|checker| {
        let who = format!("`{}`", message.function);
        if is_in_device_range(address) {
            checker.message_on_device(message, &who);
            return -(OPEN_VIEW_DISTANCE as isize);
        }
        if is_dense && (reads || writes) {
            let access = HostAccess { bytes, reads, writes, is_exact: true, ..Default::default() };
            checker.host_uses(&access, &who);
        }
        0
    })
}

pub extern "C" fn on_message_ended() {
    with(Checker::end_write);
}

impl Checker {
    fn message_on_device(&mut self, message: &MessageBuffer, who: &str) {
        let Some((key, buffer)) = self.buffers.nearest(0, message.address) else { return };
        let what_happened = format!("{who} {}", if message.writes { "writes" } else { "reads" });
        let is_known = !message.bytes.range().is_empty();
        let bytes =
            if is_known { message.bytes.range() } else { message.address..buffer.span.end() };
        if buffer.freed_at.is_some() || is_known && overlap(&bytes, &buffer.bytes()) != bytes {
            let finding = misuse(buffer, buffer.device, &what_happened, &bytes);
            self.log.stop(finding.construct(&host::call_site(), IN_CALL));
        }
        let bytes = overlap(&bytes, &buffer.bytes());
        if buffer.role != Role::Shared && !bytes.is_empty() {
            self.use_on_device(key, &bytes, message, who);
        }
    }

    fn use_on_device(&mut self, key: BufferKey, bytes: &Bytes, message: &MessageBuffer, who: &str) {
        if message.is_dense && (message.reads || message.writes) {
            self.check_call(key, bytes, who, message.writes);
        }
        if message.writes && !message.writes_later {
            self.spoil_snapshots(key);
        }
        self.look_at(key, false);
        let Some(buffer) = self.buffers.get_mut(&key) else { return };
        buffer.poison();
        buffer.note_copied_part(bytes);
        if message.reads
            && message.is_dense
            && let Some(finding) = bad_read(buffer, bytes, who)
        {
            let site: Site = host::call_site();
            self.log.report(finding.construct(&site, IN_CALL));
        }
        if message.writes {
            buffer.contents.unwritten.remove(bytes.clone());
            buffer.contents.order.host_newer.remove(bytes.clone());
            // The data arrives later, so a small buffer cannot be compared now.
            buffer.watch.expects_changes = true;
            buffer.message_bytes.extend(message.writes_later.then(|| bytes.clone()));
        }
        self.watch_after_kernel(key);
    }
}

fn bad_read(buffer: &mut Buffer, bytes: &Bytes, who: &str) -> Option<FindingBuilder> {
    // A message that is packed with gaps has some unwritten bytes, and does no harm.
    if buffer.is_unwritten(bytes) {
        buffer.has_reported_unwritten_read = true;
        let message = format!("{who} reads {buffer}, which was never copied in or written");
        let finding = FindingBuilder::about(Kind::Uninitialized, buffer, message);
        return Some(
            finding.warning().help("fill it first, in a kernel or with a copy from the host"),
        );
    }
    buffer.find_stale();
    let offset = buffer.first_stale(bytes)? - buffer.span.start;
    let finding = FindingBuilder::about(
        Kind::StaleCopy,
        buffer,
        format!("{who} reads a stale copy of {buffer}"),
    )
    .warning()
    .note(format!(
        "the host has changed byte {offset} of {} since the last copy",
        buffer.span.size
    ));
    Some(finding.help(format!("add `target update to({})` before the call", buffer.item())))
}
