//! Which pages a kernel can use, and what happens when it uses another.
//!
//! 1. Every page of device memory starts closed, so a kernel's first use of an allocation faults. The
//!    monitor answers with a *grant*: the valid bytes, and the *watched* ones among them, whose
//!    reading it wants to hear of. Pages that hold only valid, unwatched bytes are opened.
//! 2. An access to one of the other pages faults, and is a *step*. It is checked to the byte, reported
//!    if it is out of bounds or reads watched bytes, and then made through the open view, so that the
//!    page stays closed. The thread goes on in a `translation` of its code, which makes the harmless
//!    accesses to such pages without a fault.
//! 3. Steps are slow, so the monitor's plan limits them. When they run out, pages are opened as
//!    they are used, and the kernel runs at full speed.
//! 4. Grants last until their allocation is freed, or until the next launch that is allowed steps.
//!
//! Each separate run of open pages counts against the system's limit on memory mappings. A program
//! with too many allocations for that gets whole slots opened, and no steps.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use offload_formats::host::overlap;
use offload_instruction::{Decoded, Operand, Registers};
use plugin_abi::Address;
use plugin_abi::strict::{Access, Action, Extent, PAGE, Plan, Tally, Verdict};
use rangemap::RangeSet;
use strict_plugin::shared::layout::{self, ARENA};

use super::shadow::{BATCH, Counter, Shadow, State};
use super::translation::Translations;
use crate::{ask, fail, modules, refuse, variables};

/// What one exchange with the monitor costs, in steps.
const QUESTION_STEPS: u64 = 8;
/// The same for a batch of accesses by translated code.
const BATCH_STEPS: u64 = 2;
/// How many of the system's memory mappings are left for libraries, stacks and `malloc`.
const SPARE_MAPPINGS: usize = 4000;

pub static PROTECTION: LazyLock<Mutex<Protection>> = LazyLock::new(Mutex::default);

#[derive(Default)]
pub struct Protection {
    pages: Pages,
    /// The instructions that have faulted, by address.
    code: BTreeMap<Address, Code>,
    translations: Translations,
}

struct Code {
    decoded: Decoded,
    place: Place,
}

/// The file that holds an instruction, and its address there.
type Place = (String, Address);

#[derive(Default)]
struct Pages {
    /// By their first page.
    grants: BTreeMap<Address, Grant>,
    /// Runs of pages that have been opened, each of which may cost the system two mappings.
    open_runs: usize,
    has_too_many_grants: bool,
    allowed_steps: u64,
    steps: u64,
    /// The watched bytes that this launch has written.
    written: RangeSet<Address>,
    shadow: Shadow,
}

#[derive(Default)]
struct Grant {
    valid: Extent,
    watched: RangeSet<Address>,
    open_runs: usize,
    /// For its first page, its last page, and those between: how much of its share of the steps has
    /// been used, and what is left of the batch.
    steps: [u64; 3],
    counters: [Option<&'static Counter>; 3],
    /// For reads and for writes: the monitor wants to hear of no more that are outside `valid`.
    dismissed: [bool; 2],
}

impl Protection {
    pub fn begin(&mut self, plan: &Plan, freed: &[Address], granted: &[Extent]) {
        let pages = &mut self.pages;
        freed.iter().for_each(|&address| pages.revoke(layout::slot_of(address)));
        pages.has_too_many_grants &= pages.grants.len() > most_open_runs() / 2;
        pages.allowed_steps = if pages.has_too_many_grants { 0 } else { plan.steps };
        if pages.allowed_steps > 0 {
            pages.revoke(ARENA);
            pages.watch_variables(&plan.watched_variables);
        }
        for &valid in granted {
            let key = valid.pages().start;
            pages.grants.entry(key).or_insert(Grant { valid, ..Grant::default() });
            pages.open(key, valid.pages().range());
        }
    }

    pub fn end(&mut self) -> Tally {
        let pages = &mut self.pages;
        if pages.steps > 0 {
            pages.collect_writes(&(0..Address::MAX));
            pages.shadow.clear();
        }
        for watched in variables::remove_all().unwrap_or_else(|error| fail(error.to_string())) {
            pages.forget(watched);
        }
        pages.allowed_steps = 0;
        Tally {
            steps: std::mem::take(&mut pages.steps),
            written: std::mem::take(&mut pages.written).into_iter().map(Extent::from).collect(),
            is_crowded: pages.has_too_many_grants,
        }
    }

    pub fn forget_code(&mut self) {
        self.code.clear();
        self.translations.forget();
    }

    /// Handles a fault at `address`, and returns once the thread can go on.
    pub fn fault(&mut self, registers: &mut Registers, address: Option<Address>) {
        let code = self.translations.original(registers.code());
        registers.jump(code);
        if address == Some(code) {
            refuse(access(&(code..code + 1), Action::Execute, true, &Default::default()));
        }
        let Code { decoded, place } = self.code.entry(code).or_insert_with(|| {
            let place = modules::locate(code).unwrap_or_default();
            Code { decoded: Decoded::new(code, !modules::is_image(&place.0)), place }
        });
        let operand = decoded.faulting_operand(registers, address);
        let address = address.unwrap_or(operand.bytes.start);
        let pages = &mut self.pages;
        let key =
            pages.find(address).unwrap_or_else(|| pages.request_grant(address, &operand, place));
        pages.collect_writes(&operand.bytes);
        pages.examine(key, &operand, place);
        // An operand may reach beyond the pages of watched variables, and only those have an open view.
        let has_open_view = ARENA.contains(&key)
            || [operand.bytes.start, operand.bytes.end - 1].map(|at| pages.find(at))
                == [Some(key); 2];
        let step = || match decoded.instruction.is_jmp_near_indirect() {
            _ if !has_open_view => None,
            // A jump through a pointer, as in the table of an image's imports, needs no translation.
            // SAFETY: the jump's operand lies in pages that have an open view.
            true => Some(unsafe {
                (layout::open_view(operand.bytes.start) as *const Address).read_unaligned()
            }),
            false => self.translations.step(code),
        };
        registers.jump(pages.step_or_open(key, address, step).unwrap_or(code));
    }
}

impl Pages {
    /// The key of the grant whose pages hold an address.
    fn find(&self, address: Address) -> Option<Address> {
        let (&key, grant) = self.grants.range(..=address).next_back()?;
        (address < grant.valid.pages().end).then_some(key)
    }

    fn request_grant(&mut self, address: Address, operand: &Operand, place: &Place) -> Address {
        // An operand may begin on a page that is open.
        let bytes = address..operand.bytes.end.max(address + 1);
        let action = operand.read.filter(|_| !operand.writes).unwrap_or(Action::Write);
        let question = access(&bytes, action, true, place);
        let Verdict::Grant { valid, watched } = ask(question.clone()) else { refuse(question) };
        let key = valid.pages().start;
        let watched: RangeSet<_> = watched.iter().map(|extent| extent.range()).collect();
        let mut closed: RangeSet<_> = watched.iter().map(|bytes| pages_of(bytes.clone())).collect();
        let edges = [valid.start, valid.end].into_iter().filter(|edge| edge % PAGE != 0);
        closed.extend(edges.map(|edge| pages_of(edge..edge + 1)));
        self.grants.insert(key, Grant { valid, watched, ..Grant::default() });
        if self.has_steps() {
            self.steps += QUESTION_STEPS;
            closed.gaps(&valid.pages().range()).for_each(|pages| self.open(key, pages));
        }
        key
    }

    fn watch_variables(&mut self, extents: &[Extent]) {
        let runs: RangeSet<_> = extents.iter().map(|extent| extent.pages().range()).collect();
        for pages in runs.into_iter().filter(|pages| variables::add(pages.clone()).is_ok()) {
            let inside = extents.iter().filter(|extent| pages.contains(&extent.start));
            let watched = inside.map(|extent| extent.range()).collect();
            let grant = Grant { valid: pages.clone().into(), watched, ..Grant::default() };
            self.grants.insert(pages.start, grant);
            close(pages);
        }
    }

    fn has_steps(&self) -> bool {
        self.steps < self.allowed_steps
    }

    /// Stops watching those of these bytes that translated code has written.
    fn collect_writes(&mut self, bytes: &Range<Address>) {
        let first = self.find(bytes.start).unwrap_or(bytes.start);
        for grant in self.grants.range_mut(first..bytes.end).map(|(_, grant)| grant) {
            let watched = grant.watched.overlapping(bytes);
            let parts = watched.map(|run| overlap(run, bytes));
            for run in parts.flat_map(|part| self.shadow.written(&part)).collect::<Vec<_>>() {
                grant.watched.remove(run.clone());
                self.written.insert(run);
            }
        }
    }

    /// Reports the access if it is out of bounds or reads watched bytes.
    fn examine(&mut self, key: Address, operand: &Operand, place: &Place) {
        let is_watching = self.allowed_steps > 0;
        let (Some(grant), bytes) = (self.grants.get_mut(&key), &operand.bytes) else { return };
        let mut is_dismissed = |action| {
            self.steps += QUESTION_STEPS;
            matches!(ask(access(bytes, action, false, place)), Verdict::Dismiss)
        };
        // Variables have no bounds: their neighbours are other variables.
        let is_outside = bytes.start < grant.valid.start || grant.valid.end < bytes.end;
        if operand.is_exact && is_outside && ARENA.contains(&key) {
            let action = operand.read.filter(|_| !operand.writes).unwrap_or(Action::Write);
            let dismissed = &mut grant.dismissed[usize::from(operand.writes)];
            *dismissed = *dismissed || is_dismissed(action);
        } else if is_watching && let Some(run) = grant.watched.overlapping(bytes).next().cloned() {
            let read = operand.read.filter(|&read| operand.is_exact && read != Action::ReadAndMask);
            if read.is_some_and(is_dismissed) {
                self.dismiss(key, &run, bytes);
            }
            if operand.writes {
                self.unwatch(key, bytes);
                self.written.insert(bytes.clone());
            }
        }
    }

    /// Stops watching the run in which `bytes` were read, as far as the kernel's writes have left that whole.
    fn dismiss(&mut self, key: Address, run: &Range<Address>, bytes: &Range<Address>) {
        self.collect_writes(run);
        let rest = self.grants[&key].watched.overlapping(bytes).next().cloned();
        rest.inspect(|run| self.unwatch(key, run));
    }

    fn unwatch(&mut self, key: Address, bytes: &Range<Address>) {
        let Some(Grant { watched, .. }) = self.grants.get_mut(&key) else { return };
        watched.overlapping(bytes).for_each(|run| self.shadow.set_free(&overlap(run, bytes)));
        watched.remove(bytes.clone());
    }

    /// Returns where the thread goes if the access is to be a step, and otherwise opens its page. Each
    /// part of a grant has a share of the steps, so that one busy page cannot use them all up.
    fn step_or_open(
        &mut self,
        key: Address,
        address: Address,
        step: impl FnOnce() -> Option<Address>,
    ) -> Option<Address> {
        let (has_steps, allowed) = (self.has_steps(), self.allowed_steps);
        let grant = self.grants.get_mut(&key)?;
        let (valid, page) = (grant.valid, pages_of(address..address + 1));
        if !has_steps {
            self.open(key, valid.pages().range());
            return None;
        }
        let part = [page.start < valid.start, valid.end < page.end, true];
        let part = part.iter().position(|&is_it| is_it).unwrap_or_default();
        let is_edge = part < 2;
        let matters =
            is_edge || grant.watched.overlaps(&page) && !self.shadow.is_all_written(&page);
        let batches = u64::from(grant.counters[part].is_some_and(Counter::renew));
        self.steps += 1 + batches * BATCH_STEPS;
        // Inner pages are many, and their accesses count for less. A batch that ends on one that no
        // longer matters was probably spent there, and is free.
        let price = if is_edge { BATCH } else { u64::from(matters) * BATCH / 4 };
        grant.steps[part] += 1 + batches * price;
        let taken = grant.steps[part];
        if matters
            && taken <= if is_edge { allowed / 4 } else { allowed / 8 }
            && let Some(step) = step()
        {
            let watched = grant.watched.overlapping(&page).map(|run| (run.clone(), State::Watched));
            let states = std::iter::once((valid.range(), State::Free)).chain(watched);
            self.shadow.offer(page.start, states, &mut grant.counters[part]);
            return Some(step);
        }
        if is_edge || taken <= allowed / 8 + allowed / 16 {
            self.steps += 1;
            self.open(key, page);
        } else {
            self.open(key, valid.start.next_multiple_of(PAGE)..valid.end & !(PAGE - 1));
        }
        None
    }

    fn open(&mut self, key: Address, mut pages: Range<Address>) {
        if !self.has_too_many_grants && self.open_runs >= most_open_runs() {
            self.has_too_many_grants = self.grants.len() > most_open_runs() / 2;
            self.allowed_steps = 0;
            self.close_all();
        }
        // Whole slots merge with their neighbours into few mappings.
        if self.has_too_many_grants && ARENA.contains(&key) {
            pages = layout::slot_of(key);
        }
        if layout::protect(pages.clone(), true).is_err() {
            self.close_all();
            layout::protect(pages.clone(), true)
                .unwrap_or_else(|error| fail(format!("cannot open device memory: {error}")));
        }
        self.shadow.withdraw(&pages);
        self.open_runs += 1;
        self.grants.entry(key).and_modify(|grant| grant.open_runs += 1);
    }

    /// Closes all of device memory. The grants stay, so pages open again when they are used.
    fn close_all(&mut self) {
        close(ARENA);
        self.open_runs = 0;
        self.grants.values_mut().for_each(|grant| grant.open_runs = 0);
    }

    fn revoke(&mut self, pages: Range<Address>) {
        if self.forget(pages.clone()) && layout::protect(pages, false).is_err() {
            self.close_all();
        }
    }

    /// Drops the grants in these pages, and returns whether there was one.
    fn forget(&mut self, pages: Range<Address>) -> bool {
        let grants = self.grants.extract_if(pages, |_, _| true);
        grants.map(|(_, grant)| self.open_runs -= grant.open_runs).count() > 0
    }
}

fn most_open_runs() -> usize {
    static MOST: LazyLock<usize> = LazyLock::new(|| {
        let limit = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
        limit.trim().parse::<usize>().unwrap_or(65530).saturating_sub(SPARE_MAPPINGS).max(64) / 2
    });
    *MOST
}

fn pages_of(bytes: Range<Address>) -> Range<Address> {
    Extent::from(bytes).pages().range()
}

fn close(pages: Range<Address>) {
    layout::protect(pages, false)
        .unwrap_or_else(|error| fail(format!("cannot close device memory: {error}")));
}

fn access(bytes: &Range<Address>, action: Action, is_first: bool, place: &Place) -> Access {
    Access {
        bytes: bytes.clone().into(),
        action,
        is_first,
        file: place.0.as_str().into(),
        code: place.1,
    }
}
