//! Ranges of memory that are *vouched for*: `unsafe` code has promised that the bytes are valid.
//! Every safe function that copies takes these types.
//!
//! Host memory is vouched for at the C interface, where the program names it. Device memory is
//! vouched for by the pool or the module that holds it, or by the program. Safe code can only take
//! a smaller part of either, so the mapping logic cannot reach a byte that it was not given.
//!
//! The types say nothing of time. A construct's memory is valid until the construct is complete,
//! and a mapping's until the mapping ends.

use std::ffi::CStr;
use std::fmt;
use std::ops::Deref;

use plugin_abi::{Address, client};

use super::address::{DeviceAddress, HostAddress, POINTER_SIZE, Position};
use super::span::Span;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Memory<A>(Span<A>);

pub type HostMemory = Memory<HostAddress>;
pub type DeviceMemory = Memory<DeviceAddress>;

impl<A: Position> Memory<A> {
    /// # Safety
    /// The bytes can be read, and written unless they are only ever a copy's source, for as long as
    /// the result or a part of it is used.
    #[inline(always)]
    pub unsafe fn new(span: Span<A>) -> Self {
        Self(span)
    }

    /// The part that also lies in `bounds`; empty if there is none.
    #[inline(always)]
    pub fn within(self, bounds: Span<A>) -> Self {
        Self(self.0.within(bounds))
    }

    /// The part at `span`. Panics unless all of `span` lies in this memory.
    #[inline(always)]
    pub fn part(self, span: Span<A>) -> Self {
        self.slice(span.start.get().wrapping_sub(self.start.get()), span.size())
    }

    /// The `size` bytes from `offset` on. Panics unless they all lie in this memory.
    #[inline(always)]
    pub fn slice(self, offset: usize, size: usize) -> Self {
        let room = self.size().checked_sub(offset);
        assert!(
            room.is_some_and(|room| size <= room),
            "a copy leaves the memory that it was given"
        );
        let start = self.start.get() + offset;
        Self(Span { start: A::new(start), end: A::new(start + size) })
    }
}

impl<A> Deref for Memory<A> {
    type Target = Span<A>;

    #[inline(always)]
    fn deref(&self) -> &Span<A> {
        &self.0
    }
}

impl<A: Position> fmt::Display for Memory<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl HostMemory {
    /// Reads the pointer that is stored at `address`, which must lie in this memory.
    #[inline(always)]
    pub fn read_pointer(self, address: HostAddress) -> HostAddress {
        let word = self.part(Span::new(address, POINTER_SIZE));
        // SAFETY: the promise made to `new`.
        unsafe { (word.start.0 as *const HostAddress).read_unaligned() }
    }

    /// Fills `bytes` from the start of this memory.
    pub fn read(self, bytes: &mut [u8]) {
        let source = self.slice(0, bytes.len()).start.0 as *const u8;
        // SAFETY: the promise made to `new`.
        unsafe { source.copy_to(bytes.as_mut_ptr(), bytes.len()) };
    }

    /// Stores `bytes` at the start of this memory.
    pub fn write(self, bytes: &[u8]) {
        let destination = self.slice(0, bytes.len()).start.0 as *mut u8;
        // SAFETY: the promise made to `new`.
        unsafe { destination.copy_from(bytes.as_ptr(), bytes.len()) };
    }
}

impl DeviceMemory {
    /// A variable of a loaded module, if it has one of this name.
    pub fn variable(module: &client::Module, name: &CStr) -> plugin_abi::Result<Option<Self>> {
        let global = module.global(name)?;
        Ok(global.map(|global| Self(Span::new(DeviceAddress(global.address), global.size))))
    }

    /// # Safety
    /// As for [`Memory::new`].
    #[inline(always)]
    pub unsafe fn at(start: Address, size: usize) -> Self {
        Self(Span { start: DeviceAddress(start), end: DeviceAddress(start) + size })
    }
}

/// Fills one huge page with values, which are never freed. Scattered accesses to them then miss the
/// processor's cache of page addresses far less often.
pub fn fill_huge_page<T>(value: impl Fn() -> T) -> &'static [T] {
    use std::alloc::{Layout, alloc, handle_alloc_error};

    use plugin_abi::first_touch::{self, HUGE_PAGE};

    const { assert!(0 < size_of::<T>() && size_of::<T>() <= HUGE_PAGE) };
    let layout = Layout::from_size_align(HUGE_PAGE, HUGE_PAGE).expect("it is a power of two");
    let count = HUGE_PAGE / size_of::<T>();
    // SAFETY: the page has the size and the alignment for `count` values, and each is written.
    unsafe {
        let page = alloc(layout).cast::<T>();
        if page.is_null() {
            handle_alloc_error(layout);
        }
        first_touch::prepare(page.addr(), HUGE_PAGE);
        (0..count).for_each(|index| page.add(index).write(value()));
        std::slice::from_raw_parts(page, count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_parts_of_the_memory_can_be_taken() {
        let mut bytes = [1u8, 2, 3, 4];
        let start = HostAddress(bytes.as_mut_ptr() as Address);
        // SAFETY: the array outlives it.
        let memory = unsafe { HostMemory::new(Span::new(start, 4)) };
        memory.within(Span::new(start + 2, 100)).write(&[7, 8]);
        assert_eq!(bytes, [1, 2, 7, 8]);
        for outside in [Span::new(start - 1, 2), Span::new(start + 3, 2), Span::new(start + 5, 0)] {
            assert!(std::panic::catch_unwind(|| memory.part(outside)).is_err());
        }
    }
}
