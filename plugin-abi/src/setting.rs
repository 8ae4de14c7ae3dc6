//! Reads environment variables, so that the runtime and its plugins take values in the same forms.

use std::ffi::OsString;
use std::num::NonZeroU32;

use crate::Error;

/// Letter case and the spaces around a value do not matter, and an empty value counts as unset.
pub fn read<T: Setting>(name: &str) -> Result<Option<T>, BadValue<'_>> {
    let value = std::env::var_os(name).unwrap_or_default();
    match value.to_string_lossy().trim().to_ascii_lowercase().as_str() {
        "" => Ok(None),
        text => T::parse(text).map(Some).ok_or(BadValue { name, value, expected: T::EXPECTED }),
    }
}

/// The same, but a bad value counts as unset too, and `warn` is given a message about it.
pub fn read_or_warn<T: Setting>(name: &str, warn: fn(&str)) -> Option<T> {
    read(name).unwrap_or_else(|BadValue { value, expected, .. }| {
        warn(&format!("{name}={value:?} is ignored: expected {expected}"));
        None
    })
}

#[derive(Debug)]
pub struct BadValue<'a> {
    pub name: &'a str,
    pub value: OsString,
    pub expected: &'static str,
}

impl From<BadValue<'_>> for Error {
    fn from(BadValue { name, value, expected }: BadValue) -> Self {
        Self::failed(format_args!("{name} is {value:?}; set it to {expected}"))
    }
}

pub trait Setting: Sized {
    const EXPECTED: &'static str;

    /// `text` is trimmed and in lower case.
    fn parse(text: &str) -> Option<Self>;
}

impl Setting for bool {
    const EXPECTED: &'static str = "true or false";

    fn parse(text: &str) -> Option<Self> {
        match text {
            "1" | "true" | "on" | "yes" => Some(true),
            "0" | "false" | "off" | "no" => Some(false),
            _ => None,
        }
    }
}

impl Setting for NonZeroU32 {
    const EXPECTED: &'static str = "a whole number from 1 to 4294967295";

    fn parse(text: &str) -> Option<Self> {
        Self::new(u32::parse(text)?)
    }
}

impl Setting for String {
    const EXPECTED: &'static str = "text";

    fn parse(text: &str) -> Option<Self> {
        Some(text.into())
    }
}

macro_rules! integer_settings {
    ($($type:ty: $expected:literal),*) => {$(
        impl Setting for $type {
            const EXPECTED: &'static str = $expected;

            fn parse(text: &str) -> Option<Self> {
                match text.strip_prefix("0x") {
                    Some(digits) => Self::from_str_radix(digits, 16).ok(),
                    None => text.parse().ok(),
                }
            }
        }
    )*};
}

integer_settings! {
    i64: "a whole number",
    u32: "a whole number from 0 to 4294967295",
    usize: "a number of bytes, without a unit"
}
