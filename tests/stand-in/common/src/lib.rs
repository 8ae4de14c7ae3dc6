//! What the stand-in GPU drivers share. A stand-in is a library that a runtime loads in place of
//! the vendor's. It is strict, and it does queued work as late as it may, so that a missing wait
//! gives a wrong result.
//!
//! | Variable | Effect |
//! |---|---|
//! | `STAND_IN_LOG` | file that gets one line for each call, launch and misuse |
//! | `STAND_IN_FAIL` | `NAME[:N][+][=CODE]`, comma-separated: see [`calls`] |
//! | `STAND_IN_FAULT` | kernels whose name contains this fault when they run |
//! | `STAND_IN_TWINS` | colon-separated images that give kernels their effect: see [`twin`] |
//! | `STAND_IN_SPOIL` | `reduction`, `grid` or `environment`: kernels get a wrong one |
//! | `STAND_IN_MAIN_DELAY` | milliseconds before a wait by the main thread runs any work |
//! | `STAND_IN_HOLD` | a file; while it exists, only a wait runs work, and a poll does not |
//! | `STAND_IN_MEMORY` | bytes of memory on each device (8 GiB) |

pub mod calls;
pub mod image;
pub mod launch;
mod launch_environment;
pub mod log;
pub mod memory;
pub mod queue;
pub mod twin;
pub mod virtual_memory;

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Instant;

/// The value of `STAND_IN_<name>`, if it is set.
pub fn setting<T: FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(format!("STAND_IN_{name}")).ok()?;
    let value = text.trim().parse();
    Some(value.unwrap_or_else(|_| log::fatal(format_args!("STAND_IN_{name} cannot be {text:?}"))))
}

/// The GPUs' clock, in nanoseconds. It is far from any of the host's.
pub fn clock() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    (1 << 55) + START.elapsed().as_nanos() as u64
}

/// Whether the file that `STAND_IN_HOLD` names exists. A poll then starts no work, and only a wait does.
pub fn is_held() -> bool {
    static FILE: LazyLock<Option<PathBuf>> = LazyLock::new(|| setting("HOLD"));
    FILE.as_ref().is_some_and(|file| file.exists())
}
