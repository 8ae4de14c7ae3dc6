//! What differs when the strict devices are virtual GPUs, as under `offload check --virtual-gpu`.
//!
//! Their memory and their kernel processes are the same. But their images are compiled to check each
//! access themselves (`kernel_process/grids`), so no page needs to fault.

use std::ffi::{CStr, OsString};
use std::path::Path;

use plugin_abi::{DeviceFacts, Launch};
use virtual_gpu_engine::{Model, listing};

use crate::shared::message::Grid;

/// The plain virtual GPU's folder, beside ours.
const FOLDER: &str = "../offload-virtual-gpu";

pub fn translator(own_folder: &Path) -> Vec<OsString> {
    [listing::translator(&own_folder.join(FOLDER)), vec!["--check".into()]].concat()
}

pub fn facts(model: Model) -> DeviceFacts {
    DeviceFacts { reaches_host_memory: false, ..listing::facts(model) }
}

pub fn grid(module: u64, kernel: &CStr, launch: &Launch) -> Grid {
    let &Launch { blocks, threads, dynamic_shared_bytes, argument_bytes, .. } = launch;
    Grid { module, kernel: kernel.into(), blocks, threads, dynamic_shared_bytes, argument_bytes }
}
