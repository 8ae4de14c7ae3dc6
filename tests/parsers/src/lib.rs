//! What must hold of each parser, whatever its input.

use std::ffi::CString;

use goblin::elf::Elf;
use offload_images::bitcode::Bitcode;
use offload_images::source::{Location, Name};
use offload_images::{code_object, container, cubin, elf, entries};
use plugin_abi::elf::{DynamicSymbols, name_at};

/// Panics if a parser does, or breaks a promise. Returns the names of those that took the input.
pub fn check(bytes: &[u8]) -> Vec<&'static str> {
    let image = container::payload(bytes);
    assert!(lies_in(image, bytes));
    let verdicts = [
        ("container", image.len() < bytes.len()),
        ("entries", check_entries(bytes)),
        ("location", check_source(bytes)),
        ("symbols", check_symbols(image)),
        ("bitcode", check_bitcode(image)),
        ("cubin", check_cubin(image)),
        ("code object", check_code_object(image)),
    ];
    verdicts.into_iter().filter_map(|(parser, took)| took.then_some(parser)).collect()
}

fn lies_in(part: &[u8], whole: &[u8]) -> bool {
    let (part, whole) = (part.as_ptr_range(), whole.as_ptr_range());
    whole.start <= part.start && part.end <= whole.end
}

fn check_entries(table: &[u8]) -> bool {
    let Ok(contents) = entries::Contents::parse(table, |_| c"name".into()) else { return false };
    let count = contents.kernels.len() + contents.globals.len();
    assert!(count <= table.len() / 32);
    assert!(contents.globals.iter().all(|entry| entry.address != 0 && entry.size != 0));
    count > 0
}

fn check_source(bytes: &[u8]) -> bool {
    let Ok(text) = CString::new(bytes) else { return false };
    let ident = [0, 0, text.as_ptr().addr()];
    // SAFETY: both point at what the compiler would pass, which outlives them.
    let (name, location) =
        unsafe { (Name::new(text.as_ptr()), Location::new(ident.as_ptr().cast())) };
    let text = text.to_string_lossy();
    assert!(name.expression().is_none_or(|name| !name.is_empty() && text.contains(&name)));
    assert!(name.declaration().is_none_or(|place| !place.is_empty()));
    let Some(place) = location.place() else { return false };
    assert!(place.line > 0 && text.starts_with(&format!(";{};{};", place.file, place.function)));
    true
}

fn check_symbols(image: &[u8]) -> bool {
    assert!(!elf::describe(image).is_empty());
    let is_code = image.starts_with(b"\x7fELF") || Bitcode::of(image).is_some();
    assert!(elf::compiler_version(image).is_none() || is_code);
    if let Ok(parsed) = Elf::parse(image) {
        for symbol in parsed.syms.iter().chain(&parsed.dynsyms) {
            let value = elf::symbol_bytes(&parsed, image, &symbol);
            assert!(value.is_none_or(|value| value.len() as u64 == symbol.st_size));
        }
    }
    let Some(table) = DynamicSymbols::read(image) else { return false };
    let mut names = table.symbols.iter().filter_map(|symbol| name_at(table.names, symbol.st_name));
    assert!(names.all(|name| lies_in(name.to_bytes(), image)));
    true
}

fn check_bitcode(image: &[u8]) -> bool {
    let Some(Ok(code)) = Bitcode::of(image) else { return false };
    // A character takes at least one bit of the image, and at most two bytes of a string.
    assert!(code.triple.len() + code.processor.len() <= 16 * image.len());
    code.rank(&code.processor).is_ok()
}

fn check_cubin(image: &[u8]) -> bool {
    let architecture = cubin::architecture(image);
    architecture.inspect(|&code| assert!(code.rank(code).is_ok())).is_ok()
}

fn check_code_object(image: &[u8]) -> bool {
    let parsed = code_object::accept(image).and_then(|()| code_object::CodeObject::parse(image));
    let Ok(code) = parsed else { return false };
    assert!(code.target.rank(std::slice::from_ref(&code.target)).is_ok());
    let mut parameters = code.kernels.values().flat_map(|kernel| kernel.parameters());
    assert!(parameters.all(|parameter| parameter.offset + parameter.size < 1 << 33));
    true
}
