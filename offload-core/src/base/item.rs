//! A construct's list items, with mappers expanded and pointers read.

use std::fmt;
use std::num::NonZeroU32;

use plugin_abi::Address;

use crate::base::address::{DeviceAddress, HostAddress, POINTER_SIZE};
use crate::base::memory::HostMemory;
use crate::base::source::{Location, Name};
use crate::base::span::HostSpan;

bitflags::bitflags! {
    /// The compilers' map-type bits. Their member-of field is dropped: it wraps in large mapper
    /// arrays, and a member's address already says which mapping it belongs to.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct MapType: u32 {
        const TO = 0x1;
        const FROM = 0x2;
        const ALWAYS = 0x4;
        const DELETE = 0x8;
        const POINTER_AND_OBJECT = 0x10;
        const PARAMETER = 0x20;
        const RETURNED = 0x40;
        const PRIVATE = 0x80;
        const LITERAL = 0x100;
        const IMPLICIT = 0x200;
        const CLOSE = 0x400;
        const PRESENT = 0x1000;
        const HOLD = 0x2000;
        const ATTACH = 0x4000;
        const NULL_IF_ABSENT = 0x8000;

        // The rest are the runtime's own.
        /// The item that a mapper expanded. It is only translated; its components do the mapping.
        const EXPANDED = 1 << 24;
        /// A lambda's pointer to something that it captured.
        const CAPTURE = 1 << 25;
        /// It names no storage of its own, and is matched once the others are mapped.
        const LOOKUP = 1 << 26;
        /// On entry: it does not start where its base pointer points.
        const INTERIOR = 1 << 27;
        /// It spans a Fortran section, and its elements are described apart.
        const SECTION = 1 << 28;
        /// A Fortran descriptor, which is mapped for the sake of its data.
        const DESCRIPTOR = 1 << 29;
        /// Fortran data that came to a data construct without a descriptor.
        const BARE = 1 << 30;
        /// Only for a whole list: flang made it.
        const FORTRAN = 1 << 31;
    }
}

impl MapType {
    pub const COMPILERS: Self = Self::from_bits_truncate(0xffff);
}

/// Where a mapping stands among those that the running construct has claimed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct HeldIndex(NonZeroU32);

impl HeldIndex {
    /// It is stored plus one, which keeps an item within a cache line.
    #[inline(always)]
    pub fn new(position: u32) -> Self {
        Self(NonZeroU32::MIN.saturating_add(position))
    }

    #[inline(always)]
    pub fn get(self) -> usize {
        self.0.get() as usize - 1
    }
}

#[derive(Clone, Copy)]
pub struct Item {
    pub kind: MapType,
    /// The base address; for a literal, its value.
    pub base: HostAddress,
    /// The storage named. For a pointer that is attached or made private: where its pointee begins,
    /// and the size of the pointer or descriptor.
    pub host: HostMemory,
    pointer: HostAddress,
    pub name: Name,
    /// After entry: what stands for `base` on the device.
    pub device_base: DeviceAddress,
    /// The mappings of the storage and of the base pointer.
    pub held: Option<HeldIndex>,
    pub pointer_held: Option<HeldIndex>,
}

impl Item {
    /// `pointer` is where the base pointer is stored, for the kinds that have one.
    ///
    /// # Safety
    /// The program answers for those bytes of `host` and `pointer` that `kind` says are used.
    #[inline]
    pub unsafe fn new(
        kind: MapType,
        base: HostAddress,
        host: HostSpan,
        pointer: HostAddress,
        name: Name,
    ) -> Self {
        // SAFETY: the caller's promise.
        Self { pointer, ..Self::plain(kind, base, unsafe { HostMemory::new(host) }, name) }
    }

    /// An item without a base pointer.
    #[inline]
    pub fn plain(mut kind: MapType, base: HostAddress, host: HostMemory, name: Name) -> Self {
        let indirect = kind.intersects(MapType::ATTACH | MapType::EXPANDED | MapType::CAPTURE);
        if indirect || (host.is_empty() && !kind.intersects(MapType::LITERAL | MapType::PRIVATE)) {
            kind |= MapType::LOOKUP;
        }
        let (pointer, device_base) = (HostAddress::NULL, base.unchanged());
        Self { kind, base, host, pointer, name, device_base, held: None, pointer_held: None }
    }

    /// A kernel's parameter that is passed by value.
    pub fn literal(value: Address, name: Name) -> Self {
        let kind = MapType::PARAMETER | MapType::LITERAL;
        Self::plain(kind, HostAddress(value), HostMemory::default(), name)
    }

    pub fn with_kind(mut self, kind: MapType) -> Self {
        self.kind = kind;
        self
    }

    /// Where the base pointer is stored, for the kinds that have one.
    #[inline]
    pub fn pointer(&self) -> HostAddress {
        self.pointer
    }

    /// The base pointer, or all of the descriptor that it starts.
    #[inline]
    pub fn pointer_memory(&self) -> HostMemory {
        let size = if self.is(MapType::ATTACH) { self.host.size() } else { POINTER_SIZE };
        let end = self.pointer + if self.pointer.is_null() { 0 } else { size };
        // SAFETY: the promise made to `new`.
        unsafe { HostMemory::new(HostSpan { start: self.pointer, end }) }
    }

    /// After entry: what stands for a host address in the item on the device.
    #[inline]
    pub fn translate(&self, host: HostAddress) -> DeviceAddress {
        self.device_base + (host - self.base)
    }

    #[inline]
    pub fn is(&self, kind: MapType) -> bool {
        self.kind.intersects(kind)
    }

    /// Whether it names storage that belongs in the table.
    #[inline]
    pub fn has_storage(&self) -> bool {
        !self.is(MapType::LITERAL | MapType::PRIVATE | MapType::LOOKUP)
    }

    /// Whether it names storage, and all that it spans.
    #[inline]
    pub fn is_one_run(&self) -> bool {
        !self.is(MapType::LITERAL | MapType::PRIVATE | MapType::LOOKUP | MapType::SECTION)
    }

    /// Whether it is a reference to the mapping that it matches, as a zero-length section is and
    /// `use_device_ptr` is not.
    #[inline]
    pub fn counts(&self) -> bool {
        let mere_lookup =
            MapType::ATTACH | MapType::EXPANDED | MapType::CAPTURE | MapType::RETURNED;
        !(self.is(MapType::LOOKUP) && self.is(mere_lookup))
    }

    /// After entry: whether the device has a copy.
    pub fn is_mapped(&self) -> bool {
        self.held.is_some()
    }
}

/// Names the item in a message.
impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(self.name, *self.host, f)
    }
}

pub(super) fn describe(name: Name, host: HostSpan, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match name.expression() {
        Some(expression) => write!(f, "`{expression}` ({host})"),
        None => write!(f, "a list item ({host})"),
    }
}

/// An item that is reached through a pointer.
#[derive(Clone, Copy)]
pub struct Pointee {
    pub pointer: HostAddress,
    /// In its list.
    pub position: usize,
    pub host: HostSpan,
}

#[derive(Default)]
pub struct ItemList {
    pub location: Location,
    pub items: Vec<Item>,
    /// Room for sorting, kept between constructs.
    pub pointees: Vec<Pointee>,
    /// Room for what a Fortran mapper yields, kept likewise.
    pub components: Option<Box<Self>>,
    /// Every kind among the items, so that a construct skips the steps that it does not need.
    kinds: MapType,
}

impl ItemList {
    #[inline]
    pub fn restart(&mut self, location: Location) {
        self.location = location;
        self.items.clear();
        self.kinds = MapType::empty();
    }

    #[inline]
    pub fn push(&mut self, item: Item) {
        self.kinds |= item.kind;
        self.items.push(item);
    }

    /// Notes a kind that an item has gained since it was pushed, or that the whole list has.
    #[inline]
    pub fn include(&mut self, kind: MapType) {
        self.kinds |= kind;
    }

    /// Starts again, with these values as a kernel's parameters.
    pub fn pass_literals(&mut self, values: impl Iterator<Item = Address>) {
        self.restart(Location::default());
        values.for_each(|value| self.push(Item::literal(value, Name::default())));
    }

    #[inline]
    pub fn has(&self, kind: MapType) -> bool {
        self.kinds.intersects(kind)
    }

    #[inline]
    pub fn has_only(&self, kinds: MapType) -> bool {
        kinds.contains(self.kinds)
    }
}
