//! Gives a kernel a [`Substitute`] for a structure that flang passes only as descriptors.

use anyhow::{Result, ensure};

use crate::base::address::HostAddress;
use crate::base::item::{Item, ItemList, MapType};
use crate::base::memory::HostMemory;
use crate::base::span::Span;
use crate::mapping::{DataEnvironment, Substitute};

/// Bytes that may follow the last allocatable component that a region uses.
const TAIL: usize = 64 << 10;

/// The list ends with a parameter at `first`, which spans some components, and with those.
///
/// # Safety
/// The items are flang's.
pub unsafe fn replace_if_needed(
    list: &mut ItemList,
    first: usize,
    data: &mut DataEnvironment,
) -> Result<()> {
    let (parent, members) = (list.items[first], &list.items[first + 1..]);
    let is_inside = |item: &Item| item.has_storage() && parent.host.contains(*item.host);
    let inside = || members.iter().filter(|item| is_inside(item));
    if data.rules.unified
        || parent.base > parent.host.start
        || !inside().all(|item| item.is(MapType::DESCRIPTOR))
    {
        return Ok(());
    }
    let is_implicit = inside().any(|item| item.is(MapType::IMPLICIT));
    // Components that were entered one by one lie apart on the device, and need a substitute too.
    if !is_implicit && inside().count() < 2 {
        return Ok(());
    }
    match data.mapping_in(*parent.host)? {
        Some(mapped) if mapped.contains(*parent.host) => return Ok(()),
        None if !is_implicit => return Ok(()),
        _ => {}
    }

    let known = parent.host.end - parent.base;
    let mut bytes = vec![0; known + if is_implicit { TAIL } else { 0 }];
    let size = super::read_if_there(parent.base, &mut bytes);
    ensure!(
        size >= known,
        "cannot read the structure at {:#x}: {}\n  help: name it in a `map` clause",
        parent.base,
        std::io::Error::last_os_error()
    );
    bytes.truncate(size);
    // SAFETY: the substitute keeps the copy until the region ends. The original has just been read,
    // and only those of its bytes are written that the kernel has changed.
    let [copy, original] = [HostAddress(bytes.as_ptr() as usize), parent.base]
        .map(|start| unsafe { HostMemory::new(Span::new(start, size)) });
    let mut kind = MapType::PARAMETER | MapType::PRIVATE | MapType::TO;
    let (mut captures, mut others) = (Vec::new(), Vec::new());
    for (position, mut item) in (first + 1..).zip(list.items.drain(first..).skip(1)) {
        let is_pointee = item.is(MapType::POINTER_AND_OBJECT);
        if is_pointee && parent.host.contains(Span::new(item.pointer(), 1)) {
            let pointer = copy.start + (item.pointer() - parent.base);
            let pointee = Span::new(item.host.start, 0);
            let capture = MapType::CAPTURE | MapType::IMPLICIT;
            // SAFETY: the pointer lies in the copy.
            captures.push(unsafe { Item::new(capture, item.base, pointee, pointer, item.name) });
            item.kind -= MapType::POINTER_AND_OBJECT;
            if is_implicit {
                kind |= item.kind & MapType::FROM;
            }
        }
        if !is_inside(&item) {
            others.push((position, item));
        }
    }
    list.push(Item::plain(kind, copy.start, copy, parent.name));
    captures.into_iter().for_each(|capture| list.push(capture));
    for section in data.sections.iter_mut().filter(|section| section.item > first) {
        section.item = list.items.len() + others.partition_point(|&(old, _)| old < section.item);
    }
    others.into_iter().for_each(|(_, item)| list.push(item));
    data.substitutes.push(Substitute { item: first, original, bytes });
    Ok(())
}
