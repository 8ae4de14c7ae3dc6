//! Translates the runtime's events to those of the observer interface, so that the tools library
//! depends on none of the runtime's own types.

use offload_formats::observer::{self as tools, Directive, ListItem, Passed};

use super::Library;
use crate::base::item::{Item, ItemList, MapType};
use crate::base::libomp::{self, target_tasks};
use crate::base::source::{Location, Name};
use crate::base::span::Span;
use crate::base::summary::{Counts, Lifetime, Overlap, Summary};
use crate::observe::{Change, Construct, Event, Phase};

pub fn forward(device: usize, phase: Phase, event: &Event) {
    let Some(library) = super::loaded() else { return };
    let phase = match phase {
        Phase::Begin => tools::Phase::Begin,
        Phase::End => tools::Phase::End,
        Phase::Instant => tools::Phase::Instant,
    };
    let send = |event: &tools::Event| (library.tools.observe)(device, phase, event);
    match *event {
        Event::Construct { kind, nowait, list } => {
            let location = tools::Location(list.location.address());
            send(&tools::Event::Construct { directive: directive(kind), nowait, location });
            if phase == tools::Phase::Begin {
                let note = |event| (library.tools.observe)(device, tools::Phase::Instant, event);
                if list.has(MapType::RETURNED) {
                    note(&tools::Event::DeviceAddressAsked);
                }
                let is_alone = || !libomp::is_in_team() && !target_tasks::are_unfinished();
                if if nowait { target_tasks::is_in_chain() } else { is_alone() } {
                    note(&tools::Event::InSequence);
                }
            }
        }
        Event::Allocate { host, device } => {
            send(&tools::Event::Allocate { host: span(host), device })
        }
        Event::Free { device } => send(&tools::Event::Free { device }),
        Event::Copy { direction, host, device, name: item, strided: is_strided, attaches } => {
            send(&tools::Event::Copy {
                direction,
                host: span(host),
                device,
                name: name(item),
                is_strided,
                attaches,
            })
        }
        Event::CopyFromPeer { .. } => send(&tools::Event::CopyFromPeer),
        Event::Fill(bytes) => send(&tools::Event::Fill(span(bytes))),
        Event::Launch { kernel, .. } => send(&tools::Event::Launch { kernel: kernel.into() }),
        Event::DeviceOpened(identity, facts) => send(&tools::Event::DeviceOpened {
            name: identity.name.as_rstr(),
            is_immediate: facts.immediate,
        }),
        Event::Suspended { token } => send(&tools::Event::Suspended { token }),
        Event::Resumed { token } => send(&tools::Event::Resumed { token }),
        Event::Queued { id } if library.needs.device_times => send(&tools::Event::Queued { id }),
        Event::Timed { id, interval } if library.needs.device_times => {
            send(&tools::Event::Timed { id, interval: interval.into() })
        }
        Event::ImageUnloaded { .. } => send(&tools::Event::ImageUnloaded),
        Event::Mapping(Change::Created, ref summary) => {
            send(&tools::Event::Mapped(mapping(summary)))
        }
        Event::Mapping(Change::Released { .. }, ref summary)
            if library.needs.mapping_details && summary.counts == Counts::default() =>
        {
            send(&tools::Event::Released(mapping(summary)))
        }
        Event::Mapping(Change::Removed, ref summary) => {
            send(&tools::Event::Unmapped(mapping(summary)))
        }
        Event::Entered { list, .. } if library.needs.mapping_details => {
            forward_items(library, device, list);
        }
        Event::Declared { host, device, name: symbol } => {
            send(&tools::Event::Declared { host: span(host), device, name: name(symbol) })
        }
        Event::Undeclared { device } => send(&tools::Event::Undeclared { device }),
        Event::BeforeFork => send(&tools::Event::BeforeFork),
        Event::AfterFork { is_child } => send(&tools::Event::AfterFork { is_child }),
        Event::Exit => send(&tools::Event::Exit),
        Event::Finished => send(&tools::Event::Finished),
        _ => {}
    }
}

pub fn forward_failure(location: Location, error: &anyhow::Error, is_fatal: bool) {
    let Some(library) = super::loaded() else { return };
    let overlap = error.downcast_ref().map(|overlap: &Overlap| tools::Overlap {
        name: name(overlap.name),
        host: span(overlap.host.plain()),
        mapping: mapping(&overlap.existing),
    });
    (library.tools.failed)(&tools::Failure {
        location: tools::Location(location.address()),
        message: format!("{error:#}").as_str().into(),
        overlap: overlap.into(),
        is_fatal,
    });
}

/// It is apart from [`forward`], so that the frequent events do not pay for its list.
#[inline(never)]
fn forward_items(library: &Library, device: usize, list: &ItemList) {
    // An attachment only joins two other items.
    let items = list.items.iter().filter(|item| !item.is(MapType::ATTACH));
    let items: Vec<_> = items.map(list_item).collect();
    (library.tools.observe)(
        device,
        tools::Phase::Instant,
        &tools::Event::Entered(items[..].into()),
    );
}

fn directive(kind: Construct) -> Directive {
    match kind {
        Construct::Target => Directive::Target,
        Construct::EnterData => Directive::EnterData,
        Construct::ExitData => Directive::ExitData,
        Construct::Update => Directive::Update,
    }
}

fn span(span: Span) -> tools::Span {
    tools::Span { start: span.start, size: span.size() }
}

fn name(name: Name) -> tools::Name {
    tools::Name(name.address())
}

fn mapping(summary: &Summary) -> tools::Mapping {
    tools::Mapping {
        host: span(summary.host.plain()),
        device: summary.device.0,
        name: name(summary.name),
        is_counted: summary.lifetime == Lifetime::Counted,
    }
}

fn list_item(item: &Item) -> ListItem {
    let passed = if item.is(MapType::LITERAL) && !item.is(MapType::CAPTURE) {
        Passed::Literal(item.base.0)
    } else if item.is_mapped() || item.is(MapType::PRIVATE) {
        Passed::Copy(item.translate(item.host.start).0)
    } else {
        Passed::Unmatched(item.base.0)
    };
    ListItem {
        host: span(item.host.plain()),
        name: name(item.name),
        map_type: tools::MapType {
            to: item.is(MapType::TO),
            from: item.is(MapType::FROM),
            always: item.is(MapType::ALWAYS),
            implicit: item.is(MapType::IMPLICIT),
        },
        has_storage: item.has_storage(),
        is_pointee: item.is(MapType::POINTER_AND_OBJECT),
        is_descriptor: item.is(MapType::DESCRIPTOR),
        passed,
    }
}
