//! A thread's memory of where it last found something, so that it need not ask a shared table.

use plugin_abi::Address;

/// A direct-mapped cache of `SIZE` entries, a power of two. A hint may be stale: what it points at
/// is never freed, and its user checks it.
pub struct LookupCache<T: 'static, const SIZE: usize>([(Address, Option<&'static T>); SIZE]);

impl<T, const SIZE: usize> Default for LookupCache<T, SIZE> {
    fn default() -> Self {
        Self([(0, None); SIZE])
    }
}

impl<T, const SIZE: usize> LookupCache<T, SIZE> {
    #[inline]
    pub fn get(&self, key: Address) -> Option<&'static T> {
        let (stored, value) = self.0[scatter(key, SIZE)];
        if stored == key { value } else { None }
    }

    #[inline]
    pub fn set(&mut self, key: Address, value: &'static T) {
        self.0[scatter(key, SIZE)] = (key, Some(value));
    }
}

/// Fibonacci hashing, which spreads evenly spaced keys over a power of two of `buckets`.
#[inline]
pub fn scatter(key: usize, buckets: usize) -> usize {
    key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - buckets.ilog2())
}
