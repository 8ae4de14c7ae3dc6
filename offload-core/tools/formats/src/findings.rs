//! What the checker, in the program's process, tells `offload check`.
//!
//! The command makes a folder and names it in [`crate::observer::CHECK_VARIABLE`]. Each process appends
//! its [`Record`]s to a file there as they arise, one line of JSON each, so that a crash loses none.
//! When the program has ended, the command reads the files and looks up the source lines.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Set if every access of every launch is to be examined, whatever that costs.
pub const EXACT_VARIABLE: &str = "OFFLOAD_CHECK_EXACT";
/// Unless they are empty, these limit that to some kernels, and to some launches of each.
pub const KERNEL_VARIABLE: &str = "OFFLOAD_CHECK_KERNEL";
pub const LAUNCH_VARIABLE: &str = "OFFLOAD_CHECK_LAUNCH";
/// Set if the program runs in a debugger, whose user should see each finding at once.
pub const DEBUGGER_VARIABLE: &str = "OFFLOAD_CHECK_DEBUGGER";
/// The function that the checker calls at each new finding, for a debugger to stop in.
pub const BREAKPOINT: &str = "offload_check_finding";
pub const LOG_EXTENSION: &str = "log";
/// Names the same folder. The runtime writes a fatal error there as text, in a file with
/// [`FAILURE_EXTENSION`], if there is no checker in its process to log it.
pub const FAILURES_VARIABLE: &str = "OFFLOAD_CHECK_FAILURES";
pub const FAILURE_EXTENSION: &str = "failure";

/// The folder, beside the runtime, of the files that only `offload check` loads.
pub const SUPPORT_FOLDER: &str = "offload-check";
/// The one that it preloads into the program. [`crate::host`] describes it.
pub const PRELOADED: &str = "offload-preload.so";

/// The plugin of the plain virtual GPU.
pub const VIRTUAL_GPU: &str = "virtual-gpu";

/// Whether the user chose that plugin, for which the checker's own then stands in.
pub fn is_for_virtual_gpu() -> bool {
    std::env::var_os("OFFLOAD_PLUGINS").is_some_and(|plugins| plugins == VIRTUAL_GPU)
}

#[derive(Serialize, Deserialize)]
pub enum Record {
    /// The first in each file.
    Process {
        rank: Option<usize>,
    },
    Finding(Box<Finding>),
    /// The finding at this position in the file has now occurred so often, with so many bytes.
    Repeats {
        position: usize,
        count: u64,
        bytes: u64,
    },
    /// The totals so far.
    Launches(Launches),
    /// The process has allocated device memory, so there was something to check without a kernel.
    UsedMemory,
    /// The number of ranks in the process's job.
    JobSize(usize),
    Limit(Limit),
}

#[derive(Serialize, Deserialize, Clone, Copy, Default)]
pub struct Launches {
    pub all: u64,
    /// Those in which accesses were examined one by one.
    pub examined: u64,
}

/// A reason why less was checked than usual.
#[derive(Serialize, Deserialize, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    UnifiedMemory,
    ManyMappings,
    HostNotWatched,
    /// Some of the host's data was left unwatched for a time, to keep to the budget.
    HostPartlyWatched,
    TasksNotFollowed,
    /// The program was stopped at an error.
    Stopped,
}

impl Limit {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::UnifiedMemory => {
                "the program requires unified_shared_memory, so only its allocations were checked"
            }
            Self::ManyMappings => {
                "kernels used more mappings than vm.max_map_count lets us guard, so reads out of \
                 bounds, stale and uninitialized data were not always looked for"
            }
            Self::HostNotWatched => {
                "the host's own accesses were not watched, so stale reads and races there were not \
                 looked for"
            }
            Self::HostPartlyWatched => "the host's accesses were watched only in part",
            Self::TasksNotFollowed => {
                "races with `nowait` constructs were not looked for, since the checker could not be \
                 the program's OMPT tool"
            }
            Self::Stopped => "the program was stopped at the error",
        }
    }
}

/// Declares [`Kind`]. Users have the names in their scripts and suppression files.
macro_rules! kinds {
    ($($variant:ident, $name:literal, $description:literal;)*) => {
        #[derive(Serialize, Deserialize, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Kind {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn description(self) -> &'static str {
                match self { $(Self::$variant => $description,)* }
            }
        }
    };
}

kinds! {
    HostMemory, "host-memory", "A kernel used the host's memory";
    InvalidAddress, "invalid-address", "A kernel used a null or wild pointer";
    DeviceMemory, "device-memory", "The host used device memory";
    WrongDevice, "wrong-device", "One device used or freed another's memory";
    OutOfBounds, "out-of-bounds", "An access, a copy or a section went outside its memory";
    UseAfterFree, "use-after-free", "Memory was used after it was freed or unmapped";
    InvalidFree, "invalid-free", "Memory was freed twice, or had not been allocated";
    FreedWhileMapped, "freed-while-mapped", "Mapped host memory was freed";
    Uninitialized, "uninitialized", "Data was used that was never copied in or written";
    StaleCopy, "stale-copy", "A kernel read a copy that the host has since changed";
    StaleHost, "stale-host", "The host read data that is newer on the device";
    NowaitRace, "nowait-race", "Data was used or copied while a `nowait` construct may still use it";
    LostResult, "lost-result", "A kernel's changes never reached the host";
    Leak, "leak", "Mappings or allocations were left at exit";
    Race, "race", "Two threads used the same bytes, one of them wrote, and nothing ordered them";
    DivergentBarrier, "divergent-barrier", "Only some threads of a team reached a barrier";
    RuntimeError, "runtime-error", "The runtime could not carry out a construct or a call";
}

/// The gravest comes first.
#[derive(Serialize, Deserialize, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Error,
    /// It is a bug unless the program means to do it.
    Warning,
    /// It is untidy, but did no harm in this run.
    Note,
}

#[derive(Serialize, Deserialize, Clone)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    pub message: String,
    pub variable: Option<String>,
    pub device: usize,
    #[serde(flatten)]
    pub sites: Sites,
    pub notes: Vec<String>,
    pub help: Vec<String>,
    pub count: u64,
    /// For a leak, how much was left.
    pub bytes: u64,
    /// The program could not go on after it.
    pub is_fatal: bool,
    /// The host's call stack when it first occurred, innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub frames: Vec<StackFrame>,
}

/// Findings that share this are repeats of one another.
pub type Identity = (Severity, String, Option<String>, Sites);

impl Finding {
    /// An error that has occurred once.
    pub fn new(kind: Kind, device: usize, message: String) -> Self {
        Self {
            kind,
            severity: Severity::Error,
            message,
            variable: None,
            device,
            sites: Sites::default(),
            notes: Vec::new(),
            help: Vec::new(),
            count: 1,
            bytes: 0,
            is_fatal: false,
            frames: Vec::new(),
        }
    }

    /// A fatal error of the runtime's, whose message has details and advice on further lines.
    pub fn of_runtime(message: &str, device: usize) -> Self {
        let mut lines = message.lines().map(str::trim);
        let mut this = Self::new(Kind::RuntimeError, device, lines.next().unwrap_or("").into());
        for line in lines {
            match line.strip_prefix("help: ") {
                Some(help) => this.help.push(help.into()),
                None => this.notes.push(line.into()),
            }
        }
        Self { is_fatal: true, ..this }
    }

    pub fn identity(&self) -> Identity {
        let mut sites = self.sites.clone();
        // One statement may be several instructions, and sizes and device numbers vary in loops.
        sites.access.take_if(|_| sites.construct.is_some() && sites.other_access.is_none());
        sites.iter_mut().for_each(|site| site.label.clear());
        let message = self.message.replace(|letter: char| letter.is_ascii_digit(), "");
        (self.severity, message, self.variable.clone(), sites)
    }
}

#[derive(Serialize, Deserialize, Clone, Default, PartialEq, Eq, Hash)]
pub struct Sites {
    /// The construct, or the call of a routine, during which it happened.
    pub construct: Option<Site>,
    /// The statement that touched the memory.
    pub access: Option<Site>,
    /// An earlier access that conflicts with that one.
    pub other_access: Option<Site>,
    /// Where the memory was mapped or allocated.
    pub mapping: Option<Site>,
    /// Where it was unmapped or freed.
    pub release: Option<Site>,
}

impl Sites {
    pub fn slots(&mut self) -> [&mut Option<Site>; 5] {
        let Self { construct, access, other_access, mapping, release } = self;
        [construct, access, other_access, mapping, release]
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Site> {
        self.slots().into_iter().flatten()
    }
}

/// A place in the program: a source line, or the call stack from which the command will find one.
#[derive(Serialize, Deserialize, Clone, Default, PartialEq, Eq, Hash)]
pub struct Site {
    /// What happened here, in a few words.
    pub label: String,
    pub file: Option<String>,
    pub function: Option<String>,
    pub line: Option<u32>,
    pub column: Option<u32>,
    /// Innermost first. The command turns these into the fields above.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub frames: Vec<StackFrame>,
}

/// A stack frame: an instruction, by its address in its executable or library.
#[derive(Serialize, Deserialize, Clone, PartialEq, Eq, Hash)]
pub struct StackFrame {
    pub object: PathBuf,
    pub address: u64,
}
