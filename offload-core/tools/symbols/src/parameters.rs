//! A binary's kernels, and the names of their parameters.

use addr2line::gimli;
use object::{Object, ObjectSymbol};

use crate::kernels::{children, for_each_unit, name_of};
use crate::names::origin_of_kernel;

/// The kernels that an image defines, in no order.
pub fn kernels_in(image: &[u8]) -> Vec<String> {
    let Ok(file) = object::File::parse(image) else { return Vec::new() };
    let names =
        file.symbols().chain(file.dynamic_symbols()).filter_map(|symbol| symbol.name().ok());
    // What the compiler makes for a kernel has a word after the kernel's name.
    let is_kernel = |name: &&str| {
        let line = name.rsplit_once("_l").map_or("", |(_, line)| line);
        origin_of_kernel(name).is_some() && line.bytes().all(|it| it.is_ascii_digit() || it == b'_')
    };
    let mut names: Vec<_> = names.filter(is_kernel).map(String::from).collect();
    names.sort();
    names.dedup();
    names
}

/// The variables that a kernel takes, in order, if the binary's debug information has them. The
/// optimiser may have dropped some.
pub fn of_kernel(binary: &[u8], kernel: &str) -> Option<Vec<String>> {
    // clang gives the body to a second function, which has the source's own types.
    let is_wanted =
        |name: String| name.strip_prefix(kernel).is_some_and(|it| ["", "_debug__"].contains(&it));
    let mut best: Option<Vec<String>> = None;
    for_each_unit(binary, |unit| {
        let mut entries = unit.entries();
        while let Ok(Some(entry)) = entries.next_dfs() {
            if entry.tag() == gimli::DW_TAG_subprogram
                && name_of(unit, entry).is_some_and(is_wanted)
            {
                let parameters = children(unit, entry, gimli::DW_TAG_formal_parameter);
                let names = parameters.iter().filter_map(|parameter| name_of(unit, parameter));
                // The runtime supplies the launch environment.
                let names: Vec<_> = names.filter(|name| name != "dyn_ptr").collect();
                best = best.take().into_iter().chain([names]).max_by_key(Vec::len);
            }
        }
    });
    best
}
