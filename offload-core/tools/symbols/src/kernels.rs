//! What a binary's debug information says of its Fortran kernels.
//!
//! It describes the host's version of each kernel, which has the same name and parameters. The
//! optimiser may have dropped some of the parameters, but those that remain are in order.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use addr2line::gimli::{self, AttributeValue, EndianSlice, NativeEndian};
use object::{Object, ObjectSection};

use crate::names::KERNEL_PREFIX;

type Unit<'a> = gimli::UnitRef<'a, EndianSlice<'a, NativeEndian>>;
type Entry<'a> = gimli::DebuggingInformationEntry<EndianSlice<'a, NativeEndian>>;

#[derive(Default)]
pub struct Kernel {
    pub file: Option<PathBuf>,
    pub parameters: Vec<Parameter>,
}

pub struct Parameter {
    pub name: String,
    pub shape: Shape,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Shape {
    /// A number or a logical value, of this size.
    Scalar(usize),
    /// An array without a descriptor, and its size if that is constant.
    Array(Option<usize>),
    /// It has a descriptor.
    Described,
    Structure,
    Other,
}

/// The kernels by name. A file that cannot be read has none.
pub fn read(object: &Path) -> HashMap<String, Kernel> {
    let mut kernels = HashMap::new();
    read_into(&mut kernels, object);
    kernels
}

fn read_into(kernels: &mut HashMap<String, Kernel>, object: &Path) -> Option<()> {
    // SAFETY: it is only read, and the process has the same file mapped as its code.
    let bytes = unsafe { memmap2::Mmap::map(&File::open(object).ok()?) }.ok()?;
    for_each_unit(&bytes, |unit| _ = read_unit(kernels, unit))
}

pub(crate) fn for_each_unit(binary: &[u8], mut visit: impl FnMut(Unit)) -> Option<()> {
    let file = object::File::parse(binary).ok()?;
    let sections = gimli::DwarfSections::load(|id| {
        file.section_by_name(id.name()).map_or(Ok(Cow::default()), |it| it.uncompressed_data())
    });
    let sections = sections.ok()?;
    let dwarf = sections.borrow(|section| EndianSlice::new(section, NativeEndian));
    let mut headers = dwarf.units();
    while let Some(header) = headers.next().ok()? {
        let unit = dwarf.unit(header).ok()?;
        visit(unit.unit_ref(&dwarf));
    }
    Some(())
}

fn read_unit(kernels: &mut HashMap<String, Kernel>, unit: Unit) -> Option<()> {
    let mut entries = unit.entries();
    let AttributeValue::Language(language) =
        entries.next_dfs().ok()??.attr_value(gimli::DW_AT_language)?
    else {
        return None;
    };
    language.static_string().filter(|name| name.contains("Fortran"))?;
    while let Some(entry) = entries.next_dfs().ok()? {
        if entry.tag() == gimli::DW_TAG_subprogram
            && let Some(name) = name_of(unit, entry).filter(|name| name.starts_with(KERNEL_PREFIX))
        {
            let parameters = children(unit, entry, gimli::DW_TAG_formal_parameter);
            let parameters = parameters.iter().filter_map(|entry| {
                let shape = shape_of(unit, entry).unwrap_or(Shape::Other);
                Some(Parameter { name: name_of(unit, entry)?, shape })
            });
            let kernel = Kernel { file: file_of(unit, entry), parameters: parameters.collect() };
            kernels.insert(name, kernel);
        }
    }
    Some(())
}

pub(crate) fn children<'a>(unit: Unit<'a>, parent: &Entry, tag: gimli::DwTag) -> Vec<Entry<'a>> {
    let mut found = Vec::new();
    let Ok(mut tree) = unit.entries_tree(Some(parent.offset())) else { return found };
    let Ok(mut children) = tree.root().map(|root| root.children()) else { return found };
    while let Ok(Some(child)) = children.next() {
        found.extend(Some(child.entry()).filter(|entry| entry.tag() == tag).cloned());
    }
    found
}

fn text<'a>(
    unit: Unit<'a>,
    value: AttributeValue<EndianSlice<'a, NativeEndian>>,
) -> Option<String> {
    Some(unit.attr_string(value).ok()?.to_string_lossy().into_owned())
}

pub(crate) fn name_of<'a>(unit: Unit<'a>, entry: &Entry<'a>) -> Option<String> {
    text(unit, entry.attr_value(gimli::DW_AT_name)?)
}

fn file_of(unit: Unit, entry: &Entry) -> Option<PathBuf> {
    let AttributeValue::FileIndex(index) = entry.attr_value(gimli::DW_AT_decl_file)? else {
        return None;
    };
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    // A later part that is absolute replaces those before it.
    let start = unit.comp_dir.map(|folder| folder.to_string_lossy().into_owned());
    let folder = file.directory(header).and_then(|folder| text(unit, folder));
    Some(start.into_iter().chain(folder).chain([text(unit, file.path_name())?]).collect())
}

fn type_of<'a>(unit: Unit<'a>, entry: &Entry) -> Option<Entry<'a>> {
    match entry.attr_value(gimli::DW_AT_type)? {
        AttributeValue::UnitRef(offset) => unit.entry(offset).ok(),
        _ => None,
    }
}

fn shape_of(unit: Unit, parameter: &Entry) -> Option<Shape> {
    let number = |entry: &Entry, name| Some(entry.attr_value(name)?.udata_value()? as usize);
    let its_type = type_of(unit, parameter)?;
    Some(match its_type.tag() {
        gimli::DW_TAG_base_type => Shape::Scalar(number(&its_type, gimli::DW_AT_byte_size)?),
        gimli::DW_TAG_structure_type => Shape::Structure,
        gimli::DW_TAG_array_type if its_type.attr_value(gimli::DW_AT_data_location).is_some() => {
            Shape::Described
        }
        gimli::DW_TAG_array_type => {
            let element = number(&type_of(unit, &its_type)?, gimli::DW_AT_byte_size);
            let ranges = children(unit, &its_type, gimli::DW_TAG_subrange_type);
            let counts = ranges.iter().map(|range| number(range, gimli::DW_AT_count));
            Shape::Array(counts.chain([element]).try_fold(1, |size, by| by?.checked_mul(size)))
        }
        _ => Shape::Other,
    })
}
