//! What observers are told. Each event concerns one device, and arrives on the thread that caused it.

use plugin_abi::extension::Interval;
use plugin_abi::{Address, DeviceFacts, DeviceIdentity, Direction, Launch};

use crate::base::item::ItemList;
use crate::base::source::{Location, Name};
use crate::base::span::Span;
use crate::base::summary::Summary;
use crate::code::image::Contents;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Begin,
    /// Follows its `Begin`, even if the work failed. Unless the construct is suspended, it comes on the
    /// same thread.
    End,
    Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Construct {
    Target,
    EnterData,
    ExitData,
    Update,
}

#[derive(Clone, Copy)]
pub enum Change {
    Created,
    Referenced {
        hold: bool,
    },
    /// Found by `target update`, which changes no count.
    Used,
    Released {
        hold: bool,
        reset: bool,
    },
    Removed,
}

pub enum Event<'a> {
    // These begin and end.
    /// Constructs nest when a CPU kernel's thread runs another task.
    Construct {
        kind: Construct,
        nowait: bool,
        list: &'a ItemList,
    },
    /// `host` starts at zero for a routine's memory. `device` is zero until it has been allocated.
    Allocate {
        host: Span,
        device: Address,
    },
    Free {
        device: Address,
    },
    /// Within a device, `host` is the source.
    Copy {
        direction: Direction,
        host: Span,
        device: Address,
        name: Name,
        /// The copy's rows lie apart. `host` has their total size, and starts at the first.
        strided: bool,
        /// The copy attaches a pointer, so the device gets other bytes than those of `host`.
        attaches: bool,
    },
    CopyFromPeer {
        peer: usize,
        source: Span,
        destination: Address,
    },
    Fill(Span),
    /// The event ends when the kernel has run, or in an asynchronous construct when that is queued.
    /// `teams` is what the program asked for; zero leaves it open.
    Launch {
        kernel: &'a str,
        mode: &'a str,
        teams: u32,
        on: &'a DeviceIdentity,
        launch: &'a Launch<'a>,
    },

    // These are instants.
    DeviceOpened(&'a DeviceIdentity, &'a DeviceFacts),
    /// The copy, fill or launch that this thread has begun is on a queue, so its `Begin` and `End`
    /// do not tell when it ran. This comes only while an observer wants the device's times.
    Queued {
        id: u64,
    },
    /// Follows each `Queued`, on any thread and perhaps after its construct has ended.
    Timed {
        id: u64,
        /// On the host's monotonic clock. `None` if the plugin could not tell.
        interval: Option<Interval>,
    },
    /// The bytes last only as long as the event.
    ImageLoaded {
        id: usize,
        bytes: &'a [u8],
        contents: &'a Contents,
    },
    ImageUnloaded {
        id: usize,
    },
    Mapping(Change, Summary),
    /// A construct's items now have their device addresses. With `unified` they need no mappings.
    Entered {
        list: &'a ItemList,
        unified: bool,
    },
    /// A `declare target` variable is now on the device, with its initial value.
    Declared {
        host: Span,
        device: Address,
        name: Name,
    },
    Undeclared {
        device: Address,
    },
    Associated {
        host: Span,
        device: Address,
    },
    Disassociated {
        host: Address,
        device: Address,
    },
    /// The thread leaves its construct unfinished. That goes on after `Resumed`, on any thread.
    Suspended {
        token: usize,
    },
    Resumed {
        token: usize,
    },
    /// Follows a construct, if [`super::wants_tables`].
    Table(Location, &'a [Summary]),

    // These are instants that concern no device in particular.
    /// This thread is about to fork, and has shut the others out of the runtime's locks.
    BeforeFork,
    /// Comes in both processes, before other threads are let in again.
    AfterFork {
        is_child: bool,
    },
    /// The process is ending, but destructors may still offload. It comes once.
    Exit,
    /// Follows `Exit`, when the destructors of everything that offloads have run.
    Finished,
}
