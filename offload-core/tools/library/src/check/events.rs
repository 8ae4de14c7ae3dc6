//! Follows constructs, and each buffer from its allocation to its release.
//!
//! A construct begins, allocates buffers, and reports each as mapped. Then it reports its list items,
//! which give the buffers their names and map types, and launches its kernel. At the end a mapping
//! is released, copied back, unmapped and freed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use offload_formats::findings::{Kind, Site};
use offload_formats::observer::{
    Directive, Event, ListItem, Location, Mapping, Name, Passed, Phase, Span,
};
use plugin_abi::Address;

use super::buffer::{Buffer, BufferKey, Role};
use super::choice::Input;
use super::construct::{Argument, Construct, site_of, site_of_kernel, this_thread};
use super::contents::Contents;
use super::leaks::lost_at_unmap;
use super::log::FindingBuilder;
use super::preloaded::watcher;
use super::{Checker, INSPECTOR, fork, heap, is_busy, with};
use crate::runtime;

#[inline(never)]
pub fn handle(device: usize, phase: Phase, event: &Event) {
    match (phase, event) {
        (Phase::Begin, &Event::Construct { directive, nowait, location }) => {
            begin_construct(device, directive, nowait, location);
        }
        (Phase::End, Event::Construct { .. }) => end_construct(),
        // What the runtime allocates here is then kept away from the program's arrays.
        (Phase::Begin, Event::Setup) => _ = watcher().inspect(|watcher| (watcher.enter)()),
        (Phase::End, Event::Setup) => _ = watcher().inspect(|watcher| (watcher.leave)()),
        (Phase::End, &Event::Allocate { host, device: start }) if start != 0 => {
            let is_shared = INSPECTOR.get().is_none_or(|inspector| inspector.adopt(start));
            with(|checker| checker.allocated(device, host, start, is_shared));
        }
        (Phase::Begin, &Event::Free { device: start }) => {
            with(|checker| checker.free(device, start))
        }
        (Phase::End, Event::Copy { .. } | Event::Fill(_)) => with(Checker::item_copied),
        (Phase::End, Event::CopyFromPeer) => with(|checker| {
            // What it has used of the host's memory is the runtime's own.
            checker.routine_copies.remove(&this_thread());
            checker.end_write();
        }),
        (Phase::Begin, &Event::Fill(span)) => with(|checker| checker.fill(device, span)),
        (Phase::Begin, Event::Launch { kernel }) => with(|checker| checker.launch(kernel)),
        (_, Event::Mapped(mapping)) => with(|checker| checker.mapped(mapping)),
        (_, Event::Released(mapping)) => with(|checker| checker.released(mapping)),
        (_, Event::Unmapped(mapping)) => with(|checker| checker.unmapped(mapping)),
        (_, Event::Entered(items)) => with(|checker| checker.entered(device, items)),
        (_, &Event::Declared { host, device: start, name }) => {
            with(|checker| checker.declared(device, host, start, name));
        }
        (_, &Event::Undeclared { device: start }) => {
            let key = BufferKey { variable_of: Some(device), start };
            with(|checker| {
                checker.remove_original(key);
                checker.buffers.remove_variable(key);
            });
        }
        (_, Event::ImageUnloaded) if !is_busy() => with(|checker| checker.sites.clear()),
        // A signal handler may fork or exit while its thread is in the checker.
        (_, Event::BeforeFork) if !is_busy() => fork::before(),
        (_, &Event::AfterFork { is_child }) => fork::after(is_child),
        (_, Event::Finished) if !is_busy() => {
            INSPECTOR.get().inspect(|inspector| inspector.finish());
            with(Checker::report_leaks);
        }
        _ => {}
    }
}

fn begin_construct(device: usize, directive: Directive, nowait: bool, location: Location) {
    // The runtime's work is no access of the program's.
    watcher().inspect(|watcher| (watcher.enter)());
    let known = with(|checker| checker.sites.get(&location).cloned());
    let site = known.unwrap_or_else(|| site_of(location).into());
    with(|checker| {
        checker.last_device = device;
        // A site that needs the stack may differ next time.
        if site.frames.is_empty() {
            checker.sites.entry(location).or_insert_with(|| site.clone());
        }
        let id = if nowait { checker.begin_deferred() } else { 0 };
        let (directive, follows_unordered) = (Some(directive), checker.unfinished.has_unordered());
        let construct =
            Construct { site, directive, id, follows_unordered, ..Construct::default() };
        checker.constructs.insert(this_thread(), construct.into());
    });
}

fn end_construct() {
    with(|checker| {
        let ended = checker.constructs.remove(&this_thread());
        ended.into_iter().for_each(|construct| checker.end_copies(*construct));
    });
    watcher().inspect(|watcher| (watcher.leave)());
}

impl Checker {
    fn allocated(&mut self, device: usize, host: Span, start: Address, is_shared: bool) {
        let role = match host.start {
            0 if is_shared => Role::Shared,
            0 => Role::Allocation,
            _ => Role::Temporary,
        };
        let mut buffer = Buffer::new(device, role, Span { start, ..host }, None, self.site());
        buffer.created_in = self.lasting_frames(&buffer.created_at);
        buffer.created_after = self.log.launches();
        self.log.note_memory_use();
        if !is_shared {
            buffer.contents.unwritten.insert(buffer.bytes());
        }
        if let Some(construct) = self.constructs.get_mut(&this_thread()) {
            let sibling = construct.created.first().and_then(|key| self.buffers.get(key));
            sibling.inspect(|sibling| buffer.is_tidied = sibling.is_tidied.clone());
            construct.created.push(BufferKey::allocated(start));
        }
        self.unfinished.forget_buffer(BufferKey::allocated(start));
        self.buffers.insert_allocated(buffer);
    }

    fn declared(&mut self, device: usize, host: Span, start: Address, name: Name) {
        let span = Span { start, ..host };
        let mut buffer =
            Buffer::new(device, Role::Variable, span, Some(host.start), Arc::default());
        buffer.name = runtime::text_of(name);
        buffer.sync_variable();
        let key = BufferKey { variable_of: Some(device), start };
        self.buffers.insert_variable(key, buffer);
        self.add_original(key);
    }

    fn buffer_of(&mut self, mapping: &Mapping) -> Option<&mut Buffer> {
        self.buffers.get_mut(&BufferKey::allocated(mapping.device)).filter(|_| mapping.is_counted)
    }

    fn mapped(&mut self, mapping: &Mapping) {
        self.warn_of_freed_originals();
        let Some(buffer) = self.buffer_of(mapping) else { return };
        (buffer.role, buffer.host) = (Role::Mapping, Some(mapping.host.start));
        buffer.name = runtime::text_of(mapping.name);
        // The mapper's name for the struct itself would say nothing.
        buffer.component =
            runtime::component_of(mapping.name).filter(|text| text.contains(['.', '%']));
        heap::lock_mappings().insert((mapping.host.start, mapping.device));
        self.add_original(BufferKey::allocated(mapping.device));
    }

    fn released(&mut self, mapping: &Mapping) {
        let Some(buffer) = self.buffer_of(mapping) else { return };
        buffer.is_being_unmapped = true;
    }

    fn unmapped(&mut self, mapping: &Mapping) {
        let site = self.site();
        if mapping.is_counted {
            self.remove_original(BufferKey::allocated(mapping.device));
        }
        let Some(buffer) = self.buffer_of(mapping) else { return };
        heap::lock_mappings().remove(&(mapping.host.start, mapping.device));
        // What has attached pointers is a descriptor or a struct, which goes when its data is fetched.
        if !buffer.was_copied_back && buffer.contents.order.unrelated.is_empty() {
            buffer.is_tidied.store(true, Relaxed);
        }
        let Some(finding) = lost_at_unmap(buffer, &site) else { return };
        let finding =
            self.scratch.judge(&self.buffers[&BufferKey::allocated(mapping.device)], finding);
        self.log.report(finding);
    }

    fn entered(&mut self, device: usize, items: &[ListItem]) {
        let Some(mut construct) = self.constructs.remove(&this_thread()) else { return };
        construct.created.sort_unstable();
        for &item in items {
            let start = match item.passed {
                Passed::Copy(start) => start,
                Passed::Literal(value) | Passed::Unmatched(value) => {
                    let is_literal = matches!(item.passed, Passed::Literal(_));
                    construct.untranslated.push(Argument { value, name: item.name, is_literal });
                    continue;
                }
            };
            let Some((key, _)) = self.buffers.nearest(device, start) else { continue };
            let Some(buffer) = self.buffers.get_mut(&key) else { continue };
            construct.used.push(key);
            construct.named.push((key, item));
            if construct.created.binary_search(&key).is_ok() {
                let is_whole = item.has_storage && item.host.size == buffer.span.size;
                buffer.map_type.to |= item.map_type.to;
                buffer.map_type.from |= item.map_type.from;
                buffer.map_type.implicit |= item.map_type.implicit && is_whole;
                buffer.is_descriptor |= is_whole && item.is_descriptor;
                buffer.name_after(&item);
            } else if let Some(finding) = mapped_after_free(buffer, &item, &construct.site) {
                self.log.report(finding);
            }
        }
        if construct.directive == Some(Directive::Target) {
            let input = |(place, item)| (Input::Item(place), self.input_value(device, item));
            construct.inputs = items.iter().enumerate().map(input).collect();
        }
        self.constructs.insert(this_thread(), construct);
    }

    fn launch(&mut self, kernel: &str) {
        // A strict device asks for a plan, and its launches are counted then.
        if INSPECTOR.get().is_none() {
            self.log.count_launch(false);
        }
        let Some(construct) = self.constructs.get_mut(&this_thread()) else { return };
        construct.kernel = kernel.into();
        if construct.site.line.is_none()
            && let Some(site) = site_of_kernel(kernel)
        {
            construct.site = Site { frames: construct.site.frames.clone(), ..site }.into();
            for key in &construct.created {
                let Some(buffer) = self.buffers.get_mut(key) else { continue };
                buffer.created_at = construct.site.clone();
            }
        }
    }

    fn free(&mut self, device: usize, start: Address) {
        let (key, site, is_routine) =
            (BufferKey::allocated(start), self.site(), self.current_construct().is_none());
        if let Some(finding) = self.invalid_free(device, start).filter(|_| is_routine) {
            self.log.stop(finding.construct(&site, "in this call"));
        }
        self.check_redzones(key);
        match self.current_construct() {
            Some(construct) => construct.freed.extend(construct.follows_unordered.then_some(key)),
            None => self.check_end(key, &site),
        }
        if let Some(buffer) = self.buffers.get_mut(&key) {
            (buffer.freed_at, buffer.contents) = (Some(site), Contents::default());
        }
    }

    /// The finding, if a routine such as `omp_target_free` must not be given this address.
    fn invalid_free(&self, device: usize, start: Address) -> Option<FindingBuilder> {
        let exact = self.buffers.get(&BufferKey::allocated(start));
        let Some(buffer) = exact.or(self.buffers.nearest(device, start).map(|(_, buffer)| buffer))
        else {
            let finding = FindingBuilder::new(
                Kind::InvalidFree,
                device,
                "the program frees memory that no device allocated".into(),
            );
            return Some(
                finding.help("pass what `omp_target_alloc` returned, and host memory to `free`"),
            );
        };
        let about = |message| FindingBuilder::about(Kind::InvalidFree, buffer, message);
        Some(if !buffer.is_allocation() {
            about(format!("the program frees the device's copy of {buffer}")).help(format!(
                "a mapping ends with `target exit data map(delete: {})`",
                buffer.item()
            ))
        } else if buffer.freed_at.is_some() {
            about(format!("{buffer} is freed twice"))
                .help("free it once, and then set the pointer to NULL")
        } else if buffer.span.start != start {
            about(format!("the program frees an address that is not the start of {buffer}"))
                .help("pass what `omp_target_alloc` returned")
        } else if buffer.device != device {
            FindingBuilder::about(
                Kind::WrongDevice,
                buffer,
                format!("{buffer} on device {} is freed on device {device}", buffer.device),
            )
            .help("pass the number of the device on which it was allocated")
        } else {
            return None;
        })
    }
}

/// The finding for a clause that matches a mapping whose original has been freed. The kernel gets
/// the old data, whether or not the program has allocated that memory again.
fn mapped_after_free(buffer: &mut Buffer, item: &ListItem, site: &Site) -> Option<FindingBuilder> {
    if item.map_type.always && item.map_type.to {
        buffer.host_freed_at = None;
    }
    let freed = buffer
        .host_freed_at
        .as_ref()
        .filter(|_| item.has_storage && (item.map_type.to || item.map_type.from))?;
    let name = runtime::text_of(item.name).map_or("a list item".into(), |name| format!("`{name}`"));
    let finding = FindingBuilder::about(
        Kind::FreedWhileMapped,
        buffer,
        format!("{name} is mistaken for {buffer}, which was freed while it was mapped"),
    )
    .construct(site, "this finds the old mapping, and copies nothing")
    .release(freed, "freed here");
    Some(finding.help(format!(
        "after its last use on the device, add `target exit data map(delete: {})`",
        buffer.item()
    )))
}
