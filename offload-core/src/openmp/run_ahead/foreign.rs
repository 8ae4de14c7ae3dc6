//! Notices that the program may share a GPU's memory with other code, which ends run-ahead.
//!
//! Such memory can reach a kernel in any form, so the test is whether the process has code that can
//! call a driver at all. For the code that is trusted, and for drivers that are not named here, there is
//! a second test: whether a construct passes an address that the driver knows.

use std::ffi::CStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use plugin_abi::Address;

use super::{Obstacle, end, end_because};
use crate::base::address::{HostAddress, POINTER_SIZE};
use crate::base::item::{Item, MapType};
use crate::base::span::Span;
use crate::base::sync::{self, AtomicU64, Lazy, Ordering};
use crate::base::{config, loader};
use crate::device::open::{Device, ThreadContext};
use crate::memory::direct_access;

/// The libraries through which any code uses a GPU.
const DRIVERS: [&CStr; 4] = [c"libcuda.so", c"libcudart", c"libhsa-runtime64", c"libamdhip64"];
/// How the names start of libraries that share no memory with kernels of their own accord: the runtime's,
/// the drivers' own parts, and MPI with what it is built on.
const TRUSTED: &str = "offload-plugin-,libcuda.,libcudart.,libcudadebugger,libnvidia-,libhsa-,\
    libhsakmt,libamdhip64.,librocprofiler-register,libmpi.,libmpi_,libmpich,libmpifort,libopen-pal,\
    libmca_,mca_,libucc.,libucc_,libucm.,libucm_,libucp.,libucs.,libucs_,libuct.,libuct_,libucx_,\
    libfabric.,libpsm2.,libpsmx,libpsm_,libpsm3,libhwloc.,hwloc_";
const TRUST_VARIABLE: &str = "OFFLOAD_RUN_AHEAD_TRUSTS";

/// Copies up to this size are searched for a device's addresses.
const LARGEST_SEARCHED: usize = 4 << 10;
/// Any memory that a driver hands out lies here.
const ADDRESSES: std::ops::Range<usize> = 1 << 32..1 << 57;

/// Ends run-ahead if a file that was loaded since the last call can use a driver.
pub fn watch_libraries() {
    static SEARCHED: AtomicU64 = AtomicU64::new(0);
    let searched = SEARCHED.load(Ordering::Acquire);
    let (loads, users) = sync::while_loading(|| loader::users_of(&DRIVERS, searched));
    let mut names = users.iter().filter_map(|(file, driver)| Some((file.file_name()?, driver)));
    if let Some((name, driver)) = names.find(|(name, _)| !is_trusted(name.as_bytes())) {
        let (name, driver) = (name.display(), driver.to_string_lossy());
        end(format_args!(
            "{name} uses {driver}, and so may share memory with the program's kernels\n  \
             help: if it does not, add {name} to the list in {TRUST_VARIABLE}"
        ));
    }
    if loads != searched {
        SEARCHED.store(loads, Ordering::Release);
    }
}

fn is_trusted(name: &[u8]) -> bool {
    static USERS_OWN: Lazy<Option<std::ffi::OsString>> =
        Lazy::new(|| config::read_paths(TRUST_VARIABLE));
    // An executable may have any name.
    let is_library = name.windows(3).any(|part| part == b".so");
    let built_in = is_library.then_some(TRUSTED.as_bytes());
    let lists = USERS_OWN.iter().map(|list| list.as_bytes()).chain(built_in);
    let entries = lists.flat_map(|list| list.split(|byte| b",:".contains(byte)));
    let mut starts = entries.filter_map(|path| path.trim_ascii().rsplit(|&it| it == b'/').next());
    starts.any(|start| !start.is_empty() && name.starts_with(start))
}

/// Whether the runtime allocated or pinned this memory, and so sees when the program has it.
pub fn is_runtimes(device: &Device, address: Address) -> bool {
    device.kind_at(address).is_some() || device.pins.covers(Span::new(address, 1))
}

/// Ends run-ahead if the construct has given the device an address of other code's.
pub fn watch_inputs(context: &ThreadContext) -> Result<()> {
    watch_items(context, MapType::empty(), |address| !is_runtimes(context.device, address))
}

/// Ends run-ahead if the construct has copied back an address that the program did not have.
pub fn watch_results(context: &ThreadContext) -> Result<()> {
    watch_items(context, MapType::FROM, |address| {
        !context.device.has_given_out(Span::new(address, 1))
    })
}

fn watch_items(
    context: &ThreadContext,
    kind: MapType,
    is_new: impl Fn(Address) -> bool,
) -> Result<()> {
    if context.device.backlog.is_none() || direct_access::is_for_good() {
        return Ok(());
    }
    let check = |word: usize| {
        if ADDRESSES.contains(&word)
            && context.device.driver_reaches(Span::new(word, 1))?
            && is_new(word)
        {
            end_because(Obstacle::UnknownAddress);
        }
        anyhow::Ok(())
    };
    for item in context.list.items.iter().filter(|item: &&Item| item.kind.contains(kind)) {
        if item.is(MapType::LITERAL | MapType::LOOKUP) {
            if !item.is_mapped() {
                check(item.base.0)?;
            }
        } else if item.host.size() <= LARGEST_SEARCHED && context.data.has_copied(item) {
            let words = item.host.start.0.div_ceil(POINTER_SIZE)..item.host.end.0 / POINTER_SIZE;
            for word in words {
                check(item.host.read_pointer(HostAddress(word * POINTER_SIZE)).0)?;
            }
        }
    }
    Ok(())
}
