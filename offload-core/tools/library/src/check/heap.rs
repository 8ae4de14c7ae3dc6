//! Notices host memory that is freed while it is mapped, and finds the bounds of the program's
//! allocations. Both come from the heap library, which `offload check` preloads.
//!
//! Every `free` in the process comes here, from any thread and under any lock, even from inside the
//! dynamic loader. So the mappings have a table and a lock of their own, and nothing that
//! [`on_free`] calls may use a `thread_local!` (see `busy`).

use std::collections::BTreeSet;
use std::ffi::{CStr, c_void};
use std::mem::transmute;
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};

use offload_formats::findings::Kind;
use once_cell::race::OnceBox;
use plugin_abi::Address;

use super::buffer::BufferKey;
use super::contents::Bytes;
use super::log::FindingBuilder;
use super::{Checker, host, is_busy, with};

/// The host and device address of each mapping.
type Mappings = BTreeSet<(Address, Address)>;
pub type MappingsGuard = RwLockWriteGuard<'static, Mappings>;

/// The heap library's `offload_heap_listen` and `offload_heap_find`.
type Listen = extern "C" fn(extern "C" fn(Address, usize, bool) -> bool);
type Find = extern "C" fn(Address, &mut [Address; 2]) -> bool;

static MAPPINGS: RwLock<Mappings> = RwLock::new(BTreeSet::new());
static FIND: OnceBox<Find> = OnceBox::new();

/// Connects to the heap library, if it has been preloaded.
pub fn start() {
    // SAFETY: the heap library gives these names these types, and a missing one is null.
    let (listen, find) = unsafe {
        let symbol = |name: &CStr| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (
            transmute::<*mut c_void, Option<Listen>>(symbol(c"offload_heap_listen")),
            transmute::<*mut c_void, Option<Find>>(symbol(c"offload_heap_find")),
        )
    };
    // SAFETY: it only clears the message of a failed lookup, which the program must not find.
    unsafe { libc::dlerror() };
    listen.inspect(|listen| listen(on_free));
    find.inspect(|&find| _ = FIND.set(Box::new(find)));
}

/// The thread must hold the checker's lock.
pub fn lock_mappings() -> MappingsGuard {
    MAPPINGS.write().unwrap_or_else(PoisonError::into_inner)
}

/// The bytes that the program asked `malloc` or its like for, if the address is known to lie in them.
pub fn allocation_around(address: Address) -> Option<Bytes> {
    let mut bounds = [0; 2];
    FIND.get()?(address, &mut bounds).then(|| bounds[0]..bounds[1])
}

/// Returns whether any of the memory is mapped. Without `is_freed`, that is only a question.
extern "C" fn on_free(start: Address, size: usize, is_freed: bool) -> bool {
    let within = (start, 0)..(start + size, 0);
    let is_mapped = !is_busy() && {
        let mappings = MAPPINGS.read().unwrap_or_else(PoisonError::into_inner);
        mappings.range(within.clone()).next().is_some()
    };
    if is_mapped && is_freed {
        with(|checker| {
            let freed: Vec<_> = lock_mappings().extract_if(within, |_| true).collect();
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
