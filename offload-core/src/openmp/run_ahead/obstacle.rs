//! What keeps constructs from running ahead. `LIBOMPTARGET_INFO` can tell of each cause once.

use crate::base::sync::{AtomicU32, Ordering::Relaxed};
use crate::observe::info;

#[derive(Clone, Copy)]
pub enum Obstacle {
    Allocation,
    LockedMemory,
    MappedAddress,
    Interop,
    CallsToHost,
    Team,
    UnfinishedTasks,
    UnifiedMemory,
    Tool,
    LastingAddress,
    UnknownAddress,
    AccessibleMemory,
    CudaLaunch,
}

impl Obstacle {
    #[inline]
    pub fn tell(self) {
        static TOLD: AtomicU32 = AtomicU32::new(0);
        let bit = 1 << self as u32;
        if TOLD.load(Relaxed) & bit == 0 && TOLD.fetch_or(bit, Relaxed) & bit == 0 {
            info::explain_run_ahead(&self.text());
        }
    }

    fn text(self) -> &'static str {
        match self {
            Self::Allocation => {
                "pauses until the program frees what it got from omp_target_alloc or a like routine"
            }
            Self::LockedMemory => "pauses while the program has host memory locked",
            Self::MappedAddress => {
                "pauses until the program unmaps the data whose device address it asked for"
            }
            Self::Interop => "pauses while the program has an interop object",
            Self::CallsToHost => {
                "leaves out the kernels of each executable or library whose device code prints or \
                 calls the host"
            }
            Self::Team => "leaves out the constructs without nowait in a parallel or teams region",
            Self::UnfinishedTasks => {
                "leaves out the constructs without nowait while others with nowait are unfinished"
            }
            Self::UnifiedMemory => "is off on a GPU that uses the host's data in place",
            Self::Tool => "is off, because a tool has to see each construct end",
            Self::LastingAddress => {
                "has ended: the program has the device address of a declared variable, or of data \
                 with attached pointers"
            }
            Self::UnknownAddress => {
                "has ended: the program has a device address that came from other code or from a \
                 kernel"
            }
            Self::AccessibleMemory => {
                "has ended: omp_target_is_accessible has told the program that kernels can use \
                 memory that is not mapped"
            }
            Self::CudaLaunch => "has ended: the program makes CUDA-style launches",
        }
    }
}
