//! The structures of LLVM's `libc/shared/rpc.h`, through which device code calls the host.

use std::ffi::{CStr, c_uint};

use anyhow::{Result, bail};
use plugin_abi::Address;

/// The image's client, from release 20 on.
pub const CLIENT: &CStr = c"__llvm_rpc_client";
/// Release 19 exports a pointer to a [`Client::Plain`].
pub const CLIENT_POINTER: &CStr = c"__llvm_libc_rpc_client";

/// Release 19 numbers the C library's calls from zero. Later ones add this to the same numbers.
pub const LIBC_OPCODES: u32 = (b'c' as u32) << 24;
/// From release 20 on, a host function is called with this opcode.
pub const FUNCTION_OPCODE: u32 = (b'o' as u32) << 24;

/// A doorbell of zeros tells both sides that the host polls, and needs no interrupt.
pub const DOORBELL_SIZE: usize = 64;

/// Where the parts of the mailboxes are.
#[derive(Clone, Copy)]
pub struct Places {
    pub ports: usize,
    pub doorbell: Address,
    pub host_words: Address,
    pub device_words: Address,
    pub headers: Address,
    pub packets: Address,
}

/// The layout of the device's structure of the mailboxes, which the host fills in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Client {
    /// Up to release 22.
    Plain,
    WithDoorbell,
}

impl Client {
    pub const PLAIN_SIZE: usize = 552;

    pub fn of_size(size: usize) -> Result<Self> {
        match size {
            Self::PLAIN_SIZE => Ok(Self::Plain),
            2096 => Ok(Self::WithDoorbell),
            _ => bail!(
                "its client for calls to the host has {size} bytes, where LLVM 22's has 552 and \
                 LLVM 23's has 2096\n  help: link it with the GPU C library of LLVM 19 to 23"
            ),
        }
    }

    /// It has a lock bit for each port, and room for this many.
    pub fn max_ports(self) -> usize {
        match self {
            Self::Plain => 4096,
            Self::WithDoorbell => 16384,
        }
    }

    /// Its contents, with every lock open.
    pub fn words(self, places: &Places) -> Vec<usize> {
        let mut words = vec![places.ports];
        words.extend((self == Self::WithDoorbell).then_some(places.doorbell));
        words.extend([places.host_words, places.device_words, places.headers, places.packets]);
        words.resize(words.len() + self.max_ports() / usize::BITS as usize, 0);
        words
    }
}

/// What a program gives to `__tgt_register_rpc_callback`, which is new in release 23.
pub type Callback = unsafe extern "C" fn(port: *mut ServerPort, lanes: c_uint) -> c_uint;

pub const CALLBACK_SUCCEEDED: c_uint = 0;
pub const CALLBACK_DECLINED: c_uint = 0x1001;

/// The host's structure of the mailboxes, up to its locks, which only opening and closing a port use.
#[repr(C)]
pub struct Server {
    ports: u32,
    doorbell: Address,
    inbox: Address,
    outbox: Address,
    headers: Address,
    packets: Address,
}

impl Server {
    pub fn new(places: &Places) -> Self {
        let Places { ports, doorbell, host_words, device_words, headers, packets } = *places;
        let (inbox, outbox) = (device_words, host_words);
        Self { ports: ports as u32, doorbell, inbox, outbox, headers, packets }
    }
}

/// `rpc::Server::Port`. A callback has the header's code for it inlined, and changes the last three.
#[repr(C)]
pub struct ServerPort<'a> {
    server: &'a Server,
    /// The host's own lanes. The caller's are in the port's header.
    lane_mask: u64,
    lanes: u32,
    index: u32,
    host_word: u32,
    has_received: bool,
    pub has_packets: bool,
}

impl<'a> ServerPort<'a> {
    /// A port that the device has just handed over.
    pub fn new(server: &'a Server, index: usize, lanes: usize, host_word: u32) -> Self {
        let (index, lanes) = (index as u32, lanes as u32);
        let (has_received, has_packets) = (false, true);
        Self { server, lane_mask: 1, lanes, index, host_word, has_received, has_packets }
    }
}
