//! Holds the vtable and every extension to its description in `layout/vN`, for ABI version N.
//!
//! A description has what abi_stable compares when a plugin is loaded, names included.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use abi_stable::StableAbi;
use abi_stable::std_types::UTypeId;
use abi_stable::type_layout::{TLData, TLField, TypeLayout};

use crate::extension::*;
use crate::table::{Outcome, RootRef};
use crate::{ABI_VERSION, ALLOCATION_ALIGNMENT, ErrorKind, client};

/// Each extension's id and table, and the constants that both sides compile in.
fn extensions() -> Vec<(u32, String)> {
    let contracts = [LaunchContract::CALL, LaunchContract::LLVM_NVPTX, LaunchContract::LLVM_AMDGPU];
    vec![
        (NATIVE_HANDLES, describe::<NativeHandlesTable>("")),
        (PLACEMENT, describe::<PlacementTable>(&format!("GPU unit {GPU_PLACEMENT_UNIT}"))),
        (STRICT, describe::<crate::strict::StrictTable>("")),
        (IMAGES, describe::<ImagesTable>(&format!("{contracts:?}"))),
        (KERNELS, describe::<KernelsTable>("")),
        (WAITS, describe::<WaitsTable>("")),
        (PAGES, describe::<PagesTable>("")),
        (FORK, describe::<ForkTable>("")),
        (TIMING, describe::<TimingTable>("")),
        (THREADS, describe::<crate::threads::ThreadsTable>("")),
    ]
}

#[derive(Default)]
struct Description {
    names: HashMap<UTypeId, String>,
    /// How many types have each name: abi_stable leaves the parameters out of most.
    namesakes: HashMap<String, usize>,
    types: BTreeSet<String>,
}

/// Describes `T` and every type that can be reached from it.
fn describe<T: StableAbi>(constants: &str) -> String {
    let mut description = Description::default();
    let root = description.add(T::LAYOUT);
    let heading = format!("{root}\n{constants}");
    format!("{}\n\n{}", heading.trim_end(), String::from_iter(description.types))
}

impl Description {
    /// Returns the type's name.
    fn add(&mut self, layout: &'static TypeLayout) -> String {
        if let Some(name) = self.names.get(&layout.get_utypeid()) {
            return name.clone();
        }
        let mut name =
            layout.full_type().to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        let count = self.namesakes.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if *count > 1 {
            name += &format!("#{count}");
        }
        self.names.insert(layout.get_utypeid(), name.clone());
        let (kind, fields) = match layout.data() {
            TLData::Primitive(_) if layout.phantom_fields().is_empty() => return name,
            TLData::Primitive(_) | TLData::Opaque => ("built in".into(), None),
            TLData::Struct { fields } => ("struct".into(), Some(fields)),
            TLData::Union { fields } => ("union".into(), Some(fields)),
            TLData::PrefixType(prefix) => {
                (format!("prefix of {}", prefix.first_suffix_field), Some(prefix.fields))
            }
            TLData::Enum(data) => {
                let variants = Vec::from_iter(data.variant_names_iter().zip(data.field_count));
                (format!("enum {variants:?} = {:?}", data.discriminants), Some(data.fields))
            }
        };
        let mut text = format!(
            "{name} of {}: {kind}, {:?}, size {}, alignment {}\n",
            package(layout),
            layout.repr_attr(),
            layout.size(),
            layout.alignment()
        );
        for field in
            fields.iter().flat_map(|fields| fields.iter()).chain(layout.phantom_fields().iter())
        {
            text += &format!("    {}\n", self.field(&field));
        }
        self.types.insert(text);
        name
    }

    fn field(&mut self, field: &TLField) -> String {
        let mut text = format!("{}:", field.name());
        if !field.is_function() {
            text += &format!(" {}", self.add(field.layout()));
        }
        let mut lifetimes = field.lifetime_indices().to_vec();
        for function in field.function_range().iter() {
            let names = function.param_names.as_str().split(',').chain(std::iter::repeat(""));
            let parameters = names.zip(function.param_type_layouts.iter());
            let parameters =
                Vec::from_iter(parameters.map(|(name, layout)| {
                    format!("{name} {}", self.add(layout())).trim().to_owned()
                }));
            let result = function.return_type_layout().map_or("()".into(), |it| self.add(it()));
            let safety = if function.fn_qualifs.is_unsafe() { "unsafe " } else { "" };
            text += &format!(" {safety}fn({}) -> {result}", parameters.join(", "));
            lifetimes.extend(function.paramret_lifetime_indices.iter());
        }
        if !lifetimes.is_empty() {
            text += &format!(" where {lifetimes:?}");
        }
        text
    }
}

/// The type's package, and the part of its version that abi_stable compares.
fn package(layout: &TypeLayout) -> String {
    let version = layout.package_version().parsed().unwrap();
    match version.major {
        0 => format!("{} 0.{}", layout.package(), version.minor),
        major => format!("{} {major}", layout.package()),
    }
}

/// Writes the description of a new table, and never changes one that exists.
fn assert_frozen(name: &str, now: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("layout/v{ABI_VERSION}"));
    let file = folder.join(name).with_extension("txt");
    let Ok(frozen) = fs::read_to_string(&file) else {
        fs::create_dir_all(folder).and_then(|()| fs::write(&file, now)).unwrap();
        panic!("{} is new: commit it", file.display());
    };
    let difference = frozen.lines().zip(now.lines()).find(|(before, after)| before != after);
    let (before, after) = difference.unwrap_or(("(its length)", "(another length)"));
    assert!(
        frozen == now,
        "{name} has changed, which breaks the plugins of ABI version {ABI_VERSION}\n\
         was: {before}\nnow: {after}\nhelp: add an extension with a new id, or raise the version"
    );
}

#[test]
fn the_vtable_keeps_its_layout() {
    let kinds =
        [ErrorKind::FAILED, ErrorKind::OUT_OF_MEMORY, ErrorKind::UNSUPPORTED, ErrorKind::PANICKED];
    let constants = format!("allocation alignment {ALLOCATION_ALIGNMENT}, {kinds:?}");
    assert_frozen("vtable", &describe::<RootRef>(&constants));
}

#[test]
fn every_extension_keeps_its_layout() {
    let plugin = client::Plugin::linked::<crate::tests::Faulty>();
    let exported = Vec::from_iter((0..=u16::MAX.into()).filter(|&id| plugin.has_extension(id)));
    let listed = Vec::from_iter(extensions().iter().map(|&(id, _)| id));
    assert_eq!(listed, exported, "list each extension in this file");
    for (id, description) in extensions() {
        assert_frozen(&format!("extension-{id}"), &description);
    }
}

#[test]
fn the_crate_has_the_major_version_of_the_interface() {
    assert_eq!(env!("CARGO_PKG_VERSION_MAJOR"), ABI_VERSION.to_string());
}

#[test]
fn a_change_to_a_function_or_behind_it_alters_the_description() {
    macro_rules! described {
        ($fields:tt $($second:tt)*) => {{
            #[repr(C)]
            #[derive(StableAbi)]
            struct Inner $fields
            #[repr(C)]
            #[derive(StableAbi)]
            struct Table {
                first: extern "C" fn(u8, *const Inner) -> Outcome<u32>,
                other: extern "C" fn() -> Outcome<i32>,
                second: extern "C" fn $($second)*,
            }
            describe::<Table>("")
        }};
    }
    let original = described!({ a: u32, b: u32 } (u8, size: u8) -> Outcome<u32>);
    assert_eq!(original, described!({ a: u32, b: u32 } (u8, size: u8) -> Outcome<u32>));
    for changed in [
        described!({ b: u32, a: u32 } (u8, size: u8) -> Outcome<u32>),
        described!({ a: u32, b: i32 } (u8, size: u8) -> Outcome<u32>),
        described!({ a: u32, b: u32 } (u8, size: i8) -> Outcome<u32>),
        described!({ a: u32, b: u32 } (u8, width: u8) -> Outcome<u32>),
        described!({ a: u32, b: u32 } (u8, size: u8) -> Outcome<i32>),
    ] {
        assert_ne!(original, changed);
    }
}
