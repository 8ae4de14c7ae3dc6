//! Chooses the launches to examine, by what has happened and never by the clock.
//!
//! A launch has *inputs*: its scalar arguments, the shape of each piece of data that it names, and
//! what has happened to that data: the host's changes, the copies since the last kernel, and those that
//! may still be running. A bug shows when an input has a value that the kernel has not had
//! before, and the first changes of an input say more than the thousandth. So a launch is examined:
//! - always, if it is the kernel's first, or has one of an input's first changes;
//! - while the budget lasts, if it has some later change;
//! - while more than half of the budget is left, in any case.

use std::hash::{BuildHasher, Hash};

use offload_formats::observer::{ListItem, Passed};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::budget::{self, Account, Budget, KERNEL_STEP};
use super::buffer::BufferKey;
use super::construct::{Construct, this_thread};
use super::footprints::Memory;
use super::{Checker, settings};

/// A *step* is one access at which the device stops. A launch may take between these many.
const LEAST_STEPS: u64 = 1 << 13;
const MOST_STEPS: u64 = 1 << 16;
/// What a launch may compare when the budget has run out.
const LEAST_COMPARED_BYTES: usize = 16 << 20;
/// The number of values that are remembered for each input, and of buffers for each kernel.
const MOST_REMEMBERED: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Input {
    /// A list item, by its position.
    Item(usize),
    /// What the host has changed and not sent, in the buffers with this hash of their description.
    HostChange(u64),
    /// The copies of its data since that was last used. A new value is a break in the program's routine.
    Copies,
    /// The bytes that it may share with a copy, without being ordered with that.
    Unordered,
    /// The launch's own number, if a race has been inferred for an earlier launch.
    Suspicion,
    /// The launch's own number, so that even a kernel whose inputs stay the same is looked at again.
    Number,
}

#[derive(Default)]
pub struct Kernel {
    launches: u64,
    inputs: FxHashMap<Input, History>,
    /// The buffers that it has used without naming them, through pointers in other data.
    reaches: Vec<BufferKey>,
    pub memory: Memory,
}

#[derive(Default)]
struct History {
    values: FxHashSet<u64>,
    /// How many launches have had a new value, the first included.
    changes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Interest {
    None,
    Some,
    Most,
}

/// How closely a launch is looked at.
#[derive(Clone, Copy, Default)]
pub struct Examination {
    /// With none, it is not examined.
    pub steps: u64,
    /// How many more bytes may be compared with the host's, or searched for unwritten data.
    pub bytes: usize,
}

impl Examination {
    /// Whether a buffer of this size may be compared too. If so, it is counted.
    pub fn may_compare(&mut self, size: usize) -> bool {
        self.bytes.checked_sub(size).map(|left| self.bytes = left).is_some()
    }
}

pub fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

impl History {
    fn see(&mut self, input: Input, value: u64) -> Interest {
        if self.values.contains(&value) {
            return Interest::None;
        }
        if self.values.len() == MOST_REMEMBERED {
            self.values.clear();
        }
        self.values.insert(value);
        self.changes += 1;
        let is_sampled = self.changes.is_power_of_two();
        match (input, self.changes) {
            (Input::HostChange(_), changes) if changes <= 4 || is_sampled => Interest::Most,
            (Input::Copies | Input::Unordered | Input::Suspicion, ..=8) => Interest::Most,
            (Input::HostChange(_) | Input::Copies | Input::Unordered | Input::Suspicion, _) => {
                Interest::Some
            }
            (Input::Item(_), ..=2) | (Input::Number, 1) => Interest::Most,
            (Input::Item(_), ..=16) => Interest::Some,
            _ if is_sampled => Interest::Some,
            _ => Interest::None,
        }
    }
}

impl Kernel {
    /// `sizes` are those of the buffers that the launch is expected to use.
    fn choose(
        &mut self,
        construct: &Construct,
        sizes: &[usize],
        budget: &mut Budget,
    ) -> Examination {
        self.launches += 1;
        let inputs = construct.inputs.iter().copied().chain([(Input::Number, self.launches)]);
        let see = |(input, value)| self.inputs.entry(input).or_default().see(input, value);
        let interest = inputs.map(see).max().unwrap_or(Interest::None);
        let size = sizes.iter().sum();
        budget.note_launch(size);
        if settings().is_exact(construct, self.launches) {
            return Examination { steps: u64::MAX / 2, bytes: usize::MAX };
        }
        let left = budget.share_left(Account::Launches);
        if !(interest == Interest::Most || interest == Interest::Some && left > 0 || left > 50) {
            return Examination::default();
        }
        // The steps that a kernel takes depend on how its threads meet, so they are estimated.
        let likely_steps = 64 + sizes.iter().map(|&size| size.min(4096) as u64 / 2).sum::<u64>();
        let steps = match self.launches == 1 && left > 0 {
            true => MOST_STEPS,
            false => (4 * likely_steps).clamp(LEAST_STEPS, MOST_STEPS),
        };
        let bytes = if left > 0 { usize::MAX } else { LEAST_COMPARED_BYTES };
        let cost =
            likely_steps.min(steps) as i64 * KERNEL_STEP + budget::comparison(size.min(bytes));
        budget.spend(Account::Launches, cost);
        Examination { steps, bytes }
    }

    /// Notes the buffers that a launch has been granted, other than those that it named.
    fn note_reached(&mut self, keys: impl Iterator<Item = BufferKey>, was_examined: bool) {
        // Only an examined launch asks again for what it has been granted before.
        if was_examined {
            self.reaches.clear();
        }
        self.reaches.extend(keys);
        self.reaches.sort_unstable();
        self.reaches.dedup();
        self.reaches.truncate(MOST_REMEMBERED);
    }
}

impl Checker {
    /// Looks at the data that this thread's kernel is expected to use, and decides on its launch.
    pub(super) fn choose_examination(&mut self, device: usize) -> Examination {
        let Some(mut construct) = self.constructs.remove(&this_thread()) else {
            return Examination::default();
        };
        let mut kernel = self.kernels.remove(&construct.kernel).unwrap_or_default();
        let pointers =
            construct.untranslated.iter().filter_map(|it| self.buffers.nearest(device, it.value));
        let mut expected: Vec<_> = pointers.map(|(key, _)| key).collect();
        expected.extend(construct.used.iter().chain(&kernel.reaches));
        expected.extend(self.buffers.variables(device));
        expected.sort_unstable();
        expected.dedup();
        expected.retain(|key| self.buffers.get(key).is_some_and(|it| it.is_usable_on(device)));
        let (mut sizes, mut copies) = (Vec::new(), 0);
        for &key in &expected {
            if construct.created.binary_search(&key).is_err() {
                self.look_at(key, false);
                copies = hash((copies, self.buffers[&key].watch.copies));
            }
            let buffer = &self.buffers[&key];
            sizes.extend(key.variable_of.is_none().then_some(buffer.span.size));
            if !buffer.contents.order.host_newer.is_empty() {
                let input = Input::HostChange(hash(buffer.description()));
                construct.inputs.push((input, buffer.watch.host_version));
            }
        }
        construct.expected = expected;
        construct.inputs.push((Input::Copies, copies));
        self.expect_unordered(&mut construct, &kernel.memory);
        if kernel.memory.take_suspicion() {
            construct.inputs.push((Input::Suspicion, kernel.launches));
        }
        let examination = kernel.choose(&construct, &sizes, &mut self.budget);
        construct.examination = examination;
        if construct.id != 0 && examination.steps == 0 {
            self.take_samples(&mut construct, &kernel.memory);
        }
        self.kernels.insert(construct.kernel.clone(), kernel);
        self.constructs.insert(this_thread(), construct);
        examination
    }

    /// Called when this thread's kernel has ended.
    pub(super) fn end_examination(&mut self) {
        let Some(construct) = self.constructs.get_mut(&this_thread()) else { return };
        let is_examined = construct.examination.steps > 0;
        self.unexamined_launches += u64::from(!is_examined);
        let granted = &construct.used[construct.named.len()..];
        let is_named = |key: &BufferKey| construct.named.iter().any(|(named, _)| named == key);
        let reached = granted.iter().copied().take(MOST_REMEMBERED).filter(|key| !is_named(key));
        self.kernels.get_mut(&construct.kernel).into_iter().for_each(|kernel| {
            kernel.note_reached(reached.clone(), is_examined);
        });
        for key in [&construct.expected[..], granted].concat() {
            self.watch_after_kernel(key);
        }
        self.take_footprints();
    }

    /// The value of a list item as an input. It holds no address, since those differ between runs.
    pub(super) fn input_value(&self, device: usize, item: &ListItem) -> u64 {
        let (Passed::Copy(value) | Passed::Literal(value) | Passed::Unmatched(value)) = item.passed;
        match self.buffers.nearest(device, value) {
            Some((_, buffer)) => {
                let offset = value.wrapping_sub(buffer.span.start);
                hash((buffer.description(), offset, item.host.size, buffer.contents.is_poisoned))
            }
            // The rest of a small scalar's word is not defined.
            None if matches!(item.passed, Passed::Literal(_)) && item.host.size < 8 => {
                value as u64 & ((1 << (8 * item.host.size)) - 1)
            }
            None => value as u64,
        }
    }
}
