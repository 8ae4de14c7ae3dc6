//! Reads LLVM's bitstream, the container of bitcode, as far as its text records need.
//!
//! No length in it is trusted, so time and memory stay in proportion to the input. The
//! `llvm-bitcode` crate allocates and recurses as the input says, and so aborts on a damaged file.

use anyhow::{Context, Result, bail, ensure};

const END_BLOCK: u64 = 0;
const ENTER_BLOCK: u64 = 1;
const DEFINE_ABBREVIATION: u64 = 2;
const PLAIN_RECORD: u64 = 3;
/// LLVM's longest abbreviation has about twenty.
const MAX_OPERANDS: u64 = 256;
const CHAR6: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";
const CUT_SHORT: &str = "a length in it points past its end";

pub enum Item<'a> {
    /// It is skipped unless it is read.
    Block { id: u64, block: Block<'a> },
    /// Each field is one character, or zero if it is too large for that.
    Record { code: u64, text: String },
}

/// How one field of an abbreviated record is stored.
#[derive(Clone, Copy)]
enum Operand {
    Literal(u64),
    Fixed(u64),
    Variable(u64),
    Char6,
    /// A count, then that many of the next operand.
    Array,
    Blob,
}

/// The abbreviations that a `BLOCKINFO` block lends to others are not known here. LLVM has none for
/// the blocks that describe a module.
pub struct Block<'a> {
    bytes: &'a [u8],
    /// In bits.
    position: u64,
    /// The width of the number that starts each item.
    width: u64,
    abbreviations: Vec<Vec<Operand>>,
}

impl<'a> Block<'a> {
    /// `bytes` is what follows a file's magic number.
    pub fn outermost(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0, width: 2, abbreviations: Vec::new() }
    }

    pub fn next(&mut self) -> Result<Option<Item<'a>>> {
        loop {
            let fields = match self.fixed(self.width)? {
                END_BLOCK => return Ok(None),
                ENTER_BLOCK => return self.block().map(Some),
                DEFINE_ABBREVIATION => {
                    let operands = self.abbreviation()?;
                    self.abbreviations.push(operands);
                    continue;
                }
                PLAIN_RECORD => vec![Operand::Variable(6), Operand::Array, Operand::Variable(6)],
                number => {
                    let known = self.abbreviations.get((number - PLAIN_RECORD - 1) as usize);
                    known.context("a record has an unknown abbreviation")?.clone()
                }
            };
            return self.record(&fields).map(Some);
        }
    }

    fn block(&mut self) -> Result<Item<'a>> {
        let (id, width) = (self.variable(8)?, self.variable(4)?);
        self.align();
        let words = self.fixed(32)?;
        let bytes = self.take(words * 4)?;
        Ok(Item::Block { id, block: Self { width, ..Self::outermost(bytes) } })
    }

    fn abbreviation(&mut self) -> Result<Vec<Operand>> {
        let count = self.variable(5)?;
        ensure!(count <= MAX_OPERANDS, "an abbreviation has {count} operands");
        let operand = |_| {
            if self.fixed(1)? == 1 {
                return self.variable(8).map(Operand::Literal);
            }
            Ok(match self.fixed(3)? {
                1 => Operand::Fixed(self.variable(5)?),
                2 => Operand::Variable(self.variable(5)?),
                3 => Operand::Array,
                4 => Operand::Char6,
                5 => Operand::Blob,
                other => bail!("an abbreviation has the unknown encoding {other}"),
            })
        };
        (0..count).map(operand).collect()
    }

    fn record(&mut self, operands: &[Operand]) -> Result<Item<'a>> {
        let mut operands = operands.iter().copied();
        let code = self.scalar(operands.next())?;
        let mut text = String::new();
        while let Some(operand) = operands.next() {
            let (count, element) = match operand {
                Operand::Array => (self.variable(6)?, operands.next()),
                Operand::Blob => {
                    let size = self.variable(6)?;
                    self.align();
                    self.take(size)?;
                    self.align();
                    continue;
                }
                scalar => (1, Some(scalar)),
            };
            for _ in 0..count {
                let before = self.position;
                text.push(u8::try_from(self.scalar(element)?).unwrap_or(0).into());
                ensure!(count == 1 || self.position > before, "an array's elements have no size");
            }
        }
        Ok(Item::Record { code, text })
    }

    fn scalar(&mut self, operand: Option<Operand>) -> Result<u64> {
        match operand {
            Some(Operand::Literal(value)) => Ok(value),
            Some(Operand::Fixed(width)) => self.fixed(width),
            Some(Operand::Variable(width)) => self.variable(width),
            Some(Operand::Char6) => Ok(CHAR6[self.fixed(6)? as usize].into()),
            _ => bail!("an abbreviation lacks a field"),
        }
    }

    fn fixed(&mut self, width: u64) -> Result<u64> {
        ensure!(width <= 32, "a field is {width} bits wide");
        let (start, end) = (self.position, self.position + width);
        let bytes = self.bytes.get(start as usize / 8..end.div_ceil(8) as usize);
        let bytes = bytes.context(CUT_SHORT)?.iter();
        let word = bytes.rfold(0, |word, &byte| word << 8 | u64::from(byte));
        self.position = end;
        Ok(word >> (start % 8) & ((1 << width) - 1))
    }

    /// Chunks of `width` bits, low ones first. The top bit of each says whether another follows.
    fn variable(&mut self, width: u64) -> Result<u64> {
        ensure!(width >= 2, "a field is {width} bits wide");
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(width as usize - 1) {
            let chunk = self.fixed(width)?;
            let more = 1 << (width - 1);
            value |= (chunk & !more) << shift;
            if chunk & more == 0 {
                return Ok(value);
            }
        }
        bail!("a number has more than 64 bits")
    }

    fn align(&mut self) {
        self.position = self.position.next_multiple_of(32);
    }

    fn take(&mut self, size: u64) -> Result<&'a [u8]> {
        let rest = self.bytes.get(self.position as usize / 8..);
        let bytes = rest.and_then(|rest| rest.get(..size as usize)).context(CUT_SHORT)?;
        self.position += size * 8;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads the first item of a block that holds these values, each with its width.
    fn first(fields: impl IntoIterator<Item = (u64, u32)>) -> Result<String> {
        let bits = fields.into_iter().flat_map(|(value, n)| (0..n).map(move |at| value >> at & 1));
        let bits: Vec<_> = bits.collect();
        let byte = |bits: &[u64]| bits.iter().rfold(0, |byte, &bit| byte << 1 | bit as u8);
        let bytes: Vec<_> = bits.chunks(8).map(byte).collect();
        match (Block { width: 3, ..Block::outermost(&bytes) }).next()? {
            Some(Item::Record { text, .. }) => Ok(text),
            _ => bail!("no record"),
        }
    }

    /// A number of over 40 bits, in chunks of this width.
    fn huge(width: u32) -> impl Iterator<Item = (u64, u32)> {
        std::iter::repeat_n((!0, width), 10).chain([(1, width)])
    }

    #[test]
    fn huge_counts_are_refused() {
        let refusal = |fields: Vec<_>| first(fields).unwrap_err().to_string();
        let operands = [(DEFINE_ABBREVIATION, 3)].into_iter().chain(huge(5));
        assert!(refusal(operands.collect()).contains("operands"));
        let fields = [(PLAIN_RECORD, 3), (1, 6)].into_iter().chain(huge(6));
        assert_eq!(refusal(fields.collect()), CUT_SHORT);
        let literal = [(1, 1), (7, 8)];
        let array = [&[(DEFINE_ABBREVIATION, 3), (3, 5)][..], &literal, &[(6, 4)], &literal];
        let literals = array.concat().into_iter().chain([(4, 3)]).chain(huge(6));
        assert!(refusal(literals.collect()).contains("no size"));
    }

    #[test]
    fn a_long_run_of_abbreviations_needs_no_stack() {
        let empty = std::iter::repeat_n((DEFINE_ABBREVIATION, 8), 200_000);
        let record = [(PLAIN_RECORD, 3), (1, 6), (1, 6), (b'\n'.into(), 6)];
        assert_eq!(first(empty.chain(record)).unwrap(), "\n");
    }
}
