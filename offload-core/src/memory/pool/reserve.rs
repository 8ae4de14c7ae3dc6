//! The *reserve*: large allocations that are idle, kept because the driver is slow to make them again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::base::span::Span;
use crate::base::sync;

/// The reserve never exceeds this fraction of the device's memory.
const SHARE_OF_DEVICE: usize = 16;
/// A reserve this small harms nobody, so the driver is not asked about free memory.
const HARMLESS: usize = 64 << 20;
const PRESSURE_CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// The trimmer frees what has been idle this long. Compared with that time, allocating is cheap.
const LONGEST_IDLE: Duration = Duration::from_secs(1);
/// Bounds the search for a fit.
const MAX_ALLOCATIONS: usize = 256;

pub struct Reserve {
    /// Oldest first, each with the time when it came back.
    idle: VecDeque<(Span, Instant)>,
    idle_bytes: usize,
    used_bytes: usize,
    peak_used_bytes: usize,
    device_bytes: usize,
    last_pressure_check: Option<Instant>,
    /// What [`sync::forks`] was when the trimmer started, if there is one.
    trimmer: Option<u32>,
    /// A call to the driver was put off because a kernel was running. The trimmer is to try again.
    pub overdue: bool,
}

impl Reserve {
    pub fn new(device_bytes: usize) -> Self {
        Self {
            idle: VecDeque::new(),
            idle_bytes: 0,
            used_bytes: 0,
            peak_used_bytes: 0,
            device_bytes,
            last_pressure_check: None,
            trimmer: None,
            overdue: false,
        }
    }

    /// The tightest fit that wastes at most a quarter; of equals, the most recently used.
    pub fn reuse(&mut self, size: usize) -> Option<Span> {
        let fitting = size..=size.saturating_add(size / 4);
        let sizes = self.idle.iter().map(|(span, _)| span.size()).enumerate().rev();
        let fits = sizes.filter(|(_, size)| fitting.contains(size));
        let span = self.remove(fits.min_by_key(|&(_, size)| size)?.0)?;
        self.count_new(span.size());
        Some(span)
    }

    pub fn count_new(&mut self, size: usize) {
        self.used_bytes += size;
        self.peak_used_bytes = self.peak_used_bytes.max(self.used_bytes);
    }

    pub fn count_gone(&mut self, size: usize) {
        self.used_bytes -= size;
    }

    pub fn keep(&mut self, span: Span) {
        self.count_gone(span.size());
        self.idle_bytes += span.size();
        self.idle.push_back((span, Instant::now()));
    }

    fn remove(&mut self, position: usize) -> Option<Span> {
        let (span, _) = self.idle.remove(position)?;
        self.idle_bytes -= span.size();
        Some(span)
    }

    /// Whether the caller must start a trimmer.
    pub fn hires_trimmer(&mut self) -> bool {
        (self.idle_bytes > HARMLESS || self.overdue)
            && self.trimmer.replace(sync::forks()) != Some(sync::forks())
    }

    pub fn lose_trimmer(&mut self) {
        self.trimmer = None;
    }

    /// Whether the trimmer goes on. It outlasts a loop's reuse of the reserve, or each turn of the
    /// loop would start a thread.
    pub fn keeps_trimmer(&mut self) -> bool {
        let recent = |check: Instant| check.elapsed() < LONGEST_IDLE;
        let needed = self.idle_bytes > HARMLESS
            || self.overdue
            || self.last_pressure_check.is_some_and(recent);
        self.trimmer = self.trimmer.filter(|_| needed);
        needed
    }

    pub fn has_stale(&self) -> bool {
        self.idle.front().is_some_and(|(_, since)| since.elapsed() >= LONGEST_IDLE)
    }

    /// Removes the allocations that have been idle for [`LONGEST_IDLE`].
    pub fn stale(&mut self) -> Vec<Span> {
        let stale = self.idle.partition_point(|(_, since)| since.elapsed() >= LONGEST_IDLE);
        (0..stale).filter_map(|_| self.remove(0)).collect()
    }

    pub fn pressure_check_is_due(&mut self) -> bool {
        let recent = |check: Instant| check.elapsed() < PRESSURE_CHECK_INTERVAL;
        let due = self.idle_bytes > HARMLESS && !self.last_pressure_check.is_some_and(recent);
        if due {
            self.last_pressure_check = Some(Instant::now());
        }
        due
    }

    /// Whether the reserve exceeds its share of the device, together with this much other idle memory.
    pub fn is_overfull(&self, other_bytes: usize) -> bool {
        self.idle_bytes + other_bytes > self.device_bytes / SHARE_OF_DEVICE
    }

    /// How many bytes the reserve may keep. None if the device is half full. Otherwise at most its
    /// share of the device, and no more than takes the pool to twice the program's peak use.
    fn limit(&self, available: Option<usize>) -> usize {
        match available {
            Some(available) if available <= self.device_bytes / 2 => 0,
            _ => (2 * self.peak_used_bytes - self.used_bytes)
                .min(self.device_bytes / SHARE_OF_DEVICE),
        }
    }

    pub fn has_surplus(&self, available: Option<usize>) -> bool {
        self.idle_bytes > self.limit(available) || self.idle.len() > MAX_ALLOCATIONS
    }

    /// Removes what should go back to the driver.
    pub fn surplus(&mut self, available: Option<usize>) -> Vec<Span> {
        let (limit, mut surplus) = (self.limit(available), Vec::new());
        while self.has_surplus(available) {
            // One that exceeds the limit alone must not push all the others out first.
            let position = self.idle.iter().position(|(span, _)| span.size() > limit).unwrap_or(0);
            surplus.extend(self.remove(position));
        }
        surplus
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn use_once(reserve: &mut Reserve, size: usize) {
        let span = reserve.reuse(size).unwrap_or_else(|| {
            reserve.count_new(size);
            Span::new(size, size)
        });
        reserve.keep(span);
        reserve.surplus(None);
    }

    #[test]
    fn growing_sizes_keep_at_most_twice_the_peak() {
        let mut reserve = Reserve::new(1 << 40);
        (1..100).for_each(|step| use_once(&mut reserve, step * 2 * MIB));
        assert!((198 * MIB..=396 * MIB).contains(&reserve.idle_bytes));
    }

    #[test]
    fn pressure_empties_it() {
        let mut reserve = Reserve::new(4096 * MIB);
        use_once(&mut reserve, 128 * MIB);
        assert!(reserve.pressure_check_is_due());
        assert!(reserve.surplus(Some(3000 * MIB)).is_empty());
        assert_eq!(reserve.surplus(Some(1000 * MIB)).len(), 1);
    }
}
