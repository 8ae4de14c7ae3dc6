//! Copies between a mapping's two sides, and the attachment of pointers.

use anyhow::Result;
use plugin_abi::Direction;

use super::DataEnvironment;
use super::attachments::Attachments;
use super::claims::Marks;
use super::slot::Mapping;
use crate::base::address::DeviceAddress;
use crate::base::address::POINTER_SIZE;
use crate::base::item::{HeldIndex, Item, MapType};
use crate::base::memory::HostMemory;
use crate::base::source::Name;
use crate::base::span::HostSpan;
use crate::memory::transfer::{DeviceSide, WorkQueue};
use crate::observe::{self, Event};

impl DataEnvironment {
    /// Copies the part of `host` that lies in the mapping.
    #[inline(always)]
    pub(super) fn upload(
        &mut self,
        index: HeldIndex,
        host: HostMemory,
        name: Name,
        queue: &mut WorkQueue,
    ) -> Result<()> {
        let held = self.claims.held(index);
        held.marks |= Marks::COPYING;
        let blank = held.is(Marks::CREATED);
        let mapping = &*held.mapping();
        let host = host.within(mapping.host);
        let event = || copy_event(Direction::ToDevice, mapping, *host, name);
        observe::copying(
            self.rules.device,
            queue,
            event,
            #[inline(always)]
            |queue| {
                for_each_part(
                    mapping,
                    host,
                    #[inline(always)]
                    move |part, attached| {
                        let side = mapping.device_side(*part, blank);
                        match attached {
                            None => queue.upload(side, part),
                            // Writing an attached pointer again saves splitting the transfer there.
                            Some(value) if !queue.is_immediate() => queue.write_word(side, value.0),
                            Some(_) => Ok(()),
                        }
                    },
                )
            },
        )
    }

    /// Copies back the part of `host` that lies in the mapping.
    #[inline(always)]
    pub(super) fn download(
        &mut self,
        index: HeldIndex,
        host: HostMemory,
        name: Name,
        queue: &mut WorkQueue,
    ) -> Result<()> {
        let held = self.claims.held(index);
        held.marks |= Marks::COPYING;
        let is_own = held.is(Marks::CREATED | Marks::FETCHED);
        let mapping = &*held.mapping();
        // Prefetched bytes are still current if no other construct has used the mapping.
        let prefetched = is_own && !queue.is_immediate() && !mapping.shared;
        let host = host.within(mapping.host);
        let event = || copy_event(Direction::ToHost, mapping, *host, name);
        observe::copying(
            self.rules.device,
            queue,
            event,
            #[inline(always)]
            |queue| {
                for_each_part(
                    mapping,
                    host,
                    #[inline(always)]
                    move |part, attached| {
                        let side = mapping.device_side(*part, false);
                        if attached.is_some() || prefetched && queue.take_prefetched(part, side) {
                            return Ok(());
                        }
                        queue.download(part, side)
                    },
                )
            },
        )
    }

    /// Points the device's copy of an item's base pointer at the device's copy of its pointee.
    /// `index` is the mapping that holds the pointer.
    #[inline(never)]
    pub(super) fn attach(
        &mut self,
        item: &Item,
        index: HeldIndex,
        queue: &mut WorkQueue,
    ) -> Result<()> {
        if !queue.is_immediate() {
            self.note_attachment(item, index);
        }
        let pointee_is_new =
            item.held.is_some_and(|held| self.claims.held(held).is(Marks::CREATED));
        let held = self.claims.held(index);
        let pointer_is_new = held.is(Marks::CREATED);
        let mapping = held.mapping();
        let (pointer, value) = (*item.pointer_memory(), item.device_base);

        let write = if item.is(MapType::ATTACH) {
            let always = item.is(MapType::ALWAYS) || self.rules.always_attach;
            let due = item.is_mapped() && (pointee_is_new || pointer_is_new || always);
            // A descriptor's bounds may have changed though its address has not.
            due && (mapping.extras().attachments.attach(pointer, value)
                || pointer.size() > POINTER_SIZE)
        } else if item.is_mapped() {
            mapping.extras().attachments.attach(pointer, value)
        } else if item.is(MapType::CAPTURE) {
            false
        } else {
            // With no pointee on the device the pointer has its host value.
            let was_attached =
                mapping.extras.as_mut().is_some_and(|it| it.attachments.detach(pointer.start));
            was_attached || pointer_is_new || self.rules.unified
        };
        if write {
            let side = mapping.device_side(pointer, pointer_is_new);
            held.marks |= Marks::COPYING;
            write_pointer(queue, self.rules.device, side, item, value)?;
        }
        Ok(())
    }
}

/// Writes a pointer, or a descriptor whose other fields come from the host's.
pub fn write_pointer(
    queue: &mut WorkQueue,
    device: usize,
    side: DeviceSide,
    item: &Item,
    value: DeviceAddress,
) -> Result<()> {
    let host = item.pointer_memory();
    let event = || Event::Copy {
        direction: Direction::ToDevice,
        host: host.plain(),
        device: side.memory.start.0,
        name: item.name,
        strided: false,
        attaches: true,
    };
    observe::copying(device, queue, event, |queue| {
        queue.write_word(side, value.0)?;
        match host.size() - POINTER_SIZE {
            0 => Ok(()),
            rest => queue.upload(side.slice(POINTER_SIZE, rest), host.slice(POINTER_SIZE, rest)),
        }
    })
}

fn copy_event(
    direction: Direction,
    mapping: &Mapping,
    host: HostSpan,
    name: Name,
) -> Event<'static> {
    let device = mapping.translate(host.start).0;
    Event::Copy { direction, host: host.plain(), device, name, strided: false, attaches: false }
}

/// Visits, in order, each stretch of `host` that has no attached pointer, and each attached pointer
/// that lies wholly in `host`. A pointer comes with its value on the device.
#[inline(always)]
fn for_each_part(
    mapping: &Mapping,
    host: HostMemory,
    mut visit: impl FnMut(HostMemory, Option<DeviceAddress>) -> Result<()>,
) -> Result<()> {
    if let Some(attachments) = mapping.attachments() {
        return for_each_part_around_pointers(attachments, host, visit);
    }
    if host.is_empty() { Ok(()) } else { visit(host, None) }
}

#[inline(never)]
fn for_each_part_around_pointers(
    attachments: &Attachments,
    host: HostMemory,
    mut visit: impl FnMut(HostMemory, Option<DeviceAddress>) -> Result<()>,
) -> Result<()> {
    let (span, mut visit) = (*host, |part, value| visit(host.within(part), value));
    let mut next = span.start;
    for (HostSpan { start, end }, value) in attachments.near(span) {
        if next < start {
            visit(HostSpan { start: next, end: start }, None)?;
        }
        let pointer = HostSpan::new(start, POINTER_SIZE);
        if span.contains(pointer) {
            visit(pointer, Some(value))?;
        }
        next = next.max(end);
    }
    if next < span.end { visit(HostSpan { start: next, end: span.end }, None) } else { Ok(()) }
}
