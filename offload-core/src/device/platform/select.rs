//! Turns a program's device number into this thread's context on that device, or into the host.

use anyhow::{Result, anyhow, bail};

use super::{Numbered, count, explain, numbered};
use crate::base::libomp::{self, OffloadPolicy};
use crate::device::open::Lease;

/// What compilers pass for a construct with no `device` clause.
const DEFAULT_DEVICE: i64 = -1;
/// `omp_initial_device`, as a routine's argument or as the default device.
const INITIAL_DEVICE: i64 = -1;

/// `None` means that the construct runs on the host.
#[inline(always)]
pub fn for_construct(number: i64) -> Result<Option<Lease>> {
    let number = if number == DEFAULT_DEVICE { libomp::default_device().into() } else { number };
    match Lease::resume(number)? {
        None => lease_for_construct(number),
        lease => Ok(lease),
    }
}

#[cold]
fn lease_for_construct(number: i64) -> Result<Option<Lease>> {
    if count() > 0 {
        return lease(number);
    }
    if number != INITIAL_DEVICE && libomp::offload_policy() == OffloadPolicy::Mandatory {
        bail!(explain::no_device());
    }
    Ok(None)
}

/// `None` means that the number is the host's.
#[inline(always)]
pub fn for_routine(number: i32) -> Result<Option<Lease>> {
    match Lease::resume(number.into())? {
        None => lease(number.into()),
        lease => Ok(lease),
    }
}

#[cold]
fn lease(number: i64) -> Result<Option<Lease>> {
    resolve(number)?.map(|device| Lease::on(device.open()?)).transpose()
}

/// `None` means that the number is the host's.
#[inline(always)]
pub fn resolve(number: i64) -> Result<Option<&'static Numbered>> {
    let count = count();
    match usize::try_from(number) {
        Ok(number) if number < count => Ok(numbered().nth(number)),
        Ok(number) if number == count => Ok(None),
        _ if number == INITIAL_DEVICE => Ok(None),
        _ => Err(no_such_device(number, count)),
    }
}

#[cold]
fn no_such_device(number: i64, count: usize) -> anyhow::Error {
    match count {
        0 => anyhow!("there is no device {number}: there are no devices, and the host is 0"),
        _ => anyhow!(
            "there is no device {number}: the devices are 0 to {}, and the host is {count}\n  \
             help: check the device number in the program, and OMP_DEFAULT_DEVICE",
            count - 1
        ),
    }
}
