//! The routines that copy and fill device memory.

use anyhow::{Result, bail, ensure};
use plugin_abi::Address;

use super::{FAILURE, enter, or_warn_inline, status};
use crate::base::memory::DeviceMemory;
use crate::base::span::Span;
use crate::device::platform::for_routine;
use crate::memory::transfer::{Axis, Grid, MAX_AXES};
use crate::observe::{self, Event};
use crate::openmp::routines::{self, Ending};
use crate::openmp::run_ahead::{self, Obstacle};

/// Checks that a pointer, offset and size could name memory.
#[inline(always)]
pub fn range(pointer: Address, offset: usize, size: usize) -> Result<Span> {
    ensure!(pointer != 0, "a pointer is null");
    let start = pointer.wrapping_add(offset);
    match start.checked_add(size) {
        Some(end) if isize::try_from(end).is_ok() => Ok(Span { start, end }),
        _ => bail!("{size} bytes at offset {offset} from {pointer:#x} run past the end of memory"),
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memcpy(
    destination: Address,
    source: Address,
    size: usize,
    destination_offset: usize,
    source_offset: usize,
    destination_device: i32,
    source_device: i32,
) -> i32 {
    // SAFETY: it is the same call.
    enter!(unsafe {
        omp_target_memcpy(
            destination,
            source,
            size,
            destination_offset,
            source_offset,
            destination_device,
            source_device,
        )
    });
    or_warn_inline("omp_target_memcpy", FAILURE, || {
        let grid = linear_grid((destination, destination_offset), (source, source_offset), size)?;
        // SAFETY: the program passes memory of those devices.
        unsafe { routines::copy(&grid, destination_device, source_device, Ending::Waits) }
            .map(|()| 0)
    })
}

/// Each side is a pointer and an offset from it.
#[inline(always)]
pub fn linear_grid(to: (Address, usize), from: (Address, usize), size: usize) -> Result<Grid> {
    let start = |(pointer, offset)| {
        if size == 0 { Ok(0) } else { range(pointer, offset, size).map(|span| span.start) }
    };
    Ok(Grid::new(start(to)?, start(from)?, size))
}

/// With two null pointers it returns the number of dimensions that it supports.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memcpy_rect(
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
) -> i32 {
    if destination == 0 && source == 0 {
        return MAX_AXES as i32;
    }
    let to = (destination, destination_offsets, destination_dimensions);
    let from = (source, source_offsets, source_dimensions);
    status("omp_target_memcpy_rect", || {
        // SAFETY: the program passes one value for each dimension.
        let grid = unsafe { rectangular_grid(element_size, dimensions, volume, to, from) }?;
        // SAFETY: the program passes memory of those devices.
        unsafe { routines::copy(&grid, destination_device, source_device, Ending::Waits) }
    })
}

/// An array's start, the offsets of a block in it, and its lengths.
type Side = (Address, *const usize, *const usize);

/// # Safety
/// Each array is null, or has one value for each dimension.
#[inline(always)]
pub unsafe fn rectangular_grid(
    element_size: usize,
    dimensions: i32,
    volume: *const usize,
    (destination, destination_offsets, destination_dimensions): Side,
    (source, source_offsets, source_dimensions): Side,
) -> Result<Grid> {
    ensure!(
        (1..=MAX_AXES as i32).contains(&dimensions),
        "it supports 1 to {MAX_AXES} dimensions, not {dimensions}"
    );
    let read = |array: *const usize| {
        ensure!(!array.is_null(), "an array of sizes or offsets is null");
        // SAFETY: the caller's promise.
        Ok(unsafe { std::slice::from_raw_parts(array, dimensions as usize) })
    };
    let volume = read(volume)?;
    let sides = [
        (destination, read(destination_offsets)?, read(destination_dimensions)?),
        (source, read(source_offsets)?, read(source_dimensions)?),
    ];
    let mut grid = Grid::new(0, 0, element_size);
    let (mut starts, mut pitches) = ([destination, source], [element_size; 2]);
    for (axis, &count) in volume.iter().enumerate().rev() {
        let [destination_pitch, source_pitch] = pitches;
        for (side, (pointer, offsets, lengths)) in sides.into_iter().enumerate() {
            let (offset, length) = (offsets[axis], lengths[axis]);
            let end = offset.saturating_add(count);
            // The outermost length is never needed, and programs leave it loose.
            ensure!(
                end <= length || axis == 0,
                "{count} elements from {offset} do not fit dimension {axis}, which has {length}"
            );
            let pitch = pitches[side];
            pitches[side] =
                range(pointer, 0, pitch.saturating_mul(if axis == 0 { end } else { length }))?
                    .size();
            starts[side] += offset * pitch;
        }
        grid.repeat(Axis { count, destination_pitch, source_pitch });
    }
    [grid.destination, grid.source] = starts;
    Ok(grid)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memset(
    start: Address,
    value: i32,
    size: usize,
    device: i32,
) -> Address {
    // SAFETY: the program passes a range of the device's memory.
    let code =
        status("omp_target_memset", || unsafe { fill(start, value, size, device, Ending::Waits) });
    if code == 0 { start } else { 0 }
}

/// # Safety
/// The range is the device's, or the host's if that is the device.
pub unsafe fn fill(
    start: Address,
    value: i32,
    size: usize,
    device: i32,
    ending: Ending,
) -> Result<()> {
    let context = for_routine(device)?;
    if size == 0 {
        return Ok(());
    }
    let span = range(start, 0, size)?;
    let Some(mut context) = context else {
        routines::check_host_can_use(start)?;
        // SAFETY: the caller's promise.
        unsafe { std::ptr::write_bytes(start as *mut u8, value as u8, size) };
        return Ok(());
    };
    run_ahead::before_using(context.device, start, Obstacle::UnknownAddress);
    let work = || {
        // SAFETY: the caller's promise.
        let queued = context.work.queue.fill(unsafe { DeviceMemory::at(start, size) }, value as u8);
        ending.conclude(&mut context, queued)
    };
    observe::during(device as usize, || Event::Fill(span), work)
}
