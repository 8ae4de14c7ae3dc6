//! Mends what clang passes for members of structs.
//!
//! The members that a construct names must share one block on the device, so clang puts a *parent*
//! item before them that spans them all. In several cases that item is short, misplaced or missing.

use super::items::{Arrays, NON_CONTIGUOUS, RawItem};
use crate::base::address::{HostAddress, POINTER_SIZE};
use crate::base::item::{Item, ItemList, MapType, Pointee};
use crate::base::memory::HostMemory;
use crate::base::span::Span;

/// Makes the parent of the member at `index` suit it. Both are in `list` already.
///
/// # Safety
/// The arrays are a compiler's, of length `count`, and `parent` comes before `index`.
pub unsafe fn fit_parent(
    arrays: &Arrays,
    count: usize,
    [parent, index]: [usize; 2],
    entering: bool,
    list: &mut ItemList,
) {
    // SAFETY: the caller's promise.
    let get = |index| unsafe { arrays.get(index) };
    let (member, parent) = (get(index), get(parent));
    let elsewhere = MapType::POINTER_AND_OBJECT | MapType::LITERAL | MapType::ATTACH;
    let is_in_struct = member.bits & NON_CONTIGUOUS == 0 && !member.kind().intersects(elsewhere);
    if parent.span().contains(member.span()) || !is_in_struct || member.span().is_empty() {
        return;
    }
    let base = HostAddress(parent.base);
    let is_parent = |item: &Item| {
        item.has_storage()
            && !item.is(MapType::TO | MapType::FROM)
            && item.base == base
            && item.host.contains(parent.span())
    };
    let Some(spanning) = list.items.iter_mut().find(|item| is_parent(item)) else { return };
    let is_at_base = member.span() == Span::new(base, POINTER_SIZE);
    let spans_pointee = |next: RawItem| {
        let through = if next.base == parent.base { next.begin } else { next.base };
        next.kind().contains(MapType::POINTER_AND_OBJECT)
            && parent.span().contains(Span::new(HostAddress(through), 1))
    };
    if is_at_base && index + 1 < count && spans_pointee(get(index + 1)) {
        // For `map(list[1]->x)`, clang 19 spans the pointee, though the kernel expects the array.
        if entering {
            let parameter = spanning.kind & MapType::PARAMETER;
            let kind = (spanning.kind - parameter) | MapType::POINTER_AND_OBJECT;
            // SAFETY: the member is the pointer at the base, and the parent lies in its pointee.
            *spanning = unsafe {
                let pointee = HostMemory::new(member.span()).read_pointer(base);
                Item::new(kind, pointee, *spanning.host, base, spanning.name)
            };
            if let Some(pointer) = list.items.last_mut() {
                pointer.kind |= parameter;
            }
        }
    } else if member.base == parent.base && member.begin >= member.base {
        // For members of one nested struct, as in `map(q.p.x, q.p.y)`, it spans only the first.
        // SAFETY: both lie in one struct.
        spanning.host = unsafe { HostMemory::new(spanning.host.joined(member.span())) };
    }
}

/// For an entry in which some pointer does not point at the start of the item that it leads to.
///
/// # Safety
/// Here and below: the items are a compiler's.
#[inline(never)]
pub unsafe fn mend_pointees(list: &mut ItemList) {
    gather_pointees(list);
    // SAFETY: the caller's promise.
    unsafe {
        if find_references(list) {
            gather_pointees(list);
        }
        span_pointees(list);
    }
}

/// Whether two of the list's `ATTACH` items may be for one pointer. It is a quick test, as every
/// section that does not start at its pointer comes here.
#[inline(never)]
pub fn may_attach_twice(list: &ItemList) -> bool {
    let mut seen = 0u64;
    list.items.iter().filter(|item| item.is(MapType::ATTACH)).any(|item| {
        let bit = 1 << (item.pointer().0 / POINTER_SIZE % u64::BITS as usize);
        seen ^= bit;
        seen & bit == 0
    })
}

/// Lists the items that are reached through a pointer, in order of the pointer's address.
fn gather_pointees(list: &mut ItemList) {
    let ItemList { items, pointees, .. } = list;
    let pointee = |(position, item): (usize, &Item)| {
        let position = if item.is(MapType::ATTACH) && !item.is(MapType::PRIVATE) {
            // It comes after its pointee, or after a parent and its members.
            let base = items.get(position.checked_sub(1)?)?.base;
            let is_part =
                |&earlier: &usize| items[earlier].has_storage() && items[earlier].base == base;
            let first = (0..position).rev().take_while(is_part).last()?;
            items[first].host.contains(Span::new(item.host.start, 1)).then_some(first)?
        } else {
            (item.is(MapType::POINTER_AND_OBJECT) && item.has_storage()).then_some(position)?
        };
        Some(Pointee { pointer: item.pointer(), position, host: *items[position].host })
    };
    pointees.clear();
    pointees.extend(items.iter().enumerate().filter_map(pointee));
    pointees.sort_unstable_by_key(|pointee| (pointee.pointer, pointee.position));
}

/// For a reference member, as in `map(s.ref)`, clang gives the struct's address in place of the
/// reference's. But the reference lies in the parent, and holds the address of the item.
/// Returns whether there was any.
unsafe fn find_references(list: &mut ItemList) -> bool {
    let (mut parent, mut any) = (None::<usize>, false);
    for position in 0..list.items.len() {
        let item = list.items[position];
        if !item.is(MapType::POINTER_AND_OBJECT) {
            let is_other = |parent: usize| list.items[parent].base != item.base;
            if item.has_storage() && parent.is_none_or(is_other) {
                parent = Some(position);
            }
            continue;
        }
        let Some(parent) = parent.filter(|&parent| may_be_reference(&item, parent, list)) else {
            continue;
        };
        let parent = list.items[parent];
        let target = item.host.start;
        let words = parent.host.start.0.next_multiple_of(POINTER_SIZE)
            ..parent.host.end.0.saturating_sub(POINTER_SIZE - 1);
        let words = words.step_by(POINTER_SIZE).map(HostAddress);
        let mut references = words.filter(|&word| parent.host.read_pointer(word) == target);
        let Some(first) = references.next() else { continue };
        // SAFETY: the reference lies in the parent, and the range in the item.
        let through = |word, host| unsafe { Item::new(item.kind, target, host, word, item.name) };
        list.items[position] = through(first, *item.host);
        // Which of several it is cannot be told, and all lead to the same object.
        for other in references {
            list.push(through(other, Span::new(target, 0)));
        }
        any = true;
    }
    any
}

/// The other reading is that the struct starts with a pointer, which leads to the item.
fn may_be_reference(item: &Item, parent: usize, list: &ItemList) -> bool {
    /// No section starts further than this from where its pointer points.
    const FARTHEST: usize = 1 << 40;
    let (start, members, parent) =
        (item.host.start, &list.items[parent + 1..], &list.items[parent]);
    if !item.is(MapType::INTERIOR)
        || item.pointer() != parent.base
        || parent.host.overlaps(*item.host)
    {
        return false;
    }
    let pointer_is_taken = || {
        let from = list.pointees.partition_point(|other| other.pointer < item.pointer());
        let mut sharers =
            list.pointees[from..].iter().take_while(|other| other.pointer == item.pointer());
        sharers.any(|other| other.host.start != start)
    };
    // A region's `map(s, s.ref)` copies the struct in pieces, which leave out the reference.
    let is_left_out = || {
        let (first, word) = (members[0].host, Span::new(members[0].host.end, POINTER_SIZE));
        first.contains(Span::new(item.pointer(), POINTER_SIZE))
            && parent.host.contains(word)
            && !members.get(1).is_some_and(|next| next.host.overlaps(word))
            && parent.host.read_pointer(word.start) == start
    };
    !parent.host.contains(Span::new(item.pointer(), POINTER_SIZE))
        || is_left_out()
        || item.base.0.abs_diff(start.0) > FARTHEST.min(start.0 / 2)
        || pointer_is_taken()
        || item.name.c_expression().is_some_and(is_plain_member)
}

/// Whether a name is like `s.a.b` or `p->a.b`, in which no member is followed as a pointer.
fn is_plain_member(expression: &str) -> bool {
    let mut marks = expression.bytes().filter(|byte| b".>[(*".contains(byte));
    marks.next().is_some_and(|first| b".>".contains(&first)) && marks.all(|mark| mark == b'.')
}

/// For `map(s.p->x, s.p->z)`, clang 19 leaves out the parent. Later releases do so in a mapper, or
/// if another item stands between the two. Apart, they would need two values of the one pointer.
unsafe fn span_pointees(list: &mut ItemList) {
    let ItemList { items, pointees, .. } = list;
    pointees.dedup_by(|later, first| {
        let is_shared = later.pointer == first.pointer;
        if is_shared {
            first.host = first.host.joined(later.host);
        }
        is_shared
    });
    pointees.retain(|pointee| pointee.host != *items[pointee.position].host);
    pointees.sort_unstable_by_key(|pointee| pointee.position);

    // Each parent goes before its first member. Working from the end moves each item once.
    let mut end = items.len();
    items.extend_from_within(..pointees.len());
    for (earlier, &Pointee { position, host, .. }) in pointees.iter().enumerate().rev() {
        let first = items[position];
        let kind = first.kind & (MapType::HOLD | MapType::CLOSE | MapType::IMPLICIT);
        items.copy_within(position..end, position + earlier + 1);
        // SAFETY: the members lie in the one object that their pointer leads to.
        let host = unsafe { HostMemory::new(host) };
        items[position + earlier] = Item::plain(kind, first.base, host, first.name);
        end = position;
    }
}
