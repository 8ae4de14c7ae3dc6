//! Notices host memory that is freed while it is mapped, and finds the bounds of the program's
//! allocations. Both come from the library that `offload check` preloads.
//!
//! Every `free` in the process comes here, from any thread and under any lock, even from inside the
//! dynamic loader. So the mappings have a table and a lock of their own, and nothing that
//! [`on_free`] calls may use a `thread_local!` (see `busy`).

use std::collections::BTreeSet;
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};

use offload_formats::findings::Kind;
use offload_formats::host::HostAccess;
use plugin_abi::Address;

use super::buffer::BufferKey;
use super::contents::Bytes;
use super::log::FindingBuilder;
use super::preloaded::hooks;
use super::{Checker, host, is_busy, with};

/// The host and device address of each mapping. The latter is zero for bytes that a `nowait`
/// construct may still be copying.
type Mappings = BTreeSet<(Address, Address)>;
pub type MappingsGuard = RwLockWriteGuard<'static, Mappings>;

static MAPPINGS: RwLock<Mappings> = RwLock::new(BTreeSet::new());

/// The thread must hold the checker's lock.
pub fn lock_mappings() -> MappingsGuard {
    MAPPINGS.write().unwrap_or_else(PoisonError::into_inner)
}

/// The bytes that the program asked `malloc` or its like for, if the address is known to lie in them.
pub fn allocation_around(address: Address) -> Option<Bytes> {
    Some((hooks()?.allocation_around)(address).range()).filter(|bytes| !bytes.is_empty())
}

pub extern "C" fn on_free(start: Address, size: usize, is_freed: bool) -> bool {
    let within = (start, 0)..(start + size, 0);
    let is_mapped = !is_busy() && {
        let mappings = MAPPINGS.read().unwrap_or_else(PoisonError::into_inner);
        mappings.range(within.clone()).next().is_some()
    };
    if is_mapped {
        with(|checker| {
            // This also ends every watch there, as the checker must not be called inside the allocator.
            let bytes = (start..start + size).into();
            let access = HostAccess { bytes, writes: true, is_exact: true, ..Default::default() };
            checker.host_uses(&access, if is_freed { "`free`" } else { "`realloc`" });
            let freed: Vec<_> = lock_mappings().extract_if(within, |_| is_freed).collect();
            freed.into_iter().for_each(|(_, device_start)| checker.original_freed(device_start));
        });
    }
    is_mapped
}

impl Checker {
    fn original_freed(&mut self, device_start: Address) {
        let Some(buffer) = self.buffers.get_mut(&BufferKey::allocated(device_start)) else {
            return;
        };
        let site = host::call_site();
        let mut finding = FindingBuilder::about(
            Kind::FreedWhileMapped,
            buffer,
            format!("{buffer} is freed on the host while it is still mapped"),
        )
        .warning()
        .release(&site, "freed here")
        .note("the mapping stays, and will be mistaken for whatever is allocated there next")
        .help(format!(
            "after its last use on the device, add `target exit data map(delete: {})`",
            buffer.item()
        ));
        finding.0.frames = site.frames.clone();
        buffer.host_freed_at = Some(site.into());
        self.log.report(finding.clone().harmless_if(true));
        self.freed_originals.push(finding);
    }

    /// Many programs free their arrays at the end without unmapping them, which does no harm. It
    /// becomes a danger only if the program goes on to map something, as it is doing now.
    pub(super) fn warn_of_freed_originals(&mut self) {
        self.freed_originals.drain(..).for_each(|finding| self.log.report(finding));
    }
}
