//! Leads a CPU device's virtual calls to its own code. From clang 23 on, device code asks for the
//! device's version of an object's table before each call. A GPU's runtime answers that itself.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use plugin_abi::Address;

/// A device's number and a host address, then the address on that device.
type Row = ((usize, Address), Address);

/// Sorted. Kernels read it from many threads at once, and so take no lock.
static ROWS: ArcSwapOption<Vec<Row>> = ArcSwapOption::const_empty();

/// Each pair is a host address and a device address.
pub fn add(device: usize, pairs: &[[Address; 2]]) {
    if !pairs.is_empty() {
        edit(|rows| rows.extend(pairs.iter().map(|&[host, address]| ((device, host), address))));
    }
}

/// `pairs` must be sorted.
pub fn remove(device: usize, pairs: &[[Address; 2]]) {
    let is_listed = |&((number, host), address): &Row| {
        number == device && pairs.binary_search(&[host, address]).is_ok()
    };
    if !pairs.is_empty() {
        edit(|rows| rows.retain(|row| !is_listed(row)));
    }
}

/// Sorted.
pub fn pairs_of(device: usize) -> Vec<[Address; 2]> {
    let rows = ROWS.load();
    let own = rows.iter().flat_map(|rows| rows.iter()).filter(|((number, _), _)| *number == device);
    own.map(|&((_, host), address)| [host, address]).collect()
}

fn edit(change: impl Fn(&mut Vec<Row>)) {
    ROWS.rcu(|old| {
        let mut rows = old.as_deref().cloned().unwrap_or_default();
        change(&mut rows);
        rows.sort_unstable();
        Some(Arc::new(rows))
    });
}

/// An address that is not listed is the device's own already.
pub extern "C" fn look_up(address: Address, device: usize) -> Address {
    let rows = ROWS.load();
    let rows = rows.as_deref().map_or(&[][..], Vec::as_slice);
    rows.binary_search_by_key(&(device, address), |row| row.0).map_or(address, |at| rows[at].1)
}

/// The host's version, which lets device code link. Each loaded image is bound to [`look_up`].
#[unsafe(no_mangle)]
extern "C" fn __llvm_omp_indirect_call_lookup(address: Address) -> Address {
    address
}
