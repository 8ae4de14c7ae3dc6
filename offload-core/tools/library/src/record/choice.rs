//! Which launches are recorded, and where they go.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use offload_formats::observer::{ROption, RStr};
use offload_formats::request::{Launches, is_kernel_chosen};
use offload_symbols::names::KERNEL_PREFIX;
use once_cell::race::OnceBox;

use crate::runtime;

const LONGEST_STEM: usize = 100;

struct Settings {
    /// Absolute, since the program may change its folder.
    folder: PathBuf,
    kernels: String,
    launches: Launches,
}

/// How often each kernel has been launched, or `None` if the pattern leaves it out. A child of
/// `fork` does not record, so it never takes this lock.
static COUNTS: Mutex<BTreeMap<String, Option<u64>>> = Mutex::new(BTreeMap::new());

pub fn start() {
    settings();
}

fn settings() -> &'static Settings {
    static SETTINGS: OnceBox<Settings> = OnceBox::new();
    SETTINGS.get_or_init(|| {
        Box::new(Settings {
            folder: runtime::read_path("OFFLOAD_RECORD_DIR")
                .unwrap_or_else(|| std::env::current_dir().unwrap_or_default()),
            kernels: runtime::read("OFFLOAD_RECORD_KERNEL").unwrap_or_default(),
            launches: runtime::read("OFFLOAD_RECORD_LAUNCH").unwrap_or_default(),
        })
    })
}

pub extern "C" fn choose_launch(kernel: RStr, place: RStr) -> ROption<u64> {
    count(&kernel, &place).into()
}

fn count(kernel: &str, place: &str) -> Option<u64> {
    let Settings { kernels, launches, .. } = settings();
    let mut counts = COUNTS.lock().unwrap_or_else(PoisonError::into_inner);
    if !counts.contains_key(kernel) {
        counts.insert(kernel.into(), is_kernel_chosen(kernels, kernel, place).then_some(0));
    }
    let count = counts.get_mut(kernel)?.as_mut()?;
    *count += 1;
    launches.contains(*count).then_some(*count)
}

/// The path of a launch's recording, without its ending. Its folder is made.
pub fn stem(kernel: &str, launch: u64) -> Result<PathBuf> {
    let folder = offload_formats::job::rank_folder(&settings().folder);
    std::fs::create_dir_all(&folder)
        .with_context(|| format!("cannot create {}", folder.display()))?;
    // After the prefix come the source file's device and inode numbers.
    let own = kernel.strip_prefix(KERNEL_PREFIX).and_then(|rest| rest.splitn(3, '_').nth(2));
    let name = own.unwrap_or(kernel).replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let name = &name[name.len().saturating_sub(LONGEST_STEM)..];
    Ok(folder.join(if launch == 1 { name.into() } else { format!("{name}-{launch}") }))
}
