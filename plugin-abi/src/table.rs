//! The frozen vtable. Each function is the method of the same name in [`Plugin`] or [`Device`],
//! where its contract is written; the first handle is that method's `self`.
//!
//! [`Plugin`]: crate::Plugin
//! [`Device`]: crate::Device

use abi_stable::library::RootModule;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::std_types::{ROption, RResult, RSlice, RStr, RVec, Tuple2};
use abi_stable::{StableAbi, declare_root_module_statics};

pub use crate::object::{Handle, Object};
use crate::{
    Address, DeviceFacts, DeviceIdentity, DeviceOptions, Error, Global, KernelFacts, Launch,
    MemoryKind, Transfer,
};

pub type Outcome<T> = RResult<T, Error>;

/// What a plugin file exports.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = RootRef)))]
pub struct Root {
    #[sabi(last_prefix_field)]
    pub table: &'static Table,
}

impl RootModule for RootRef {
    declare_root_module_statics! {RootRef}
    const BASE_NAME: &'static str = "offload-plugin";
    const NAME: &'static str = "offload-plugin";
    // The interface's own version is a plain symbol, checked before anything else is read.
    const VERSION_STRINGS: VersionStrings = VersionStrings::new("1.0.0");
}

/// Symbol names cross as bytes that end in their NUL.
#[repr(C)]
#[derive(StableAbi)]
#[rustfmt::skip]
pub struct Table {
    pub name: RStr<'static>,
    /// The table with this [id](crate::extension), or null.
    pub extension: extern "C" fn(id: u32) -> *const (),

    pub accepts: extern "C" fn(image: RSlice<'_, u8>) -> Outcome<()>,
    pub load: extern "C" fn() -> Outcome<Handle>,
    pub devices: unsafe extern "C" fn(Handle) -> Outcome<RVec<DeviceIdentity>>,
    pub rank: unsafe extern "C" fn(Handle, index: u32, image: RSlice<'_, u8>) -> Outcome<u32>,
    pub open: unsafe extern "C" fn(Handle, index: u32, &DeviceOptions) -> Outcome<Handle>,

    pub facts: unsafe extern "C" fn(Handle) -> Outcome<DeviceFacts>,
    pub bind_thread: unsafe extern "C" fn(Handle) -> Outcome<usize>,
    pub unbind_thread: unsafe extern "C" fn(Handle, previous: usize) -> Outcome<()>,

    pub allocate: unsafe extern "C" fn(Handle, MemoryKind, size: usize) -> Outcome<Address>,
    pub free: unsafe extern "C" fn(Handle, MemoryKind, Address, size: usize) -> Outcome<()>,
    pub available_memory: unsafe extern "C" fn(Handle) -> Outcome<usize>,
    pub pin: unsafe extern "C" fn(Handle, host: Address, size: usize) -> Outcome<Address>,
    pub unpin: unsafe extern "C" fn(Handle, host: Address) -> Outcome<()>,
    pub is_pinned: unsafe extern "C" fn(Handle, host: Address) -> Outcome<bool>,

    pub create_queue: unsafe extern "C" fn(Handle) -> Outcome<Object>,
    pub copy: unsafe extern "C" fn(Handle, queue: Handle, &Transfer) -> Outcome<()>,
    pub copy_from_peer: unsafe extern "C" fn(
        Handle, queue: Handle, destination: Address, peer: Handle, source: Address, size: usize,
    ) -> Outcome<()>,
    pub fill: unsafe extern "C" fn(Handle, queue: Handle, Address, u8, size: usize) -> Outcome<()>,
    pub launch: unsafe extern "C" fn(Handle, queue: Handle, kernel: Handle, &Launch<'_>) -> Outcome<()>,
    pub wait: unsafe extern "C" fn(Handle, queue: Handle) -> Outcome<()>,
    pub poll: unsafe extern "C" fn(Handle, queue: Handle) -> Outcome<bool>,

    pub create_event: unsafe extern "C" fn(Handle) -> Outcome<Object>,
    pub record: unsafe extern "C" fn(Handle, queue: Handle, event: Handle) -> Outcome<()>,
    pub order_after: unsafe extern "C" fn(Handle, queue: Handle, event: Handle) -> Outcome<()>,
    pub wait_event: unsafe extern "C" fn(Handle, event: Handle) -> Outcome<()>,

    pub load_module: unsafe extern "C" fn(Handle, image: RSlice<'_, u8>) -> Outcome<Object>,
    pub start_module: unsafe extern "C" fn(Handle, module: Handle) -> Outcome<()>,
    pub global: unsafe extern "C" fn(Handle, module: Handle, name: RSlice<'_, u8>) -> Outcome<ROption<Global>>,
    pub kernel: unsafe extern "C" fn(
        Handle, module: Handle, name: RSlice<'_, u8>,
    ) -> Outcome<ROption<Tuple2<Object, KernelFacts>>>,
}
