//! Answers what the tools library asks of the runtime. Each function is described where the
//! interface defines [`Runtime`].

use std::cell::Cell;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use offload_formats::observer::{
    self as tools, ObjectAddress, Place, ROption, RSliceMut, RStr, RVec, Runtime, Spelling,
};
use plugin_abi::Address;

use super::kernel_process;
use crate::base::source::{Location, Name};
use crate::base::{config, loader, report};
use crate::code::registry;

pub static RUNTIME: Runtime = Runtime {
    warn,
    read_path,
    requires_unified_memory,
    place_of,
    spelling_of,
    call_stack,
    object_at,
    exit_now,
    kernel_context: kernel_process::take_context,
    kernel_wrapper: kernel_process::run_in_context,
};

extern "C" fn warn(message: RStr) {
    report::warn(message);
}

extern "C" fn read_path(variable: RStr) -> ROption<RVec<u8>> {
    config::output_path(&variable).map(path_bytes).into()
}

extern "C" fn requires_unified_memory() -> bool {
    registry::requires_unified_memory(&registry::snapshot().1).unwrap_or(false)
}

unsafe extern "C" fn place_of(location: tools::Location) -> ROption<Place> {
    // SAFETY: the caller passes a location from an event, whose library is still loaded.
    let place = unsafe { Location::new(location.0 as _) }.place();
    let place = place.map(|place| Place {
        file: place.file.into(),
        function: place.function.into(),
        line: place.line,
        column: place.column,
    });
    place.into()
}

unsafe extern "C" fn spelling_of(name: tools::Name) -> ROption<Spelling> {
    // SAFETY: the caller passes a name from an event, whose library is still loaded.
    let name = unsafe { Name::new(name.0 as _) };
    let spelling = |text: String| Spelling { text: text.into(), is_fortran: name.is_fortran() };
    name.expression().map(spelling).into()
}

extern "C" fn call_stack(addresses: RSliceMut<Address>) -> usize {
    let addresses = Cell::from_mut(addresses.into_mut_slice()).as_slice_of_cells();
    let stored = Cell::new(0);
    loader::find_frame(&|frame| {
        let Some(place) = addresses.get(stored.get()) else { return true };
        place.set(frame.return_address);
        stored.update(|stored| stored + 1);
        false
    });
    stored.get()
}

extern "C" fn object_at(address: Address) -> ROption<ObjectAddress> {
    let found = loader::file_at(address);
    found.map(|(path, address)| ObjectAddress { path: path_bytes(path), address }).into()
}

extern "C" fn exit_now(status: i32) -> ! {
    report::flush_standard_output();
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(status) }
}

fn path_bytes(path: PathBuf) -> RVec<u8> {
    path.into_os_string().into_vec().into()
}
