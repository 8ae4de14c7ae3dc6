//! The triplets in which clang describes a strided section: one for each dimension from the first
//! section on, outermost first, and then one for an element.

use crate::memory::transfer::MAX_AXES;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Triplet {
    /// The lower bound, in the triplet's [`Form`].
    pub offset: usize,
    pub count: usize,
    /// Bytes: the size of this dimension's elements, times the section's step.
    pub stride: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Up to clang 22: offsets are indices, and an element is one run of its size.
    Indices,
    /// From clang 23: offsets are bytes, and an element is that many runs of one byte.
    Bytes,
}

#[derive(Clone, Copy)]
pub struct Triplets<'call> {
    pub dimensions: &'call [Triplet],
    /// Of an element.
    pub width: usize,
    /// `None` for elements of one byte, whose triplet is the same in both.
    pub form: Option<Form>,
    /// The innermost count is known to be one short.
    pub is_short: bool,
}

impl Triplets<'_> {
    /// The item's `size` should count the triplets. But if the innermost length is not a constant,
    /// clang up to 22 passes that length in bytes instead, and the end has to be recognised.
    /// `spelled` is the number of dimensions in the section's text.
    ///
    /// # Safety
    /// `first` and `size` are a compiler's. Its triplets are on the stack, so more can be read.
    pub unsafe fn read(first: *const Triplet, size: usize, spelled: Option<usize>) -> Option<Self> {
        // SAFETY: the caller's promise; no search goes far past the element's triplet.
        let get = |index| unsafe { first.add(index).read_volatile() };
        let holds = |outer: Triplet, inner: Triplet| {
            inner
                .count
                .saturating_sub(1)
                .checked_mul(inner.stride)
                .is_some_and(|reach| reach < outer.stride && inner.stride != 0)
        };
        let nested = || (1..MAX_AXES).take_while(|&index| holds(get(index - 1), get(index)));
        let is_element = |index: usize| {
            let (Triplet { offset, count, stride }, inner) = (get(index), get(index - 1));
            let width = count.wrapping_mul(stride);
            offset == 0 && (count == 1 || stride == 1) && width != 0 && inner.stride % width == 0
        };
        let is_counted = |&index: &usize| index + 1 == size && is_element(index);
        // A length that is left out is measured to the end of the row.
        let is_open = |inner: Triplet| size.checked_div(inner.stride) == Some(inner.count);
        let is_measured = |&index: &usize| {
            let (element, inner) = (get(index), get(index - 1));
            let is_length = inner.count.wrapping_mul(element.stride) == size;
            element.count == 1
                && is_element(index)
                && (is_length || is_open(inner) && size.is_multiple_of(element.stride))
        };
        let fits = |index: &usize| {
            (1..MAX_AXES).contains(index) && (is_counted(index) || is_measured(index))
        };
        let last = spelled
            .filter(fits)
            .or_else(|| nested().take(size.saturating_sub(1)).find(is_counted))
            // An inner `[0:1]` looks like an element, so the last match is the element itself.
            .or_else(|| nested().filter(is_measured).last())
            // Rows that run past their ends do not nest.
            .or_else(|| size.checked_sub(1).filter(fits))?;
        let Triplet { count, stride, .. } = get(last);
        let form = match (count, stride) {
            (1, 1) => None,
            (1, _) => Some(Form::Indices),
            _ => Some(Form::Bytes),
        };
        // SAFETY: they have just been read.
        let dimensions = unsafe { std::slice::from_raw_parts(first, last) };
        let inner = get(last - 1);
        let is_short = !is_counted(&last) && is_open(inner) && !size.is_multiple_of(inner.stride);
        Some(Self { dimensions, width: count * stride, form, is_short })
    }

    /// Whether all that the section could reach fits the address space. A negative length or step
    /// does not, but a pointer's outermost lower bound may be negative.
    pub fn is_in_range(&self) -> bool {
        let add = |total: usize, (position, triplet): (usize, &Triplet)| {
            let offset = if position == 0 {
                (triplet.offset as isize).unsigned_abs()
            } else {
                triplet.offset
            };
            let rows = triplet.count.checked_add(1)?.checked_mul(triplet.stride)?;
            let before = if self.form == Some(Form::Bytes) {
                offset
            } else {
                offset.checked_mul(triplet.stride)?
            };
            total.checked_add(before)?.checked_add(rows)
        };
        let total = self.dimensions.iter().enumerate().try_fold(self.width, add);
        total.is_some_and(|total| isize::try_from(total).is_ok())
    }
}
