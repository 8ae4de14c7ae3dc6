//! `character` variables that have no descriptor.

use anyhow::{Result, anyhow, ensure};

use super::read_if_there;
use crate::base::item::{Item, MapType};
use crate::base::memory::HostMemory;
use crate::base::span::Span;

/// The size that flang 22 gives each string of assumed length, in an array with constant extents.
const UNKNOWN_LENGTH: usize = 1 << 32;

/// flang 22 passes a string that no clause names by value, and then only its first character. A
/// value that no number has the size of is such a string.
#[inline]
pub fn check_value(item: &Item) -> Result<()> {
    let size = item.host.size();
    if size.is_multiple_of(UNKNOWN_LENGTH) && size != 0 && item.is(MapType::BARE) {
        return check_exists(item);
    }
    let is_value = item.kind.contains(MapType::LITERAL | MapType::IMPLICIT);
    if is_value && !matches!(size, 0 | 1 | 2 | 4 | 8) { Err(cut_short(size)) } else { Ok(()) }
}

/// A region gets an assumed length in an item of its own, which points at the `first` string. The
/// variable itself came `earlier`, and an array of strings as if the length were 1, or
/// [`UNKNOWN_LENGTH`].
///
/// # Safety
/// The items and the length are flang's.
pub unsafe fn apply_length(earlier: &mut [Item], first: &Item, length: usize) -> Result<()> {
    if first.host.is_empty() {
        return Ok(());
    }
    if length > 1 && !earlier.iter().any(|item| item.base == first.base) {
        return Err(cut_short(first.host.size()));
    }
    for item in earlier.iter_mut().filter(|item| item.is(MapType::PARAMETER) && item.is_one_run()) {
        if item.base == first.base && item.host != first.host {
            let (offset, size) = (item.host.start - item.base, item.host.size());
            let count = size / if size.is_multiple_of(UNKNOWN_LENGTH) { UNKNOWN_LENGTH } else { 1 };
            let start = item.base + offset.wrapping_mul(length);
            // SAFETY: these are the strings that the item names, at their real length.
            item.host = unsafe { HostMemory::new(Span::new(start, count.saturating_mul(length))) };
            // A data construct would have mapped too little of the array, which must not pass.
            if length > 1 {
                item.kind -= MapType::IMPLICIT;
            }
        }
    }
    Ok(())
}

/// A data directive gets no length, but hardly any memory is where such an array would end.
#[cold]
fn check_exists(item: &Item) -> Result<()> {
    ensure!(
        read_if_there(item.host.end - 1, &mut [0]) == 1
            || read_if_there(item.host.start, &mut [0]) == 0,
        "flang does not pass the length of the strings in {item}\n  \
         help: declare the array with assumed shape, and use `target data`"
    );
    Ok(())
}

#[cold]
fn cut_short(size: usize) -> anyhow::Error {
    anyhow!(
        "the region uses a `character` variable of {size} bytes, and flang passes only its first \
         character\n  help: name it in a `map` clause"
    )
}
