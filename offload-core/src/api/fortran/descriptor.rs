//! flang's array descriptor, `CFI_cdesc_t` in its `ISO_Fortran_binding.h`.

use crate::base::address::HostAddress;
use crate::base::span::{HostSpan, Span};
use crate::mapping::{MAX_RANK, Step, View};

/// The versions that flang 19, and later releases, write.
const VERSION_19: i32 = 20180515;
const VERSION_20: i32 = 20240719;

const STRUCTURE: i8 = 42;

#[repr(C)]
#[derive(Clone, Copy)]
struct Header {
    data: HostAddress,
    element_size: usize,
    version: i32,
    rank: u8,
    type_code: i8,
    /// Zero, unless it is a pointer or an allocatable.
    attribute: u8,
    _extra: u8,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dimension {
    pub lower: isize,
    pub extent: isize,
    stride: isize,
}

#[derive(Clone, Copy)]
pub struct Descriptor<'call> {
    header: &'call Header,
    pub dimensions: &'call [Dimension],
}

impl Descriptor<'_> {
    pub const SMALLEST: usize = size_of::<Header>();
    /// With the type's address and one length parameter, which follow the dimensions.
    pub const LARGEST: usize = Self::SMALLEST + MAX_RANK * size_of::<Dimension>() + 16;

    /// `None` if the bytes are no descriptor, as for an absent argument.
    ///
    /// # Safety
    /// They can be read for as long as the result is used.
    #[inline]
    pub unsafe fn read(place: HostSpan) -> Option<Self> {
        let room = place.size().checked_sub(Self::SMALLEST)? / size_of::<Dimension>();
        let start = place.start.0 as *const Header;
        // SAFETY: the caller's promise. Any bytes make a header, and `room` bounds the dimensions.
        unsafe {
            let header = start.is_aligned().then(|| &*start)?;
            let rank = header.rank as usize;
            (matches!(header.version, VERSION_19 | VERSION_20) && rank <= room.min(MAX_RANK)).then(
                || Self {
                    header,
                    dimensions: std::slice::from_raw_parts(start.add(1).cast(), rank),
                },
            )
        }
    }

    pub fn data(self) -> HostAddress {
        self.header.data
    }

    pub fn element_size(self) -> usize {
        self.header.element_size
    }

    pub fn is_from_flang_19(self) -> bool {
        self.header.version == VERSION_19
    }

    /// It describes a dummy argument for the length of one call, and is no variable's own.
    pub fn is_temporary(self) -> bool {
        self.header.attribute == 0
    }

    pub fn is_structure(self) -> bool {
        self.header.type_code == STRUCTURE
    }

    /// The size of one character, if the elements are strings.
    pub fn character_size(self) -> Option<usize> {
        match self.header.type_code {
            40 => Some(1),
            43 => Some(2),
            44 => Some(4),
            _ => None,
        }
    }

    /// The number of elements.
    #[inline]
    pub fn count(self) -> usize {
        let extents = self.dimensions.iter().map(|dimension| dimension.extent.max(0) as usize);
        extents.fold(1, usize::saturating_mul)
    }

    /// Its size in bytes, if each element follows the one before.
    #[inline]
    pub fn contiguous_size(self) -> Option<usize> {
        self.dimensions.iter().try_fold(self.element_size(), |size, dimension| {
            let follows = dimension.stride as usize == size || dimension.extent <= 1;
            size.checked_mul(dimension.extent.max(0) as usize).filter(|_| follows)
        })
    }

    /// The elements from `starts`, which count from zero, with these `lengths`.
    pub fn section(self, starts: &[usize], lengths: &[usize]) -> View {
        let mut view = View::of(Span::new(self.data(), self.element_size()));
        for ((dimension, &start), &count) in self.dimensions.iter().zip(starts).zip(lengths) {
            view.origin = view.origin + (start as isize * dimension.stride) as usize;
            view.steps.push(Step { count, stride: dimension.stride });
        }
        view
    }

    /// All its elements, of which it must have some.
    pub fn whole(self) -> View {
        let mut view = self.section(&[], &[]);
        let step = |it: &Dimension| Step { count: it.extent as usize, stride: it.stride };
        view.steps.extend(self.dimensions.iter().map(step));
        view
    }
}
