//! The `_async` memory routines: each checks its arguments, and leaves the work to a target task.

use anyhow::{Context, Result, ensure};
use plugin_abi::Address;

use super::copies::{fill, linear_grid, range, rectangular_grid};
use super::{or_abort, status};
use crate::base::libomp::{self, Dependence};
use crate::device::platform;
use crate::memory::transfer::MAX_AXES;
use crate::observe::ompt;
use crate::openmp::routines::{self, Ending};

/// `omp_depend_t`. The record before the first holds their number.
type DependObject = *const Dependence;

/// # Safety
/// `objects` points at `count` depend objects, each null or initialised.
unsafe fn defer(
    routine: &'static str,
    devices: [i32; 2],
    (count, objects): (i32, *const DependObject),
    work: impl FnOnce(Ending) -> Result<()> + Send + 'static,
) -> Result<()> {
    ensure!(count >= 0, "the number of depend objects is {count}");
    ensure!(count == 0 || !objects.is_null(), "the list of depend objects is null");
    for device in devices {
        platform::resolve(device.into())?.map(|device| device.open()).transpose()?;
    }
    let mut dependences = Vec::new();
    for index in 0..count as usize {
        // SAFETY: the caller's promise.
        unsafe {
            let first = *objects.add(index);
            ensure!(!first.is_null(), "depend object {index} is not initialised");
            let length = first.sub(1).cast::<usize>().read();
            dependences.extend_from_slice(std::slice::from_raw_parts(first, length));
        }
    }
    let caller = ompt::caller();
    libomp::spawn_target_task(&mut dependences, move || {
        // The routine has returned success, and the program would go on with the wrong data.
        or_abort(None, || {
            ompt::on_behalf_of(caller, || work(Ending::of_task(routine))).context(routine)
        });
    });
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn omp_target_memcpy_async(
    destination: Address,
    source: Address,
    size: usize,
    destination_offset: usize,
    source_offset: usize,
    destination_device: i32,
    source_device: i32,
    count: i32,
    objects: *const DependObject,
) -> i32 {
    const ROUTINE: &str = "omp_target_memcpy_async";
    status(ROUTINE, || {
        let grid = linear_grid((destination, destination_offset), (source, source_offset), size)?;
        // SAFETY: the program passes memory of those devices, and keeps it until the task is done.
        let work = move |ending| unsafe {
            routines::copy(&grid, destination_device, source_device, ending)
        };
        // SAFETY: the program passes that many objects.
        unsafe { defer(ROUTINE, [destination_device, source_device], (count, objects), work) }
    })
}

/// The arrays are read before it returns.
#[unsafe(no_mangle)]
unsafe extern "C" fn omp_target_memcpy_rect_async(
    destination: Address,
    source: Address,
    element_size: usize,
    dimensions: i32,
    volume: *const usize,
    destination_offsets: *const usize,
    source_offsets: *const usize,
    destination_dimensions: *const usize,
    source_dimensions: *const usize,
    destination_device: i32,
    source_device: i32,
    count: i32,
    objects: *const DependObject,
) -> i32 {
    const ROUTINE: &str = "omp_target_memcpy_rect_async";
    if destination == 0 && source == 0 {
        return MAX_AXES as i32;
    }
    let to = (destination, destination_offsets, destination_dimensions);
    let from = (source, source_offsets, source_dimensions);
    // SAFETY: the program passes one value for each dimension, and that many objects.
    status(ROUTINE, || unsafe {
        let grid = rectangular_grid(element_size, dimensions, volume, to, from)?;
        let work = move |ending| routines::copy(&grid, destination_device, source_device, ending);
        defer(ROUTINE, [destination_device, source_device], (count, objects), work)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn omp_target_memset_async(
    start: Address,
    value: i32,
    size: usize,
    device: i32,
    count: i32,
    objects: *const DependObject,
) -> Address {
    const ROUTINE: &str = "omp_target_memset_async";
    let code = status(ROUTINE, || {
        if size > 0 {
            range(start, 0, size)?;
        }
        // SAFETY: the program passes a range of the device's memory, and that many objects.
        unsafe {
            defer(ROUTINE, [device; 2], (count, objects), move |ending| {
                fill(start, value, size, device, ending)
            })
        }
    });
    if code == 0 { start } else { 0 }
}
