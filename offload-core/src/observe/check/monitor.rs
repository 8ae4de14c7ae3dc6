//! Takes the strict devices' calls, and carries the runtime's state to the process of their kernels.

use std::ffi::c_void;
use std::sync::Once;

use plugin_abi::strict::{Access, Monitor, Plan, Tally, Verdict, Wrapper};
use plugin_abi::{Address, RSlice, Transfer};

use super::{IS_BUSY, with};
use crate::flang::Team;
use crate::image::indirect;
use crate::transfer::PROCESSORS;

type Processors = [u64; 16];

pub struct CheckerMonitor;

impl Monitor for CheckerMonitor {
    fn transfer(&self, device: usize, transfer: &Transfer) {
        with(|checker| checker.transfer(device, transfer));
    }

    fn plan(&self, device: usize) -> Plan {
        let mut context = vec![device as u64];
        context.extend(Team::to_words(Team::current()));
        // SAFETY: a set of processors is plain data of this size.
        let words = |&set| unsafe { std::mem::transmute::<libc::cpu_set_t, Processors>(set) };
        context.extend(PROCESSORS.get().map(words).unwrap_or_default());
        context.extend(indirect::pairs_of(device).iter().flatten().map(|&address| address as u64));
        Plan { context: context.into(), ..with(|checker| checker.plan(device)) }
    }

    fn kernel_fault(&self, device: usize, access: &Access) -> Verdict {
        with(|checker| checker.kernel_access(device, access))
    }

    fn kernel_ended(&self, device: usize, tally: &Tally) {
        with(|checker| checker.kernel_ended(device, tally));
    }

    fn host_fault(&self, address: Address, writes: bool, code: Address) {
        if !IS_BUSY.get() {
            with(|checker| checker.host_access(address, writes, code));
        }
    }

    fn wrapper(&self) -> Address {
        enter_kernel as Wrapper as Address
    }
}

/// Runs in the kernel process, whose copy of this library serves the image's calls.
unsafe extern "C" fn enter_kernel(
    context: RSlice<'_, u64>,
    kernel: unsafe extern "C" fn(*mut c_void),
    data: *mut c_void,
) {
    let &[device, number, count, thread_limit, ref rest @ ..] = context.as_slice() else { return };
    let Some((processors, pairs)) = rest.split_first_chunk() else { return };
    widen_affinity(processors);
    let pairs: Vec<_> =
        pairs.as_chunks().0.iter().map(|pair| pair.map(|word| word as Address)).collect();
    let old = indirect::pairs_of(device as usize);
    if old != pairs {
        indirect::remove(device as usize, &old);
        indirect::add(device as usize, &pairs);
    }
    // SAFETY: the plugin passes a function and its argument.
    Team::within(Team::from_words([number, count, thread_limit]), || unsafe { kernel(data) });
}

/// The thread that started this process may have been bound to one processor, by `OMP_PROC_BIND`.
fn widen_affinity(processors: &Processors) {
    static BEFORE_LIBOMP_STARTS: Once = Once::new();
    BEFORE_LIBOMP_STARTS.call_once(|| {
        // SAFETY: it reads only the set, and refuses an empty one.
        unsafe { libc::sched_setaffinity(0, size_of_val(processors), processors.as_ptr().cast()) };
    });
}
