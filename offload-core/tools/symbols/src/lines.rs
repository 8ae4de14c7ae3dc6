//! Finds the source lines and the symbols of addresses in executables and libraries.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use addr2line::Loader;

use crate::names::readable;

/// One call on a stack. Without debug information it has only its function.
#[derive(Clone, Default, PartialEq)]
pub struct Call {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub column: Option<u32>,
}

/// Keeps each file open once it has been read. Addresses are as the file has them.
#[derive(Default)]
pub struct Objects(HashMap<PathBuf, Option<Loader>>);

impl Objects {
    fn open(&mut self, object: &Path) -> Option<&Loader> {
        self.0.entry(object.into()).or_insert_with(|| Loader::new(object).ok()).as_ref()
    }

    /// The calls that one instruction stands for, innermost first: inlining makes it several.
    pub fn calls_at(&mut self, object: &Path, address: u64) -> Vec<Call> {
        let Some(object) = self.open(object) else { return Vec::new() };
        let outermost = object.find_symbol(address).map(readable);
        let (mut calls, mut frames) = (Vec::new(), object.find_frames(address).ok());
        while let Some(frame) = frames.as_mut().and_then(|frames| frames.next().ok()?) {
            let place = frame.location.filter(|place| place.line > Some(0));
            let name = frame.function.and_then(|name| Some(readable(&name.raw_name().ok()?)));
            calls.push(Call {
                function: name.or_else(|| outermost.clone()),
                file: place.as_ref().and_then(|place| place.file.map(String::from)),
                line: place.as_ref().and_then(|place| place.line),
                column: place.and_then(|place| place.column).filter(|&column| column > 0),
            });
        }
        if calls.is_empty() && outermost.is_some() {
            calls.push(Call { function: outermost, ..Call::default() });
        }
        calls
    }

    /// The symbol that starts at this address.
    pub fn symbol_at(&mut self, object: &Path, address: u64) -> Option<&str> {
        let symbol = self.open(object)?.find_symbol_info(address)?;
        (symbol.address() == address).then_some(symbol.name())
    }
}
