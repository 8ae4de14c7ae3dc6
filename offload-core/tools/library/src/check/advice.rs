//! Advice on clauses and directives, which must compile at the place that it names.
//!
//! Two things limit it. A directive allows only some map types: `target enter data` has no `from`,
//! and `target exit data` no `to`. And a list item's text, such as `a[0:n]`, means something only in
//! the function where it was written. Elsewhere the advice leaves it open, as `...`.

use offload_formats::findings::Site;

use super::buffer::{Buffer, BufferKey, Role};
use super::construct::Construct;
use crate::runtime;

impl Buffer {
    /// The buffer as a list item in a directive at `site`.
    pub fn item_at(&self, site: &Site) -> &str {
        if self.is_named_at(site) { self.item() } else { "..." }
    }

    fn is_named_at(&self, site: &Site) -> bool {
        let mapped = &self.created_at;
        self.role == Role::Variable
            || site.function.is_some()
                && (&site.function, &site.file) == (&mapped.function, &mapped.file)
    }

    /// The same for a construct, which may have its own name for the data.
    pub fn item_in(&self, construct: &Construct) -> String {
        let key = BufferKey::allocated(self.span.start);
        let own = construct.named.iter().filter(|(other, _)| *other == key);
        let own = own.map(|(_, item)| item).max_by_key(|item| item.host.size);
        let own = own.filter(|_| !self.is_named_at(&construct.site));
        match own.and_then(|item| Some((runtime::text_of(item.name)?, item.has_storage))) {
            Some((item, true)) => item,
            Some((pointer, false)) if !self.is_fortran => {
                format!("{}[0:N]", pointer.trim_end_matches("[:0]").trim_end_matches("[0:0]"))
            }
            _ => self.item_at(&construct.site).into(),
        }
    }

    /// How to get the host's values onto the device from the start.
    pub fn advice_to_copy_in(&self) -> String {
        // Only the directives that also end the mapping can have made it with `from`.
        let map_type = if self.map_type.from { "tofrom" } else { "to" };
        format!("use `map({map_type}: {})` where it is mapped", self.item())
    }

    /// How to get the device's values back when the directive at `end` unmaps the buffer.
    pub fn advice_to_copy_back(&self, end: &Site) -> String {
        let item = self.item();
        if end.line.is_none() {
            format!(
                "use `map(tofrom: {item})` if it is mapped by `target` or `target data`, and \
                 otherwise `map(from: {item})` on `target exit data`"
            )
        } else if (&end.file, end.line) == (&self.created_at.file, self.created_at.line) {
            format!("use `map(tofrom: {item})` where it is mapped")
        } else {
            format!("use `map(from: {})` where it is unmapped", self.item_at(end))
        }
    }
}

/// A clause that maps what a pointer, or an allocatable component, points to.
pub fn pointee_clause(map_type: &str, pointer: &str, is_fortran: bool) -> String {
    format!("`map({map_type}: {pointer}{})`", if is_fortran { "" } else { "[0:N]" })
}

/// How to map what a pointer inside the buffer points to. Its type is not known.
pub fn deep_copy(buffer: &Buffer) -> String {
    let item = buffer.item();
    let clause =
        |pointer: String| pointee_clause(buffer.map_type_name(), &pointer, buffer.is_fortran);
    let clause = match item.rsplit_once('[').filter(|(_, last)| last.contains(':')) {
        Some((pointer, "0:1]" | ":1]")) => clause(format!("{pointer}->MEMBER")),
        Some((array, _)) => format!(
            "{} for each pointer or {} for each struct",
            clause(format!("{array}[i]")),
            clause(format!("{array}[i].MEMBER"))
        ),
        None => clause(format!("{item}{}MEMBER", if buffer.is_fortran { '%' } else { '.' })),
    };
    format!("add {clause} where it is mapped, or write a `declare mapper`")
}
