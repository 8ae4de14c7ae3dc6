//! What an image and the engine share. `retarget/library/threads.h` is the same in C.
//!
//! Recordings hold images, so this may only grow: add fields at the end, and raise [`VERSION`].

use std::ffi::c_void;

pub const VERSION: u8 = 2;

/// Each fiber's stack lies in an aligned slot of this size, so that an image can find the running
/// [`Thread`] from the stack pointer alone. See [`thread_pointer_in`].
pub const STACK_SLOT: usize = 2 << 20;

/// How much stack a thread may use. A slot has room for over twice that, so a frame of this size
/// which overflows the stack still lies in the thread's own slot when the image notices.
pub const STACK_LIMIT: usize = 512 << 10;

/// Calls nested deeper than this are not told apart when lanes reconverge.
pub const PATH_LENGTH: usize = 32;

/// Where a slot keeps the address of its thread; the stack grows down from there. The places are
/// staggered by a page and two cache lines. At one offset they would all fall in the same set of the
/// TLB and of the cache, which makes a switch ten times slower.
pub fn thread_pointer_in(slot: usize) -> usize {
    slot + STACK_SLOT - 16 - slot / STACK_SLOT % 128 * (4096 + 128)
}

/// Runs one thread of a kernel. The arguments are packed at their natural alignment.
pub type Entry = unsafe extern "C" fn(arguments: *const u64);

/// The kernel `NAME` has its [`KernelFacts`] in the variable `NAME` followed by this.
pub const FACTS_SUFFIX: &str = ".facts";
/// Beside it is also a list with the offset and size of each parameter, as 64-bit numbers.
pub const PARAMETERS_SUFFIX: &str = ".parameters";

#[repr(C)]
#[derive(Clone, Copy)]
pub struct KernelFacts {
    pub lanes: u32,
    pub max_threads: u32,
    pub argument_bytes: u32,
    /// The room for all the image's shared variables. A block's dynamic shared memory follows it.
    pub shared_bytes: u32,
    /// Nonzero if a block's first threads may work without the rest, barriers and shuffles included.
    pub has_partial_teams: u32,
    /// The shared variables that this kernel can use, which is what a GPU would give it. Since version 2.
    pub static_shared_bytes: u32,
}

#[repr(C)]
pub struct Block {
    /// Hands the thread's request to the engine, and returns when it has been met.
    pub suspend: unsafe extern "C" fn(*mut Thread),
    pub shared: *mut u8,
    pub shared_bytes: u32,
    pub dynamic_shared_bytes: u32,
    pub index: [u32; 3],
    pub size: [u32; 3],
    pub grid: [u32; 3],
    /// For the image, which builds AMD's dispatch packet here.
    pub scratch: [u64; 48],
}

#[repr(C)]
pub struct Thread {
    pub block: *mut Block,
    /// The fiber's way back to the engine.
    pub yielder: *const c_void,
    pub index: [u32; 3],
    /// Its place in the block, counted along x first.
    pub number: u32,
    pub request: Request,
    /// What the request concerns: a mask of lanes, a barrier or a message. After an exchange
    /// between lanes, the mask of those that took part.
    pub subject: u64,
    /// What it offers to the others. Afterwards, the mask of lanes that offered something other
    /// than zero or, after a barrier, the number of such threads.
    pub value: u64,
    /// By lane, what each offered in its latest exchange.
    pub offers: *const u64,
    /// The image's own record of the last atomic read, by which it notices a spinning thread.
    pub last_read: [u64; 2],
    pub has_slept: u32,
    /// The image's own count of atomic operations, by which it pauses the thread now and then.
    pub polls: u32,
    /// Where it is: the number of each call that it is in, outermost first. Within a function the
    /// numbers follow the order of execution.
    pub depth: u32,
    pub path: [u32; PATH_LENGTH],
}

impl Thread {
    /// Of two threads, the one that is further behind has the lesser position.
    pub fn position(&self) -> &[u32] {
        &self.path[..PATH_LENGTH.min(self.depth as usize)]
    }
}

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// It has done many atomic operations, and lets the others have a turn.
    Pause,
    /// It has read the same value from the same place twice.
    Spin,
    /// It sleeps, which on AMD's GPUs holds up its whole warp.
    Sleep,
    /// It sleeps and spins on shared memory, which only its own block can change.
    SleepOnShared,
    /// The subject has the barrier's number, and in its upper half the number of threads, or zero
    /// for all that have not ended.
    Barrier,
    /// A barrier that every thread of the block must reach, at the same place.
    AlignedBarrier,
    /// An exchange between the lanes in the subject.
    Exchange,
    /// An exchange between all lanes that come to this place, as when a warp runs in lockstep.
    Converge,
    /// The same, but it does not wait for ever for a lane that spins.
    ConvergeLoosely,
    /// The subject is a C string that says what went wrong.
    Fail,
    /// It ends without returning from its kernel.
    Exit,
}
