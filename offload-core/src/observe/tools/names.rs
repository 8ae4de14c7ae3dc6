//! Lets the tools library, if it is loaded, supply the places and names that compilers leave out.
//! It reads debug information for that, which the runtime does not.

use offload_formats::observer::{self as tools, FortranItem};
use plugin_abi::Address;

use crate::base::item::{Item, ItemList, MapType};
use crate::base::source::{Location, Name};

/// Completes a list of flang's. `kernel` has the name and the id of a target region's kernel.
#[cold]
pub fn complete_fortran(list: &mut ItemList, kernel: Option<(&str, Address)>) {
    let Some(library) = super::loaded() else { return };
    let describe = |item: &Item| FortranItem {
        name: tools::Name(item.name.address()),
        address: if item.is(MapType::ATTACH) { item.pointer() } else { item.base }.0,
        size: item.host.size(),
        is_parameter: item.is(MapType::PARAMETER),
        is_literal: item.is(MapType::LITERAL),
        is_descriptor: item.is(MapType::DESCRIPTOR | MapType::ATTACH),
        is_implicit: item.is(MapType::IMPLICIT),
    };
    let mut items: Vec<_> = list.items.iter().map(describe).collect();
    let ((kernel, id), location) =
        (kernel.unwrap_or_default(), tools::Location(list.location.address()));
    let location =
        (library.tools.complete_fortran)(kernel.into(), id, location, (&mut items[..]).into());
    // SAFETY: the library returns what it was given, or strings of its own that it never frees.
    unsafe {
        list.location = Location::new(location.0 as _);
        list.items
            .iter_mut()
            .zip(items)
            .for_each(|(item, new)| item.name = Name::new(new.name.0 as _));
    }
}

/// Ties the components that a mapper has yielded to the variable that it was called for.
#[cold]
pub fn tie_components(variable: Name, components: &mut [Item]) {
    let Some(library) = super::loaded() else { return };
    for item in components {
        let [variable, own] = [variable, item.name].map(|name| tools::Name(name.address()));
        // SAFETY: as above.
        item.name = unsafe { Name::new((library.tools.name_component)(variable, own).0 as _) };
    }
}

/// The program's variable, if this names a mapper's component, and otherwise the same name.
pub fn variable_of(name: Name) -> Name {
    let Some(library) = super::loaded() else { return name };
    // SAFETY: as above.
    unsafe { Name::new((library.tools.variable_of)(tools::Name(name.address())).0 as _) }
}
