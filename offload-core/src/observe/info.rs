//! `LIBOMPTARGET_INFO`: a running account on standard error, in the form that LLVM gives it.

use std::fmt::Write;
use std::sync::Once;

use plugin_abi::Direction;

use super::{Change, Construct, Event, INFO, OBSERVERS};
use crate::config::CONFIG;
use crate::item::{Item, MapType};
use crate::report;
use crate::source::{Location, Name};
use crate::summary::{Lifetime, Summary};
use crate::sync::{AtomicU32, Ordering};

const ARGUMENTS: u32 = 0x1;
const EXISTING: u32 = 0x2;
const TABLES: u32 = 0x4;
const CHANGES: u32 = 0x8;
const LAUNCHES: u32 = 0x10;
const COPIES: u32 = 0x20;

static LEVEL: AtomicU32 = AtomicU32::new(0);

pub fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| store_level(CONFIG.info));
}

/// Overrides the environment.
pub fn set_info_level(level: u32) {
    start();
    store_level(level);
}

fn store_level(level: u32) {
    LEVEL.store(level, Ordering::Relaxed);
    match level {
        0 => OBSERVERS.fetch_and(!INFO, Ordering::Relaxed),
        _ => OBSERVERS.fetch_or(INFO, Ordering::Relaxed),
    };
}

pub fn wants_tables() -> bool {
    LEVEL.load(Ordering::Relaxed) & TABLES != 0
}

pub fn show(device: usize, event: &Event) {
    let bit = match event {
        Event::ConstructBegins(..) => ARGUMENTS,
        Event::Table(_) => TABLES,
        Event::Mapping(Change::Created | Change::Removed, _) => CHANGES,
        Event::Mapping(..) => EXISTING,
        Event::Copy { .. } => COPIES,
        Event::Launch { .. } => LAUNCHES,
    };
    if LEVEL.load(Ordering::Relaxed) & bit != 0 {
        let mut text = String::new();
        for line in lines(event) {
            let _ = writeln!(text, "omptarget device {device} info: {line}");
        }
        report::print(&text);
    }
}

fn lines(event: &Event) -> Vec<String> {
    match *event {
        Event::ConstructBegins(construct, list) => {
            let what = match construct {
                Construct::Target => "Entering OpenMP kernel",
                Construct::EnterData => "Entering OpenMP data region",
                Construct::ExitData => "Exiting OpenMP data region",
                Construct::Update => "Updating OpenMP data",
            };
            let (place, count) = (place(list.location), list.items.len());
            let heading = format!("{what} at {place} with {count} arguments:");
            [heading].into_iter().chain(list.items.iter().map(argument)).collect()
        }
        Event::Table(mappings) => {
            let heading = "Host Ptr           Target Ptr         Size (B) DynRefCount HoldRefCount Declaration";
            let headings = ["OpenMP Host-Device pointer mappings:", heading].map(String::from);
            headings.into_iter().chain(mappings.iter().map(table_row)).collect()
        }
        Event::Mapping(change, mapping) => vec![mapping_line(change, &mapping)],
        Event::Copy { direction, host, device, name } => {
            let (host, size, name) = (host.start, host.size(), label(name));
            vec![match direction {
                Direction::ToHost => format!(
                    "Copying data from device to host, TgtPtr={device:#018x}, HstPtr={host:#018x}, Size={size}, Name={name}"
                ),
                _ => format!(
                    "Copying data from host to device, HstPtr={host:#018x}, TgtPtr={device:#018x}, Size={size}, Name={name}"
                ),
            }]
        }
        Event::Launch { kernel, mode, on, launch } => {
            let ([x, y, z], [i, j, k]) = (launch.blocks, launch.threads);
            vec![format!(
                "Launching kernel {kernel} with [{x},{y},{z}] blocks and [{i},{j},{k}] threads in {mode} mode on {} ({})",
                on.name, on.architecture
            )]
        }
    }
}

fn argument(item: &Item) -> String {
    let kind = match (item.is(MapType::TO), item.is(MapType::FROM)) {
        _ if item.is(MapType::ATTACH) => "attach",
        (true, false) if item.is(MapType::PRIVATE) => "firstprivate",
        _ if item.is(MapType::PRIVATE) => "private",
        _ if item.is(MapType::LITERAL) => "firstprivate",
        (true, true) => "tofrom",
        (true, false) => "to",
        (false, true) => "from",
        _ if item.is(MapType::PARAMETER | MapType::RETURNED) && item.host.is_empty() => {
            "use_address"
        }
        _ => "alloc",
    };
    let implicit = if item.is(MapType::IMPLICIT) { "(implicit)" } else { "" };
    format!("{kind}({})[{}] {implicit}", label(item.name), item.host.size())
}

fn mapping_line(change: Change, mapping: &Summary) -> String {
    let Summary { host, base, device, counts, .. } = *mapping;
    let (start, size, name) = (host.start, host.size(), label(mapping.name));
    let places = format!("HstPtrBegin={start:#018x}, TgtPtrBegin={device:#018x}, Size={size}");
    let counts = |hold, action| {
        let (on_dynamic, on_hold) = if hold { ("", action) } else { (action, "") };
        format!(
            "DynRefCount={}{on_dynamic}, HoldRefCount={}{on_hold}",
            dynamic_count(mapping),
            counts.hold
        )
    };
    let exists = |counts| format!("Mapping exists with {places}, {counts}, Name={name}");
    match change {
        Change::Created => format!(
            "Creating new map entry with HstPtrBase={base:#018x}, {places}, {}, Name={name}",
            counts(false, "")
        ),
        Change::Referenced { hold } => exists(counts(hold, " (incremented)")),
        Change::Released { hold, reset: true } => exists(counts(hold, " (reset)")),
        Change::Released { hold, reset: false } => exists(counts(hold, " (decremented)")),
        Change::Removed => format!("Removing map entry with {places}, Name={name}"),
    }
}

fn table_row(mapping: &Summary) -> String {
    format!(
        "{:#018x} {:#018x} {:<8} {:<11} {:<12} {} at {}",
        mapping.host.start,
        mapping.device,
        mapping.host.size(),
        dynamic_count(mapping),
        mapping.counts.hold,
        label(mapping.name),
        place(mapping.location)
    )
}

fn dynamic_count(mapping: &Summary) -> String {
    match mapping.lifetime {
        Lifetime::Declared | Lifetime::Associated => "INF".into(),
        _ => mapping.counts.dynamic.to_string(),
    }
}

fn label(name: Name) -> String {
    name.expression().unwrap_or_else(|| "unknown".into())
}

fn place(location: Location) -> String {
    location.place().map_or_else(|| "unknown:0:0".into(), |place| place.to_string())
}
