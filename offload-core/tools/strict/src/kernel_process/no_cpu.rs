//! Takes the place of `cpu` on a processor for which that is not written.

use plugin_abi::Address;
use plugin_abi::strict::{Extent, Plan};
use strict_plugin::shared::message::Reply;

fn refusal() -> Reply {
    Reply::Failed("CPU kernels can be checked only on x86-64".into())
}

pub fn start() {}

pub fn unload(_module: u64) -> Reply {
    refusal()
}

pub fn launch(
    _kernel: Address,
    _arguments: &[u64],
    _plan: &Plan,
    _freed: &[Address],
    _granted: &[Extent],
) -> Reply {
    refusal()
}
