//! `requires unified_shared_memory` on a GPU that does not reach pageable memory. A program that
//! gives its kernels only managed or pinned memory runs there. A kernel that touches any other host
//! memory faults, so the answer is never wrong; this makes the error early and clear where it can.

use anyhow::{Result, bail, ensure};
use plugin_abi::{Address, ErrorKind};

use super::{Device, ThreadContext};
use crate::base::item::{Item, MapType};
use crate::base::span::Span;

impl Device {
    /// Refuses a device that cannot even tell what its kernels reach.
    pub(super) fn check_unified_memory(&self) -> Result<()> {
        let cannot_tell = || {
            let answer = self.driver.reaches(std::ptr::from_ref(self).addr());
            answer.is_err_and(|error| error.kind() == ErrorKind::UNSUPPORTED)
        };
        ensure!(
            self.facts.reaches_host_memory || !cannot_tell(),
            "the program requires unified_shared_memory, which {} does not have\n  \
             help: remove the `requires` directive and map the data, or use another device",
            self.listing
        );
        Ok(())
    }

    /// Whether the driver says that kernels can use both ends of the span, whoever allocated it.
    pub fn driver_reaches(&self, span: Span) -> Result<bool> {
        let reaches = |address: Address| match self.driver.reaches(address) {
            Err(error) if error.kind() == ErrorKind::UNSUPPORTED => Ok(false),
            answer => answer,
        };
        Ok(reaches(span.start)? && (span.size() <= 1 || reaches(span.end - 1)?))
    }

    fn unified_memory_help(&self) -> String {
        let switch = match self.listing.identity.architecture.contains(":xnack-") {
            true => "\n  help: on this GPU, HSA_XNACK=1 lets kernels use all host memory",
            false => "",
        };
        format!(
            "the program requires unified_shared_memory, but kernels on {} can use only managed \
             and pinned memory\n  \
             help: allocate the data with `llvm_omp_target_alloc_shared` or the vendor's managed \
             allocator, or map it with `close`, or remove the `requires` directive{switch}",
            self.listing
        )
    }
}

impl ThreadContext {
    /// Refuses a region with a list item that is host memory out of the device's reach. Returns a
    /// note for a failure of its kernel, since after a fault the driver answers nothing.
    pub(super) fn check_reach(&self) -> Result<Option<String>> {
        if !self.data.rules.unified || self.data.rules.reaches_host_memory {
            return Ok(None);
        }
        let suspect =
            self.check_items()?.map(|item| format!("{item} points to ordinary host memory: "));
        Ok(Some(suspect.unwrap_or_default() + &self.device.unified_memory_help()))
    }

    /// A pointer out of reach is returned, not refused: the kernel may never follow it.
    #[cold]
    fn check_items(&self) -> Result<Option<Item>> {
        let mut suspect = None;
        let not_passed = MapType::LITERAL | MapType::PRIVATE | MapType::ATTACH | MapType::EXPANDED;
        for item in self.list.items.iter().filter(|item| !item.is_mapped() && !item.is(not_passed))
        {
            if item.host.start.is_null() || self.device.driver_reaches(item.host.plain())? {
                continue;
            }
            if item.has_storage() {
                bail!("{item} is ordinary host memory: {}", self.device.unified_memory_help());
            }
            suspect.get_or_insert(*item);
        }
        Ok(suspect)
    }
}
