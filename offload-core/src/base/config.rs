//! Settings from the environment, read once. `docs/environment.md` describes them.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use plugin_abi::DeviceOptions;
use plugin_abi::setting;
pub use plugin_abi::setting::Setting;

use crate::base::report;
use crate::base::sync::Lazy;

pub static CONFIG: Lazy<Config> = Lazy::new(Config::from_environment);

pub struct Config {
    pub info: u32,
    pub dump_entries_of: Option<usize>,
    pub device_options: DeviceOptions,
    pub largest_pooled: usize,
    pub always_attach: bool,
    pub bind_ranks: bool,
    pub runs_ahead: bool,
    pub copy_threads: Option<u32>,
    pub gpu: GpuConfig,
    pub records: bool,
}

pub struct GpuConfig {
    pub runtime_debug: u32,
    pub least_shared_bytes: u32,
    pub max_teams: Option<u32>,
    pub max_threads: Option<u32>,
    pub least_threads: u32,
    pub reuse_blocks: bool,
    pub teams_per_unit: u32,
    pub apu_maps: bool,
}

impl Config {
    fn from_environment() -> Self {
        let positive = |name| read(name).map(NonZeroU32::get);
        // Zero is how OpenMP says that there is no limit.
        let limit = |name| read::<u32>(name).filter(|&value| value > 0);
        let bits = |name| read(name).map_or(0, |Bits(bits)| bits);
        Self {
            info: bits("LIBOMPTARGET_INFO"),
            dump_entries_of: read::<i64>("OMPTARGET_DUMP_OFFLOAD_ENTRIES")
                .and_then(|device| device.try_into().ok()),
            device_options: DeviceOptions {
                stack_size: read("LIBOMPTARGET_STACK_SIZE").unwrap_or(0),
                heap_size: read("LIBOMPTARGET_HEAP_SIZE").unwrap_or(0),
            },
            largest_pooled: read("LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD").unwrap_or(usize::MAX),
            always_attach: read("LIBOMPTARGET_TREAT_ATTACH_AUTO_AS_ALWAYS").unwrap_or(false),
            bind_ranks: read("OFFLOAD_BIND_RANKS").unwrap_or(false),
            runs_ahead: read("OFFLOAD_RUN_AHEAD").unwrap_or(false),
            records: read("LIBOMPTARGET_RECORD").unwrap_or(false),
            copy_threads: positive("OFFLOAD_COPY_THREADS"),
            gpu: GpuConfig {
                runtime_debug: bits("LIBOMPTARGET_DEVICE_RTL_DEBUG"),
                least_shared_bytes: read("LIBOMPTARGET_SHARED_MEMORY_SIZE").unwrap_or(0),
                max_teams: limit("OMP_NUM_TEAMS"),
                max_threads: limit("OMP_TEAMS_THREAD_LIMIT"),
                least_threads: positive("LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT")
                    .unwrap_or(32),
                reuse_blocks: read("LIBOMPTARGET_REUSE_BLOCKS_FOR_HIGH_TRIP_COUNT").unwrap_or(true),
                teams_per_unit: positive("LIBOMPTARGET_AMDGPU_TEAMS_PER_CU").unwrap_or(4),
                apu_maps: read("OMPX_APU_MAPS").unwrap_or(false),
            },
        }
    }
}

/// A value that names files, without the spaces around it. Whoever starts a privileged process must
/// not choose what it loads or writes.
pub fn read_paths(name: &str) -> Option<OsString> {
    let value = std::env::var_os(name)?;
    let value = Some(value.as_bytes().trim_ascii()).filter(|value| !value.is_empty())?;
    // SAFETY: any number may be asked for.
    if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
        report::warn(format_args!("{name} is ignored in a privileged process"));
        return None;
    }
    Some(OsStr::from_bytes(value).into())
}

/// Absolute, since the program may change its working directory.
pub fn output_path(name: &str) -> Option<PathBuf> {
    read_paths(name).map(|path| std::path::absolute(&path).unwrap_or(path.into()))
}

/// An empty value counts as unset, and a bad one is ignored with a warning.
pub fn read<T: Setting>(name: &str) -> Option<T> {
    setting::read_or_warn(name, |message| report::warn(message))
}

struct Bits(u32);

impl Setting for Bits {
    const EXPECTED: &'static str = "a mask of 32 bits, or -1 for all of them";

    fn parse(text: &str) -> Option<Self> {
        u32::parse(text).or_else(|| text.parse().ok().map(i32::cast_unsigned)).map(Self)
    }
}
