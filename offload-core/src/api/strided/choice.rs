//! Chooses among the readings of a section, by the compiler's release and by what is mapped.
//!
//! LLVM takes every outer step for 1. A program for which that is right must keep running, so this
//! *plain* reading is taken whenever it can be the true one, with a warning if another looks
//! likelier. Otherwise the one reading that lies in the array's mapping is taken, and several are
//! an error.

use anyhow::{Result, bail};

use super::readings::{Reading, Section};
use super::triplets::Form;
use super::{Update, describe, text_of};
use crate::base::address::HostAddress;
use crate::base::item::Item;
use crate::base::loader;
use crate::base::span::HostSpan;
use crate::base::summary::Summary;
use crate::code::registry;

const BYTES_FROM_RELEASE: u32 = 23;
const WAY_ROUND: &str =
    "help: compile with -g and write each outer stride as a number, or use clang 23";

enum Place {
    /// In one mapping of the array.
    Inside(Summary),
    /// No valid list item is only partly mapped.
    Partly,
    Elsewhere,
}

impl Update<'_> {
    pub(super) fn choose(
        &mut self,
        item: &Item,
        section: &Section,
        form: Option<Form>,
    ) -> Result<Reading> {
        let forms = self.forms(section, form);
        let plain = match *forms {
            [form] if section.is_certain(form) => return Ok(section.only(form)),
            [form] => section.plain(form),
            _ => None,
        };
        let mut is_doubtful = false;
        if let Some(plain) = plain {
            is_doubtful = match self.place(item.base, section, plain)? {
                Place::Inside(mapping) if has_whole_rows(&mapping, item.base, plain) => {
                    return Ok(plain);
                }
                Place::Inside(_) => true,
                Place::Partly => false,
                // The array may be mapped only in part, unless it cannot reach that far.
                Place::Elsewhere => {
                    let end = registry::variable_at(item.base.0).map(|variable| variable.end);
                    let end = end.or_else(|| loader::end_of_frame_at(item.base.0));
                    end.is_none_or(|end| span(item.base, section, plain).end.0 <= end)
                }
            };
        }

        let mut readings = Vec::new();
        forms.iter().for_each(|&form| section.for_each(form, |reading| readings.push(reading)));
        let best = self.best_fits(item.base, section, &readings)?;
        let Some(&first) = best.first() else {
            let guess = plain.or(readings.first().copied());
            return Ok(guess.unwrap_or_else(|| section.literal(forms[0])));
        };
        match plain.filter(|_| is_doubtful) {
            Some(plain) if best.iter().any(|other| other.moves_same_as(&plain)) => Ok(plain),
            Some(plain) if !self.text_rules_out(item, section, plain)? => {
                let doubt = "is updated as if only its last dimension had a stride, which does not fit what is mapped";
                self.warn(item, format_args!("{doubt}\n  {WAY_ROUND}"));
                Ok(plain)
            }
            _ if best.iter().all(|other| other.moves_same_as(&first)) => Ok(first),
            _ if forms.len() > 1 => bail!(
                "{} may come from clang 23 or from an older release, which describe sections of bytes differently\n  \
                 help: compile with -g and write the bounds as numbers, or build the program with one release",
                describe(item)
            ),
            _ => bail!(
                "the compiler does not say how long the rows of {} are\n  {WAY_ROUND}",
                describe(item)
            ),
        }
    }

    /// Whether the mapping's text shows that a reading which does not fit it cannot be true. A
    /// mapping of the array by its first dimension has whole rows, and one without bounds has all.
    fn text_rules_out(&mut self, item: &Item, section: &Section, misfit: Reading) -> Result<bool> {
        let (mapping, most_subscripts) = match self.place(item.base, section, misfit)? {
            Place::Inside(mapping) => (Some(mapping), 1),
            _ => (self.context.data.mapping_at(item.base)?, 0),
        };
        let mapped = mapping.as_ref().and_then(|mapping| text_of(&mapping.name));
        Ok(mapped.zip(text_of(&item.name)).is_some_and(|(mapped, own)| {
            mapped.array == own.array && mapped.subscripts.len() <= most_subscripts
        }))
    }

    /// The readings that lie in a mapping of the array, and for choice leave it with whole rows.
    fn best_fits(
        &mut self,
        base: HostAddress,
        section: &Section,
        readings: &[Reading],
    ) -> Result<Vec<Reading>> {
        let (mut best, mut others) = (Vec::new(), Vec::new());
        for &reading in readings {
            match self.place(base, section, reading)? {
                Place::Inside(mapping) if has_whole_rows(&mapping, base, reading) => {
                    best.push(reading)
                }
                Place::Inside(_) => others.push(reading),
                _ => {}
            }
        }
        Ok(if best.is_empty() { others } else { best })
    }

    /// The forms that the triplets may have. Elements of one byte do not show it.
    fn forms(&self, section: &Section, form: Option<Form>) -> &'static [Form] {
        let is_possible = |form| section.any(form).is_some();
        match form {
            Some(Form::Indices) => return &[Form::Indices],
            Some(Form::Bytes) => return &[Form::Bytes],
            None if section.starts_in_first_row() || !is_possible(Form::Bytes) => {
                return &[Form::Indices];
            }
            None if !is_possible(Form::Indices) => return &[Form::Bytes],
            None => {}
        }
        match self.releases() {
            Some(releases) if *releases.start() >= BYTES_FROM_RELEASE => &[Form::Bytes],
            Some(releases) if *releases.end() < BYTES_FROM_RELEASE => &[Form::Indices],
            _ => &[Form::Indices, Form::Bytes],
        }
    }

    fn place(&mut self, base: HostAddress, section: &Section, reading: Reading) -> Result<Place> {
        let span = span(base, section, reading);
        let is_own = |mapping: &Summary| {
            mapping.base == base || mapping.host.contains(HostSpan::new(base, 1))
        };
        let Some(mapping) = self.context.data.mapping_at(span.start)?.filter(is_own) else {
            return Ok(Place::Elsewhere);
        };
        if mapping.host.contains(span) {
            return Ok(Place::Inside(mapping));
        }
        // The rows may have been mapped one by one.
        let last = self.context.data.mapping_at(span.end - 1)?.filter(is_own);
        Ok(if last.is_some() { Place::Elsewhere } else { Place::Partly })
    }
}

fn span(base: HostAddress, section: &Section, reading: Reading) -> HostSpan {
    let start = base + reading.offset;
    HostSpan::new(start, section.grid(reading, start.0).source_extent())
}

/// A mapping that starts where the array does ends, nearly always, where a row does.
fn has_whole_rows(mapping: &Summary, base: HostAddress, reading: Reading) -> bool {
    mapping.host.start != base || mapping.host.size().is_multiple_of(reading.unit)
}
