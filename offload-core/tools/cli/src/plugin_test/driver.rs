//! The checks of a plugin's file, its driver, and what it says of its devices.

use std::collections::HashSet;
use std::thread;

use anyhow::{Context, Result, ensure};
use plugin_abi::extension::GPU_PLACEMENT_UNIT;

use super::Options;
use super::fixture::{self, Fixture, if_present, optional, pattern};

pub fn file(options: &Options) -> Result<()> {
    let name = fixture::open(options)?.name();
    let is_allowed = |letter| matches!(letter, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
    ensure!(
        name.bytes().all(is_allowed) && name.starts_with(|first| first != '-'),
        "its name, {name:?}, is not a word of lower-case letters, digits, `_` and `-`"
    );
    // A file fresh from the build has not been given its name yet.
    let file = options.file.file_name().unwrap_or_default().to_string_lossy();
    let expected = format!("offload-plugin-{name}.so");
    ensure!(
        !file.starts_with("offload-plugin-") || file == expected,
        "it calls itself {name}, so its file must be {expected}"
    );
    Ok(())
}

pub fn accepts(options: &Options) -> Result<()> {
    let plugin = fixture::open(options)?;
    let mut for_no_machine = vec![0; 64];
    for_no_machine[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    for (what, image) in [
        ("an empty image", Vec::new()),
        ("an ELF file's first four bytes", b"\x7fELF".into()),
        ("an ELF file for no machine", for_no_machine),
        ("noise", pattern(1, 4096)),
    ] {
        let answer = optional(plugin.accepts(&image), "accepts");
        let answer = answer.with_context(|| format!("{what} must be `unsupported`"))?;
        ensure!(answer.is_none(), "it accepts {what}");
    }
    Ok(())
}

pub fn load(options: &Options) -> Result<()> {
    let plugin = fixture::open(options)?;
    let (first, second) = thread::scope(|scope| {
        let other = scope.spawn(|| plugin.load());
        (plugin.load(), other.join().expect("panics stop at the plugin's boundary"))
    });
    if_present(first.and(second), "load, from two threads at once").map(drop)
}

pub fn identities(options: &Options) -> Result<String> {
    let (_, devices) = fixture::start(fixture::open(options)?, options)?;
    let mut uids = HashSet::new();
    for (index, device) in devices.iter().enumerate() {
        let texts = [&device.name, &device.architecture, &device.uid];
        ensure!(texts.iter().all(|text| !text.is_empty()), "device {index} is {device:?}");
        ensure!(uids.insert(&device.uid), "two devices have the uid {}", device.uid);
    }
    let lines = devices.iter().map(|it| format!("{} ({}, {})", it.name, it.architecture, it.uid));
    Ok(Vec::from_iter(lines).join(", "))
}

pub fn facts(fixture: &Fixture) -> Result<()> {
    let facts = &fixture.facts;
    let (total, available) =
        (facts.total_memory, fixture.device.available_memory().context("available_memory")?);
    ensure!(total > 0 && available <= total, "{available} of {total} bytes are available");
    ensure!(
        facts.reaches_host_memory || !facts.prefers_host_memory,
        "it prefers host memory, which it cannot reach"
    );
    let [x, y, z] = facts.max_blocks;
    for (name, limit) in [
        ("warp_size", facts.warp_size),
        ("compute_units", facts.compute_units),
        ("max_threads_per_unit", facts.max_threads_per_unit),
        ("max_threads_per_block", facts.max_threads_per_block),
        ("max_blocks", x.min(y).min(z)),
    ] {
        ensure!(limit > 0 || !fixture.is_gpu, "it is a GPU whose {name} is zero");
    }
    Ok(())
}

pub fn extensions(fixture: &Fixture) -> Result<()> {
    /// Far from where Linux puts programs, libraries and stacks.
    const UNUSED_ADDRESS: usize = 0x6100_0000_0000;

    for id in [0, u32::MAX] {
        ensure!(!fixture.plugin.has_extension(id), "it has a table for the unknown id {id}");
    }
    let queue = fixture.queue()?;
    if let Some(handles) = optional(queue.raw.native_handles(), "native_handles")? {
        ensure!(!handles.api.is_empty() && !handles.vendor.is_empty(), "it gives {handles:?}");
    }
    super::queues::timing(fixture)?;
    let place = || fixture.device.allocate_at(UNUSED_ADDRESS, GPU_PLACEMENT_UNIT);
    match place() {
        Ok(()) => {
            let bytes = pattern(1, GPU_PLACEMENT_UNIT);
            queue.write(UNUSED_ADDRESS, &bytes)?;
            ensure!(place().is_err(), "allocate_at gave out the same range twice");
            queue.expect(UNUSED_ADDRESS, &bytes, "a copy to placed memory")
        }
        Err(error) if error.kind() == plugin_abi::ErrorKind::PANICKED => Err(error.into()),
        // A driver is free to refuse an address.
        Err(_) => Ok(()),
    }
}
