//! The order that locks and atomics give.
//!
//! Each place in memory notes which threads, warps and teams have *released* their accesses to it,
//! and up to what time. A thread that *acquires* from the place notes only the place and the time. It
//! copies nothing, so a lock that every thread takes costs the same for the last as for the first.
//! An access happens before a thread if such notes lead from the thread back to it.

use plugin_abi::Address;
use rustc_hash::FxHashMap;
use virtual_gpu_engine::MAX_THREADS_PER_BLOCK;

use crate::order::Time;

// Past any of these limits, all that has happened so far counts as released or acquired.
const MOST_ACQUIRED: usize = 16;
const MOST_SEARCHED: usize = 64;
const MOST_NOTES: usize = 1 << 20;

/// An atomic variable or a lock.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub address: Address,
    /// If it is in shared memory, when its team started; otherwise zero.
    pub team: Time,
    pub is_critical: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Group {
    Thread(u32),
    Warp(u32),
    Team(u32),
}

impl Group {
    pub fn all_of(thread: u32, lanes: u32) -> [Self; 3] {
        let team = thread / MAX_THREADS_PER_BLOCK;
        [Self::Thread(thread), Self::Warp(thread / lanes), Self::Team(team)]
    }
}

#[derive(Default)]
pub struct Acquired {
    /// Each with the last time that it was acquired from.
    places: Vec<(Place, Time)>,
    all_before: Time,
}

impl Acquired {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.places.is_empty() && self.all_before == 0
    }

    pub fn add(&mut self, place: Place, time: Time) {
        match self.places.iter_mut().find(|(known, _)| *known == place) {
            Some((_, last)) => *last = time.max(*last),
            None => self.places.push((place, time)),
        }
        if self.places.len() > MOST_ACQUIRED {
            let times = self.places.drain(..).map(|(_, time)| time);
            self.all_before = times.fold(self.all_before, Time::max);
        }
    }

    fn add_all(&mut self, other: &Self) {
        self.all_before = self.all_before.max(other.all_before);
        other.places.iter().for_each(|&(place, time)| self.add(place, time));
    }

    #[inline]
    pub fn take_from(&mut self, other: &mut Self) {
        if !other.is_empty() {
            self.add_all(other);
            other.places.clear();
            other.all_before = 0;
        }
    }
}

#[derive(Default)]
pub struct Releases {
    /// By place, what those who released to it had acquired.
    sources: FxHashMap<Place, Acquired>,
    times: FxHashMap<(Place, Group), Time>,
    /// The time of the last release for which there was no room.
    all_before: Time,
    /// The list of a search, kept for its memory.
    reached: Vec<(Place, Time)>,
}

impl Releases {
    #[inline]
    pub fn has(&self, place: Place) -> bool {
        self.all_before != 0 || !self.sources.is_empty() && self.sources.contains_key(&place)
    }

    pub fn add(
        &mut self,
        place: Place,
        groups: impl Iterator<Item = (Group, Time)>,
        acquired: [&Acquired; 3],
        now: Time,
    ) {
        if self.times.len() >= MOST_NOTES {
            self.all_before = now + 1;
            return;
        }
        self.times.extend(groups.filter(|it| it.1 != 0).map(|(who, time)| ((place, who), time)));
        let sources = self.sources.entry(place).or_default();
        acquired.into_iter().for_each(|list| sources.add_all(list));
    }

    /// Whether an access at `time`, by a member of these groups, happens before one who has acquired
    /// these lists. Of the places in the lists themselves, only those that `counts` are used.
    pub fn lead_to(
        &mut self,
        groups: [Group; 3],
        time: Time,
        acquired: [&Acquired; 3],
        counts: &dyn Fn(Place) -> bool,
    ) -> bool {
        if time < self.all_before || acquired.iter().any(|list| time < list.all_before) {
            return true;
        }
        self.reached.clear();
        let places = acquired.iter().flat_map(|list| &list.places);
        self.reached.extend(places.filter(|&&(place, when)| time < when && counts(place)));
        for next in 0..MOST_SEARCHED {
            let Some(&(place, _)) = self.reached.get(next) else { return false };
            let covers = |&group| self.times.get(&(place, group)).is_some_and(|&end| time < end);
            if groups.iter().any(covers) {
                return true;
            }
            let Some(sources) = self.sources.get(&place) else { continue };
            if time < sources.all_before {
                return true;
            }
            for &(source, when) in &sources.places {
                if time < when && self.reached.iter().all(|&(known, _)| known != source) {
                    self.reached.push((source, when));
                }
            }
        }
        true
    }
}
