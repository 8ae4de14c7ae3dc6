//! A process's totals and advice, which the profiler puts on the last line of a profile.
//! `docs/profile.md` describes the file.
//!
//! Users keep profiles, so a field may be added only with a default, and none may be renamed.

use serde::{Deserialize, Serialize};

/// Names an abstract Unix socket of `offload profile`. A process that cannot write its profile sends
/// each new [`Summary`] there, as JSON, on a connection of its own.
pub const SOCKET_VARIABLE: &str = "OFFLOAD_PROFILE_SOCKET";

// What the estimates assume. Times are in nanoseconds.
/// Sixteen lanes of PCIe 4.0 carry 31.5 GB/s, of which transfers get about four fifths.
pub const PCIE_BYTES_PER_NANOSECOND: u64 = 25;
pub const PCIE_LATENCY: u64 = 5000;
/// How long a GPU stands idle between two kernels if the host waits for the first.
pub const USUAL_COST_OF_A_WAIT: u64 = 5000;

#[derive(Serialize, Deserialize, Default)]
pub struct Summary {
    /// The program's name, with its rank or process id.
    pub process: String,
    pub pid: u32,
    /// When profiling began, since 1970. The timeline's times count from here.
    pub start_ns: u64,
    pub elapsed_ns: u64,
    /// The process has exited normally.
    pub is_complete: bool,
    /// How many events the totals include and the timeline does not.
    pub events_left_out: u64,
    pub sites: Vec<SiteTotals>,
    /// The largest saving comes first.
    pub advice: Vec<Advice>,
    /// `None` if run-ahead was on, or could change nothing.
    #[serde(default)]
    pub run_ahead: Option<RunAhead>,
}

/// An estimate of what the process would gain from run-ahead.
#[derive(Serialize, Deserialize, Clone, Copy, Default)]
pub struct RunAhead {
    /// The calls that gave the device work and waited for it.
    pub waits: u64,
    /// Those of them that gave nothing back to the host.
    pub needless_waits: u64,
    pub saving_ns: u64,
    /// Otherwise no GPU was used, and the saving rests on [`USUAL_COST_OF_A_WAIT`].
    pub is_from_device_times: bool,
}

impl Summary {
    pub fn is_of_same_process(&self, other: &Self) -> bool {
        (self.pid, &self.process) == (other.pid, &other.process)
    }
}

/// The totals for one *site*: a directive in the source, or all calls of one routine.
#[derive(Serialize, Deserialize, Clone, Default)]
pub struct SiteTotals {
    /// `file:line`, or empty without debug information.
    pub place: String,
    /// The directive or routine.
    pub what: String,
    /// Its kernel's name, or empty.
    pub kernel: String,
    pub calls: u64,
    pub kernels: u64,
    pub ns: u64,
    pub kernel_ns: u64,
    pub bytes_to_device: u64,
    pub bytes_to_host: u64,
    pub allocations: u64,
    /// The device's time for its copies and fills.
    #[serde(default)]
    pub copy_ns: u64,
    /// What its copies on devices in the host's own memory would take over PCIe.
    #[serde(default)]
    pub pcie_estimate_ns: u64,
}

/// One kind of waste, in one list item of one site.
#[derive(Serialize, Deserialize)]
pub struct Advice {
    /// An index into [`Summary::sites`].
    pub site: usize,
    pub kind: String,
    pub variable: String,
    pub problem: String,
    pub remedy: String,
    pub count: u64,
    pub bytes: u64,
    pub saving_ns: u64,
    /// The count includes transfers of which only samples were compared.
    pub is_estimate: bool,
}
