//! What the compiler says about the source: where a construct is, and what a list item is called.

use std::ffi::{CStr, c_char};
use std::fmt;

/// The compiler's `ident_t`.
#[repr(C)]
pub struct Ident {
    _reserved: [i32; 4],
    text: *const c_char,
}

/// How flang starts the name of an item that an `include` line declares. No expression follows.
const INCLUDED: &str = "loc(";

/// Where a construct is. Nothing is read until it is shown.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Location(usize);

impl Location {
    /// # Safety
    /// `ident` is null, or valid for as long as the result is used.
    pub unsafe fn new(ident: *const Ident) -> Self {
        Self(ident as usize)
    }

    /// What was given to `new`.
    pub fn address(self) -> usize {
        self.0
    }

    pub fn place(self) -> Option<Place> {
        // SAFETY: the promise made to `new`; an `ident_t`'s text is null or a C string.
        let text = unsafe { read((self.0 as *const Ident).as_ref()?.text) }?;
        parse_location(&text)
    }

    /// `file:line:column: `, or nothing.
    pub fn prefix(self) -> String {
        self.place().map(|place| format!("{place}: ")).unwrap_or_default()
    }
}

/// A list item's name. Nothing is read until it is shown.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Name(usize);

impl Name {
    /// # Safety
    /// `text` is null, or a C string that is valid for as long as the result is used.
    pub unsafe fn new(text: *const c_char) -> Self {
        Self(text as usize)
    }

    /// What was given to `new`.
    pub fn address(self) -> usize {
        self.0
    }

    /// The item as the source spells it, such as `a[0:n]`.
    pub fn expression(self) -> Option<String> {
        // SAFETY: the promise made to `new`.
        parse_name(&unsafe { read(self.0 as *const c_char) }?)
    }

    /// The same without a copy, if clang made it.
    pub fn c_expression(&self) -> Option<&str> {
        // SAFETY: the promise made to `new`.
        let text = unsafe { CStr::from_ptr((self.0 as *const c_char).as_ref()?) }.to_str().ok()?;
        let (names, ..) = split(text)?;
        fortran_name(names).is_none().then_some(names.split_once(';')?.0)
    }

    /// flang starts a name with the absolute path of its file, where clang puts an expression.
    #[inline(always)]
    pub fn is_fortran(self) -> bool {
        let text = self.0 as *const u8;
        // SAFETY: the promise made to `new`; each byte is read only if the last was not the end.
        let starts_with =
            |prefix: &[u8]| (0..prefix.len()).all(|at| unsafe { *text.add(at) } == prefix[at]);
        !text.is_null() && (starts_with(b";/") || starts_with(INCLUDED.as_bytes()))
    }

    /// Reads the item as flang spells it, without a copy.
    pub fn with_fortran_text<T>(self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        // SAFETY: the promise made to `new`.
        let text = unsafe { CStr::from_ptr((self.0 as *const c_char).as_ref()?) }.to_bytes();
        let name = text.rsplit(|&byte| byte == b';').nth(4)?;
        (name != b"unknown").then(|| read(name))
    }

    /// `file:line:column` of the variable's declaration.
    pub fn declaration(self) -> Option<String> {
        // SAFETY: the promise made to `new`.
        let text = unsafe { read(self.0 as *const c_char) }?;
        let (name, (names, line, column)) = (parse_name(&text)?, split(&text)?);
        let file = names.split(';').find(|&field| field != name)?;
        Some(format!("{file}:{line}:{column}"))
    }
}

unsafe fn read(text: *const c_char) -> Option<String> {
    // SAFETY: the caller passes null or a C string.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub file: String,
    pub function: String,
    pub line: u32,
    pub column: u32,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

/// Splits `;first;second;line;column;;` into the text before the numbers, and the numbers.
fn split(text: &str) -> Option<(&str, u32, u32)> {
    let mut fields = text.strip_prefix(';')?.strip_suffix(";;")?.rsplitn(3, ';');
    let (column, line) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    Some((fields.next()?, line, column))
}

fn parse_location(text: &str) -> Option<Place> {
    let (names, line, column) = split(text).filter(|&(_, line, _)| line != 0)?;
    let (file, function) = names.rsplit_once(';')?;
    Some(Place { file: file.into(), function: function.into(), line, column })
}

/// clang puts the expression before the file, and flang after it. A symbol stands alone.
fn parse_name(text: &str) -> Option<String> {
    if !text.is_empty() && !text.contains(';') && !text.starts_with(INCLUDED) {
        return Some(text.into());
    }
    let (names, ..) = split(text)?;
    let (first, _) = names.split_once(';')?;
    let name = fortran_name(names).unwrap_or(first);
    (!matches!(name, "" | "unknown")).then(|| name.into())
}

fn fortran_name(names: &str) -> Option<&str> {
    Some(names.strip_prefix('/')?.rsplit_once(';')?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locations() {
        let shown = |text| parse_location(text).map(|place| place.to_string());
        assert_eq!(shown(";a.c;main;12;3;;").as_deref(), Some("a.c:12:3"));
        assert_eq!(shown(";odd;name.c;main;1;2;;").as_deref(), Some("odd;name.c:1:2"));
        assert_eq!(shown(";unknown;unknown;0;0;;"), None);
        assert_eq!(shown(""), None);
    }

    #[test]
    fn names() {
        assert_eq!(parse_name(";a[0:n];x.c;4;9;;").as_deref(), Some("a[0:n]"));
        assert_eq!(parse_name(";s.f;x.c;4;9;;").as_deref(), Some("s.f"));
        assert_eq!(parse_name(";/src/x.F90;field;4;9;;").as_deref(), Some("field"));
        assert_eq!(parse_name(";unknown;unknown;0;0;;"), None);
    }
}
