//! Reads flang's arrays, one variable at a time.

use anyhow::Result;

use super::descriptor::Descriptor;
use super::{elements, strings, substitute};
use crate::api::items::{Arrays, Mapper, RawItem};
use crate::base::address::{HostAddress, POINTER_SIZE};
use crate::base::item::{Item, ItemList, MapType};
use crate::base::memory::HostMemory;
use crate::base::sort;
use crate::base::source::Location;
use crate::base::span::Span;
use crate::device::open::ThreadContext;
use crate::mapping::{DataEnvironment, View, unplaced};
use crate::observe::Construct;

const COPIES: MapType = MapType::TO.union(MapType::FROM);

struct Reader<'a> {
    arrays: &'a Arrays,
    count: usize,
    construct: Construct,
    list: &'a mut ItemList,
    data: &'a mut DataEnvironment,
    /// Where the items of the variable that is being read start in the list.
    first: usize,
}

/// # Safety
/// The arrays are flang's, of length `count`.
pub unsafe fn decode(
    context: &mut ThreadContext,
    arrays: &Arrays,
    count: usize,
    location: Location,
    construct: Construct,
) -> Result<()> {
    let ThreadContext { list, data, .. } = context;
    list.restart(location);
    list.include(MapType::FORTRAN);
    data.sections.clear();
    data.substitutes.clear();
    let mut reader = Reader { arrays, count, construct, list, data, first: 0 };
    let mut index = 0;
    while index < count {
        // SAFETY: the caller's promise.
        index = unsafe { reader.variable(index) }?;
    }
    if list.has(MapType::SECTION) && matches!(construct, Construct::Target | Construct::EnterData) {
        // SAFETY: the caller's promise.
        unsafe { join_interleaved(list, data) };
    }
    Ok(())
}

impl Reader<'_> {
    fn is_entering(&self) -> bool {
        matches!(self.construct, Construct::Target | Construct::EnterData)
    }

    /// Reads the item at `index` and its members, and returns the position after them.
    ///
    /// # Safety
    /// Here and below: the arrays are flang's, and so is any item that is passed.
    unsafe fn variable(&mut self, index: usize) -> Result<usize> {
        let arrays = self.arrays;
        // SAFETY: the caller's promise.
        let get = |index| unsafe { arrays.get(index) };
        // SAFETY: the caller's promise.
        let end = unsafe { super::end_of_variable(arrays, self.count, index) };
        self.first = self.list.items.len();
        let (head, has_members) = (get(index), end > index + 1);
        let is_returned = |raw: RawItem| raw.kind().contains(MapType::RETURNED);
        // An item that only asks for an address is answered afterwards, and maps nothing.
        let is_question = match has_members {
            true => is_returned(get(end - 1)),
            false => {
                is_returned(head)
                    && (head.size == 0
                        || head.kind().contains(MapType::ALWAYS)
                            && !head.kind().contains(MapType::FROM)
                            && self.is_descriptor(head))
            }
        };
        if is_question {
            return Ok(end);
        }

        for at in index..end {
            let mut raw = get(at);
            let mut kind = raw.kind() - MapType::RETURNED;
            if raw.begin == 0 || raw.size == 0 {
                // It is absent, or not allocated, or empty.
                kind -= MapType::PRESENT;
                raw.size = 0;
            }
            // SAFETY: the caller's promise.
            unsafe {
                match arrays.mapper(at) {
                    mapper if kind.contains(MapType::POINTER_AND_OBJECT) && has_members => {
                        let later = (at + 1..end).map(get);
                        let later =
                            later.filter(|raw| !raw.kind().contains(MapType::POINTER_AND_OBJECT));
                        let item = raw.decode(kind, self.is_entering())?;
                        self.described(item, mapper, later.map(|raw| HostAddress(raw.begin)))?;
                    }
                    Some(mapper) => {
                        self.expand(RawItem { bits: kind.bits().into(), ..raw }, mapper)?
                    }
                    None => {
                        let is_bare = !has_members && self.construct != Construct::Target;
                        kind.set(MapType::BARE, is_bare);
                        let item = raw.decode(kind, self.is_entering())?;
                        strings::check_value(&item)?;
                        self.list.push(item);
                    }
                }
            }
        }
        if has_members
            && self.list.items.get(self.first).is_some_and(|parent| {
                parent.is(MapType::PARAMETER)
                    && parent.has_storage()
                    && !parent.is(MapType::DESCRIPTOR | COPIES)
            })
        {
            // SAFETY: the caller's promise.
            unsafe { substitute::replace_if_needed(self.list, self.first, self.data) }?;
        }
        Ok(end)
    }

    fn is_descriptor(&self, raw: RawItem) -> bool {
        // SAFETY: these bytes are a list item's.
        raw.begin != 0 && unsafe { Descriptor::read(raw.span()) }.is_some()
    }

    /// Runs a mapper, whose components may have descriptors in their turn.
    unsafe fn expand(&mut self, raw: RawItem, mapper: Mapper) -> Result<()> {
        let mut components = std::mem::take(&mut self.list.components).unwrap_or_default();
        components.restart(self.list.location);
        components.include(MapType::FORTRAN);
        // SAFETY: the caller's promise.
        unsafe { raw.expand(mapper, self.is_entering(), &mut components) }?;
        let first = std::mem::replace(&mut self.first, usize::MAX);
        for &item in &components.items {
            match item.is(MapType::POINTER_AND_OBJECT) {
                // SAFETY: the caller's promise.
                true => unsafe { self.described(item, None, std::iter::empty()) }?,
                false => self.list.push(item),
            }
        }
        (self.first, self.list.components) = (first, Some(components));
        Ok(())
    }

    /// Takes the pieces of the descriptor at `start` from the end of the list, and returns them as
    /// one item. flang passes it whole or as nothing and the rest, and then its first word again.
    unsafe fn take_descriptor(&mut self, start: HostAddress) -> Option<(Item, bool)> {
        let items = &mut self.list.items;
        let first_word = Span::new(start, POINTER_SIZE);
        let (mut pieces, last) = (&items[..], items.last()?);
        if *last.host == first_word {
            pieces = &pieces[..pieces.len() - 1];
        }
        let (kept, mut whole, is_split) = match *pieces {
            [.., empty, rest]
                if *empty.host == Span::new(start, 0) && rest.host.start == first_word.end =>
            {
                (pieces.len() - 2, rest, true)
            }
            [.., whole] if whole.host.start == start => (pieces.len() - 1, whole, false),
            _ => return None,
        };
        // SAFETY: the pieces are those of one descriptor.
        whole.host = unsafe { HostMemory::new(Span { start, ..*whole.host }) };
        if whole.host.size() < Descriptor::SMALLEST {
            return None;
        }
        items.truncate(kept);
        Some((whole, is_split))
    }

    /// Adds the data that a descriptor points at. `members` are the addresses of later members.
    unsafe fn described(
        &mut self,
        mut item: Item,
        mapper: Option<Mapper>,
        members: impl Iterator<Item = HostAddress>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let Some((mut descriptor, is_split)) = (unsafe { self.take_descriptor(item.pointer()) })
        else {
            if let Some((earlier, [pair, ..])) = self.list.items.split_at_mut_checked(self.first)
                && *pair.host == Span::new(item.pointer(), 2 * POINTER_SIZE)
                && self.construct == Construct::Target
            {
                let length = pair.host.read_pointer(item.pointer() + POINTER_SIZE).0;
                // SAFETY: the caller's promise.
                unsafe { strings::apply_length(earlier, &item, length) }?;
            }
            self.list.push(item);
            return Ok(());
        };
        // SAFETY: these bytes are a list item's.
        let array = unsafe { Descriptor::read(*descriptor.host) };
        if !item.is(MapType::IMPLICIT) {
            item.name = descriptor.name;
        }

        // The descriptor goes to the device whenever its data does, as its bounds may have changed.
        // It never comes back: the device may have an older one.
        descriptor.kind -= COPIES | MapType::PRESENT | MapType::ALWAYS;
        descriptor.kind |= MapType::DESCRIPTOR;
        if self.is_entering() || self.construct == Construct::Update && item.is(MapType::TO) {
            descriptor.kind |= MapType::TO | MapType::ALWAYS;
        }
        let is_variable = self.list.items.len().wrapping_sub(1) == self.first
            && self.list.items[self.first].host == descriptor.host
            && self.list.items[self.first].base == descriptor.host.start
            && (is_split || !descriptor.is(MapType::IMPLICIT));
        if is_variable && let Some(parent) = self.list.items.pop() {
            descriptor.kind |= parent.kind & MapType::PARAMETER;
        }

        let Some(array) = array.filter(|&array| !(is_variable && is_stale(array, &item))) else {
            // The argument is absent, which a kernel tells by a null pointer for its descriptor.
            if descriptor.is(MapType::PARAMETER) {
                self.list.push(Item::literal(0, descriptor.name));
            } else if !is_variable {
                self.list.push(descriptor);
            }
            return Ok(());
        };
        item.base = array.data();
        // SAFETY: each span that it is given runs between elements that the descriptor describes.
        let of_array = |span| unsafe { HostMemory::new(span) };
        let is_whole =
            array.contiguous_size() == Some(item.host.size()) && item.host.start == item.base;
        let is_kept = !(is_variable && array.is_temporary() && self.construct != Construct::Target);
        if !is_kept {
            // It dies with the call, so the directive that unmaps the data would not find it.
            item.kind -= MapType::POINTER_AND_OBJECT;
        }
        if mapper.is_none() && (is_whole && !array.is_structure() || item.host.is_empty()) {
            if is_kept {
                self.list.push(descriptor);
            }
            self.list.push(item);
            return Ok(());
        }

        let position = self.list.items.len() + is_kept as usize;
        let known = self.data.sections.len();
        let mut unit = array.element_size();
        let mut whole_array = None;
        let has_elements = array.is_structure() && array.count() > 0 && unit > 0;
        if let Some(view) = has_elements.then(|| elements::holding(array, members)).flatten()
            && !array.dimensions.is_empty()
            && elements::subscripts_of(&item).is_none()
        {
            // The array is only on the way to the clause's `x(j)%a`.
            if !item.is(MapType::TO) {
                item.kind -= MapType::FROM;
            }
            if !is_whole {
                item.host = of_array(view.span());
            }
            if self.construct != Construct::Target
                && self.construct != Construct::Update
                && !is_whole
            {
                // Other directives may name its other elements, and one descriptor must reach all.
                whole_array = array.contiguous_size().map(|size| Span::new(array.data(), size));
            }
            item.kind -= MapType::DELETE;
            descriptor.kind -= MapType::DELETE;
        } else if !item.host.is_empty() && !is_whole {
            unit = elements::find(array, &item, position, &mut self.data.sections)?;
        }
        let found = &self.data.sections[known..];
        if let Some(span) = found.iter().map(|it| it.view.span()).reduce(Span::joined) {
            item.host = of_array(span);
        }
        let named = found.first().map_or_else(|| View::of(*item.host), |it| it.view.clone());
        match found {
            [_, _, ..] if mapper.is_some() => return Err(unplaced(&item)),
            [_, _, ..] => item.kind |= MapType::SECTION,
            [only] if only.view.has_gaps() => item.kind |= MapType::SECTION,
            _ => self.data.sections.truncate(known),
        }
        if let Some(whole) = whole_array {
            item.host = of_array(whole);
            item.kind |= MapType::IMPLICIT;
        }

        if descriptor.is(MapType::PARAMETER)
            && !item.host.is_empty()
            && array.count() > 0
            && *item.host != array.whole().span()
        {
            // Regions that run side by side may map different sections, so each needs its own.
            let kind = MapType::PARAMETER | MapType::PRIVATE | MapType::ATTACH;
            let pointee = Span::new(item.host.start, descriptor.host.size());
            // SAFETY: the pointer is the descriptor, and `pointee` has its size.
            descriptor =
                unsafe { Item::new(kind, item.base, pointee, item.pointer(), descriptor.name) };
            item.kind -= MapType::POINTER_AND_OBJECT;
        }
        if is_kept {
            self.list.push(descriptor);
        }
        let Some(mapper) = mapper.filter(|_| !item.host.is_empty()) else {
            self.list.push(item);
            return Ok(());
        };

        // The mapper copies what it names of the declared type. An extension of it is copied here.
        let bits =
            (item.kind & MapType::COMPILERS) - MapType::POINTER_AND_OBJECT - MapType::PRESENT;
        let is_extended = unit != 0 && unit != array.element_size();
        if !is_extended {
            item.kind -= COPIES;
        }
        self.list.push(item);
        named.for_each_run(|run| {
            let (step, size) =
                if is_extended { (named.width, unit) } else { (run.size(), run.size()) };
            (run.start.0..run.end.0).step_by(step).try_for_each(|begin| {
                let (size, bits, name) =
                    (size as i64, bits.bits().into(), item.name.address() as _);
                // SAFETY: the caller's promise.
                unsafe { self.expand(RawItem { base: begin, begin, size, bits, name }, mapper) }
            })
        })
    }
}

/// For an absent argument flang passes no elements, and whatever the stack holds as a descriptor.
fn is_stale(array: Descriptor, item: &Item) -> bool {
    item.host.is_empty()
        && !array.dimensions.is_empty()
        && array.count() > 0
        && array.element_size() > 0
        && (!array.data().is_null() || array.is_temporary())
        && elements::subscripts_of(item).is_some_and(|subscripts| subscripts.is_empty())
}

/// Items that lie in each other's gaps, as two rows of a matrix do, must share one mapping.
///
/// # Safety
/// The items are flang's.
unsafe fn join_interleaved(list: &mut ItemList, data: &mut DataEnvironment) {
    let mut items: Vec<_> = list.items.iter().filter(|item| item.has_storage()).copied().collect();
    sort::by_numbers(&mut items, |item| [item.host.start.0, 0]);
    let mut rest = &items[..];
    while let [first, ..] = rest {
        let mut host = *first.host;
        let overlaps = |item: &&Item| {
            let overlaps = item.host.start < host.end;
            host.end = if overlaps { host.end.max(item.host.end) } else { host.end };
            overlaps
        };
        let group;
        (group, rest) = rest.split_at(rest.iter().take_while(overlaps).count());
        if group.len() > 1
            && let Some(section) = group.iter().find(|item| item.is(MapType::SECTION))
        {
            // It comes first, to make the mapping, and has no elements of its own.
            let kind = MapType::SECTION | section.kind & (MapType::CLOSE | MapType::HOLD);
            // SAFETY: the items overlap, so each of these bytes lies in one of them.
            let host = unsafe { HostMemory::new(host) };
            list.items.insert(0, Item::plain(kind, host.start, host, section.name));
            data.sections.iter_mut().for_each(|section| section.item += 1);
            data.substitutes.iter_mut().for_each(|substitute| substitute.item += 1);
        }
    }
}
