//! What the tools ask of the runtime, in Rust's own types. [`Runtime`] describes each call.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use offload_formats::observer::{Location, Name, Place, RVec, Runtime, Spelling};
use once_cell::race::OnceRef;
use plugin_abi::Address;
use plugin_abi::setting::{self, Setting};

static RUNTIME: OnceRef<Runtime> = OnceRef::new();

pub fn connect(runtime: &'static Runtime) {
    RUNTIME.get_or_init(|| runtime);
}

fn table() -> &'static Runtime {
    RUNTIME.get().expect("the runtime calls `start` first")
}

/// The caller must hold no lock.
pub fn warn(message: &str) {
    (table().warn)(message.into());
}

pub fn read_path(variable: &str) -> Option<PathBuf> {
    (table().read_path)(variable.into()).into_option().map(path)
}

/// Reads an environment variable as the runtime reads its own, with a warning for a bad value.
pub fn read<T: Setting>(variable: &str) -> Option<T> {
    setting::read_or_warn(variable, warn)
}

pub fn requires_unified_memory() -> bool {
    (table().requires_unified_memory)()
}

pub fn place_of(location: Location) -> Option<Place> {
    // SAFETY: the tools look a location up only before its construct has ended.
    unsafe { (table().place_of)(location) }.into()
}

/// For a mapper's component, this is the program's variable.
pub fn spelling_of(name: Name) -> Option<Spelling> {
    own_spelling_of(crate::names::variable_of(name))
}

/// A mapper's own text for one of its components.
pub fn component_of(name: Name) -> Option<String> {
    let is_component = crate::names::variable_of(name) != name;
    own_spelling_of(name).filter(|_| is_component).map(|spelling| spelling.text.into())
}

/// What the compiler wrote.
pub fn own_spelling_of(name: Name) -> Option<Spelling> {
    // SAFETY: the tools look a name up only before the construct that reported it has ended.
    let mut spelling = unsafe { (table().spelling_of)(name) }.into_option()?;
    // A `declare target` variable is known by its symbol.
    if ["_Z", "_Q"].iter().any(|start| spelling.text.starts_with(start)) {
        spelling.is_fortran |= spelling.text.starts_with("_Q");
        spelling.text = offload_symbols::names::readable(&spelling.text).into();
    }
    Some(spelling)
}

/// A list item as the source spells it.
pub fn text_of(name: Name) -> Option<String> {
    spelling_of(name).map(|spelling| spelling.text.into())
}

/// Fills `addresses` with return addresses, and returns the part that it filled.
pub fn call_stack(addresses: &mut [Address]) -> &[Address] {
    let stored = (table().call_stack)(addresses.into());
    &addresses[..stored]
}

/// The file that holds some code, and the code's address in that file.
pub fn object_at(address: Address) -> Option<(PathBuf, Address)> {
    (table().object_at)(address).into_option().map(|found| (path(found.path), found.address))
}

pub fn exit_now(status: i32) -> ! {
    (table().exit_now)(status)
}

pub fn kernel_context() -> RVec<u64> {
    (table().kernel_context)()
}

pub fn kernel_wrapper() -> Address {
    table().kernel_wrapper as Address
}

fn path(bytes: RVec<u8>) -> PathBuf {
    OsString::from_vec(bytes.into()).into()
}
