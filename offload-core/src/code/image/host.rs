//! What the file of an executable or a library says about its host code.

use std::ops::RangeInclusive;

use goblin::elf::{Elf, sym};

use crate::base::sort;
use crate::base::span::Span;
use offload_images::elf::{comment, symbol_table, versions_after};

#[derive(Default)]
pub struct HostFile {
    /// From the oldest to the newest clang that compiled some part of it.
    pub clang_releases: Option<RangeInclusive<u32>>,
    /// Sorted, and at the addresses that they have in the file.
    variables: Vec<Span>,
}

impl HostFile {
    pub fn read(file: &[u8]) -> Self {
        let Ok(elf) = Elf::parse(file) else { return Self::default() };
        let releases = versions_after(comment(&elf, file).unwrap_or_default(), b"clang version ");
        let variables = symbol_table(&elf)
            .0
            .iter()
            .filter(|one| one.st_type() == sym::STT_OBJECT && one.st_size > 0);
        let mut variables: Vec<_> =
            variables.map(|one| Span::new(one.st_value as usize, one.st_size as usize)).collect();
        sort::by_numbers(&mut variables, |span| [span.start, span.end]);
        Self { clang_releases: range_of(releases), variables }
    }

    pub fn variable_at(&self, address: usize) -> Option<Span> {
        let before =
            &self.variables[..self.variables.partition_point(|span| span.start <= address)];
        before.last().copied().filter(|span| address < span.end)
    }
}

pub fn range_of(releases: impl Iterator<Item = u32>) -> Option<RangeInclusive<u32>> {
    releases
        .map(|one| one..=one)
        .reduce(|all, one| *all.start().min(one.start())..=*all.end().max(one.end()))
}
