//! Leads a CPU device's virtual calls to its own code. From clang 23 on, device code asks for the
//! device's version of an object's table before each call. A GPU's runtime answers that itself.
//!
//! Kernels ask from many threads at once, even inside another thread's `dlopen`, so a look-up takes
//! no lock and writes nothing. It reads a published copy of the rows, under a sequence lock: a writer
//! makes `VERSION` odd, rewrites the copy and makes it even, and a reader that saw it change retries.

use once_cell::race::OnceBox;
use plugin_abi::Address;

use crate::base::sync::unmodelled::{AtomicUsize, Ordering, fence};
use crate::base::sync::{Backoff, Mutex, Rank, per_process};

/// A device's number and a host address, then the address on that device.
type Row = ((usize, Address), Address);

per_process! {
    /// Sorted.
    static ROWS: Mutex<Vec<Row>> = Mutex::new(Rank::Leaf, Vec::new());
}
static VERSION: AtomicUsize = AtomicUsize::new(0);
static PUBLISHED_ROWS: AtomicUsize = AtomicUsize::new(0);

/// Room for this many published rows. There is one for each power of two, and it is never freed.
fn room_for(rows: usize) -> &'static [[AtomicUsize; 3]] {
    static ROOMS: [OnceBox<Vec<[AtomicUsize; 3]>>; 64] = [const { OnceBox::new() }; 64];
    let capacity = rows.next_power_of_two();
    let make = || Box::new((0..capacity).map(|_| Default::default()).collect());
    &ROOMS[capacity.ilog2() as usize].get_or_init(make)[..rows]
}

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
    let rows = ROWS.lock();
    let own = rows.iter().filter(|((number, _), _)| *number == device);
    own.map(|&((_, host), address)| [host, address]).collect()
}

fn edit(change: impl FnOnce(&mut Vec<Row>)) {
    let mut rows = ROWS.lock();
    change(&mut rows);
    rows.sort();
    VERSION.fetch_add(1, Ordering::Relaxed);
    fence(Ordering::Release);
    for (words, &((device, host), address)) in room_for(rows.len()).iter().zip(rows.iter()) {
        for (word, value) in words.iter().zip([device, host, address]) {
            word.store(value, Ordering::Relaxed);
        }
    }
    PUBLISHED_ROWS.store(rows.len(), Ordering::Relaxed);
    VERSION.fetch_add(1, Ordering::Release);
}

/// An address that is not listed is the device's own already.
pub extern "C" fn look_up(address: Address, device: usize) -> Address {
    let read = |word: &AtomicUsize| word.load(Ordering::Relaxed);
    let mut backoff = Backoff::default();
    loop {
        let version = VERSION.load(Ordering::Acquire);
        let rows = room_for(read(&PUBLISHED_ROWS));
        let at =
            rows.binary_search_by_key(&(device, address), |row| (read(&row[0]), read(&row[1])));
        let found = at.map_or(address, |at| read(&rows[at][2]));
        fence(Ordering::Acquire);
        if version.is_multiple_of(2) && read(&VERSION) == version {
            return found;
        }
        backoff.pause();
    }
}

/// The host's version, which lets device code link. Each loaded image is bound to [`look_up`].
#[unsafe(no_mangle)]
extern "C" fn __llvm_omp_indirect_call_lookup(address: Address) -> Address {
    address
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::sync::weak;

    /// There is only one table.
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());

    #[test]
    fn a_look_up_never_mixes_two_versions_of_the_table() {
        let _turn = TURN.lock();
        weak::check(|| {
            // This leaves wrong rows where the writer will put the right ones.
            let stale = [[400, 9], [500, 9]];
            add(0, &stale);
            remove(0, &stale);
            add(0, &[[500, 1]]);
            let writer = weak::spawn(|| add(0, &[[100, 2]]));
            assert_eq!(look_up(500, 0), 1);
            writer.join().unwrap();
            remove(0, &[[100, 2], [500, 1]]);
        });
    }

    #[test]
    fn look_ups_are_right_while_other_rows_come_and_go() {
        let _turn = TURN.lock();
        add(7, &[[500, 1]]);
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                for count in (1..100).cycle().take(2000) {
                    let pairs: Vec<_> = (0..count).map(|host| [host, 2]).collect();
                    add(7, &pairs);
                    remove(7, &pairs);
                }
            });
            while !writer.is_finished() {
                assert_eq!([look_up(500, 7), look_up(500, 8), look_up(501, 7)], [1, 500, 501]);
            }
        });
        assert_eq!(pairs_of(7), [[500, 1]]);
        remove(7, &[[500, 1]]);
    }
}
