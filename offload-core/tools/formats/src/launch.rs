//! One kernel launch, as the runtime lends it to the recorder and to `offload replay`.
//!
//! The runtime knows the device, and the tools know the file. A recorder gets a launch whose data
//! has been mapped, while no other thread uses a device. A replay asks for one with
//! [`Requests::prepare`](crate::request::Requests::prepare), and fills in its memory.

// The code that `sabi_trait` generates.
#![allow(non_local_definitions, unsafe_op_in_unsafe_fn, clippy::undocumented_unsafe_blocks)]

pub use abi_stable::sabi_trait::TD_Opaque;
use abi_stable::std_types::{RBox, ROption, RResult, RSlice, RSliceMut, RStr, RString, RVec};
use abi_stable::{RMut, StableAbi, sabi_trait};
use plugin_abi::Address;

use crate::recording::{Convention, Execution, Geometry};

pub type LaunchBox = Launch_TO<'static, RBox<()>>;
pub type LaunchRef<'a> = Launch_TO<'a, RMut<'a, ()>>;

/// The launch's images are numbered: the kernel's own is zero, and those that it is linked to follow.
#[sabi_trait]
pub trait Launch {
    fn describe(&self) -> Description;

    fn image(&self, image: usize) -> Outcome<Image>;

    /// Where the plugin has put a symbol. It knows no local ones. The empty name stands for the start
    /// of a CPU's image.
    fn find_symbol(&self, image: usize, name: RStr<'_>) -> Outcome<ROption<Address>>;

    /// All that the kernel could use besides its images, in no order and with overlaps.
    fn live_memory(&mut self) -> Outcome<RVec<Memory>>;

    /// # Safety
    /// The bytes at `address` are live memory of the device, or of the host if `on_host` is set.
    unsafe fn read(
        &mut self,
        address: Address,
        on_host: bool,
        to: RSliceMut<'_, u8>,
    ) -> Outcome<()>;

    /// # Safety
    /// The bytes at `address` are live memory of the device.
    unsafe fn write(&mut self, address: Address, from: RSlice<'_, u8>) -> Outcome<()>;

    /// Replaces the values of the kernel's parameters.
    fn set_arguments(&mut self, values: RSlice<'_, Address>);

    /// Runs the kernel, and waits for it.
    fn run(&mut self) -> Outcome<()>;
}

#[repr(C)]
#[derive(StableAbi)]
pub struct Description {
    pub kernel: RString,
    /// `file:line:column`, if the program was built with `-g`.
    pub location: ROption<RString>,
    pub device_number: usize,
    pub device_name: RString,
    pub architecture: RString,
    /// The device as messages name it.
    pub device_title: RString,
    pub image_count: usize,
    pub convention: Convention,
    pub arguments: RVec<Argument>,
    pub asked: Geometry,
    pub trips: u64,
    /// How it would run now, on this thread.
    pub execution: Execution,
}

#[repr(C)]
#[derive(StableAbi)]
pub struct Argument {
    pub value: Address,
    /// Its list item, as the source spells it.
    pub name: ROption<RString>,
    /// It is a pointer that is passed as it is, because it points into no mapping.
    pub is_unmatched: bool,
}

#[repr(C)]
#[derive(StableAbi)]
pub struct Image {
    pub bytes: RVec<u8>,
    pub entries: RVec<Entry>,
}

/// Something that has an address on the host and a symbol in an image.
#[repr(C)]
#[derive(StableAbi)]
pub struct Entry {
    pub kind: EntryKind,
    pub symbol: RString,
    pub address: Address,
    pub size: usize,
}

#[repr(u8)]
#[derive(StableAbi, Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    Variable,
    Function,
    VirtualTable,
}

#[repr(C)]
#[derive(StableAbi)]
pub struct Memory {
    pub address: Address,
    pub size: usize,
    pub name: ROption<RString>,
    /// The driver may not know it, and the host reads it in place.
    pub on_host: bool,
}

/// A result whose error is a message with all its causes.
#[repr(transparent)]
#[derive(StableAbi)]
#[must_use]
pub struct Outcome<T>(RResult<T, RString>);

impl<T> Outcome<T> {
    pub fn of(work: impl FnOnce() -> anyhow::Result<T>) -> Self {
        Self(work().map_err(|error| format!("{error:#}").into()).into())
    }

    pub fn result(self) -> anyhow::Result<T> {
        self.0.into_result().map_err(anyhow::Error::msg)
    }
}
