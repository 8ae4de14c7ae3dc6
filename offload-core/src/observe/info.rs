//! `LIBOMPTARGET_INFO`: a running account on standard error, in the form that LLVM gives it.

use std::fmt::{Display, Write};

use plugin_abi::{Address, Direction};

use super::{Change, Construct, Event, Observer, Phase};
use crate::base::config::CONFIG;
use crate::base::item::{Item, ItemList, MapType};
use crate::base::report;
use crate::base::source::{Location, Name};
use crate::base::summary::{Counts, Lifetime, Summary};
use crate::base::sync::{AtomicU32, Once, Ordering};

const ARGUMENTS: u32 = 0x1;
const EXISTING: u32 = 0x2;
const TABLES: u32 = 0x4;
const CHANGES: u32 = 0x8;
const LAUNCHES: u32 = 0x10;
const COPIES: u32 = 0x20;
const UNMAPPED: u32 = 0x40;
/// Not one of LLVM's, and far enough from them to leave room for more.
const RUN_AHEAD: u32 = 0x1000;

pub static OBSERVER: Observer =
    Observer { start, handle, awaits_copies: false, needs_completion: |_| false };

static LEVEL: AtomicU32 = AtomicU32::new(0);

fn start() {
    static STARTED: Once<()> = Once::new();
    STARTED.get_or_init(|| store_level(CONFIG.info));
}

/// Overrides the environment.
pub fn set_level(level: u32) {
    start();
    store_level(level);
}

fn store_level(level: u32) {
    LEVEL.store(level, Ordering::Relaxed);
    OBSERVER.listen(level & !RUN_AHEAD != 0);
}

pub fn wants_tables() -> bool {
    LEVEL.load(Ordering::Relaxed) & TABLES != 0
}

/// Says what keeps constructs from running ahead. The text continues a sentence about run-ahead.
pub fn explain_run_ahead(text: &dyn Display) {
    if LEVEL.load(Ordering::Relaxed) & RUN_AHEAD != 0 {
        report::print(&format!("omptarget info: run-ahead {text}\n"));
    }
}

/// Prints a device's table on standard output, whatever the level.
pub fn show_table(device: usize, mappings: &[Summary]) {
    report::answer(&prefixed(device, table("libomptarget:0:0", mappings)));
}

fn prefixed(device: usize, lines: Vec<String>) -> String {
    let mut text = String::new();
    for line in lines {
        let _ = writeln!(text, "omptarget device {device} info: {line}");
    }
    text
}

fn handle(number: usize, phase: Phase, event: &Event) {
    let wants = |bit| phase != Phase::End && LEVEL.load(Ordering::Relaxed) & bit != 0;
    let lines = match *event {
        Event::Construct { kind, nowait, list } if wants(ARGUMENTS) => {
            arguments(kind, nowait, list)
        }
        Event::Table(location, mappings) => table(&place(location), mappings),
        Event::Mapping(change, mapping) if wants(mapping_bit(change)) => {
            vec![mapping_line(change, &mapping)]
        }
        Event::Entered { list, unified: false } if wants(UNMAPPED) => {
            let exempt = MapType::IMPLICIT | MapType::LITERAL | MapType::PRIVATE | MapType::ATTACH;
            let unmapped = list.items.iter().filter(|item| !item.is(exempt) && !item.is_mapped());
            let line = |item: &Item| {
                format!("variable {} does not have a valid device counterpart", label(item.name))
            };
            unmapped.map(line).collect()
        }
        Event::Copy { direction, host, device, name, .. } if wants(COPIES) => {
            let (size, host, device) = (host.size(), (HOST, host.start), (DEVICE, device));
            vec![match direction {
                Direction::ToDevice => copy_line(host, device, size, name),
                Direction::ToHost => copy_line(device, host, size, name),
                Direction::WithinDevice => copy_line((DEVICE, host.1), device, size, name),
            }]
        }
        Event::CopyFromPeer { source, destination, .. } if wants(COPIES) => {
            let (from, to) = ((DEVICE, source.start), (DEVICE, destination));
            vec![copy_line(from, to, source.size(), Name::default())]
        }
        Event::Launch { kernel, mode, on, launch, .. } if wants(LAUNCHES) => {
            let ([x, y, z], [i, j, k]) = (launch.blocks, launch.threads);
            vec![format!(
                "Launching kernel {kernel} with [{x},{y},{z}] blocks and [{i},{j},{k}] threads in {mode} mode on {} ({})",
                on.name, on.architecture
            )]
        }
        _ => return,
    };
    report::print(&prefixed(number, lines));
}

/// What a copy's line calls one side, and its pointer.
type Words = [&'static str; 2];
const HOST: Words = ["host", "HstPtr"];
const DEVICE: Words = ["device", "TgtPtr"];

fn copy_line(from: (Words, Address), to: (Words, Address), size: usize, name: Name) -> String {
    let (([from, from_pointer], source), ([to, to_pointer], destination)) = (from, to);
    format!(
        "Copying data from {from} to {to}, {from_pointer}={source:#018x}, \
         {to_pointer}={destination:#018x}, Size={size}, Name={}",
        label(name)
    )
}

fn arguments(kind: Construct, nowait: bool, list: &ItemList) -> Vec<String> {
    let mapper = if nowait { "nowait_mapper" } else { "mapper" };
    let what = match kind {
        Construct::Target => "Entering OpenMP kernel".into(),
        // Scripts match LLVM's spelling of "begin".
        Construct::EnterData => format!("Entering OpenMP data region with being_{mapper}"),
        Construct::ExitData => format!("Exiting OpenMP data region with end_{mapper}"),
        Construct::Update => {
            format!("Updating data within the OpenMP data region with update_{mapper}")
        }
    };
    let heading =
        format!("{what} at {} with {} arguments:", place(list.location), list.items.len());
    [heading].into_iter().chain(list.items.iter().map(argument)).collect()
}

fn argument(item: &Item) -> String {
    let kind = match (item.is(MapType::TO), item.is(MapType::FROM)) {
        _ if item.is(MapType::ATTACH) => "attach",
        (true, true) => "tofrom",
        (true, false) => "to",
        (false, true) => "from",
        _ if item.is(MapType::PRIVATE) => "private",
        _ if item.is(MapType::LITERAL) => "firstprivate",
        _ if item.host.is_empty() => "use_address",
        _ => "alloc",
    };
    let implicit = if item.is(MapType::IMPLICIT) { "(implicit)" } else { "" };
    format!("{kind}({})[{}] {implicit}", label(item.name), item.host.size())
}

fn mapping_bit(change: Change) -> u32 {
    if matches!(change, Change::Created | Change::Removed) { CHANGES } else { EXISTING }
}

fn mapping_line(change: Change, mapping: &Summary) -> String {
    let Summary { host, base, device, counts, .. } = *mapping;
    let (start, size, name) = (host.start, host.size(), label(mapping.name));
    let places = format!("HstPtrBegin={start:#018x}, TgtPtrBegin={device:#018x}, Size={size}");
    let ends = counts == Counts::default() && !is_permanent(mapping);
    let counts = |hold, action: &str| {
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
            "Creating new map entry with HstPtrBase={base:#018x}, HstPtrBegin={start:#018x}, \
             TgtAllocBegin={device:#018x}, TgtPtrBegin={device:#018x}, Size={size}, {}, Name={name}",
            counts(false, "")
        ),
        Change::Referenced { hold } => exists(counts(hold, " (incremented)")),
        Change::Used => exists(counts(false, " (update suppressed)")),
        Change::Released { hold, reset } => {
            let action = if reset { "reset" } else { "decremented" };
            let deletion = if ends { ", delayed deletion" } else { "" };
            exists(counts(hold, &format!(" ({action}{deletion})")))
        }
        Change::Removed => format!("Removing map entry with {places}, Name={name}"),
    }
}

fn table(after: &str, mappings: &[Summary]) -> Vec<String> {
    if mappings.is_empty() {
        return vec!["OpenMP Host-Device pointer mappings table empty".into()];
    }
    let title = format!("OpenMP Host-Device pointer mappings after block at {after}:");
    let heading =
        "Host Ptr           Target Ptr         Size (B) DynRefCount HoldRefCount Declaration";
    [title, heading.into()].into_iter().chain(mappings.iter().map(table_row)).collect()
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
        mapping.name.declaration().unwrap_or_else(|| place(mapping.location))
    )
}

fn is_permanent(mapping: &Summary) -> bool {
    matches!(mapping.lifetime, Lifetime::Declared | Lifetime::Associated)
}

fn dynamic_count(mapping: &Summary) -> String {
    if is_permanent(mapping) { "INF".into() } else { { mapping.counts.dynamic }.to_string() }
}

fn label(name: Name) -> String {
    name.expression().unwrap_or_else(|| "unknown".into())
}

fn place(location: Location) -> String {
    location.place().map_or_else(|| "unknown:0:0".into(), |place| place.to_string())
}
