//! Notes which mappings' device addresses the program has seen, and so may have given to a library
//! whose work outlasts the mapping. The pool does not reuse their memory before that work is done, and
//! no work runs ahead while the address is valid.

use super::DataEnvironment;
use crate::base::config::CONFIG;
use crate::base::item::{HeldIndex, Item, ItemList, MapType};
use crate::base::summary::Lifetime;
use crate::memory::direct_access::DirectAccess;
use crate::memory::pool::{Exposure, Storage};

impl DataEnvironment {
    /// Calls [`Self::show`] for the items of `use_device_ptr` and `use_device_addr`.
    pub(super) fn show_returned(&mut self, list: &ItemList) {
        let returned = list.items.iter().filter(|item| item.is(MapType::RETURNED));
        returned.filter_map(|item| item.held).for_each(|index| self.show(index));
    }

    /// Notes that the program has been given the mapping's device address.
    pub(super) fn show(&mut self, index: HeldIndex) {
        let mapping = &mut self.claims[index];
        if CONFIG.runs_ahead {
            mapping.extras().access.get_or_insert_with(DirectAccess::new);
        }
        // The program can follow the mapping's attached pointers. A declared variable may get some
        // later, and has no storage on which to note that it was seen.
        if mapping.attachments().is_some() || mapping.lifetime == Lifetime::Declared {
            self.memory.show_attached();
            self.has_lasting_exposure = true;
        }
        if let Some(storage) = &mut mapping.storage {
            self.memory.expose(storage, Exposure::Seen);
        }
    }

    /// Notes that a pointer in the mapping `pointer` leads to the item. A program that has seen that
    /// mapping's address can reach the item too.
    pub(super) fn note_attachment(&mut self, item: &Item, pointer: HeldIndex) {
        let holder = &self.claims[pointer];
        let is_seen = |storage: &Storage| storage.exposure() == Exposure::Seen;
        if holder.lifetime == Lifetime::Associated
            || holder.storage.as_ref().is_some_and(is_seen)
            || holder.extras.as_ref().is_some_and(|extras| extras.access.is_some())
        {
            self.memory.show_attached();
            self.has_lasting_exposure = true;
        }
        if let Some(storage) = item.held.and_then(|index| self.claims[index].storage.as_mut()) {
            self.memory.expose(storage, Exposure::Attached);
        }
    }

    /// Whether the program has got an address, since the last call, that may outlast the mapping that
    /// it asked about.
    pub fn take_lasting_exposure(&mut self) -> bool {
        std::mem::take(&mut self.has_lasting_exposure)
    }
}
