//! Which launches are recorded, and where they go.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use offload_formats::request::is_kernel_chosen;

use crate::base::config::CONFIG;
use crate::base::source::Location;
use crate::base::sync::{Mutex, Rank};

const LONGEST_STEM: usize = 100;

/// By name. `None` for a kernel that the pattern leaves out.
static LAUNCHES: Mutex<BTreeMap<String, Option<u64>>> = Mutex::new(Rank::Leaf, BTreeMap::new());

/// Counts a launch, and returns its number if it is to be recorded.
pub fn count(kernel: &str, location: Location) -> Option<u64> {
    let mut launches = LAUNCHES.lock();
    if !launches.contains_key(kernel) {
        let is_wanted = is_kernel_chosen(&CONFIG.record.kernels, kernel, &location.prefix());
        launches.insert(kernel.into(), is_wanted.then_some(0));
    }
    let count = launches.get_mut(kernel)?.as_mut()?;
    *count += 1;
    CONFIG.record.launches.contains(*count).then_some(*count)
}

/// The path of a launch's recording, without its ending. Its folder is made.
pub fn stem(kernel: &str, launch: u64) -> Result<PathBuf> {
    let folder = offload_formats::job::rank_folder(&CONFIG.record.folder);
    std::fs::create_dir_all(&folder)
        .with_context(|| format!("cannot create {}", folder.display()))?;
    // After the prefix come the source file's device and inode numbers.
    let own = kernel.strip_prefix("__omp_offloading_").and_then(|rest| rest.splitn(3, '_').nth(2));
    let name = own.unwrap_or(kernel).replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let name = &name[name.len().saturating_sub(LONGEST_STEM)..];
    Ok(folder.join(if launch == 1 { name.into() } else { format!("{name}-{launch}") }))
}
