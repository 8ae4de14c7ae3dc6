//! Turns flang's lists into ordinary items.
//!
//! flang passes an allocatable, pointer, assumed-shape or polymorphic variable as pieces of its
//! descriptor, followed by a range of data that is attached to it. The range is often not what the
//! clause names, and the pieces carry modifiers that were meant for the data. Here the pieces
//! become one item, and the range is put right from the descriptor and the item's text.

mod addresses;
mod descriptor;
mod elements;
mod list;
mod strings;
mod subscripts;
mod substitute;

use std::ffi::c_void;

use anyhow::Result;
use plugin_abi::Address;

use super::items::Arrays;
use crate::base::address::HostAddress;
use crate::base::item::MapType;
use crate::base::source::{Location, Name};
use crate::device::open::{KernelId, ThreadContext};
use crate::observe::tools::names;
use crate::observe::{self, Construct};
use crate::openmp::{construct, run_ahead};

/// Whether flang made these arrays.
///
/// # Safety
/// They are a compiler's, of length `count`.
#[inline(always)]
pub unsafe fn made(arrays: &Arrays, count: usize) -> bool {
    // SAFETY: the caller's promise.
    !arrays.names.is_null() && count > 0 && unsafe { Name::new(*arrays.names) }.is_fortran()
}

/// Fills the context's list for a target region.
///
/// # Safety
/// The arrays are flang's, of length `count`.
#[inline(never)]
pub unsafe fn decode_region(
    context: &mut ThreadContext,
    arrays: &Arrays,
    count: usize,
    location: Location,
    id: &KernelId,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { list::decode(context, arrays, count, location, Construct::Target) }?;
    if observe::is_active() {
        let kernel = context.kernel(id)?;
        names::complete_fortran(&mut context.list, Some((&kernel.name, id.get())));
    }
    Ok(())
}

/// # Safety
/// As for [`decode_region`].
#[inline(never)]
pub unsafe fn data_construct(
    context: &mut ThreadContext,
    construct: Construct,
    nowait: bool,
    location: Location,
    arrays: Arrays,
    count: usize,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        if construct == Construct::ExitData {
            addresses::take_back(&arrays, count)?;
        }
        list::decode(context, &arrays, count, location, construct)?;
    }
    if observe::is_active() {
        names::complete_fortran(&mut context.list, None);
    }
    context.data.recognise_sections(&mut context.list)?;
    let mut shows_addresses = false;
    let submit = |ThreadContext { data, list, work, .. }: &mut ThreadContext| match construct {
        Construct::ExitData => data.exit_data(list, work),
        Construct::Update => {
            for item in list.items.iter().filter(|item| item.is(MapType::BARE) && item.is_one_run())
            {
                elements::refuse_gaps(item, location)?;
            }
            data.update(list, work)?;
            if list.has(MapType::SECTION) { data.update_sections(list, work) } else { Ok(()) }
        }
        _ => {
            data.enter_data(list, work)?;
            let mut translate = |host| {
                shows_addresses = true;
                data.translate_pointer(host, &mut work.queue)
            };
            // SAFETY: the caller's promise.
            unsafe { addresses::hand_out(&arrays, count, &mut translate) }
        }
    };
    construct::run(context, construct, nowait, submit)?;
    if shows_addresses {
        run_ahead::before_showing(context);
    }
    Ok(())
}

/// The position after the item at `index` and its members.
///
/// # Safety
/// As for [`decode_region`].
#[inline]
unsafe fn end_of_variable(arrays: &Arrays, count: usize, index: usize) -> usize {
    // SAFETY: the caller's promise.
    let is_member = |&next: &usize| unsafe { arrays.get(next) }.parent().is_some();
    index + 1 + (index + 1..count).take_while(is_member).count()
}

/// Reads memory that may not all exist, and returns how many bytes did.
fn read_if_there(HostAddress(start): HostAddress, bytes: &mut [u8]) -> usize {
    /// The smallest that a page can be. A read stops only between the pieces that it is given.
    const PAGE: usize = 4096;
    let end = start.saturating_add(bytes.len());
    let piece = |from: Address| libc::iovec {
        iov_base: from as *mut c_void,
        iov_len: (end - from).min(PAGE - from % PAGE),
    };
    let later_pages = ((start | (PAGE - 1)).saturating_add(1)..end).step_by(PAGE);
    let pieces: Vec<_> = std::iter::once(start).chain(later_pages).map(piece).collect();
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel writes only to `bytes`, and checks the other addresses.
    let read = unsafe {
        libc::process_vm_readv(libc::getpid(), &local, 1, pieces.as_ptr(), pieces.len() as _, 0)
    };
    read.max(0) as usize
}
