//! One mapping, and the slot in which it lives.

use super::attachments::Attachments;
use super::sections::Sparse;
use crate::base::address::{DeviceAddress, HostAddress};
use crate::base::memory::DeviceMemory;
use crate::base::source::{Location, Name};
use crate::base::span::HostSpan;
use crate::base::summary::{Counts, Lifetime, Summary};
use crate::base::sync::{AtomicU32, Claimable, Claimant, Ordering};
use crate::memory::direct_access::DirectAccess;
use crate::memory::pool::Storage;
use crate::memory::transfer::{DeviceSide, Ticket};

/// Slots are recycled within their table and never freed, so anyone may keep a reference to one,
/// claim it later, and see whether it still describes the same storage.
pub type Slot = Claimable<Mapping>;

// A program may have millions.
#[cfg(not(test))]
const _: () = assert!(size_of::<Slot>() == 128);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Not in the index.
    Unlisted,
    /// In the index, with nothing on the device. Mapping the same storage again, as loops do, then
    /// touches nothing that other threads use.
    Vacant,
    /// Being created by the construct that holds the claim.
    Reserved,
    Mapped,
}

/// The fields that every construct reads come first, to share a cache line with the lock.
#[repr(C)]
pub struct Mapping {
    pub host: HostSpan,
    pub device: DeviceMemory,
    pub counts: Counts,
    /// Tells this mapping from earlier ones in the same slot.
    pub serial: u32,
    /// Updates in progress, which copy without holding the claim.
    pub readers: u32,
    pub phase: Phase,
    pub lifetime: Lifetime,
    /// Some thread has this slot in its queue of vacancies.
    pub queued: bool,
    /// A claimant other than `creator` has used the mapping, so prefetched data may be stale. Kept
    /// only on devices that queue work.
    pub shared: bool,
    /// The base address, which extends the range that a pointer can match.
    pub base: HostAddress,
    pub storage: Option<Storage>,
    pub creator: Claimant,
    pub label: Label,
    pub extras: Option<Box<Extras>>,
}

/// The fields that few mappings need. A slot keeps this allocation for its later mappings.
#[derive(Default)]
pub struct Extras {
    pub attachments: Attachments,
    /// The queued work that last wrote to the mapping on entry to a construct.
    pub filling: Option<Ticket>,
    /// Copies that no thread is waiting for. The mapping's memory must last until they are done.
    pub copying: Option<Ticket>,
    /// With run-ahead: the program has been given the device address.
    pub access: Option<DirectAccess>,
    pub sparse: Option<Sparse>,
}

impl Mapping {
    pub fn unlisted() -> Self {
        Self {
            host: HostSpan::default(),
            device: DeviceMemory::default(),
            counts: Counts::default(),
            serial: 0,
            readers: 0,
            phase: Phase::Unlisted,
            lifetime: Lifetime::Counted,
            queued: false,
            shared: false,
            creator: Claimant::OLDEST,
            base: HostAddress::NULL,
            storage: None,
            label: Label::default(),
            extras: None,
        }
    }

    #[inline]
    pub fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Reserved | Phase::Mapped)
    }

    #[inline]
    pub fn is_permanent(&self) -> bool {
        matches!(self.lifetime, Lifetime::Declared | Lifetime::Associated)
    }

    /// The device address for `host`, which may lie outside the mapping, as its base can.
    #[inline]
    pub fn translate(&self, host: HostAddress) -> DeviceAddress {
        self.device.start + (host - self.host.start)
    }

    /// The device's copy of a part of the mapping.
    #[inline(always)]
    pub fn device_side(&self, host: HostSpan, blank: bool) -> DeviceSide {
        let allocation = self.storage.as_ref().map_or(self.device.start.0, Storage::block_id);
        let memory = self.device.slice(host.start - self.host.start, host.size());
        DeviceSide { memory, allocation, blank }
    }

    #[inline]
    pub fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    pub fn copying(&self) -> Option<Ticket> {
        self.extras.as_ref()?.copying
    }

    /// `None` if there are none.
    #[inline]
    pub fn attachments(&self) -> Option<&Attachments> {
        Some(&self.extras.as_ref()?.attachments).filter(|attachments| !attachments.is_empty())
    }

    /// Gives a reserved mapping its device memory.
    #[inline(always)]
    pub fn place(&mut self, storage: Storage) {
        self.device = storage.memory();
        self.storage = Some(storage);
        self.phase = Phase::Mapped;
    }

    /// Ends the mapping, and returns its device memory.
    #[inline]
    pub fn vacate(&mut self) -> Option<Storage> {
        self.phase = Phase::Vacant;
        self.serial = self.serial.wrapping_add(1);
        self.counts = Counts::default();
        if let Some(extras) = &mut self.extras {
            (extras.filling, extras.copying, extras.access) = (None, None, None);
            extras.attachments.clear();
        }
        self.storage.take()
    }

    pub fn summary(&self) -> Summary {
        let Label { name, location, .. } = self.label.checked();
        let Self { host, base, device, counts, lifetime, .. } = *self;
        Summary { host, base, device: device.start, counts, lifetime, name, location }
    }
}

static UNLOADS: AtomicU32 = AtomicU32::new(0);

/// Called when a library is closed: its mappings may stay, but its strings go.
pub fn forget_labels() {
    UNLOADS.fetch_add(1, Ordering::Relaxed);
}

/// The variable's name and the source place of the construct that made a mapping.
#[derive(Clone, Copy, Default)]
#[repr(Rust, packed(4))]
pub struct Label {
    name: Name,
    location: Location,
    unloads: u32,
}

impl Label {
    #[inline]
    pub fn new(name: Name, location: Location) -> Self {
        Self { name, location, unloads: UNLOADS.load(Ordering::Relaxed) }
    }

    fn checked(self) -> Self {
        if { self.unloads } == UNLOADS.load(Ordering::Relaxed) { self } else { Self::default() }
    }
}
