//! What the `offload` command asks of the runtime that it has loaded, and the answers.
//!
//! Both travel as JSON through one exported function. The two sides are installed together, so this
//! is no interface for others; but [`Info`] and [`Inspection`] are also what `--json` prints.

mod launches;

use std::ffi::{CStr, CString, OsString, c_char};
use std::ops::Range;

use anyhow::Context;
use serde::{Deserialize, Serialize};

pub use self::launches::{Launches, is_kernel_chosen};

pub const ENTRY: &str = "__offload_rs_answer";

/// Takes a [`Request`], and returns a `Result` of its answer or a message, which is never freed.
pub type Entry = unsafe extern "C" fn(request: *const c_char) -> *const c_char;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered with an [`Info`].
    Info,
    /// Answered with an [`Inspection`] of these executables and libraries.
    Inspect(Vec<OsString>),
    /// Answered with the [`Parts`] of this executable or library. No plugin is loaded.
    Parts(OsString),
    /// Answered with a [`Replayed`], or with `None` to ask for a retry. A process can do this once.
    Replay(OsString, ReplayOptions),
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Answer {
    Info(Info),
    Inspection(Inspection),
    Parts(Parts),
    Replayed(Option<Replayed>),
}

/// The runtime's side of [`Entry`].
pub fn serve(
    request: &CStr,
    answer: fn(Request) -> anyhow::Result<Answer>,
) -> anyhow::Result<CString> {
    let request = serde_json::from_slice(request.to_bytes())
        .context("the command and the runtime are from different releases");
    let answer = request.and_then(answer).map_err(|error| format!("{error:#}"));
    Ok(CString::new(serde_json::to_vec(&answer)?)?)
}

#[derive(Serialize, Deserialize)]
pub struct Info {
    pub version: String,
    pub plugin_folders: Vec<String>,
    pub plugins: Vec<Plugin>,
    /// Why each of the other plugin files is not used.
    pub skipped: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Plugin {
    pub name: String,
    pub devices: Vec<Device>,
    /// Why it offers none.
    pub problem: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub architecture: String,
    pub uid: String,
    pub is_gpu: bool,
    pub properties: Option<Properties>,
    /// Why it cannot be opened.
    pub problem: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Properties {
    pub memory_bytes: usize,
    pub reaches_host_memory: bool,
    /// This and the rest are zero on a CPU device.
    pub compute_units: u32,
    pub warp_size: u32,
    pub max_threads_per_block: u32,
    pub max_blocks: [u32; 3],
    pub max_shared_bytes: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Inspection {
    /// Those that have device images.
    pub files: Vec<File>,
    /// What else stands between the program and a device.
    pub problems: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub images: Vec<Image>,
    pub kernels: Vec<String>,
    pub globals: Vec<Global>,
    pub requires_unified_memory: bool,
}

#[derive(Serialize, Deserialize, Default)]
pub struct Parts {
    /// Where they are in the file.
    pub images: Vec<Range<usize>>,
    pub kernels: Vec<CString>,
    /// With their sizes on the host.
    pub variables: Vec<(CString, usize)>,
}

#[derive(Serialize, Deserialize)]
pub struct Image {
    pub architecture: String,
    pub bytes: usize,
    /// The major version of the clang or flang that made it.
    pub compiler: Option<u32>,
    /// The devices that can run it.
    pub runs_on: Vec<String>,
    /// Why each of the others cannot.
    pub refusals: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Global {
    pub name: String,
    pub bytes: usize,
    /// `variable`, `function` or `virtual table`.
    pub kind: String,
}

#[derive(Serialize, Deserialize)]
pub struct ReplayOptions {
    pub device: Option<usize>,
    pub teams: Option<u32>,
    pub threads: Option<u32>,
    pub repeat: u32,
    /// Another process can be tried if this one has something at the recorded addresses.
    pub can_retry: bool,
    pub tolerance: Option<Tolerance>,
    pub rebuilt: Option<Rebuilt>,
}

/// Two numbers match if they are within either limit.
#[derive(Serialize, Deserialize, Clone, Copy)]
pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
    /// `None` leaves it to be guessed for each array or variable.
    pub precision: Option<Precision>,
}

#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Single,
    Double,
}

/// The kernel to run in place of the recorded one.
#[derive(Serialize, Deserialize)]
pub struct Rebuilt {
    /// The executable or library that has it.
    pub file: OsString,
    pub kernel: String,
    /// The recorded ones, in the order in which it takes them.
    pub arguments: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Replayed {
    pub kernel: String,
    /// The kernel that ran in its place.
    pub rebuilt_kernel: Option<String>,
    pub location: Option<String>,
    pub launch: u64,
    pub device: String,
    /// Blocks and threads, on a GPU.
    pub grid: Option<[[u32; 3]; 2]>,
    /// `None` if the recording has no output to compare with.
    pub recorded_nanoseconds: Option<u64>,
    /// For each run. The last is the first that differed beyond the tolerance, if any did.
    pub nanoseconds: Vec<u64>,
    pub compared_bytes: usize,
    pub differences: Vec<Difference>,
}

/// One array or variable that a run left other than it was recorded.
#[derive(Serialize, Deserialize)]
pub struct Difference {
    pub name: Option<String>,
    pub address: usize,
    pub size: usize,
    pub differing_bytes: usize,
    /// The offset of the first difference that counts, and a few bytes from there on.
    pub offset: usize,
    pub recorded: Vec<u8>,
    pub replayed: Vec<u8>,
    /// Set if there is a tolerance.
    pub numbers: Option<Numbers>,
}

/// A difference, read as floating-point numbers.
#[derive(Serialize, Deserialize, Clone, Copy)]
pub struct Numbers {
    pub precision: Precision,
    pub beyond_tolerance: usize,
    /// Relative to the larger of its two numbers.
    pub largest_error: f64,
}

impl Difference {
    pub fn is_tolerated(&self) -> bool {
        self.numbers.is_some_and(|numbers| numbers.beyond_tolerance == 0)
    }
}
