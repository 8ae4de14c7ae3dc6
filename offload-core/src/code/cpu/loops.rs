//! Shares a loop with a static schedule among teams or threads.
//!
//! That takes only arithmetic. libomp's routine needs a league of its own for `distribute`, and as
//! Debian builds it, it formats debugging text at each call.

use std::ops::Range;

use plugin_abi::Address;

use super::queries;
use crate::base::libomp::{self, Location};

// libomp's `sched_type`, whose upper bits are modifiers.
const KIND: i32 = 0xffff;
const CHUNKS: i32 = 33;
const SIMD_CHUNKS: i32 = 45;
const TEAM_CHUNKS: i32 = 91;
const TEAM_BLOCKS: i32 = 92;

/// One worker's place among those that share a loop.
#[derive(Clone, Copy)]
pub struct Worker {
    pub number: u64,
    pub count: u64,
    /// Zero asks for one block for each worker.
    pub chunk: u64,
}

/// A worker's iterations: `length` from `offset`, and so again after each `period`.
struct Share {
    offset: u64,
    length: u64,
    period: u64,
}

impl Worker {
    pub const ALONE: Self = Self { number: 0, count: 1, chunk: 0 };

    pub fn thread(chunk: u64) -> Self {
        if queries::is_alone() {
            return Self { chunk, ..Self::ALONE };
        }
        let (number, count) = (libomp::omp_get_thread_num(), libomp::omp_get_num_threads());
        Self { number: number as u64, count: count as u64, chunk }
    }

    fn team(chunk: u64) -> Self {
        let (number, count) = (queries::omp_get_team_num(), queries::omp_get_num_teams());
        Self { number: number as u64, count: count as u64, chunk }
    }

    fn share(self, trips: u64) -> Share {
        if self.chunk == 0 {
            let (each, extra) = (trips / self.count, trips % self.count);
            let length = each + u64::from(self.number < extra);
            Share { offset: self.number * each + self.number.min(extra), length, period: u64::MAX }
        } else {
            let period = self.count.saturating_mul(self.chunk);
            Share { offset: self.number.saturating_mul(self.chunk), length: self.chunk, period }
        }
    }

    /// This worker's parts of `all`.
    pub fn parts(self, all: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let Share { offset, length, period } = self.share(all.end - all.start);
        let starts = (all.start.saturating_add(offset)..all.end).step_by(period as usize);
        starts.map(move |start| start..start.saturating_add(length).min(all.end))
    }
}

/// The calling thread's share of a loop that is not empty, and whether it has the last iteration.
/// Compiled code adds the period to its counter, so none of the numbers exceeds `trips`.
fn share_of(schedule: i32, chunk: u64, trips: u64) -> (Share, bool) {
    let kind = schedule & KIND;
    let mut worker = match kind {
        CHUNKS | SIMD_CHUNKS => Worker::thread(chunk),
        TEAM_CHUNKS => Worker::team(chunk),
        TEAM_BLOCKS => Worker::team(0),
        _ => Worker::thread(0),
    };
    // For `distribute parallel for` with chunks of one, clang runs a single iteration in each period.
    if worker.count == 1 && (kind, chunk) != (CHUNKS, 1) {
        return (Share { offset: 0, length: trips, period: trips }, true);
    }
    if kind == SIMD_CHUNKS {
        worker.chunk = trips.div_ceil(worker.count).next_multiple_of(chunk);
    }
    let Share { offset, length, period } = worker.share(trips);
    let is_last = match worker.chunk {
        0 => length > 0 && offset + length == trips,
        chunk => (trips - 1) / chunk % worker.count == worker.number,
    };
    let offset = offset.min(trips);
    (Share { offset, length: length.min(trips - offset), period: period.min(trips) }, is_last)
}

/// libomp sets no stride for `schedule(simd: static)`, so iterations are repeated. It also gives a lone
/// thread all of a loop with chunks of one, where clang's code then runs only the first iteration.
fn libomp_is_wrong(schedule: i32, chunk: i64) -> bool {
    match schedule & KIND {
        CHUNKS => chunk <= 1 && Worker::thread(0).count == 1,
        kind => kind == SIMD_CHUNKS,
    }
}

/// Each narrows `lower..=upper` to the caller's first part, which may be empty. The second function of
/// each pair also has libomp tell an OMPT tool of the loop.
macro_rules! starts {
    ($($name:ident, $told:ident, $libomps:ident: $counter:ty, $signed:ty;)*) => {$(
        libomp::import! {
            fn $libomps(
                location: Location,
                thread: i32,
                schedule: i32,
                is_last: &mut i32,
                lower: &mut $counter,
                upper: &mut $counter,
                stride: &mut $signed,
                step: $signed,
                chunk: $signed,
            );
        }

        unsafe extern "C" fn $told(
            location: Location,
            thread: i32,
            schedule: i32,
            is_last: &mut i32,
            lower: &mut $counter,
            upper: &mut $counter,
            stride: &mut $signed,
            step: $signed,
            chunk: $signed,
        ) {
            let all = (*lower, *upper);
            // SAFETY: this is the call that the kernel made.
            let mut call = || unsafe {
                $libomps(location, thread, schedule, is_last, lower, upper, stride, step, chunk)
            };
            if !libomp_is_wrong(schedule, chunk.into()) {
                // This compiles to a jump, so the tool gets the kernel's own return address.
                return call();
            }
            call();
            (*lower, *upper) = all;
            $name(location, thread, schedule, is_last, lower, upper, stride, step, chunk);
        }

        #[inline(never)]
        extern "C" fn $name(
            _: Location,
            _thread: i32,
            schedule: i32,
            is_last: &mut i32,
            lower: &mut $counter,
            upper: &mut $counter,
            stride: &mut $signed,
            step: $signed,
            chunk: $signed,
        ) {
            if if step > 0 { *upper < *lower } else { *lower < *upper } {
                return (*is_last, *stride) = (0, step);
            }
            let trips = u64::from(upper.abs_diff(*lower) / step.unsigned_abs()).saturating_add(1);
            let (share, has_last) = share_of(schedule, chunk.max(1) as u64, trips);
            let steps = |count: u64| (count as $counter).wrapping_mul(step as $counter);
            *lower = lower.wrapping_add(steps(share.offset));
            *upper = lower.wrapping_add(steps(share.length.wrapping_sub(1)));
            (*is_last, *stride) = (has_last.into(), steps(share.period) as $signed);
        }
    )*};
}

starts! {
    start_4, start_told_4, __kmpc_for_static_init_4: i32, i32;
    start_4u, start_told_4u, __kmpc_for_static_init_4u: u32, i32;
    start_8, start_told_8, __kmpc_for_static_init_8: i64, i64;
    start_8u, start_told_8u, __kmpc_for_static_init_8u: u64, i64;
}

extern "C" fn end(_: Location, _thread: i32) {}

pub fn replacement(import: &str, has_tool: bool) -> Option<Address> {
    let (own, told) = match import.strip_prefix("__kmpc_for_static_")? {
        "init_4" => (start_4 as *const (), start_told_4 as *const ()),
        "init_4u" => (start_4u as _, start_told_4u as _),
        "init_8" => (start_8 as _, start_told_8 as _),
        "init_8u" => (start_8u as _, start_told_8u as _),
        "fini" if !has_tool => return Some(end as *const () as Address),
        _ => return None,
    };
    Some(if has_tool { told } else { own } as Address)
}
