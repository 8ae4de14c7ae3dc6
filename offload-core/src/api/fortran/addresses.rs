//! `use_device_addr` and `use_device_ptr`.
//!
//! For a variable with a descriptor, the region's code reads a descriptor at the address that the
//! runtime hands back. So it is lent a copy in host memory, which points at the device's data.

use anyhow::Result;
use plugin_abi::Address;

use super::descriptor::Descriptor;
use crate::api::items::{Arrays, RawItem};
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::item::MapType;
use crate::base::span::{HostSpan, Span};
use crate::base::sync::{Mutex, Rank};

type Copy = Box<[Address; Descriptor::LARGEST / size_of::<Address>()]>;

/// A region may end on another thread than it began on.
static COPIES: Mutex<Copies> =
    Mutex::new(Rank::Leaf, Copies { lent: Vec::new(), spare: Vec::new() });

struct Copies {
    lent: Vec<Copy>,
    spare: Vec<Copy>,
}

/// Gives a pointer's value on the device, if it points at something that is mapped.
type Translate<'a> = &'a mut dyn FnMut(HostAddress) -> Result<Option<DeviceAddress>>;

/// Writes back the addresses that the items ask for.
///
/// # Safety
/// The arrays are flang's, of length `count`.
pub unsafe fn hand_out(arrays: &Arrays, count: usize, translate: Translate) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        for_each_question(arrays, count, |variable, has_parts, answers| {
            let answer = answer(variable, has_parts, translate)?;
            answers
                .iter_mut()
                .filter(|base| **base == variable.base)
                .for_each(|base| *base = answer);
            Ok(())
        })
    }
}

/// Restores the arrays at the end of a region, where they still hold the answers.
///
/// # Safety
/// As for [`hand_out`].
pub unsafe fn take_back(arrays: &Arrays, count: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        for_each_question(arrays, count, |variable, _, answers| {
            let answer = answers[0];
            if variable.size > 0 {
                let copies = &mut *COPIES.lock();
                if let Some(at) = copies.lent.iter().rposition(|it| it.as_ptr().addr() == answer) {
                    copies.spare.push(copies.lent.swap_remove(at));
                    answers
                        .iter_mut()
                        .filter(|base| **base == answer)
                        .for_each(|base| *base = variable.begin);
                }
            }
            Ok(())
        })
    }
}

/// Visits each variable whose address is wanted, with the places where flang may look for it. If
/// the variable has parts, those are theirs, and flang does not mark the one that it reads.
unsafe fn for_each_question(
    arrays: &Arrays,
    count: usize,
    mut visit: impl FnMut(RawItem, bool, &mut [Address]) -> Result<()>,
) -> Result<()> {
    let mut index = 0;
    while index < count {
        // SAFETY: the caller's promise.
        unsafe {
            let end = super::end_of_variable(arrays, count, index);
            if (index..end).any(|at| arrays.get(at).kind().contains(MapType::RETURNED)) {
                let (variable, first) = (arrays.get(index), (index + 1).min(end - 1));
                let answers = std::slice::from_raw_parts_mut(arrays.bases.add(first), end - first);
                visit(variable, first > index, answers)?;
            }
            index = end;
        }
    }
    Ok(())
}

/// # Safety
/// The item is flang's.
unsafe fn answer(raw: RawItem, has_parts: bool, translate: Translate) -> Result<Address> {
    let place =
        Span::new(HostAddress(raw.begin), raw.size.clamp(0, Descriptor::LARGEST as i64) as usize);
    // A dummy's descriptor comes whole, with the map type that flang gives to descriptors.
    let may_be_descriptor = has_parts || raw.kind().contains(MapType::ALWAYS);
    // SAFETY: these bytes are part of a list item.
    let read = || unsafe { Descriptor::read(place) };
    if let Some(array) = (may_be_descriptor && !place.start.is_null()).then(read).flatten() {
        let address = translate(array.data())?.unwrap_or(array.data().unchanged());
        // SAFETY: it has just been read as a descriptor.
        return Ok(unsafe { lend(place, address) });
    }
    if let Some(address) = translate(HostAddress(raw.base))? {
        return Ok(address.0);
    }
    // `use_device_ptr(c)` of a `c_ptr` looks like `use_device_addr(c)`, but wants its target. A
    // variable that is not mapped, and holds the address of data that is, is taken for the former.
    let mut word = [0; size_of::<Address>()];
    super::read_if_there(HostAddress(raw.base), &mut word);
    let target = translate(HostAddress(Address::from_ne_bytes(word)))?;
    Ok(target.map_or(raw.base, |address| address.0))
}

/// # Safety
/// The original is a descriptor, and so no larger than a copy.
unsafe fn lend(original: HostSpan, data: DeviceAddress) -> Address {
    let mut copies = COPIES.lock();
    let mut copy = copies.spare.pop().unwrap_or_else(|| Box::new([0; _]));
    // SAFETY: the caller's promise.
    unsafe { copy.as_mut_ptr().cast::<u8>().copy_from(original.start.0 as _, original.size()) };
    copy[0] = data.0;
    let address = copy.as_ptr() as Address;
    copies.lent.push(copy);
    address
}
