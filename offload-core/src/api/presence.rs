//! The routines that ask what is mapped, and that associate host storage with device memory.

use anyhow::{Context, ensure};
use plugin_abi::Address;

use super::copies::range;
use super::{enter, or_warn, or_warn_inline, status};
use crate::base::address::HostAddress;
use crate::base::memory::DeviceMemory;
use crate::base::source::Name;
use crate::base::span::Span;
use crate::base::summary::Lifetime;
use crate::device::open::{Lease, ThreadContext};
use crate::device::platform::{self, for_routine};
use crate::observe::{self, Event};
use crate::openmp::run_ahead::{self, Obstacle};

#[unsafe(no_mangle)]
extern "C" fn omp_target_is_present(host: Address, device: i32) -> i32 {
    enter!(omp_target_is_present(host, device));
    or_warn_inline("omp_target_is_present", 0, || match for_routine(device)? {
        _ if host == 0 => Ok(0),
        // Maps in place leave no record, and the program must still find what it has mapped.
        Some(mut context) => {
            let ThreadContext { data, work, device, .. } = &mut *context;
            Ok((data.is_present(HostAddress(host), &mut work.queue)? || device.maps_in_place())
                .into())
        }
        None => Ok(1),
    })
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_mapped_ptr(host: Address, device: i32) -> Address {
    or_warn("omp_get_mapped_ptr", 0, || match for_routine(device)? {
        Some(mut context) if host != 0 => {
            let ThreadContext { data, work, .. } = &mut *context;
            // With unified memory, what is mapped stays where it is and leaves no record.
            let in_place = if data.rules.unified { host } else { 0 };
            let address = data.translate(HostAddress(host), &mut work.queue)?;
            address.inspect(|_| run_ahead::before_showing(&mut context));
            Ok(address.map_or(in_place, |address| address.0))
        }
        _ => Ok(host),
    })
}

#[unsafe(no_mangle)]
extern "C" fn omp_target_is_accessible(host: Address, size: usize, device: i32) -> i32 {
    or_warn("omp_target_is_accessible", 0, || {
        let reachable = match platform::resolve(device.into())? {
            Some(device) => {
                let context = Lease::without_loading(device.open()?)?;
                let reaches = context.device.reaches(Span::new(host, size))?;
                if reaches && host != 0 {
                    run_ahead::before_using(context.device, host, Obstacle::AccessibleMemory);
                }
                reaches
            }
            None => true,
        };
        Ok((reachable && host != 0).into())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn omp_target_associate_ptr(
    host: Address,
    target: Address,
    size: usize,
    offset: usize,
    device: i32,
) -> i32 {
    status("omp_target_associate_ptr", || {
        let mut context = for_routine(device)?.context("the host is not a target device")?;
        ensure!(size > 0, "the size is zero");
        let (host, target) = (range(host, 0, size)?, range(target, offset, size)?.start);
        run_ahead::before_using(context.device, target, Obstacle::UnknownAddress);
        // SAFETY: the program passes memory of this device.
        let memory = unsafe { DeviceMemory::at(target, size) };
        let on_host = Span::new(HostAddress(host.start), size);
        context.data.install(on_host, memory, Lifetime::Associated, Name::default())?;
        observe::note(device as usize, || Event::Associated { host, device: target });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn omp_target_disassociate_ptr(host: Address, device: i32) -> i32 {
    status("omp_target_disassociate_ptr", || {
        let mut context = for_routine(device)?.context("the host is not a target device")?;
        let target = context.data.uninstall(HostAddress(host), Lifetime::Associated)?.0;
        observe::note(device as usize, || Event::Disassociated { host, device: target });
        Ok(())
    })
}
