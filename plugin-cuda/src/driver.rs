//! The functions of `libcuda`, resolved at once and returning `Result`s.
//!
//! The types, constants and signatures are cudarc's. Its own wrappers are not called: they look a
//! symbol up at first use, panic if it is missing, and return the status as a closed enum, which a
//! newer driver's codes would not fit.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

use cudarc::driver::sys::*;
use libloading::Library;
use plugin_abi::extension::Parameter;
use plugin_abi::{Error, ErrorKind, Result};

/// The name that drivers install. `libcuda.so` comes only with development files, or is a stub.
const LIBRARY: &str = "libcuda.so.1";

/// A kernel went wrong. From then on every call on that GPU fails, in every thread.
const FAULTS: &[CUresult] = &[
    CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
    CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR,
    CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION,
    CUresult::CUDA_ERROR_MISALIGNED_ADDRESS,
    CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE,
    CUresult::CUDA_ERROR_INVALID_PC,
    CUresult::CUDA_ERROR_LAUNCH_FAILED,
];
const FAULT_HELP: &str = "\n  help: look for data that a kernel uses but nothing maps, or for deep \
    recursion\n  help: any kernel that was running on this GPU may be the cause; compute-sanitizer \
    finds the instruction";

/// A call that did not succeed.
#[derive(Clone, Copy)]
pub struct Failure<'a> {
    driver: &'a Driver,
    function: &'static str,
    status: c_uint,
}

pub type Outcome<'a, T = ()> = std::result::Result<T, Failure<'a>>;

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub struct Driver {
            $($name: unsafe extern "C" fn($($type),*) -> c_uint,)*
            _library: Library,
        }

        // Does not compile unless each signature is the one that cudarc took from cuda.h.
        $(const _: unsafe fn($($type),*) -> CUresult = $name;)*

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Driver {
            fn resolve(library: Library) -> Result<Self> {
                // SAFETY: each symbol has the type that was checked above.
                unsafe {
                    Ok(Self { $($name: symbol(&library, stringify!($name))?,)* _library: library })
                }
            }

            $(
                /// # Safety
                /// As cuda.h says of this function.
                #[inline]
                pub unsafe fn $name(&self, $($argument: $type),*) -> Outcome<'_> {
                    // SAFETY: the caller's promise.
                    match unsafe { (self.$name)($($argument),*) } {
                        0 => Ok(()),
                        status => Err(Failure { driver: self, function: stringify!($name), status }),
                    }
                }
            )*
        }
    };
}

functions! {
    cuGetErrorName(status: CUresult, name: *mut *const c_char);
    cuGetErrorString(status: CUresult, text: *mut *const c_char);
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);

    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, capacity: c_int, device: CUdevice);
    cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    cuDeviceCanAccessPeer(can: *mut c_int, device: CUdevice, peer: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);

    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxSetCurrent(context: CUcontext);
    cuCtxSynchronize();
    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);
    cuCtxSetLimit(limit: CUlimit, value: usize);
    cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);

    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut CUdeviceptr, size: usize);
    cuMemAllocManaged(address: *mut CUdeviceptr, size: usize, flags: c_uint);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemAddressReserve(
        address: *mut CUdeviceptr, size: usize, alignment: usize, wanted: CUdeviceptr, flags: u64
    );
    cuMemAddressFree(address: CUdeviceptr, size: usize);
    cuMemCreate(
        memory: *mut CUmemGenericAllocationHandle, size: usize,
        properties: *const CUmemAllocationProp, flags: u64
    );
    cuMemMap(
        address: CUdeviceptr, size: usize, offset: usize, memory: CUmemGenericAllocationHandle,
        flags: u64
    );
    cuMemSetAccess(address: CUdeviceptr, size: usize, access: *const CUmemAccessDesc, count: usize);
    cuMemHostAlloc(address: *mut *mut c_void, size: usize, flags: c_uint);
    cuMemFreeHost(address: *mut c_void);
    cuMemHostRegister_v2(host: *mut c_void, size: usize, flags: c_uint);
    cuMemHostGetDevicePointer_v2(address: *mut CUdeviceptr, host: *mut c_void, flags: c_uint);
    cuMemHostUnregister(host: *mut c_void);
    cuPointerGetAttributes(
        count: c_uint, attributes: *mut CUpointer_attribute, values: *mut *mut c_void,
        address: CUdeviceptr
    );

    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, size: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, size: usize, stream: CUstream);
    cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, size: usize, stream: CUstream);
    cuMemcpy2DAsync_v2(copy: *const CUDA_MEMCPY2D, stream: CUstream);
    cuMemcpyPeerAsync(
        to: CUdeviceptr, to_context: CUcontext, from: CUdeviceptr, from_context: CUcontext,
        size: usize, stream: CUstream
    );
    cuMemsetD8Async(start: CUdeviceptr, value: u8, size: usize, stream: CUstream);

    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamQuery(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);

    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleUnload(module: CUmodule);
    cuModuleGetGlobal_v2(
        address: *mut CUdeviceptr, size: *mut usize, module: CUmodule, name: *const c_char
    );
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuFuncGetAttribute(value: *mut c_int, attribute: CUfunction_attribute, function: CUfunction);
    cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
    cuLaunchKernel(
        function: CUfunction, blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint,
        threads_x: c_uint, threads_y: c_uint, threads_z: c_uint, shared_bytes: c_uint,
        stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
}

/// # Safety
/// The symbol has type `T`.
unsafe fn symbol<T: Copy>(library: &Library, name: &str) -> Result<T> {
    // SAFETY: the caller's promise.
    unsafe { library.get(name) }.map(|symbol| *symbol).map_err(|_| {
        Error::failed(format_args!(
            "{LIBRARY} has no {name}; install an NVIDIA driver of version 470 (CUDA 11.4) or later"
        ))
    })
}

impl Driver {
    /// The offset and size of a kernel's parameter, or `None` past the last. The function is looked
    /// up only here, since drivers before 550 lack it and few programs need it.
    ///
    /// # Safety
    /// The kernel is live.
    pub unsafe fn parameter(&self, kernel: CUfunction, index: usize) -> Result<Option<Parameter>> {
        type Query = unsafe extern "C" fn(CUfunction, usize, *mut usize, *mut usize) -> c_uint;
        let function = "cuFuncGetParamInfo";
        // SAFETY: that is its type in cuda.h.
        let query = unsafe { self._library.get::<Query>(function) }.map_err(|_| {
            Error::unsupported("it takes an NVIDIA driver of version 550 (CUDA 12.4) or later")
        })?;
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the caller's promise.
        match unsafe { query(kernel, index, &mut offset, &mut size) } {
            0 => Ok(Some(Parameter { offset, size })),
            status if status == CUresult::CUDA_ERROR_INVALID_VALUE as c_uint => Ok(None),
            status => Err(Failure { driver: self, function, status }.into()),
        }
    }

    pub fn load() -> Result<Self> {
        // SAFETY: the driver's constructors are the vendor's own.
        let library = unsafe { Library::new(LIBRARY) }.map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            Error::unsupported(format_args!("no NVIDIA driver: {cause}"))
        })?;
        Self::resolve(library)
    }

    /// Allocating and freeing invalidate a graph that any thread is capturing, unless the calling
    /// thread has declared that its calls have nothing to do with one.
    pub fn beside_captures<'a, T>(
        &'a self,
        call: impl FnOnce() -> Outcome<'a, T>,
    ) -> Outcome<'a, T> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the argument is a mode, and the driver leaves the earlier one in it.
        let mut exchange = || unsafe { self.cuThreadExchangeStreamCaptureMode(&raw mut mode) };
        exchange()?;
        let outcome = call();
        let restored = exchange();
        outcome.and_then(|value| restored.map(|()| value))
    }
}

/// Runs a call that returns its result through a pointer.
///
/// # Safety
/// Zero bytes are a valid `T`.
#[inline]
pub unsafe fn output<'a, T>(call: impl FnOnce(*mut T) -> Outcome<'a>) -> Outcome<'a, T> {
    // SAFETY: the caller's promise.
    let mut value = unsafe { std::mem::zeroed() };
    call(&raw mut value).map(|()| value)
}

/// Turns the failures that are really answers into `None`.
#[inline]
pub fn unless<'a, T>(answers: &[CUresult], outcome: Outcome<'a, T>) -> Outcome<'a, Option<T>> {
    match outcome {
        Err(failure) if failure.is_any(answers) => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Failure<'_> {
    pub fn is_any(&self, statuses: &[CUresult]) -> bool {
        statuses.iter().any(|&status| status as c_uint == self.status)
    }

    fn text(
        &self,
        lookup: unsafe extern "C" fn(CUresult, *mut *const c_char) -> c_uint,
    ) -> Option<&str> {
        let mut text = ptr::null();
        // SAFETY: in C the status is any integer. The driver gives a static string, or null.
        unsafe {
            let lookup: unsafe extern "C" fn(c_uint, *mut *const c_char) -> c_uint =
                std::mem::transmute(lookup);
            let found = lookup(self.status, &raw mut text) == 0 && !text.is_null();
            found.then(|| CStr::from_ptr(text).to_str().ok())?
        }
    }
}

impl From<Failure<'_>> for Error {
    #[cold]
    fn from(failure: Failure<'_>) -> Self {
        let Failure { driver, function, status } = failure;
        let kind = if failure.is_any(&[CUresult::CUDA_ERROR_OUT_OF_MEMORY]) {
            ErrorKind::OUT_OF_MEMORY
        } else if failure
            .is_any(&[CUresult::CUDA_ERROR_NO_DEVICE, CUresult::CUDA_ERROR_STUB_LIBRARY])
        {
            ErrorKind::UNSUPPORTED
        } else {
            ErrorKind::FAILED
        };
        let function = function.trim_end_matches("_v2");
        let help = if failure.is_any(FAULTS) { FAULT_HELP } else { "" };
        match failure.text(driver.cuGetErrorString).zip(failure.text(driver.cuGetErrorName)) {
            Some((text, name)) => {
                Self::new(kind, format_args!("{text} ({name} from {function}){help}"))
            }
            // The stub has no texts, even for its own status.
            None if failure.is_any(&[CUresult::CUDA_ERROR_STUB_LIBRARY]) => {
                Self::new(kind, format_args!("{LIBRARY} is the toolkit's stub, not a driver"))
            }
            None => Self::new(kind, format_args!("CUDA error {status} from {function}")),
        }
    }
}

/// A driver handle, which any thread may use.
#[derive(Clone, Copy)]
pub struct Handle<T>(pub *mut T);

// SAFETY: the driver is thread-safe, and a handle is never dereferenced.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}
