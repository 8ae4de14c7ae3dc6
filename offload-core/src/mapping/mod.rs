//! A device's data environment: which host storage has a copy there, and OpenMP's rules for
//! creating, copying and removing those copies.
//!
//! Each mapping lives in a [`slot`], which the [`index`] finds by host address. A thread reads or
//! changes a mapping only while it holds the slot's *claim*, which is a lock. A construct is a
//! transaction over these claims:
//!
//! 1. **Claim.** It claims the mapping of each list item, and *reserves* a slot for each new one.
//!    Nothing that others can see changes yet. If an older claimant has a slot, the construct
//!    releases everything, waits, and starts again (`base::sync::claim` has that rule).
//! 2. **Enter** ([`enter`]). It allocates, counts references, attaches pointers and queues uploads.
//!    Each count changes once, however many list items share the mapping.
//! 3. **Release.** It keeps the claims of new and uploading mappings until their copies are queued,
//!    and leaves a ticket for those copies on each. Whoever claims such a mapping next orders its
//!    own work after that ticket. No claim is held while a kernel runs.
//! 4. **Exit** ([`exit`]). It claims its mappings again, drops its references and copies data back.
//!    A mapping that ends stays claimed until its data has reached the host. Its slot then stays in
//!    the index, *vacant*, so that a loop that maps the same data again touches nothing shared.
//!
//! So no thread ever meets a half-made mapping. An [`update`] copies without its claims. It counts
//! itself among each mapping's *readers* meanwhile, and an exit waits for those. On an immediate
//! device, [`plain`] takes the same steps by a shorter way for the most common lists.

#![forbid(unsafe_code)]

mod attachments;
mod claims;
mod copy;
mod enter;
mod exit;
mod exposure;
mod fork_guard;
mod index;
mod permanent;
mod plain;
mod ranges;
mod sections;
mod slot;
mod substitutes;
mod update;
mod view;

use anyhow::Result;

pub use self::claims::References;
use self::claims::{Blocked, Claims, Marks};
pub use self::fork_guard::ForkGuard;
pub use self::index::Table;
pub use self::sections::{Section, unplaced};
pub use self::slot::forget_labels;
pub use self::substitutes::Substitute;
pub use self::view::{MAX_RANK, Step, View};
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::item::{HeldIndex, Item, ItemList, MapType};
use crate::base::span::HostSpan;
use crate::base::summary::Summary;
use crate::base::sync::Backoff;
use crate::memory::pool::Allocator;
use crate::memory::submission::Submission;
use crate::memory::transfer::WorkQueue;

/// What a data environment needs to know of its device and of the program.
#[derive(Clone, Copy, Default)]
pub struct Rules {
    pub device: usize,
    /// Data is used where it is on the host, unless a clause says `close`.
    pub unified: bool,
    pub reaches_host_memory: bool,
    pub always_attach: bool,
}

/// One thread's access to a data environment, for one construct at a time.
pub struct DataEnvironment {
    pub rules: Rules,
    pub memory: Allocator,
    claims: Claims,
    has_lasting_exposure: bool,
    /// For a Fortran construct: its arrays that have gaps, and its structures of unknown size.
    pub sections: Vec<Section>,
    pub substitutes: Vec<Substitute>,
}

trait Find: Fn(&mut Claims) -> Result<Option<HeldIndex>, Blocked> {}
impl<F: Fn(&mut Claims) -> Result<Option<HeldIndex>, Blocked>> Find for F {}

/// Why an attempt to claim a construct's mappings ended early.
enum Stop {
    Blocked(Blocked),
    Fault(anyhow::Error),
}

impl From<Blocked> for Stop {
    fn from(blocked: Blocked) -> Self {
        Self::Blocked(blocked)
    }
}

impl DataEnvironment {
    pub fn new(table: &'static Table, rules: Rules, memory: Allocator) -> Self {
        let (sections, substitutes) = Default::default();
        let claims = Claims::new(table);
        Self { rules, memory, claims, has_lasting_exposure: false, sections, substitutes }
    }

    /// Swaps the running construct's references for those of a construct in flight. No mapping may be
    /// claimed.
    pub fn exchange_references(&mut self, other: &mut References) {
        self.claims.exchange(other);
    }

    /// Whether the construct's last step has copied the item, either way.
    pub fn has_copied(&self, item: &Item) -> bool {
        item.kind.contains(MapType::PRIVATE | MapType::TO) || self.is_marked(item, Marks::COPYING)
    }

    /// After entry: about how much device memory lasts only as long as the construct.
    pub fn own_bytes(&self, list: &ItemList) -> usize {
        let is_own =
            |item: &&Item| item.is(MapType::PRIVATE) || self.is_marked(item, Marks::CREATED);
        list.items.iter().filter(is_own).map(|item| item.host.size()).sum()
    }

    fn is_marked(&self, item: &Item, marks: Marks) -> bool {
        item.held.is_some_and(|index| self.claims.marks(index).intersects(marks))
    }

    pub fn is_present(&mut self, host: HostAddress, queue: &mut WorkQueue) -> Result<bool> {
        let found = self.claim_one(|claims| claims.find(HostSpan::new(host, 1)))?;
        self.release_when_filled(queue).map(|()| found.is_some())
    }

    /// Tells the program where the byte at `host` is on the device, if it is mapped.
    pub fn translate(
        &mut self,
        host: HostAddress,
        queue: &mut WorkQueue,
    ) -> Result<Option<DeviceAddress>> {
        self.translate_in(host, queue, |claims| claims.find(HostSpan::new(host, 1)))
    }

    /// As [`Self::translate`] for a pointer, which may also point before or after the section that is mapped.
    pub fn translate_pointer(
        &mut self,
        host: HostAddress,
        queue: &mut WorkQueue,
    ) -> Result<Option<DeviceAddress>> {
        self.translate_in(host, queue, |claims| claims.find_pointee(host))
    }

    /// The host range of some mapping that overlaps `span`.
    pub fn mapping_in(&mut self, span: HostSpan) -> Result<Option<HostSpan>> {
        let mapped = self.claim_one(|claims| claims.find(span))?.map(|held| self.claims[held].host);
        self.claims.release_all();
        Ok(mapped)
    }

    #[inline(always)]
    fn claim_one(&mut self, find: impl Find) -> Result<Option<HeldIndex>> {
        self.transact(|this| {
            this.claims.clear();
            Ok(find(&mut this.claims)?)
        })
    }

    #[inline(always)]
    fn translate_in(
        &mut self,
        host: HostAddress,
        queue: &mut WorkQueue,
        find: impl Find,
    ) -> Result<Option<DeviceAddress>> {
        let found = self.claim_one(find)?;
        let address = found.map(|held| self.claims[held].translate(host));
        if let Some(held) = found.filter(|_| !queue.is_immediate()) {
            self.show(held);
        }
        self.release_when_filled(queue).map(|()| address)
    }

    #[inline(always)]
    fn release_when_filled(&mut self, queue: &mut WorkQueue) -> Result<()> {
        let ordered = if queue.is_immediate() { Ok(()) } else { self.follow_fills(queue) };
        self.claims.release_all();
        ordered.and_then(|()| queue.finish())
    }

    /// Every mapping, in order of host address.
    pub fn summaries(&mut self) -> Vec<Summary> {
        self.claims.summaries()
    }

    /// Repeats `attempt` until it has got all its claims, and undoes each attempt that is blocked.
    #[inline(always)]
    fn transact<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T, Stop>) -> Result<T> {
        let mut backoff = Backoff::default();
        loop {
            match attempt(self) {
                Ok(value) => return Ok(value),
                Err(stop) => self.back_out(stop, &mut backoff)?,
            }
        }
    }

    #[cold]
    fn back_out(&mut self, stop: Stop, backoff: &mut Backoff) -> Result<()> {
        self.claims.roll_back();
        match stop {
            Stop::Fault(error) => Err(error),
            Stop::Blocked(blocked) => {
                blocked.wait(backoff);
                Ok(())
            }
        }
    }

    /// Orders a construct's work after what earlier ones have left running. Called with its claims held.
    #[inline(always)]
    fn follow_earlier_work(&mut self, work: &mut Submission) -> Result<()> {
        if work.queue.is_immediate() {
            return Ok(());
        }
        work.follow_backlog()?;
        self.follow_fills(&mut work.queue)
    }

    /// Keeps other constructs from using what they have prefetched of the claimed mappings.
    fn note_sharing(&mut self) {
        let claimant = self.claims.claimant();
        let mappings = self.claims.claimed().map(|held| held.mapping());
        mappings.for_each(|mapping| mapping.shared |= mapping.creator != claimant);
    }

    /// A construct need not wait for its uploads, so another thread may claim a mapping whose data is
    /// still on its way. That thread's work has to come after.
    fn follow_fills(&mut self, queue: &mut WorkQueue) -> Result<()> {
        self.note_sharing();
        for mapping in self.claims.claimed().map(|held| held.mapping()) {
            if let Some(ticket) = mapping.extras.as_ref().and_then(|extras| extras.filling) {
                queue.follow(ticket)?;
            }
        }
        Ok(())
    }
}
