//! The compiler's `__tgt_bin_desc`.

use std::ffi::{CStr, CString};

use anyhow::Result;

use offload_images::container;

use super::{Bitcode, Contents, Family};

#[repr(C)]
pub struct RawDescriptor {
    image_count: i32,
    images: *const RawImage,
    entries: Bounds,
}

#[repr(C)]
struct RawImage {
    bytes: Bounds,
    _entries: Bounds,
}

#[repr(C)]
struct Bounds {
    start: *const u8,
    end: *const u8,
}

impl Bounds {
    fn bytes(&self) -> &[u8] {
        match (self.end as usize).checked_sub(self.start as usize) {
            // SAFETY: bounds are reached only through a `Descriptor`, whose library is loaded.
            Some(size) if !self.start.is_null() => unsafe {
                std::slice::from_raw_parts(self.start, size)
            },
            _ => &[],
        }
    }
}

/// A descriptor whose library is still loaded.
pub struct Descriptor(&'static RawDescriptor);

// SAFETY: a descriptor and all that it points at are constant.
unsafe impl Send for Descriptor {}

impl Descriptor {
    /// # Safety
    /// `raw` is what a compiler made, and the result is dropped before its library is unloaded.
    pub unsafe fn new(raw: &'static RawDescriptor) -> Self {
        Self(raw)
    }

    /// Has no entries.
    pub fn of_image(image: &'static [u8]) -> Self {
        let none = || Bounds { start: std::ptr::null(), end: std::ptr::null() };
        let std::ops::Range { start, end } = image.as_ptr_range();
        let images =
            Box::leak(Box::new(RawImage { bytes: Bounds { start, end }, _entries: none() }));
        Self(Box::leak(Box::new(RawDescriptor { image_count: 1, images, entries: none() })))
    }

    pub fn address(&self) -> usize {
        std::ptr::from_ref(self.0).addr()
    }

    pub fn images(&self) -> impl Iterator<Item = &[u8]> {
        let count = if self.0.images.is_null() { 0 } else { self.0.image_count.max(0) as usize };
        // SAFETY: the descriptor holds that many images.
        (0..count)
            .map(|index| container::payload(unsafe { &*self.0.images.add(index) }.bytes.bytes()))
    }

    /// The images that are not for the CPU.
    pub fn gpu_images(&self) -> impl Iterator<Item = &[u8]> {
        self.images().filter(|image| match Bitcode::of(image) {
            Some(bitcode) => {
                bitcode.and_then(|code| code.family()).is_ok_and(|it| it != Family::Host)
            }
            None => !super::linkage::is_for_cpu(image),
        })
    }

    pub fn contents(&self) -> Result<Contents> {
        Contents::parse(self.0.entries.bytes(), |name| match name {
            0 => CString::default(),
            // SAFETY: an entry's name is a C string in the same library.
            _ => unsafe { CStr::from_ptr(name as *const _) }.into(),
        })
    }
}
