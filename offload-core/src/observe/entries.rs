//! `OMPTARGET_DUMP_OFFLOAD_ENTRIES`: lists the kernels and variables of each image on one device.

use std::fmt::Write;

use super::{Event, Observer, Phase};
use crate::base::config::CONFIG;
use crate::base::report;
use crate::base::sort;

pub static OBSERVER: Observer = Observer {
    start: || OBSERVER.listen(CONFIG.dump_entries_of.is_some()),
    handle,
    awaits_copies: false,
    needs_completion: |_| false,
};

fn handle(device: usize, _phase: Phase, event: &Event) {
    if let Event::ImageLoaded { contents, .. } = event
        && CONFIG.dump_entries_of == Some(device)
    {
        let mut entries: Vec<_> = contents.kernels.values().map(|name| ("kernel", name)).collect();
        entries.extend(contents.globals.iter().map(|entry| ("global var.", &entry.name)));
        sort::by_text(&mut entries, |(kind, name)| format!("{kind} {}", name.to_string_lossy()));
        let mut text = format!("Device {device} offload entries:\n");
        for (kind, name) in entries {
            let _ = writeln!(text, "  {kind:>11}: {}", name.to_string_lossy());
        }
        report::print(&text);
    }
}
