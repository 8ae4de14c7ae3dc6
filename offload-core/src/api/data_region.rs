//! Ends a `target data` region on the device where it began.
//!
//! Without a `device` clause, compilers ask for the default device at both ends of the region, and
//! the program may change the default in between. The two calls are also those of `target enter
//! data` and `target exit data`, for which the new default is right.
//!
//! One thing tells them apart. A region fills its argument arrays once and passes them twice, while
//! each stand-alone directive fills its own. So every entry on the default device leaves a note of
//! that device in the unused top bits of its first address, and an exit that finds a note ends a
//! region. The note lives in the caller's frame, so nesting, threads and tasks need no care.

use plugin_abi::Address;

use super::constructs::data_construct;
use super::items::Arrays;
use crate::base::libomp;
use crate::base::source::Ident;
use crate::observe::Construct;

/// What compilers pass for a construct with no `device` clause.
const DEFAULT_DEVICE: i64 = -1;
/// `omp_initial_device`, as the value of the default device.
const HOST: i64 = -1;

const ADDRESS_BITS: u32 = 48;
/// The top bits of an address with a note. They are those of no pointer, and of no usual filler.
const NOTES: std::ops::Range<usize> = 0xb600..0xb800;

/// Runs a data construct that has no `nowait` clause, and so may be one end of a region.
///
/// # Safety
/// The arguments are a compiler's.
#[inline(always)]
pub unsafe fn run(
    construct: Construct,
    ident: *const Ident,
    mut device: i64,
    count: i32,
    arrays: &Arrays,
) {
    let first = arrays.begins.cast_mut();
    let is_default = device == DEFAULT_DEVICE && count > 0;
    // SAFETY: the caller's promise. Compilers keep this array in a frame or a task, not a constant.
    unsafe {
        if is_default {
            // Only a caller that was written by hand passes a note to anything but an exit.
            device = match take_note(&mut *first) {
                Some(HOST) if construct == Construct::ExitData => return,
                Some(noted) if construct == Construct::ExitData => noted,
                _ => libomp::default_device().into(),
            };
        }
        data_construct(construct, false, ident, device, count, arrays);
        if is_default && construct == Construct::EnterData {
            leave_note(&mut *first, device);
        }
    }
}

#[inline(always)]
fn leave_note(address: &mut Address, device: i64) {
    let note = NOTES.start.wrapping_add((device - HOST) as usize);
    if NOTES.contains(&note) && *address >> ADDRESS_BITS == 0 {
        *address |= note << ADDRESS_BITS;
    }
}

#[inline(always)]
fn take_note(address: &mut Address) -> Option<i64> {
    let note = *address >> ADDRESS_BITS;
    NOTES.contains(&note).then(|| {
        *address ^= note << ADDRESS_BITS;
        (note - NOTES.start) as i64 + HOST
    })
}
