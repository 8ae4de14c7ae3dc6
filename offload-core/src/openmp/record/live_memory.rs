//! The memory that a launch could use, besides its own image.

use std::sync::Arc;

use anyhow::Result;
use offload_formats::launch::Memory;
use plugin_abi::{Address, MemoryKind};

use crate::base::item::{Item, MapType};
use crate::base::summary::Lifetime;
use crate::code::image::EntryKind;
use crate::device::open::{Program, ThreadContext};
use crate::observe::tools::names::variable_of;

/// The region's data has been mapped, and no other thread is using a device.
pub fn list(context: &mut ThreadContext, own: &Arc<Program>) -> Result<Vec<Memory>> {
    let mut all = Vec::new();
    // The kernel may have been given pointers to another library's variables.
    for program in context.device.programs().iter().filter(|other| !Arc::ptr_eq(other, own)) {
        for entry in program.contents()?.globals.iter().filter(|it| it.kind == EntryKind::Variable)
        {
            let name = Some(entry.name.to_string_lossy().into_owned());
            all.extend(program.global(&entry.name)?.map(|it| on_device(it.address, it.size, name)));
        }
    }
    for mapping in context.data.summaries().iter().filter(|it| it.lifetime != Lifetime::Declared) {
        let name = variable_of(mapping.name).expression();
        all.push(on_device(mapping.device.0, mapping.host.size(), name));
    }
    for (kind, span) in context.device.lent() {
        all.push(Memory {
            on_host: kind != MemoryKind::Device,
            ..on_device(span.start, span.size(), None)
        });
    }
    let unified = context.data.rules.unified;
    all.extend(context.list.items.iter().filter_map(|item| outside_the_table(item, unified)));
    Ok(all)
}

fn on_device(address: Address, size: usize, name: Option<String>) -> Memory {
    Memory { address, size, name: name.map(Into::into).into(), on_host: false }
}

/// A private copy, or host memory that the kernel uses in place.
fn outside_the_table(item: &Item, unified: bool) -> Option<Memory> {
    let (name, size) = (item.name.expression(), item.host.size());
    if item.is(MapType::PRIVATE) && !item.is(MapType::LITERAL) {
        let offset = if item.is(MapType::ATTACH) { 0 } else { item.host.start - item.base };
        return Some(on_device((item.device_base + offset).0, size, name));
    }
    (unified && item.has_storage() && !item.is_mapped())
        .then(|| Memory { on_host: true, ..on_device(item.host.start.0, size, name) })
}
