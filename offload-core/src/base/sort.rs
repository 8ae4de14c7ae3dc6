//! Stable sorting for lists that are off the path of a launch.
//!
//! The standard library compiles about 7 KB of code for each call of `sort`. A sort by cached keys
//! is compiled once for each type of key instead, and there are two here.

pub fn by_numbers<T>(items: &mut [T], key: impl FnMut(&T) -> [usize; 2]) {
    items.sort_by_cached_key(key);
}

pub fn by_text<T>(items: &mut [T], key: impl FnMut(&T) -> String) {
    items.sort_by_cached_key(key);
}
