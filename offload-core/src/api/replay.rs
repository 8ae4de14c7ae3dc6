//! LLVM's calls for recording and replaying, as its releases 19 to 22 declare them.

use anyhow::{Context, Result};
use plugin_abi::Address;

use super::status;
use crate::base::source::Ident;
use crate::base::span::Span;
use crate::code::release::Convention;
use crate::device::gpu::Sizes;
use crate::device::open::{KernelId, Lease};
use crate::device::platform;
use crate::observe::pause;
use crate::openmp::construct::Region;
use crate::openmp::record::external;

fn lease(device: i64) -> Result<Lease> {
    Lease::on(platform::resolve(device)?.context("the host is not a target device")?.open()?)
}

/// Recording needs no memory set aside, always saves the output, and covers every device.
#[unsafe(no_mangle)]
extern "C" fn __tgt_activate_record_replay(
    device: i64,
    size: usize,
    address: Address,
    records: bool,
    saves_output: bool,
    pointer_offset: Option<&mut usize>,
) -> i32 {
    status("__tgt_activate_record_replay", || {
        let context = lease(device)?;
        let mut offset = 0;
        match records {
            true => pause::enable(),
            false => offset = external::prepare(&context, Span::new(address, size), saves_output)?,
        }
        pointer_offset.into_iter().for_each(|place| *place = offset);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_target_kernel_replay(
    _ident: *const Ident,
    device: i64,
    id: Address,
    memory: *const u8,
    memory_size: i64,
    arguments: *const Address,
    offsets: *const isize,
    count: i32,
    teams: i32,
    threads: i32,
    trips: u64,
) -> i32 {
    let [blocks, threads] = [teams, threads].map(|size| [size.max(0) as u32, 0, 0]);
    let sizes = Sizes { blocks, threads, ..Sizes::default() };
    // SAFETY: the caller has registered the kernel's image, and keeps it during this call.
    let id = unsafe { KernelId::new(id) };
    let region = Region { id, sizes, trips, convention: Convention::Plain, nowait: false };
    // SAFETY: the caller passes that many bytes, and that many arguments and offsets.
    unsafe {
        let memory = match memory_size {
            ..=0 => &[],
            size => std::slice::from_raw_parts(memory, size as usize),
        };
        let argument = |index| (*arguments.add(index)).wrapping_add_signed(*offsets.add(index));
        status("__tgt_target_kernel_replay", || {
            let arguments = (0..count.max(0) as usize).map(argument);
            external::run(&mut *lease(device)?, &region, memory, arguments)
        })
    }
}
