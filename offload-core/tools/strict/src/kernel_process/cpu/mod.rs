//! Runs a CPU's kernels, whose accesses are found by their faults. That takes decoding and translating
//! machine code, which is written only for x86-64.

mod protection;
mod shadow;
mod signals;
mod translation;

use std::ffi::c_void;

use plugin_abi::Address;
use plugin_abi::strict::{Extent, Plan};
use strict_plugin::shared::message::Reply;

use self::protection::PROTECTION;
pub use self::signals::install as start;
use crate::{PLUGIN, lock, modules};

pub fn unload(module: u64) -> Reply {
    modules::unload(module);
    lock(&PROTECTION).forget_code();
    Reply::Done
}

pub fn launch(
    kernel: Address,
    arguments: &[u64],
    plan: &Plan,
    freed: &[Address],
    granted: &[Extent],
) -> Reply {
    unsafe extern "C" fn run(call: *mut c_void) {
        // SAFETY: the wrapper passes on the pair below, for which the plugin's caller vouched.
        unsafe {
            let (kernel, arguments) = *call.cast::<(Address, &[u64])>();
            host_loader::call::call(kernel, arguments);
        }
    }
    lock(&PROTECTION).begin(plan, freed, granted);
    let mut call = (kernel, arguments);
    // SAFETY: the context comes from the library that holds the wrapper.
    let has_room =
        unsafe { modules::wrapper()(plan.context.as_rslice(), run, (&raw mut call).cast()) };
    lock(&PLUGIN).iter().flat_map(|plugin| &plugin.mailbox).for_each(|it| it.set_room(has_room));
    Reply::Launched(lock(&PROTECTION).end())
}
