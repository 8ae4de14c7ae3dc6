//! Queue errors and memory faults. The runtime reports them on a thread of its own, and the next
//! thread that waits or submits gets them as an error that names the kernel.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use hsa_sys::*;
use plugin_abi::{Error, Result};

use crate::hsa::call;
use crate::operation::{Operation, Operations};

const REASONS: [(u32, &str); 8] = [
    (HSA_AMD_MEMORY_FAULT_PAGE_NOT_PRESENT, "the page is not mapped"),
    (HSA_AMD_MEMORY_FAULT_READ_ONLY, "the page is read-only"),
    (HSA_AMD_MEMORY_FAULT_NX, "the page is not executable"),
    (HSA_AMD_MEMORY_FAULT_HOST_ONLY, "the page is for the host only"),
    (HSA_AMD_MEMORY_FAULT_DRAMECC, "an ECC error in DRAM"),
    (HSA_AMD_MEMORY_FAULT_IMPRECISE, "the address may be inexact"),
    (HSA_AMD_MEMORY_FAULT_SRAMECC, "an ECC error in SRAM"),
    (HSA_AMD_MEMORY_FAULT_HANG, "the GPU hung and was reset"),
];

/// The first fault. The runtime cannot go on after one, so it is never cleared.
#[derive(Default)]
pub struct Fault {
    /// Set before the message is put together, so that no waiter slips past in the meantime.
    raised: AtomicBool,
    message: OnceLock<String>,
}

impl Fault {
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.raised.load(Ordering::SeqCst) {
            Err(Error::failed(self.message.wait()))
        } else {
            Ok(())
        }
    }
}

/// Asks the runtime for its reports of memory faults and GPU resets.
pub fn watch(operations: &'static Operations) -> Result<()> {
    let data = std::ptr::from_ref(operations).cast_mut().cast();
    // SAFETY: the data is what the callback expects, and lives for ever.
    unsafe { call!(operations.hsa, hsa_amd_register_system_event_handler(on_event, data)) }
}

/// # Safety
/// `operations` is a `&'static Operations`.
pub unsafe extern "C" fn on_queue_error(
    status: hsa_status_t,
    queue: *mut hsa_queue_t,
    operations: *mut c_void,
) {
    // SAFETY: the caller's promise.
    let operations = unsafe { &*operations.cast::<Operations>() };
    let cause = || {
        let hint = match status {
            HSA_STATUS_ERROR_EXCEPTION => " (a trap: a failed assertion, an abort or a full heap)",
            HSA_STATUS_ERROR_OUT_OF_RESOURCES => " (no memory for the threads' stacks)",
            _ => "",
        };
        format!("{}{hint}", operations.hsa.describe(status))
    };
    raise(operations, cause, |operation| {
        operation.kernel.as_ref().is_some_and(|kernel| kernel.ring == queue as usize)
    });
}

unsafe extern "C" fn on_event(event: *const hsa_amd_event_t, data: *mut c_void) -> hsa_status_t {
    // SAFETY: `watch` passed the operations, and the event's type says which member is valid.
    let (operations, agent, cause) = unsafe {
        let details = &raw const (*event).memory_fault;
        let cause = match (*event).event_type {
            HSA_AMD_GPU_MEMORY_FAULT_EVENT => describe_memory_fault(&*details),
            HSA_AMD_GPU_HW_EXCEPTION_EVENT => describe_reset(&*details.cast()),
            _ => return HSA_STATUS_ERROR,
        };
        (&*data.cast::<Operations>(), (*details).agent, cause)
    };
    // With no work of ours under way the fault is another library's, or nobody would wait and
    // learn of it. Declining it makes the runtime print it and abort.
    let ours = raise(operations, || cause, |operation| operation.agent == agent);
    if ours { HSA_STATUS_SUCCESS } else { HSA_STATUS_ERROR }
}

fn describe_memory_fault(fault: &hsa_amd_gpu_memory_fault_info_t) -> String {
    let reasons = REASONS.iter().filter(|(bit, _)| fault.fault_reason_mask & bit != 0);
    let reasons: String = reasons.map(|(_, reason)| format!(", {reason}")).collect();
    format!("memory fault at address {:#x}{reasons}", fault.virtual_address)
}

fn describe_reset(reset: &hsa_amd_gpu_hw_exception_info_t) -> String {
    let ecc = reset.reset_cause & HSA_AMD_HW_EXCEPTION_CAUSE_ECC != 0;
    format!("the GPU was reset after {}", if ecc { "an ECC error" } else { "a hang" })
}

/// Records a fault against the running kernels among the suspects. Returns whether any suspect
/// is yet to be waited for.
fn raise(
    operations: &Operations,
    cause: impl FnOnce() -> String,
    is_suspect: impl Fn(&Operation) -> bool,
) -> bool {
    operations.fault.raised.store(true, Ordering::SeqCst);
    let explain = || {
        let mut suspects = operations.live();
        suspects.retain(|operation| !operation.is_retired() && is_suspect(operation));
        let running = suspects.iter().filter(|operation| operation.is_running());
        let mut names: Vec<&str> =
            running.filter_map(|each| Some(&*each.kernel.as_ref()?.name)).collect();
        names.sort_unstable();
        names.dedup();
        let message = match names[..] {
            [] => cause(),
            [name] => format!("in kernel {name}: {}", cause()),
            _ => format!("in one of the kernels {}: {}", names.join(", "), cause()),
        };
        (message, suspects.iter().any(|operation| operation.value() > 0))
    };
    let (message, awaited) = catch_unwind(AssertUnwindSafe(explain))
        .unwrap_or_else(|_| ("the GPU reported a fault".into(), false));
    let _ = operations.fault.message.set(message);
    awaited
}
