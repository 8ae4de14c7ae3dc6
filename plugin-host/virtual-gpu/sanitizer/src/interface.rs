//! What a checked image and this crate share. `retarget/library/checks.c` is the same in C.
//!
//! Such images are only ever cached, for the release that made them, so this may change freely.

use std::ffi::{CStr, c_char};

use plugin_abi::Address;
use plugin_abi::strict::Action;

/// The image's [`Hooks`], which are filled in when it has been loaded.
pub const HOOKS_SYMBOL: &CStr = c"sanitizer.hooks";
/// The image's array of [`Variable`].
pub const VARIABLES_SYMBOL: &CStr = c"sanitizer.variables";

/// The unused bytes after each variable, and on both sides of a thread's array. An access that lands
/// there is out of bounds, whatever pointer it went through.
pub const GAP: usize = 64;

pub type Touch = unsafe extern "C" fn(&mut Site, Address, size: usize, base: Address) -> Address;

#[repr(C)]
pub struct Hooks {
    /// Comes before each access, and returns the address to use for it. `base` is the variable or
    /// array from which the address was computed, or zero if that is not known.
    pub touch: Touch,
    /// The same, for the reads and the writes that are not atomic.
    pub read: Touch,
    pub write: Touch,
    /// Comes before a call through a pointer.
    pub call: unsafe extern "C" fn(&mut Site, function: Address),
    /// Comes before a barrier.
    pub arrive: unsafe extern "C" fn(&mut Site),
    pub fence: unsafe extern "C" fn(is_for_team: bool),
    /// For the image's own version of `critical`.
    pub lock: unsafe extern "C" fn(Address, is_taken: bool),
    /// `code` is the call's address.
    pub allocate: unsafe extern "C" fn(size: usize, code: Address) -> Address,
    pub free: unsafe extern "C" fn(Address, code: Address, may_be_foreign: bool),
    /// If this is a block of the heap, it becomes [`Purpose::Exempt`].
    pub exempt: unsafe extern "C" fn(Address),
    /// A function adds its arrays when it starts, and removes that many when it returns.
    pub add_array: unsafe extern "C" fn(Address, size: usize),
    pub remove_arrays: unsafe extern "C" fn(count: usize),
}

/// One instruction of the program.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Site {
    /// The image stores the instruction's address here.
    pub code: Address,
    /// These two start as zero, and are the sanitizer's. The region is the one that it used last.
    pub region: u32,
    pub number: u32,
    /// Its source line, or zero.
    pub line: u32,
    pub flags: u16,
    /// `Write` if it does not read.
    pub action: Action,
}

impl Default for Site {
    fn default() -> Self {
        Self { code: 0, region: 0, number: 0, line: 0, flags: 0, action: Action::Write }
    }
}

impl Site {
    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}

pub mod flag {
    pub const WRITES: u16 = 1;
    pub const ATOMIC: u16 = 2;
    pub const READS: u16 = 4;
    pub const ACQUIRES: u16 = 8;
    pub const RELEASES: u16 = 16;
    /// See `plugin_abi::threads::ThreadAccess` for these two.
    pub const UPDATES: u16 = 32;
    pub const MOVED: u16 = 64;
    /// It is the write of a `memset` or a `memcpy`.
    pub const BULK: u16 = 128;
}

#[repr(C)]
pub struct Variable {
    /// For a shared variable, the sum of these two is its offset in a block's shared memory.
    pub address: Address,
    pub offset: usize,
    pub size: usize,
    /// Empty if it is not known.
    pub name: *const c_char,
    pub purpose: Purpose,
    pub is_shared: bool,
}

#[repr(u8)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Purpose {
    /// The program's data.
    Data,
    /// A constant, or the state of LLVM's device runtime. Races on it are not looked for.
    #[default]
    Exempt,
    /// The lock of a `critical` construct.
    Critical,
}
