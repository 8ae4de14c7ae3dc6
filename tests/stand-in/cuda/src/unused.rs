//! Functions that LLVM's runtimes look up, and refuse to start without, but no test reaches.

use crate::status::{NOT_SUPPORTED, misuse};

macro_rules! unused {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() -> u32 {
            misuse(NOT_SUPPORTED, concat!(stringify!($name), " is not modelled"))
        }
    )*};
}

unused! {
    cuMemAllocAsync cuMemFreeAsync cuMemcpyDtoH_v2 cuMemcpyHtoD_v2
    cuMemRelease cuMemUnmap cuMemGetAllocationGranularity
    cuEventQuery cuLaunchHostFunc cuStreamAddCallback
    cuOccupancyMaxPotentialBlockSize cuMemsetD16Async cuMemsetD32Async
    cuMemsetD2D8Async cuMemsetD2D16Async cuMemsetD2D32Async
}
