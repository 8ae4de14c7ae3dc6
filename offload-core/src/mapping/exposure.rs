//! Notes which mappings' device addresses the program has seen, and so may have given to a library
//! whose work outlasts the mapping. The pool does not reuse their memory before that work is done.

use super::DataEnvironment;
use crate::base::item::{HeldIndex, Item, ItemList, MapType};
use crate::base::summary::Lifetime;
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
        // The program can follow the mapping's attached pointers. A declared variable may get some
        // later, and has no storage on which to note that it was seen.
        if mapping.attachments().is_some() || mapping.lifetime == Lifetime::Declared {
            self.memory.show_attached();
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
        if holder.lifetime == Lifetime::Associated || holder.storage.as_ref().is_some_and(is_seen) {
            self.memory.show_attached();
        }
        if let Some(storage) = item.held.and_then(|index| self.claims[index].storage.as_mut()) {
            self.memory.expose(storage, Exposure::Attached);
        }
    }
}
