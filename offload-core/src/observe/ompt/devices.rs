//! The callbacks for devices and their images.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int};
use std::ptr::null;

use plugin_abi::{Address, DeviceFacts, DeviceIdentity};

use super::tool::Tool;
use super::trace::{self, Trace};
use crate::base::sync::{Mutex, Rank};

/// `ompt_addr_none`.
const NO_ADDRESS: Address = !0;

/// The images on each device that the tool knows of.
static DEVICES: Mutex<BTreeMap<c_int, Vec<u64>>> = Mutex::new(Rank::Leaf, BTreeMap::new());

pub fn opened(tool: &Tool, device: c_int, identity: &DeviceIdentity, facts: &DeviceFacts) {
    DEVICES.lock().entry(device).or_default();
    if let Some(callback) = tool.device_initialize() {
        // Tools keep the pointer, and the list shows a leak checker that it is not lost.
        let name = CString::new(format!("{} ({})", identity.name, identity.architecture));
        static NAMES: Mutex<Vec<&CStr>> = Mutex::new(Rank::Leaf, Vec::new());
        let name = &*Box::leak(name.unwrap_or_default().into_boxed_c_str());
        NAMES.lock().push(name);
        let processors = match facts.compute_units {
            0 => rustix::thread::sched_getaffinity(None).map_or(1, |cores| cores.count()),
            units => units,
        };
        let handle = std::ptr::from_ref(Trace::new(device, processors)) as Address;
        callback(device, name.as_ptr(), handle, Some(trace::lookup), trace::DOCUMENTATION.as_ptr());
    }
}

pub fn loaded(tool: &Tool, device: c_int, module: u64, image: &[u8]) {
    DEVICES.lock().entry(device).or_default().push(module);
    if let Some(callback) = tool.device_load() {
        let host = image.as_ptr() as Address;
        callback(device, null(), -1, NO_ADDRESS, image.len(), host, NO_ADDRESS, module);
    }
}

pub fn unloaded(tool: &Tool, device: c_int, module: u64) {
    if let Some(modules) = DEVICES.lock().get_mut(&device) {
        modules.retain(|&other| other != module);
    }
    if let Some(callback) = tool.device_unload() {
        callback(device, module);
    }
}

/// The runtime leaves devices open at exit, but the tool hears no more of them.
pub fn finalise_all(tool: &Tool) {
    let devices = std::mem::take(&mut *DEVICES.lock());
    for (device, modules) in devices {
        Trace::of(device).inspect(|trace| trace.stop());
        modules.into_iter().rev().for_each(|module| unloaded(tool, device, module));
        if let Some(callback) = tool.device_finalize() {
            callback(device);
        }
    }
}
