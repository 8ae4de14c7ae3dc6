//! The tools library: the checker behind `offload check`, the profiler behind `offload profile`, and
//! the recorder behind `offload record`.
//!
//! The runtime loads it into the program's process when one of them is asked for. It sees the
//! runtime only through [`offload_formats::observer`], whose rules hold for all the code here.

mod check;
mod names;
mod parameters;
mod profile;
mod record;
mod runtime;

use std::cell::Cell;

use offload_formats::observer::{Event, Needs, Phase, Runtime, Tools, VERSION};

plugin_abi::keep_thread_locals_from_loader!();

#[unsafe(no_mangle)]
static OFFLOAD_TOOLS_VERSION: u64 = VERSION;

#[unsafe(no_mangle)]
static OFFLOAD_TOOLS: Tools = Tools {
    start,
    observe,
    failed: check::failed,
    complete_fortran: names::complete_fortran,
    name_component: names::name_component,
    variable_of: names::variable_of,
    choose_launch: record::choose_launch,
    record: record::record,
};

extern "C" fn start(runtime: &'static Runtime) -> Needs {
    runtime::connect(runtime);
    names::start();
    record::start();
    // Before glibc 2.35, the first use of any thread-local of a library takes the loader's lock.
    thread_local!(static FIRST_USE: Cell<u8> = const { Cell::new(0) });
    FIRST_USE.with(|cell| _ = std::hint::black_box(cell));
    Needs { device_times: profile::start(), ..check::start() }
}

extern "C" fn observe(device: usize, phase: Phase, event: &Event) {
    names::observe(event);
    profile::observe(device, phase, event);
    check::observe(device, phase, event);
}
