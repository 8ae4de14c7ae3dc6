//! Takes the calls of the strict devices, which `plugin_abi::strict` describes.

use offload_formats::observer::Monitoring;
use plugin_abi::strict::{
    Access, InspectorBox, Monitor, MonitorBox, Plan, TD_Opaque, Tally, Verdict,
};
use plugin_abi::{Address, Transfer};

use super::{INSPECTOR, is_busy, threads, with};
use crate::runtime;

pub const MONITORING: Monitoring =
    Monitoring { new_monitor, attached, new_thread_monitor: threads::new_monitor };

extern "C" fn new_monitor() -> MonitorBox {
    MonitorBox::from_value(CheckerMonitor, TD_Opaque)
}

/// Any one inspector serves all the devices of its plugin.
extern "C" fn attached(_device: usize, inspector: InspectorBox) {
    INSPECTOR.get_or_init(|| inspector);
}

struct CheckerMonitor;

impl Monitor for CheckerMonitor {
    fn transfer(&self, device: usize, transfer: &Transfer) {
        with(|checker| checker.transfer(device, transfer));
    }

    fn plan(&self, device: usize) -> Plan {
        Plan { context: runtime::kernel_context(), ..with(|checker| checker.plan(device)) }
    }

    fn kernel_fault(&self, device: usize, access: &Access) -> Verdict {
        with(|checker| checker.kernel_access(device, access))
    }

    fn kernel_ended(&self, device: usize, tally: &Tally) {
        with(|checker| checker.kernel_ended(device, tally));
    }

    fn host_fault(&self, address: Address, writes: bool, code: Address) {
        if !is_busy() {
            with(|checker| checker.host_access(address, writes, code));
        }
    }

    fn wrapper(&self) -> Address {
        runtime::kernel_wrapper()
    }
}
