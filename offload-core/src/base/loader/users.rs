//! Finds the loaded objects that use a certain library.

use std::ffi::{CStr, OsStr};
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::{Loaded, for_each_object};
use crate::base::span::Span;

/// The files that need one of these libraries, or that call `dlopen` and hold its name. The runtime is
/// left out, and so is what had been loaded by the time of `earlier`, a count that an earlier call
/// returned. If nothing has been loaded since, this is quick.
pub fn users_of(names: &[&'static CStr], earlier: u64) -> (u64, Vec<(PathBuf, &'static CStr)>) {
    let (mut loads, mut users) = (earlier, Vec::new());
    // The outer walk keeps the list as it is for the inner ones. New objects come last.
    for_each_object(&mut |first| {
        loads = first.loads;
        if loads != earlier {
            let mut old = super::objects().len().saturating_sub((loads - earlier) as usize);
            for_each_object(&mut |object| {
                if old == 0 && !object.span().contains(Span::new(users_of as *const () as _, 1)) {
                    let name = names.iter().find(|name| object.uses(name));
                    users.extend(name.map(|&name| (object.file(), name)));
                }
                old = old.saturating_sub(1);
                ControlFlow::Continue(())
            });
        }
        ControlFlow::Break(())
    });
    (loads, users)
}

impl Loaded<'_> {
    fn file(&self) -> PathBuf {
        match self.path {
            [] => std::env::current_exe().unwrap_or_else(|_| "the executable".into()),
            path => OsStr::from_bytes(path).into(),
        }
    }

    fn uses(&self, library: &CStr) -> bool {
        let library = library.to_bytes();
        // SAFETY: the walk keeps the object loaded.
        unsafe { self.needed() }.any(|needed| needed.to_bytes().starts_with(library))
            || self.mentions(c"dlopen") && self.has_text(library)
    }

    /// Machine code is searched only if the constants share its segment, since it may be very large.
    fn has_text(&self, text: &[u8]) -> bool {
        let loads = || self.headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let has_constants_apart = loads().any(|header| header.p_flags == libc::PF_R);
        let is_searched =
            |flags| flags & libc::PF_R != 0 && (flags & libc::PF_X == 0 || !has_constants_apart);
        loads().filter(|header| is_searched(header.p_flags)).any(|header| {
            let (start, size) = (self.base + header.p_vaddr as usize, header.p_filesz as usize);
            // SAFETY: the segment is loaded, and readable.
            !unsafe { libc::memmem(start as _, size, text.as_ptr().cast(), text.len()) }.is_null()
        })
    }
}
