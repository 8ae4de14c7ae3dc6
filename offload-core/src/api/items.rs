//! Decodes the compiler's parallel arrays into list items, running user-defined mappers.

use std::ffi::{c_char, c_void};

use anyhow::{Result, anyhow};
use plugin_abi::{Address, Direction};

use super::members;
use crate::base::address::{HostAddress, POINTER_SIZE};
use crate::base::item::{Item, ItemList, MapType};
use crate::base::report;
use crate::base::source::{Location, Name};
use crate::base::span::{HostSpan, Span};
use crate::memory::transfer::Grid;
use crate::observe;

pub const NON_CONTIGUOUS: u64 = 1 << 44;
const MEMBER_SHIFT: u32 = 48;
const MEMBER_OF: u64 = !0 << MEMBER_SHIFT;
const LAMBDA_CAPTURE: MapType =
    MapType::POINTER_AND_OBJECT.union(MapType::LITERAL).union(MapType::IMPLICIT);
/// The compiler's mappers drop these from their members, though they apply to all of them.
const INHERITED: MapType =
    MapType::ALWAYS.union(MapType::DELETE).union(MapType::CLOSE).union(MapType::HOLD);
/// These concern the item that a mapper expands, and not its components.
const OWN: MapType = MapType::PARAMETER.union(MapType::RETURNED).union(MapType::PRESENT);

pub type Mapper = unsafe extern "C" fn(*mut Expansion, Address, Address, i64, u64, *const c_char);

/// Laid out as in `KernelArgs`. `names` and `mappers` may be null.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Arrays {
    pub bases: *mut Address,
    pub begins: *const Address,
    pub sizes: *const i64,
    pub types: *const u64,
    pub names: *const *const c_char,
    pub mappers: *const *const c_void,
}

/// One position of the arrays.
#[derive(Clone, Copy)]
pub struct RawItem {
    pub base: Address,
    pub begin: Address,
    pub size: i64,
    pub bits: u64,
    pub name: *const c_char,
}

impl Arrays {
    /// # Safety
    /// The arrays are a compiler's, and longer than `index`.
    #[inline(always)]
    pub unsafe fn get(&self, index: usize) -> RawItem {
        // SAFETY: the caller's promise.
        unsafe {
            RawItem {
                base: *self.bases.add(index),
                begin: *self.begins.add(index),
                size: *self.sizes.add(index),
                bits: *self.types.add(index),
                name: if self.names.is_null() { std::ptr::null() } else { *self.names.add(index) },
            }
        }
    }

    /// # Safety
    /// As for [`Self::get`].
    #[inline(always)]
    pub unsafe fn mapper(&self, index: usize) -> Option<Mapper> {
        // SAFETY: the caller's promise; a mapper that is not null has the type `Mapper`.
        if self.mappers.is_null() { None } else { unsafe { *self.mappers.add(index).cast() } }
    }

    /// Fills `list`, leaving out strided items, and returns whether there were any. Base pointers
    /// are read only when `entering`: they may be gone by the exit.
    ///
    /// # Safety
    /// The arrays are a compiler's, of length `count`.
    #[inline(always)]
    pub unsafe fn decode(
        &self,
        count: usize,
        location: Location,
        entering: bool,
        list: &mut ItemList,
    ) -> Result<bool> {
        list.restart(location);
        if count == 0 {
            return Ok(false);
        }
        // SAFETY: the caller's promise.
        unsafe {
            match self.decode_simple(count, list) {
                done if done == count => Ok(false),
                done => self.decode_from(done, count, entering, list),
            }
        }
    }

    /// Decodes items until one has a base pointer, a parent, a mapper or a doubtful size, and returns
    /// how many. This loop is small enough to stay in registers.
    #[inline(never)]
    unsafe fn decode_simple(&self, count: usize, list: &mut ItemList) -> usize {
        const POINTERS: u32 = MapType::POINTER_AND_OBJECT.union(MapType::ATTACH).bits();
        if !self.mappers.is_null() {
            return 0;
        }
        for index in 0..count {
            // SAFETY: the caller's promise.
            let raw = unsafe { self.get(index) };
            let is_suspect = is_suspect(raw.begin, raw.size as usize);
            if raw.bits & (MEMBER_OF | NON_CONTIGUOUS | u64::from(POINTERS)) != 0
                || is_suspect && !raw.kind().contains(MapType::LITERAL)
            {
                return index;
            }
            let host = Span {
                start: HostAddress(raw.begin),
                end: HostAddress(raw.begin) + raw.size as usize,
            };
            // SAFETY: the caller's promise.
            list.push(unsafe {
                Item::new(
                    raw.kind(),
                    HostAddress(raw.base),
                    host,
                    HostAddress::NULL,
                    Name::new(raw.name),
                )
            });
        }
        count
    }

    #[inline(never)]
    unsafe fn decode_from(
        &self,
        first: usize,
        count: usize,
        entering: bool,
        list: &mut ItemList,
    ) -> Result<bool> {
        let (mut strided, mut attaches_interior) = (false, false);
        for index in first..count {
            // SAFETY: the caller's promise.
            unsafe {
                let raw = self.get(index);
                match self.mapper(index) {
                    _ if raw.bits & NON_CONTIGUOUS != 0 => strided = true,
                    None => list.push(raw.decode(raw.kind(), entering)?),
                    Some(mapper) => raw.expand(mapper, entering, list)?,
                }
                if raw.bits & (MEMBER_OF | u64::from(MapType::ATTACH.bits())) == 0 {
                    continue;
                }
                match raw.parent() {
                    Some(parent) if parent < index => {
                        members::fit_parent(self, count, [parent, index], entering, list);
                    }
                    _ => attaches_interior |= index > 0 && raw.begin != *self.bases.add(index - 1),
                }
            }
        }
        if list.has(MapType::INTERIOR)
            || attaches_interior && entering && members::may_attach_twice(list)
        {
            // SAFETY: the caller's promise.
            unsafe { members::mend_pointees(list) };
        }
        Ok(strided)
    }

    /// Writes back the device addresses that `use_device_ptr` and `use_device_addr` asked for.
    ///
    /// # Safety
    /// `list` was decoded from these arrays, of length `count`.
    pub unsafe fn return_addresses(&self, count: usize, list: &ItemList) {
        // SAFETY: the caller's promise.
        let wanted = (0..count)
            .filter(|&index| unsafe { self.get(index) }.kind().contains(MapType::RETURNED));
        for (index, item) in wanted.zip(list.items.iter().filter(|item| item.is(MapType::RETURNED)))
        {
            let null = !item.is_mapped() && item.is(MapType::NULL_IF_ABSENT);
            // SAFETY: the caller's promise.
            unsafe { *self.bases.add(index) = if null { 0 } else { item.device_base.0 } };
        }
    }
}

impl RawItem {
    /// The position of the item that spans this member and the others of its struct.
    #[inline(always)]
    pub fn parent(&self) -> Option<usize> {
        ((self.bits >> MEMBER_SHIFT) as usize).checked_sub(1)
    }

    /// The range that it names. A negative size counts as none.
    pub fn span(&self) -> HostSpan {
        Span::new(HostAddress(self.begin), self.size.max(0) as usize)
    }

    #[inline(always)]
    pub fn kind(&self) -> MapType {
        MapType::from_bits_retain(self.bits as u32) & MapType::COMPILERS
    }

    /// # Safety
    /// The item is a compiler's.
    #[inline(always)]
    pub unsafe fn decode(&self, mut kind: MapType, entering: bool) -> Result<Item> {
        // SAFETY: the name is a constant of the code that is calling.
        let name = unsafe { Name::new(self.name) };
        let (mut base, mut begin) = (self.base, self.begin);
        let (mut pointer, mut size) = (0, self.size as usize);
        if kind.intersects(MapType::POINTER_AND_OBJECT | MapType::ATTACH) {
            pointer = self.base;
            if kind.contains(LAMBDA_CAPTURE) {
                // For `this`, clang passes the capture's own address in place of its value.
                if entering && begin == pointer {
                    // SAFETY: the capture is part of a lambda that is being mapped.
                    begin = unsafe { (pointer as *const Address).read_unaligned() };
                }
                (kind, base, size) = (MapType::CAPTURE | MapType::IMPLICIT, begin, 0);
            } else if pointer == 0 {
                kind -= MapType::POINTER_AND_OBJECT | MapType::ATTACH;
            } else if entering && kind & (MapType::ATTACH | MapType::PRIVATE) != MapType::ATTACH {
                // SAFETY: for these kinds the base is the address of a pointer.
                base = unsafe { (pointer as *const Address).read_unaligned() };
                if base != begin {
                    kind |= MapType::INTERIOR;
                }
            }
            if kind.contains(MapType::ATTACH) {
                size = size.max(POINTER_SIZE);
            }
        }
        if is_suspect(begin, size) && !kind.contains(MapType::LITERAL) {
            size = self.unusual_size(kind, size, name, entering)?;
        }
        let host = Span { start: HostAddress(begin), end: HostAddress(begin) + size };
        // SAFETY: the caller's promise.
        Ok(unsafe { Item::new(kind, HostAddress(base), host, HostAddress(pointer), name) })
    }

    #[cold]
    fn unusual_size(self, kind: MapType, size: usize, name: Name, entering: bool) -> Result<usize> {
        let copies = entering && kind.intersects(MapType::TO | MapType::FROM);
        let problem = match self.begin {
            // A Fortran section whose bounds cross is empty.
            _ if size == 0 || (self.size < 0 && name.is_fortran()) => return Ok(0),
            _ if self.size < 0 => "has a negative size",
            0 if kind.contains(MapType::ATTACH) => return Ok(size),
            0 if !copies => return Ok(0),
            0 => "starts at a null pointer",
            _ => "runs past the end of memory",
        };
        let name =
            name.expression().map_or_else(|| "a list item".into(), |name| format!("`{name}`"));
        let error = anyhow!(
            "{name} ({} bytes at {:#x}) {problem}\n  help: check the pointer and the section's bounds",
            self.size,
            self.begin
        );
        if entering || self.size >= 0 {
            return Err(error);
        }
        // There is nothing to move, and no kernel is about to use it.
        report::warn(error);
        Ok(0)
    }

    /// Fills `list` with what the mapper makes of each run of a strided update.
    ///
    /// # Safety
    /// The item and its mapper are a compiler's, and `grid` is the item's.
    pub unsafe fn expand_runs(
        &self,
        mapper: Mapper,
        grid: &Grid,
        list: &mut ItemList,
    ) -> Result<()> {
        list.restart(list.location);
        let bits = (self.kind() - MapType::POINTER_AND_OBJECT).bits().into();
        grid.for_each_plane(Direction::ToHost, |plane| {
            (0..plane.rows).try_for_each(|row| {
                let begin = plane.source + row * plane.source_pitch;
                let run =
                    Self { base: begin, begin, size: plane.width as i64, bits, name: self.name };
                // SAFETY: the caller's promise.
                unsafe { run.expand(mapper, false, list) }
            })
        })
    }

    /// # Safety
    /// The item and its mapper are a compiler's.
    #[inline(never)]
    pub unsafe fn expand(self, mapper: Mapper, entering: bool, list: &mut ItemList) -> Result<()> {
        let kind = self.kind();
        // SAFETY: the caller's promise.
        let mut whole = unsafe { self.decode(kind | MapType::EXPANDED, entering) }?;
        // The mapper passes the base pointer on to a component, which attaches it.
        whole.kind -= MapType::POINTER_AND_OBJECT;
        let first = list.items.len();
        // Observers and flang's lists need each component as it came.
        let keeps_all = observe::is_active() || list.has(MapType::FORTRAN);
        let joins_from = if keeps_all { usize::MAX } else { first };
        let mut expansion =
            Expansion { list, inherited: kind & INHERITED, entering, joins_from, result: Ok(()) };
        let size = whole.host.size() as i64;
        // SAFETY: the caller's promise. The handle comes back only to the two functions below.
        unsafe { mapper(&raw mut expansion, self.base, self.begin, size, self.bits, self.name) };
        expansion.result?;
        if observe::is_active() {
            observe::tools::names::tie_components(whole.name, &mut list.items[first..]);
        }
        if whole.is(OWN) {
            list.push(whole);
        }
        Ok(())
    }
}

/// One test catches a null start, a negative size and an overflow.
#[inline(always)]
fn is_suspect(begin: Address, size: usize) -> bool {
    ((begin.wrapping_sub(1) | size | begin.wrapping_add(size)) as isize) < 0
}

/// The handle that a mapper is given.
pub struct Expansion<'a> {
    list: &'a mut ItemList,
    inherited: MapType,
    entering: bool,
    /// The position of the first item that may be joined with the next.
    joins_from: usize,
    result: Result<()>,
}

impl Expansion<'_> {
    /// For `map(v, v.p[0:n])` a mapper gives `v` twice: as its members' parent, and then to be copied.
    /// One item does for both, which shortens the list by a third.
    #[inline(always)]
    fn push(&mut self, item: Item) {
        let own = self.list.items.get_mut(self.joins_from..);
        match own.and_then(<[Item]>::last_mut) {
            Some(parent)
                if (*parent.host, parent.base) == (*item.host, item.base)
                    && parent.kind == item.kind - (MapType::TO | MapType::FROM)
                    && parent.has_storage()
                    && !parent.is(MapType::POINTER_AND_OBJECT) =>
            {
                parent.kind = item.kind;
                self.list.include(item.kind);
            }
            _ => self.list.push(item),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_push_mapper_component(
    expansion: &mut Expansion,
    base: Address,
    begin: Address,
    size: i64,
    bits: u64,
    name: *const c_char,
) {
    let raw = RawItem { base, begin, size, bits, name };
    // SAFETY: the component is a compiler's.
    match unsafe { raw.decode((raw.kind() - OWN) | expansion.inherited, expansion.entering) } {
        Ok(item) => expansion.push(item),
        Err(error) => expansion.result = Err(error),
    }
}

/// Mappers only add this to the member-of field, which is not used here.
#[unsafe(no_mangle)]
extern "C" fn __tgt_mapper_num_components(_expansion: &mut Expansion) -> i64 {
    0
}
