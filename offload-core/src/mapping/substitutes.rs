//! A private copy that stands in for a Fortran structure of which flang maps only some components.
//!
//! When a region uses `x%a` of an unmapped `x`, flang maps the descriptor of `a` and nothing else
//! of `x`, whose size it does not pass. The kernel is given a copy of the bytes from `x` to well
//! past that descriptor. They may include other variables, so the copy stays out of the table, and
//! only the bytes that the kernel changes are written back.

use anyhow::{Context, Result, anyhow};

use super::{DataEnvironment, Stop};
use crate::base::address::POINTER_SIZE;
use crate::base::item::{Item, ItemList, MapType};
use crate::base::memory::HostMemory;
use crate::base::span::HostSpan;
use crate::memory::submission::Submission;

#[derive(Default)]
pub struct Substitute {
    /// The position of the private item, which names `bytes`. Its descriptors follow as captures.
    pub item: usize,
    pub original: HostMemory,
    pub bytes: Vec<u8>,
}

impl DataEnvironment {
    /// Components that were entered one by one lie apart on the device. A kernel that takes their
    /// whole variable, with no word of where they are in it, would reach only one of them.
    pub(super) fn check_reach(&mut self, list: &ItemList) -> Result<(), Stop> {
        let is_whole = |item: &&Item| item.kind.contains(MapType::PARAMETER | MapType::IMPLICIT);
        for item in list.items.iter().filter(is_whole) {
            let Some(index) = item.held.filter(|_| !item.host.is_empty()) else { continue };
            let mapping = &self.claims[index];
            if mapping.host.contains(*item.host) || mapping.attachments().is_none() {
                continue;
            }
            let before = HostSpan { end: mapping.host.start, ..*item.host };
            for mut rest in [before, HostSpan { start: mapping.host.end, ..*item.host }] {
                while rest.start < rest.end
                    && let Some(other) = self.claims.find(rest)?
                {
                    if self.claims[other].attachments().is_some() {
                        return Err(Stop::Fault(anyhow!(
                            "the components of {item} are mapped apart, and a kernel can reach only one\n  \
                             help: map the whole variable before its components"
                        )));
                    }
                    rest.start = self.claims[other].host.end;
                }
            }
        }
        Ok(())
    }

    /// Copies the bytes that the kernel changed to the original structures. The kernel has finished.
    #[cold]
    pub(super) fn write_back_substitutes(
        &mut self,
        list: &ItemList,
        work: &mut Submission,
    ) -> Result<()> {
        for Substitute { item, original, bytes: before } in std::mem::take(&mut self.substitutes) {
            let Some((item, later)) = list.items[item..].split_first() else { continue };
            if !item.is(MapType::FROM) {
                continue;
            }
            let mut after = vec![0; before.len()];
            let copy = work.privates.iter().find(|copy| copy.address() == item.device_base);
            work.queue.read(copy.context("a private copy is missing")?.memory(), &mut after)?;
            for capture in later.iter().take_while(|item| item.is(MapType::CAPTURE)) {
                let offset = capture.pointer() - item.host.start;
                after[offset..][..POINTER_SIZE].copy_from_slice(&before[offset..][..POINTER_SIZE]);
            }
            for (new, old) in
                after.chunks(256).zip(before.chunks(256)).filter(|(new, old)| new != old)
            {
                for (byte, _) in new.iter().zip(old).filter(|(new, old)| new != old) {
                    let offset = std::ptr::from_ref(byte).addr() - after.as_ptr().addr();
                    original.slice(offset, 1).write(&[*byte]);
                }
            }
        }
        Ok(())
    }
}
