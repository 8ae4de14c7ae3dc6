//! The routines that allocate and free device memory, and pin host memory.

use anyhow::Context;
use plugin_abi::{Address, MemoryKind};

use super::copies::range;
use super::{enter, or_abort_inline, or_warn, or_warn_inline, status};
use crate::base::span::Span;
use crate::device::platform::for_routine;
use crate::observe::{self, Event};
use crate::openmp::routines;
use crate::openmp::run_ahead::{self, Obstacle};

#[inline(never)]
fn allocate(routine: &str, kind: MemoryKind, size: usize, device: i32) -> Address {
    enter!(allocate(routine, kind, size, device));
    or_warn_inline(
        routine,
        0,
        #[inline(always)]
        || match for_routine(device)? {
            _ if size == 0 => Ok(0),
            Some(mut context) if !observe::is_active() => {
                routines::allocate(&mut context, kind, size)
            }
            Some(mut context) => {
                let work = || routines::allocate(&mut context, kind, size);
                observe::allocating(device as usize, Span::new(0, size), work, |&address| address)
            }
            // SAFETY: any size may be asked for.
            None => Ok(unsafe { libc::malloc(size) } as Address),
        },
    )
}

/// A bad pointer means that the program's idea of its memory is wrong, so it is not allowed to go on.
#[inline(never)]
unsafe fn free(routine: &'static str, kind: MemoryKind, address: Address, device: i32) {
    // SAFETY: it is the same call.
    enter!(unsafe { free(routine, kind, address, device) });
    let work = || {
        match for_routine(device)? {
            Some(mut context) if !observe::is_active() => {
                routines::free(&mut context, kind, address)?
            }
            Some(mut context) => {
                let event = || Event::Free { device: address };
                observe::during(device as usize, event, || {
                    routines::free(&mut context, kind, address)
                })?;
            }
            None => {
                routines::check_host_allocation(address)?;
                // SAFETY: the program passes what `allocate` gave it for the host.
                unsafe { libc::free(address as *mut _) }
            }
        }
        anyhow::Ok(())
    };
    if address != 0 {
        or_abort_inline(None, || work().with_context(|| format!("{routine} on device {device}")));
    }
}

macro_rules! allocators {
    ($($kind:ident: $allocate:ident, $free:ident;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $allocate(size: usize, device: i32) -> Address {
            allocate(stringify!($allocate), MemoryKind::$kind, size, device)
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $free(address: Address, device: i32) {
            // SAFETY: the program passes what it was given.
            unsafe { free(stringify!($free), MemoryKind::$kind, address, device) }
        }
    )*};
}

allocators! {
    Device: omp_target_alloc, omp_target_free;
    Device: llvm_omp_target_alloc_device, llvm_omp_target_free_device;
    Host: llvm_omp_target_alloc_host, llvm_omp_target_free_host;
    Shared: llvm_omp_target_alloc_shared, llvm_omp_target_free_shared;
}

/// Only host code gets here, and it has no dynamic shared memory.
#[unsafe(no_mangle)]
extern "C" fn llvm_omp_target_dynamic_shared_alloc() -> Address {
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn llvm_omp_target_lock_mem(host: Address, size: usize, device: i32) -> Address {
    or_warn("llvm_omp_target_lock_mem", 0, || match for_routine(device)? {
        _ if size == 0 => Ok(0),
        Some(context) => {
            // SAFETY: the program passes its own memory.
            let address = unsafe { context.device.pins.pin(range(host, 0, size)?) }?;
            run_ahead::pause(context.device, Obstacle::LockedMemory);
            Ok(address)
        }
        None => Ok(host),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn llvm_omp_target_unlock_mem(host: Address, device: i32) {
    status("llvm_omp_target_unlock_mem", || {
        let Some(context) = for_routine(device)? else { return Ok(()) };
        context.device.pins.unpin(host).map(|()| run_ahead::resume(context.device))
    });
}
