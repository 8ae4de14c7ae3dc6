//! The observer interface: all that passes between the runtime and the tools library, which holds
//! the checker, the profiler and the recorder.
//!
//! # From start to end
//!
//! 1. Before it looks for plugins, the runtime checks whether [`CHECK_VARIABLE`] or
//!    [`PROFILE_VARIABLE`] is set, or it is to record. If not, it never opens the library.
//! 2. It opens [`LIBRARY`] in its own folder, and compares the library's [`VERSION_SYMBOL`] with
//!    its own [`VERSION`]. If they differ it uses nothing else in the library.
//! 3. It calls [`Tools::start`] with a [`Runtime`], the table of what the library may ask. The
//!    library answers with its [`Needs`], which hold for the rest of the process.
//! 4. It calls [`Tools::observe`] for each [`Event`], on the thread that caused the event. If the
//!    library gave a [`Needs::monitor`], the runtime also connects that to each strict device,
//!    which then reports copies and accesses to the library directly (see `plugin_abi::strict`).
//! 5. [`Event::Exit`] and then [`Event::Finished`] mark the end. The library is never closed, and
//!    must not rely on destructors of its own.
//!
//! # Rules for the library
//!
//! - Only `start` may use the dynamic loader (`dlopen`, `dlsym`, `dladdr`). Everything else can be
//!   called under the runtime's locks, by a thread for which the loader's lock holder is waiting.
//! - No thread-local has a destructor, since registering one takes the loader's lock too.
//! - It does not call OpenMP routines, since events arrive while mappings are claimed. It uses a
//!   device only through a launch that it is lent.
//! - A panic aborts the process and does not cross, because every function here is `extern "C"`.
//!
//! The two sides are built and installed together, so nothing here is frozen. To tell the tools
//! something new, add an event, and translate to it in the runtime's `observe/tools`.

pub use abi_stable::std_types::{ROption, RSlice, RSliceMut, RStr, RString, RVec};
use plugin_abi::extension::Interval;
use plugin_abi::strict::{InspectorBox, MonitorBox, Wrapper};
use plugin_abi::threads::ThreadMonitorBox;
use plugin_abi::{Address, Direction};
use xxhash_rust::const_xxh3::xxh3_64;

use crate::launch::{LaunchRef, Outcome};

/// The folder in which the checker logs its findings. `offload check` sets it.
pub const CHECK_VARIABLE: &str = "OFFLOAD_CHECK";
/// The file that the profiler writes.
pub const PROFILE_VARIABLE: &str = "LIBOMPTARGET_PROFILE";

pub const LIBRARY: &str = "offload-tools.so";
/// In every release, a `u64` that holds the library's [`VERSION`].
pub const VERSION_SYMBOL: &str = "OFFLOAD_TOOLS_VERSION";
/// A [`Tools`].
pub const TOOLS_SYMBOL: &str = "OFFLOAD_TOOLS";

/// Changes by itself with each release and with each edit of these files. Every type that crosses is
/// therefore defined in one of them with a C layout, or belongs to the frozen plugin interface.
pub const VERSION: u64 = xxh3_64(
    concat!(
        env!("CARGO_PKG_VERSION"),
        include_str!("observer.rs"),
        include_str!("launch.rs"),
        include_str!("request/mod.rs"),
        include_str!("recording/manifest.rs"),
    )
    .as_bytes(),
);

/// What the runtime calls in the library.
#[repr(C)]
pub struct Tools {
    /// Starts the tools that the environment asks for. Threads that race to use the first device
    /// may each call it, and they get the same answer.
    pub start: extern "C" fn(runtime: &'static Runtime) -> Needs,
    /// `device` is zero for an event that concerns the whole process.
    pub observe: extern "C" fn(device: usize, phase: Phase, event: &Event),
    /// The runtime is about to report a mistake. If that is fatal, the checker does not return.
    pub failed: extern "C" fn(&Failure),

    // These come before a construct begins. The names and places that they return last for ever.
    /// Names what flang left unnamed, and returns the construct's place. `kernel` and `id` are
    /// empty and zero for a data construct.
    pub complete_fortran: extern "C" fn(
        kernel: RStr,
        id: Address,
        location: Location,
        items: RSliceMut<FortranItem>,
    ) -> Location,
    /// A name with the same text as a mapper's `component`, which is tied to the mapped `variable`.
    pub name_component: extern "C" fn(variable: Name, component: Name) -> Name,
    /// The variable of such a name, or else the name itself.
    pub variable_of: extern "C" fn(Name) -> Name,

    // These come while recording is on, and no claim or lock is held.
    /// Counts a launch, and returns its number if it is to be recorded.
    pub choose_launch: extern "C" fn(kernel: RStr, place: RStr) -> ROption<u64>,
    /// Saves the launch, and runs it once unless something fails before that.
    pub record: extern "C" fn(number: u64, launch: LaunchRef) -> Outcome<()>,
}

/// How the runtime must behave for the tools that have started. The default changes nothing.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// The only plugin to load, whatever the user chose.
    pub plugin: ROption<RStr<'static>>,
    /// Each mapping gets an allocation of its own from the plugin, and none is kept for reuse.
    pub separate_allocations: bool,
    /// Each copy is made by the thread that asked for it, and is complete at its [`Phase::End`].
    /// So is each construct: none is suspended, and none runs ahead.
    pub synchronous_copies: bool,
    /// A `nowait` construct runs as soon as its dependences allow, so that it comes before the host's
    /// accesses that race with it.
    pub tasks_at_once: bool,
    /// [`Event::Entered`] and [`Event::Released`] are sent, which takes time for each list item.
    pub mapping_details: bool,
    /// Queued work is followed by [`Event::Timed`], and an immediate device's is done at its
    /// [`Phase::End`]. Neither adds a wait.
    pub device_times: bool,
    pub monitor: ROption<Monitoring>,
}

/// Connects the library to strict devices.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Monitoring {
    /// Makes the monitor to offer to a device that has just been opened.
    pub new_monitor: extern "C" fn() -> MonitorBox,
    /// The device has accepted it, and gives this in return.
    pub attached: extern "C" fn(device: usize, inspector: InspectorBox),
    pub new_thread_monitor: extern "C" fn() -> ThreadMonitorBox,
}

/// What the library may ask of the runtime.
#[repr(C)]
pub struct Runtime {
    // These may take the runtime's locks, so the caller must hold none of its own.
    /// Shows a warning, unless the same one was shown before.
    pub warn: extern "C" fn(message: RStr),
    /// Reads an environment variable that names a file, and makes the path absolute.
    pub read_path: extern "C" fn(variable: RStr) -> ROption<RVec<u8>>,
    /// Whether the program has `requires unified_shared_memory`.
    pub requires_unified_memory: extern "C" fn() -> bool,

    // These may be called under any lock.
    /// Nothing for a construct that was compiled without debug information.
    pub place_of: unsafe extern "C" fn(Location) -> ROption<Place>,
    /// Nothing for an item that the compiler did not name.
    pub spelling_of: unsafe extern "C" fn(Name) -> ROption<Spelling>,
    /// Stores this thread's return addresses, innermost first, and returns how many it stored.
    pub call_stack: extern "C" fn(addresses: RSliceMut<Address>) -> usize,
    /// The executable or library that holds an address of code.
    pub object_at: extern "C" fn(Address) -> ROption<ObjectAddress>,
    /// Flushes the program's standard output, and ends the process without running exit handlers.
    pub exit_now: extern "C" fn(status: i32) -> !,
    /// The state that the calling thread's kernel needs in another process. Each launch gives it once.
    pub kernel_context: extern "C" fn() -> RVec<u64>,
    /// Restores that state in the other process, and runs the kernel.
    pub kernel_wrapper: Wrapper,
}

#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Begin,
    /// Follows its `Begin` on the same thread, even if the work failed.
    End,
    /// The event has no duration.
    Instant,
}

#[repr(C, u8)]
pub enum Event<'a> {
    // Each of these begins and ends. Outside a construct, it is the work of a routine.
    /// The construct's other events come between its two phases. Constructs nest when the thread of
    /// a CPU kernel runs another task.
    Construct {
        directive: Directive,
        nowait: bool,
        location: Location,
    },
    /// `host` starts at zero for a routine such as `omp_target_alloc`. `device` is zero at the
    /// beginning, and after a failure.
    Allocate {
        host: Span,
        device: Address,
    },
    Free {
        device: Address,
    },
    /// For a copy within a device, `host` is the source.
    Copy {
        direction: Direction,
        host: Span,
        device: Address,
        name: Name,
        /// Its rows lie apart. `host` has their total size, and starts at the first.
        is_strided: bool,
        /// It attaches a pointer, so the device gets other bytes than those of `host`.
        attaches: bool,
    },
    /// A copy from another device.
    CopyFromPeer,
    /// `omp_target_memset`.
    Fill(Span),
    /// It ends when the kernel has, unless its construct does not wait.
    Launch {
        kernel: RStr<'a>,
    },

    // The rest are instants.
    DeviceOpened {
        name: RStr<'a>,
        /// It works in the host's memory, and has no queues.
        is_immediate: bool,
    },
    /// The construct that has just begun has `use_device_ptr` or `use_device_addr`.
    DeviceAddressAsked,
    /// The construct that has just begun is not meant to overlap with others, so it could run ahead.
    InSequence,
    /// The thread leaves a `nowait` construct whose work is in flight. The rest of its events follow
    /// `Resumed`, on any thread.
    Suspended {
        token: usize,
    },
    Resumed {
        token: usize,
    },
    /// The copy, fill or launch that this thread has begun is on a queue.
    Queued {
        id: u64,
    },
    /// Follows each `Queued`, on any thread and perhaps after its construct has ended.
    Timed {
        id: u64,
        /// When it ran, by [`crate::clock::now`]. Nothing if the plugin could not tell.
        interval: ROption<Interval>,
    },
    /// A library is being closed, so each [`Location`] and [`Name`] seen so far may get a new meaning.
    ImageUnloaded,
    /// The runtime starts a plugin or opens a device. It has both phases.
    Setup,
    Mapped(Mapping),
    /// A mapping has lost its last reference. Any copy back follows, and then `Unmapped`.
    Released(Mapping),
    Unmapped(Mapping),
    /// A construct has mapped its list items.
    Entered(RSlice<'a, ListItem>),
    /// A `declare target` variable is now on the device, with its initial value.
    Declared {
        host: Span,
        device: Address,
        name: Name,
    },
    Undeclared {
        device: Address,
    },
    /// This thread is about to fork, and has shut the others out of the runtime's locks.
    BeforeFork,
    /// Comes in both processes, before the runtime lets other threads in again.
    AfterFork {
        is_child: bool,
    },
    /// The program is ending, but destructors may still offload.
    Exit,
    /// The destructors of everything that offloads have run.
    Finished,
}

#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Directive {
    Target,
    EnterData,
    ExitData,
    Update,
}

/// A range of addresses.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: Address,
    pub size: usize,
}

impl Span {
    pub fn end(self) -> Address {
        self.start + self.size
    }

    pub fn range(self) -> std::ops::Range<Address> {
        self.start..self.end()
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Mapping {
    pub host: Span,
    pub device: Address,
    pub name: Name,
    /// Map clauses make and end it. Otherwise it holds a `declare target` variable, memory that the
    /// program associated, or a pointer that is on the device only to be attached.
    pub is_counted: bool,
}

/// A list item of a construct, or one of the parts into which a mapper has expanded it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ListItem {
    pub host: Span,
    pub name: Name,
    pub map_type: MapType,
    /// It names bytes that are to be mapped, unlike a private copy or a section of length zero.
    pub has_storage: bool,
    /// It is reached through a pointer or a Fortran descriptor that is mapped with it.
    pub is_pointee: bool,
    /// It is a Fortran descriptor, and no data of the program's.
    pub is_descriptor: bool,
    pub passed: Passed,
}

/// A list item of flang's. A kernel's parameter is followed by the other items of its variable.
#[repr(C)]
pub struct FortranItem {
    pub name: Name,
    /// Where the variable, or its descriptor, starts.
    pub address: Address,
    pub size: usize,
    pub is_parameter: bool,
    pub is_literal: bool,
    pub is_descriptor: bool,
    pub is_implicit: bool,
}

#[repr(C)]
pub struct Failure<'a> {
    pub location: Location,
    pub message: RStr<'a>,
    pub overlap: ROption<Overlap>,
    pub is_fatal: bool,
}

/// A list item that lies only partly in a mapping.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Overlap {
    pub name: Name,
    pub host: Span,
    pub mapping: Mapping,
}

/// What a map clause says.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct MapType {
    pub to: bool,
    pub from: bool,
    pub always: bool,
    /// The compiler added the clause.
    pub implicit: bool,
}

/// How a list item reaches the device.
#[repr(C, u8)]
#[derive(Clone, Copy)]
pub enum Passed {
    /// It has a copy at this device address.
    Copy(Address),
    /// This value is passed as it is, as `is_device_ptr` and `firstprivate` ask.
    Literal(Address),
    /// This pointer is passed as it is, because it points into no mapping.
    Unmatched(Address),
}

/// Stands for the compiler's record of where a construct is. It is cheap to copy and compare, and
/// can be given to [`Runtime::place_of`] until the next [`Event::ImageUnloaded`]. It is the
/// address of an `ident_t`, or zero.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Location(pub Address);

/// Stands for the compiler's name of a list item or variable, as a [`Location`] does for a place.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Name(pub Address);

#[repr(C)]
pub struct Place {
    pub file: RString,
    pub function: RString,
    pub line: u32,
    pub column: u32,
}

#[repr(C)]
pub struct Spelling {
    /// As in the source, such as `a[0:n]`.
    pub text: RString,
    pub is_fortran: bool,
}

#[repr(C)]
pub struct ObjectAddress {
    pub path: RVec<u8>,
    /// The address as the file has it, which is what debug information uses.
    pub address: Address,
}
