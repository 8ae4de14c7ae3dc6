//! The calls that compilers make for constructs.
//!
//! A `nowait` construct arrives inside a task whose dependences libomp has resolved, normally on a
//! hidden helper thread with a context of its own.

use std::ffi::{c_char, c_void};

use anyhow::Result;
use plugin_abi::Address;

use super::items::Arrays;
use super::{FAILURE, data_region, enter, fortran, or_abort, or_abort_inline, strided};
use crate::base::item::MapType;
use crate::base::libomp::target_tasks;
use crate::base::source::{Ident, Location};
use crate::code::release::{Convention, Fallback};
use crate::device::gpu::Sizes;
use crate::device::open::KernelId;
use crate::device::platform;
use crate::observe::{Construct, pause};
use crate::openmp::construct::{self, Region};
use crate::openmp::record;

#[repr(C)]
pub struct KernelArgs {
    pub version: u32,
    pub count: u32,
    pub arrays: Arrays,
    pub trips: u64,
    // Version 1 ends here.
    pub flags: u64,
    pub teams: [u32; 3],
    pub threads: [u32; 3],
    pub shared_bytes: u32,
}

/// Passed for the number of teams where there is no `teams` construct.
pub const NO_TEAMS: i32 = -1;
/// In `KernelArgs::flags`.
pub const NOWAIT: u64 = 0x1;

/// Returns zero if the region ran on a device. Otherwise the program runs it on the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_kernel(
    ident: *const Ident,
    device: i64,
    teams: i32,
    threads: i32,
    id: Address,
    arguments: *const KernelArgs,
) -> i32 {
    // SAFETY: the compiler passes a valid `ident_t` or null, and arguments of the stated version.
    unsafe {
        enter!(__tgt_target_kernel(ident, device, teams, threads, id, arguments));
        let location = Location::new(ident);
        or_abort_inline(Some(location), || {
            let Some(mut context) = platform::for_construct(device)? else { return Ok(FAILURE) };
            let region = decode_region(id, teams, threads, arguments)?;
            let (arrays, count) = (&(*arguments).arrays, (*arguments).count as usize);
            if fortran::made(arrays, count) {
                fortran::decode_region(&mut context, arrays, count, location, &region.id)?;
            } else {
                arrays.decode(count, location, true, &mut context.list)?;
            }
            construct::run(
                &mut context,
                Construct::Target,
                region.nowait,
                #[inline(always)]
                |context| match pause::is_enabled() {
                    true => record::target(context, &region),
                    false => construct::target(context, &region),
                },
            )?;
            Ok(0)
        })
    }
}

#[inline(always)]
unsafe fn decode_region(
    id: Address,
    teams: i32,
    threads: i32,
    arguments: *const KernelArgs,
) -> Result<Region> {
    // SAFETY: only the fields that this version has are read.
    unsafe {
        let version = (*arguments).version;
        let convention = Convention::of_version(version)?;
        let mut sizes = match version {
            1 => Sizes {
                blocks: [teams.max(0) as u32, 0, 0],
                threads: [threads.max(0) as u32, 0, 0],
                ..Sizes::default()
            },
            _ => Sizes {
                blocks: (*arguments).teams,
                threads: (*arguments).threads,
                shared_bytes: (*arguments).shared_bytes,
                fallback: Fallback::of_flags((*arguments).flags),
            },
        };
        if teams == NO_TEAMS {
            sizes.blocks[0] = 1;
        }
        let nowait = version > 1 && (*arguments).flags & NOWAIT != 0;
        Ok(Region { id: KernelId::new(id), sizes, trips: (*arguments).trips, convention, nowait })
    }
}

/// # Safety
/// The arguments are a compiler's.
#[inline(never)]
pub unsafe fn data_construct(
    construct: Construct,
    nowait: bool,
    ident: *const Ident,
    device: i64,
    count: i32,
    arrays: &Arrays,
) {
    // SAFETY: the caller's promise.
    unsafe {
        enter!(data_construct(construct, nowait, ident, device, count, arrays));
        let (location, count) = (Location::new(ident), count.max(0) as usize);
        or_abort_inline(Some(location), || {
            let Some(mut context) = platform::for_construct(device)? else { return Ok(()) };
            if fortran::made(arrays, count) {
                return fortran::data_construct(
                    &mut context,
                    construct,
                    nowait,
                    location,
                    *arrays,
                    count,
                );
            }
            let strided = arrays.decode(
                count,
                location,
                construct == Construct::EnterData,
                &mut context.list,
            )?;
            construct::run(
                &mut context,
                construct,
                nowait,
                #[inline(always)]
                |context| match construct {
                    Construct::ExitData => {
                        context.data.exit_data(&mut context.list, &mut context.work)
                    }
                    Construct::Update if strided || strided::is_spelled(context, arrays, count) => {
                        strided::update(context, arrays, count)
                    }
                    Construct::Update => context.data.update(&mut context.list, &mut context.work),
                    _ => {
                        context.data.enter_data(&mut context.list, &mut context.work)?;
                        if context.list.has(MapType::RETURNED) {
                            arrays.return_addresses(count, &context.list);
                        }
                        Ok(())
                    }
                },
            )
        });
    }
}

/// The `nowait` forms take four more arguments, always zero, which C lets a callee ignore.
macro_rules! data_constructs {
    ($($construct:ident: $name:ident, $nowait:ident;)*) => {$(
        data_constructs!(@one $name, $construct, false);
        data_constructs!(@one $nowait, $construct, true);
    )*};
    (@one $name:ident, $construct:ident, $nowait:literal) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(
            ident: *const Ident,
            device: i64,
            count: i32,
            bases: *mut Address,
            begins: *const Address,
            sizes: *const i64,
            types: *const u64,
            names: *const *const c_char,
            mappers: *const *const c_void,
        ) {
            let arrays = Arrays { bases, begins, sizes, types, names, mappers };
            // SAFETY: the arguments are a compiler's.
            unsafe {
                match $nowait {
                    true => data_construct(Construct::$construct, true, ident, device, count, &arrays),
                    false => data_region::run(Construct::$construct, ident, device, count, &arrays),
                }
            }
        }
    };
}

data_constructs! {
    EnterData: __tgt_target_data_begin_mapper, __tgt_target_data_begin_nowait_mapper;
    ExitData: __tgt_target_data_end_mapper, __tgt_target_data_end_nowait_mapper;
    Update: __tgt_target_data_update_mapper, __tgt_target_data_update_nowait_mapper;
}

/// libomp calls this again and again for a task that left a handle behind, until the handle is null.
#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_target_nowait_query(handle: &mut *mut c_void) {
    // SAFETY: the caller is libomp.
    unsafe { or_abort(target_tasks::location_of(handle), || target_tasks::query(handle)) }
}
