//! The device memory routines, between any two of the host and the devices.

use anyhow::{Context, Result, bail, ensure};
use plugin_abi::{Address, Direction, ErrorKind, MemoryKind, Transfer};

use super::deferred;
use super::run_ahead::{self, Obstacle, Obstacle::UnknownAddress};
use crate::base::address::HostAddress;
use crate::base::libomp::target_tasks::TargetTask;
use crate::base::memory::{DeviceMemory, HostMemory};
use crate::base::source::Name;
use crate::base::span::Span;
use crate::code::registry;
use crate::device::open::{Device, Lease, ThreadContext};
use crate::device::platform::{self, for_routine};
use crate::memory::transfer::{DeviceSide, Grid, WorkQueue, copy_on_host};
use crate::observe::{self, Event};

/// How much passes through the host at a time, between devices that cannot reach each other.
const RELAY_SIZE: usize = 16 << 20;

#[inline(always)]
pub fn allocate(context: &mut ThreadContext, kind: MemoryKind, size: usize) -> Result<Address> {
    run_ahead::pause(context.device, Obstacle::Allocation);
    context.allocator(kind).lend(size).inspect_err(|_| run_ahead::resume(context.device))
}

#[inline(always)]
pub fn free(context: &mut ThreadContext, kind: MemoryKind, address: Address) -> Result<()> {
    let freed = context.allocator(kind).take_back(address).or_else(|error| {
        // Programs free every kind with `omp_target_free`.
        let mut kinds = [MemoryKind::Device, MemoryKind::Host, MemoryKind::Shared].into_iter();
        ensure!(
            kinds.any(|other| other != kind && context.allocator(other).take_back(address).is_ok()),
            error
        );
        Ok(())
    });
    freed.map(|()| run_ahead::resume(context.device))
}

/// Refuses to free as the host's what a device gave. With one device, the number 1 is an easy slip.
pub fn check_host_allocation(address: Address) -> Result<()> {
    match platform::open_devices().find(|device| device.kind_at(address).is_some()) {
        Some(device) => bail!(wrong_device(address, device)),
        None => Ok(()),
    }
}

/// Refuses a GPU's own memory where a routine is told that it is the host's: touching it would crash.
#[inline(never)]
pub fn check_host_can_use(address: Address) -> Result<()> {
    let mut gpus = platform::open_devices().filter(|device| device.listing.is_gpu());
    let Some(gpu) = gpus.find(|gpu| gpu.kind_at(address) == Some(MemoryKind::Device)) else {
        return Ok(());
    };
    // Where memory is unified, the program may take a device's address for the host's.
    let is_unified = gpu.maps_in_place()
        || gpu.facts.reaches_host_memory
            && registry::requires_unified_memory(&registry::snapshot().1)?;
    ensure!(is_unified, wrong_device(address, gpu));
    Ok(())
}

fn wrong_device(address: Address, owner: &Device) -> String {
    format!(
        "{address:#x} is memory of {}, not of the host\n  \
         help: pass that device's number; {} is the host's",
        owner.listing,
        platform::count()
    )
}

/// How a routine ends, once its work is queued.
#[derive(Clone, Copy)]
pub enum Ending {
    Waits,
    /// The named routine is the body of this task.
    Deferred(TargetTask, &'static str),
}

impl Ending {
    /// For a routine that is running as a target task. Observers learn of a copy's end from a wait.
    pub fn of_task(routine: &'static str) -> Self {
        let task = TargetTask::take().filter(|_| !observe::is_active());
        task.map_or(Self::Waits, |task| Self::Deferred(task, routine))
    }

    /// Even after a failure, nothing is left that touches the program's memory.
    #[inline(always)]
    pub fn conclude(self, context: &mut ThreadContext, queued: Result<()>) -> Result<()> {
        match self {
            Self::Deferred(task, routine) if queued.is_ok() => {
                deferred::finish_routine(context, Some(task), routine, || Ok(()))
            }
            _ => queued.and(context.work.queue.finish()),
        }
    }
}

/// # Safety
/// Here and below: each side of the copy is valid memory of its device, or of the host.
#[inline(always)]
pub unsafe fn copy(
    grid: &Grid,
    destination_device: i32,
    source_device: i32,
    ending: Ending,
) -> Result<()> {
    let destination = for_routine(destination_device)?;
    let same = destination_device == source_device;
    let source = if same { None } else { for_routine(source_device)? };
    // SAFETY: the caller's promise.
    unsafe {
        match (destination, source) {
            (None, None) => {
                [grid.destination, grid.source].into_iter().try_for_each(check_host_can_use)?;
                grid.for_each_plane(Direction::ToHost, |plane| {
                    copy_on_host(plane);
                    Ok(())
                })
            }
            (Some(mut context), None) if same => {
                copy_on(&mut context, grid, Direction::WithinDevice, ending)
            }
            (Some(mut context), None) => copy_on(&mut context, grid, Direction::ToDevice, ending),
            (None, Some(mut context)) => copy_on(&mut context, grid, Direction::ToHost, ending),
            (Some(destination), Some(source)) => {
                let devices = (destination.device, source.device);
                // A thread is bound to one device at a time.
                drop((source, destination));
                run_ahead::before_using(devices.0, grid.destination, UnknownAddress);
                run_ahead::before_using(devices.1, grid.source, UnknownAddress);
                grid.for_each_plane(Direction::WithinDevice, |plane| {
                    let event = || Event::CopyFromPeer {
                        peer: devices.1.listing.number,
                        source: Span::new(plane.source, plane.rows * plane.width),
                        destination: plane.destination,
                    };
                    let is_whole = plane.width == grid.source_extent();
                    let ending = if is_whole { ending } else { Ending::Waits };
                    let work = || copy_between(plane, devices.0, devices.1, ending);
                    observe::during(devices.0.listing.number, event, work)
                })
            }
        }
    }
}

#[inline(always)]
unsafe fn copy_on(
    context: &mut ThreadContext,
    grid: &Grid,
    direction: Direction,
    ending: Ending,
) -> Result<()> {
    if !context.work.queue.is_immediate() {
        for (address, is_on_host) in [
            (grid.source, direction == Direction::ToDevice),
            (grid.destination, direction == Direction::ToHost),
        ] {
            match is_on_host {
                true => check_host_can_use(address)?,
                false => run_ahead::before_using(context.device, address, UnknownAddress),
            }
        }
    }
    let added = grid.for_each_plane(
        direction,
        #[inline(always)]
        |plane| {
            let event = || {
                let (host, device) = host_and_device(plane);
                let host = Span::new(host, plane.rows * plane.width);
                Event::Copy {
                    direction,
                    host,
                    device,
                    name: Name::default(),
                    strided: plane.rows > 1,
                    attaches: false,
                }
            };
            let work = &mut context.work;
            observe::during(
                context.data.rules.device,
                event,
                #[inline(always)]
                || {
                    // SAFETY: the caller's promise.
                    unsafe { add(&mut work.queue, plane) }?;
                    // Nothing else tells an observer when a routine's copy is done.
                    if observe::is_active() { work.queue.finish() } else { Ok(()) }
                },
            )
        },
    );
    ending.conclude(context, added)
}

#[inline(always)]
fn host_and_device(plane: &Transfer) -> (Address, Address) {
    let Transfer { direction, destination, source, .. } = *plane;
    if direction == Direction::ToHost { (destination, source) } else { (source, destination) }
}

#[inline(always)]
unsafe fn add(queue: &mut WorkQueue, plane: &Transfer) -> Result<()> {
    let ((host, device), width) = (host_and_device(plane), plane.width);
    // SAFETY: the caller's promise.
    unsafe {
        let host =
            || HostMemory::new(Span { start: HostAddress(host), end: HostAddress(host) + width });
        let side = || DeviceSide::lone(DeviceMemory::at(device, width));
        match plane.direction {
            Direction::ToDevice if plane.rows == 1 => queue.upload(side(), host()),
            Direction::ToHost if plane.rows == 1 => queue.download(host(), side()),
            _ => queue.add_plane(plane),
        }
    }
}

unsafe fn copy_between(
    plane: &Transfer,
    destination: &'static Device,
    source: &'static Device,
    ending: Ending,
) -> Result<()> {
    if plane.rows == 1 {
        let mut context = Lease::on(destination)?;
        // SAFETY: the caller's promise.
        match unsafe { context.work.queue.copy_from_peer(&source.driver, plane) } {
            Err(error) if error.kind() == ErrorKind::UNSUPPORTED => {}
            queued => {
                return ending
                    .conclude(&mut context, queued.context("cannot copy between devices"));
            }
        }
    }
    let width = plane.width.min(RELAY_SIZE);
    let rows = plane.rows.min(RELAY_SIZE / width);
    let mut buffer = vec![0u8; rows * width];
    let relay = buffer.as_mut_ptr() as Address;
    let step = |device, transfer| {
        let mut context = Lease::on(device)?;
        // SAFETY: one side is part of the caller's, and the other fits the buffer.
        unsafe { add(&mut context.work.queue, &transfer) }?;
        context.work.queue.finish()
    };
    for row in (0..plane.rows).step_by(rows) {
        for column in (0..plane.width).step_by(width) {
            let part = Transfer {
                rows: rows.min(plane.rows - row),
                width: width.min(plane.width - column),
                source: plane.source + row * plane.source_pitch + column,
                destination: plane.destination + row * plane.destination_pitch + column,
                ..*plane
            };
            step(
                source,
                Transfer {
                    direction: Direction::ToHost,
                    destination: relay,
                    destination_pitch: width,
                    ..part
                },
            )?;
            step(
                destination,
                Transfer {
                    direction: Direction::ToDevice,
                    source: relay,
                    source_pitch: width,
                    ..part
                },
            )?;
        }
    }
    Ok(())
}
