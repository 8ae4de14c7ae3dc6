//! Compares what a replay left in one region of memory with what was recorded.
//!
//! Memory has no types. With a tolerance, the bytes that differ are read both as floats and as
//! doubles, and the region's recorded values then decide which reading counts.

use offload_formats::recording::Region;
use plugin_abi::Address;

/// How much of a difference is shown.
const SHOWN_BYTES: usize = 8;
/// With this many different words, doubles hardly ever pass for floats.
const ENOUGH_WORDS: usize = 8;

/// Two numbers match if they are within either limit.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
    /// `None` leaves it to be guessed for each array or variable.
    pub precision: Option<Precision>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Single,
    Double,
}

/// One array or variable that a run left other than it was recorded.
pub struct Difference {
    pub name: Option<String>,
    pub address: usize,
    pub size: usize,
    pub differing_bytes: usize,
    /// The offset of the first difference that counts, and a few bytes from there on.
    pub offset: usize,
    pub recorded: Vec<u8>,
    pub replayed: Vec<u8>,
    /// Set if there is a tolerance.
    pub numbers: Option<Numbers>,
}

/// A difference, read as floating-point numbers.
#[derive(Clone, Copy)]
pub struct Numbers {
    pub precision: Precision,
    pub beyond_tolerance: usize,
    /// Relative to the larger of its two numbers.
    pub largest_error: f64,
}

impl Difference {
    pub fn is_tolerated(&self) -> bool {
        self.numbers.is_some_and(|numbers| numbers.beyond_tolerance == 0)
    }
}

#[derive(Default)]
pub struct Comparison {
    bytes: Reading,
    floats: Reading,
    doubles: Reading,
    /// The recorded words that say anything of their type, and those that look like two floats.
    words: usize,
    pairs_of_floats: usize,
}

/// The differences between elements of one size.
#[derive(Default)]
struct Reading {
    beyond_tolerance: usize,
    /// The address of the first of those, and both sides from there on.
    first: (Address, Vec<u8>, Vec<u8>),
    largest_error: f64,
}

impl Comparison {
    /// Takes a piece of the region that is not as recorded. Pieces come in order.
    pub fn add(&mut self, address: Address, sides: [&[u8]; 2], tolerance: Option<Tolerance>) {
        self.bytes.add(1, address, sides, None);
        if tolerance.is_some() {
            self.floats.add(4, address, sides, tolerance);
            self.doubles.add(8, address, sides, tolerance);
            self.look_for_floats(sides[0].get(address.wrapping_neg() % 8..).unwrap_or_default());
        }
    }

    /// Neighbouring floats are mostly of like size, while the low half of a double is any bits.
    fn look_for_floats(&mut self, recorded: &[u8]) {
        let mut previous = 0;
        for word in recorded.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)) {
            let (low, high) = (word as u32, (word >> 32) as u32);
            // A repeated double is one chance to look like floats, and not many.
            if word != 0 && (word != previous || low == high) {
                let [low_exponent, high_exponent] = [low, high].map(|half| half >> 23 & 0xff);
                let is_pair = low != 0 && (high == 0 || low_exponent.abs_diff(high_exponent) <= 16);
                self.words += 1;
                self.pairs_of_floats += usize::from(is_pair);
            }
            previous = word;
        }
    }

    fn guess_precision(&self, region: &Region, tolerance: Tolerance) -> Precision {
        let looks_single = 2 * self.pairs_of_floats > self.words;
        let is_single = if !(region.address | region.size).is_multiple_of(8) {
            true
        } else if self.words >= ENOUGH_WORDS {
            looks_single
        } else {
            // A wrong float in a word's low half is a small error in a double, but larger than most
            // rounding. A tolerance that floats could meet makes them the likelier.
            let rounding = if tolerance.relative > 1e-8 { 1e-13 } else { 1e-11 };
            self.floats.beyond_tolerance == 0 && self.doubles.beyond_tolerance > 0
                || looks_single && self.doubles.largest_error > rounding
        };
        if is_single { Precision::Single } else { Precision::Double }
    }

    pub fn finish(self, region: &Region, tolerance: Option<Tolerance>) -> Difference {
        let precision =
            tolerance.map(|it| it.precision.unwrap_or(self.guess_precision(region, it)));
        let differing_bytes = self.bytes.beyond_tolerance;
        let Reading { beyond_tolerance, first: (at, recorded, replayed), largest_error } =
            match precision {
                None => self.bytes,
                Some(Precision::Single) => self.floats,
                Some(Precision::Double) => self.doubles,
            };
        Difference {
            name: region.name.clone(),
            address: region.address,
            size: region.size,
            differing_bytes,
            offset: at.saturating_sub(region.address),
            recorded,
            replayed,
            numbers: precision.map(|precision| Numbers {
                precision,
                beyond_tolerance,
                largest_error,
            }),
        }
    }
}

impl Reading {
    fn add(&mut self, size: usize, address: Address, sides: [&[u8]; 2], limit: Option<Tolerance>) {
        let (mut at, length) = (0, sides[0].len());
        while at < length {
            // An element that the region cuts short is no number.
            let end = length.min(at + size - (address + at) % size);
            if sides[0][at..end] != sides[1][at..end] {
                let numbers = sides.map(|side| number(side, address, at..end, size));
                let is_within = match (numbers, limit) {
                    ([Some(one), Some(other)], Some(Tolerance { relative, absolute, .. })) => {
                        let distance = (one - other).abs();
                        let error = (distance / one.abs().max(other.abs())).clamp(0., 2.);
                        self.largest_error = self.largest_error.max(error);
                        distance <= absolute || error <= relative
                    }
                    _ => false,
                };
                if !is_within && self.beyond_tolerance == 0 {
                    let [recorded, replayed] =
                        sides.map(|side| side[at..length.min(at + SHOWN_BYTES)].to_vec());
                    self.first = (address + at, recorded, replayed);
                }
                self.beyond_tolerance += usize::from(!is_within);
            }
            at = end;
        }
    }
}

/// An element's value if it is zero or a normal number. Pointers and all but very large integers
/// read as subnormal numbers or as NaNs, so they never get a tolerance.
fn number(bytes: &[u8], address: Address, at: std::ops::Range<usize>, size: usize) -> Option<f64> {
    let float = |bytes: &[u8]| bytes.first_chunk().map(|&bytes| f32::from_le_bytes(bytes));
    let element = Some(&bytes[at.clone()]).filter(|element| element.len() == size)?;
    if let Some(&double) = element.first_chunk() {
        return Some(f64::from_le_bytes(double)).filter(|&value| value == 0. || value.is_normal());
    }
    // The low half of a pointer may be any number, but the high half gives it away.
    let high_half = float(&bytes[at.end..]).filter(|_| (address + at.start).is_multiple_of(8));
    let value = float(element).filter(|_| !high_half.is_some_and(f32::is_subnormal))?;
    (value == 0. || value.is_normal()).then_some(value.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The precision that was chosen, and how many elements are beyond a tolerance of 1e-5.
    fn judge<const N: usize>(sides: [Vec<[u8; N]>; 2]) -> (Precision, usize) {
        let tolerance = Some(Tolerance { relative: 1e-5, absolute: 1e-30, precision: None });
        let region = Region { name: None, address: 0x1000, size: N * sides[0].len() };
        let mut comparison = Comparison::default();
        comparison.add(region.address, sides.each_ref().map(|side| side.as_flattened()), tolerance);
        let numbers = comparison.finish(&region, tolerance).numbers.unwrap();
        (numbers.precision, numbers.beyond_tolerance)
    }

    #[test]
    fn only_rounding_is_tolerated() {
        // The first element alone is scaled.
        let sides = |count, step: f64, scale| {
            let value = |index: u32| 0.7 + step * f64::from(index);
            [1., scale]
                .map(|by| Vec::from_iter([by * value(0)].into_iter().chain((1..count).map(value))))
        };
        for (count, step) in [(1, 0.), (2, 0.1), (100, 0.), (100, 0.37)] {
            for (scale, wrong) in [(1. + 1e-6, 0), (1.001, 1), (0., 1), (f64::NAN, 1)] {
                let sides = sides(count, step, scale);
                let floats = sides
                    .clone()
                    .map(|it| Vec::from_iter(it.into_iter().map(|it| (it as f32).to_le_bytes())));
                assert_eq!(judge(floats).1, wrong, "{count} floats, {step}, {scale}");
                let doubles = sides.map(|it| Vec::from_iter(it.into_iter().map(f64::to_le_bytes)));
                assert_eq!(judge(doubles), (Precision::Double, wrong), "{count}, {step}, {scale}");
            }
        }
        for word in [0, 5_000_000, -2, 0x7fff_4000_0000_i64] {
            assert_eq!(judge([word, word + 1].map(|word| vec![word.to_le_bytes()])).1, 1, "{word}");
        }
    }
}
