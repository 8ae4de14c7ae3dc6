//! The entry points of device tracing, which a tool looks up when a device is initialised.
//!
//! A null device stands for all that have been initialised, because TAU passes one. A cursor is the
//! address of its record.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use offload_formats::clock;
use plugin_abi::Address;

use super::buffers::{Complete, Request};
use super::{Record, Subject, Trace};
use crate::base::config::CONFIG;
use crate::base::libomp;
use crate::memory::transfer::timing;

pub const DOCUMENTATION: &CStr = c"Records of target, target_data_op and target_submit events, \
    in the OMPT format. Device times are nanoseconds on the host's CLOCK_MONOTONIC.";

/// Values of `ompt_set_result_t`.
const ERROR: c_int = 0;
const NEVER: c_int = 1;
const ALWAYS: c_int = 5;

type Device = Option<&'static Trace>;

libomp::import! {
    safe fn omp_get_wtime() -> f64;
}

/// # Safety
/// `name` is a C string.
pub unsafe extern "C" fn lookup(name: *const c_char) -> *const c_void {
    // SAFETY: the caller's promise.
    match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"ompt_get_device_num_procs" => get_device_num_procs as _,
        b"ompt_get_device_time" => get_device_time as _,
        b"ompt_translate_time" => translate_time as _,
        b"ompt_set_trace_ompt" => set_trace_ompt as _,
        b"ompt_set_trace_native" => set_trace_native as _,
        b"ompt_get_buffer_limits" => get_buffer_limits as _,
        b"ompt_start_trace" => start_trace as _,
        b"ompt_pause_trace" => pause_trace as _,
        b"ompt_flush_trace" => flush_trace as _,
        b"ompt_stop_trace" => stop_trace as _,
        b"ompt_advance_buffer_cursor" => advance_buffer_cursor as _,
        b"ompt_get_record_type" => get_record_type as _,
        b"ompt_get_record_ompt" => get_record_ompt as _,
        b"ompt_get_record_native" | b"ompt_get_record_abstract" => get_no_record as _,
        _ => std::ptr::null(),
    }
}

fn traces(device: Device) -> impl Iterator<Item = &'static Trace> {
    device.map_or_else(Trace::all, |trace| vec![trace]).into_iter()
}

extern "C" fn get_device_num_procs(device: Device) -> c_int {
    traces(device).next().map_or(0, |trace| trace.processors as c_int)
}

extern "C" fn get_device_time(_device: Device) -> u64 {
    clock::now()
}

/// To the clock of `omp_get_wtime`.
extern "C" fn translate_time(_device: Device, time: u64) -> f64 {
    static OFFSET: OnceLock<f64> = OnceLock::new();
    let seconds = |nanoseconds: u64| nanoseconds as f64 * 1e-9;
    // The thread may be interrupted between two readings, so the closest of a few pairs counts.
    let offset = |_| omp_get_wtime() - seconds(clock::now());
    OFFSET.get_or_init(|| (0..4).map(offset).fold(f64::MIN, f64::max)) + seconds(time)
}

/// `kind` is a callback's id, or zero for all.
extern "C" fn set_trace_ompt(device: Device, enable: c_uint, kind: c_uint) -> c_int {
    const LAST_CALLBACK: c_uint = 37;
    let mut result = if kind <= LAST_CALLBACK { NEVER } else { ERROR };
    for subject in Subject::ALL {
        let kind = if kind == 0 { subject.kinds()[0] } else { kind };
        if subject.kinds().contains(&kind) {
            traces(device).for_each(|trace| trace.select(subject, (enable != 0).then_some(kind)));
            result = ALWAYS;
        }
    }
    result
}

extern "C" fn set_trace_native(_device: Device, _enable: c_int, _flags: c_int) -> c_int {
    NEVER
}

extern "C" fn get_buffer_limits(_device: Device, at_once: &mut c_int, bytes: &mut usize) {
    (*at_once, *bytes) = (1, 1024 * size_of::<Record>());
}

extern "C" fn start_trace(
    device: Device,
    request: Option<Request>,
    complete: Option<Complete>,
) -> c_int {
    let Some((request, complete)) = request.zip(complete) else { return 0 };
    traces(device).for_each(|trace| trace.start(request, complete));
    1
}

extern "C" fn pause_trace(device: Device, begin: c_int) -> c_int {
    traces(device).fold(false, |any, trace| trace.pause(begin != 0) | any).into()
}

fn collect_times() {
    // A tool expects the records of every construct that has returned.
    if CONFIG.runs_ahead {
        timing::wait_for_all();
    }
    timing::collect_all();
}

extern "C" fn flush_trace(device: Device) -> c_int {
    collect_times();
    traces(device).for_each(Trace::flush);
    1
}

extern "C" fn stop_trace(device: Device) -> c_int {
    collect_times();
    traces(device).for_each(Trace::stop);
    1
}

extern "C" fn advance_buffer_cursor(
    _device: Address,
    buffer: Address,
    size: usize,
    current: Address,
    next: &mut Address,
) -> c_int {
    let following = current + size_of::<Record>();
    let is_there = current != 0 && following + size_of::<Record>() <= buffer + size;
    *next = if is_there { following } else { 0 };
    is_there.into()
}

/// `ompt_record_ompt`, or `ompt_record_invalid` past the end.
extern "C" fn get_record_type(_buffer: Address, current: Address) -> c_int {
    if current != 0 { 1 } else { 3 }
}

extern "C" fn get_record_ompt(_buffer: Address, current: Address) -> Address {
    current
}

/// No record is a native one.
extern "C" fn get_no_record() -> Address {
    0
}
