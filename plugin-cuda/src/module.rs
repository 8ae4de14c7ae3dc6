//! Loaded cubins and their kernels.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use cudarc::driver::sys::CUfunction_attribute::*;
use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{CUfunc_st, CUfunction, CUmod_st};
use offload_images::cubin;
use plugin_abi::extension::Parameter;
use plugin_abi::{Error, Global, KernelFacts, Launch, Result};

use crate::driver::{Driver, Failure, Handle, output, unless};
use crate::stream::Stream;

// The keys of `cuLaunchKernel`'s `extra` list.
const END: usize = 0;
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;

/// A block gets more shared memory than this only if its kernel asks first.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

pub struct Module {
    driver: &'static Driver,
    handle: Handle<CUmod_st>,
}

impl Module {
    pub fn load(driver: &'static Driver, image: &[u8]) -> Result<Self> {
        // SAFETY: `accepts` saw that the image is whole, and the output is a pointer.
        let handle =
            unsafe { output(|module| driver.cuModuleLoadData(module, image.as_ptr().cast())) };
        let module =
            Self { driver, handle: Handle(handle.map_err(|failure| refusal(driver, failure))?) };
        // The driver loads a kernel when it is first looked up, and may wait for the running ones
        // to do so. Were that left to a launch, it would never end if one of them waits for it.
        for name in cubin::kernel_names(image) {
            module.function(&name)?;
        }
        Ok(module)
    }

    fn function(&self, name: &CStr) -> Result<Option<CUfunction>> {
        // SAFETY: the module is live, and the output is a pointer.
        let outcome = unsafe {
            output(|found| self.driver.cuModuleGetFunction(found, self.handle.0, name.as_ptr()))
        };
        Ok(unless(&[CUDA_ERROR_NOT_FOUND], outcome)?)
    }

    pub fn global(&self, name: &CStr) -> Result<Option<Global>> {
        let (mut address, mut size) = (0, 0);
        // SAFETY: the module is live.
        let outcome = unsafe {
            self.driver.cuModuleGetGlobal_v2(&mut address, &mut size, self.handle.0, name.as_ptr())
        };
        let found = unless(&[CUDA_ERROR_NOT_FOUND], outcome)?;
        Ok(found.map(|()| Global { address: address as usize, size }))
    }

    /// `max_shared_bytes` is the most that the device gives a block.
    pub fn kernel(
        &self,
        name: &CStr,
        max_shared_bytes: u32,
    ) -> Result<Option<(Kernel, KernelFacts)>> {
        let driver = self.driver;
        let Some(function) = self.function(name)? else { return Ok(None) };
        let attribute = |attribute| {
            // SAFETY: the function is live, and the output is an integer.
            unsafe { output(|value| driver.cuFuncGetAttribute(value, attribute, function)) }
                .map(|value| value as u32)
        };
        let static_bytes = attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        let kernel = Kernel {
            driver,
            function: Handle(function),
            static_bytes,
            allowed_dynamic_bytes: DEFAULT_SHARED_BYTES.saturating_sub(static_bytes).into(),
            max_dynamic_bytes: max_shared_bytes.saturating_sub(static_bytes),
        };
        let max_threads_per_block = attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        Ok(Some((kernel, KernelFacts { max_threads_per_block, ..KernelFacts::default() })))
    }
}

/// A cubin from a toolkit newer than the driver is the usual cause, and the status does not say so.
fn refusal(driver: &Driver, failure: Failure) -> Error {
    let unreadable = failure.is_any(&[CUDA_ERROR_INVALID_IMAGE, CUDA_ERROR_NO_BINARY_FOR_GPU]);
    let error = Error::from(failure);
    // SAFETY: the output is an integer.
    match unsafe { output(|version| driver.cuDriverGetVersion(version)) } {
        Ok(version) if unreadable => Error::failed(format_args!(
            "{error}; the driver supports CUDA {}.{}, so a program built with a later toolkit \
             needs a newer driver",
            version / 1000,
            version % 1000 / 10
        )),
        _ => error,
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // This fails only once the context is lost, and the module with it.
        // SAFETY: the module's kernels are gone, and none is running.
        let _ = unsafe { self.driver.cuModuleUnload(self.handle.0) };
    }
}

pub struct Kernel {
    driver: &'static Driver,
    function: Handle<CUfunc_st>,
    pub static_bytes: u32,
    allowed_dynamic_bytes: AtomicU32,
    max_dynamic_bytes: u32,
}

impl Kernel {
    pub fn parameters(&self) -> Result<Vec<Parameter>> {
        // SAFETY: the function is live.
        let nth = |index| unsafe { self.driver.parameter(self.function.0, index) }.transpose();
        (0..).map_while(nth).collect()
    }

    /// # Safety
    /// The arguments are those that the kernel expects.
    #[inline]
    pub unsafe fn launch(&self, stream: &Stream, launch: &Launch) -> Result<()> {
        let Launch { blocks: [bx, by, bz], threads: [tx, ty, tz], .. } = *launch;
        let shared = launch.dynamic_shared_bytes;
        if shared > self.allowed_dynamic_bytes.load(Ordering::Acquire) {
            self.allow_dynamic_bytes(shared)?;
        }
        let size = launch.argument_bytes;
        let (buffer, size_address) = (launch.arguments.as_ptr(), &raw const size);
        let mut extra = [BUFFER_POINTER, buffer as usize, BUFFER_SIZE, size_address as usize, END]
            .map(|word| word as *mut c_void);
        let extra = if size == 0 { ptr::null_mut() } else { extra.as_mut_ptr() };
        let (function, stream, unused) = (self.function.0, stream.raw(), ptr::null_mut());
        // SAFETY: the caller's promise. The driver copies the buffer before it returns.
        Ok(unsafe {
            self.driver
                .cuLaunchKernel(function, bx, by, bz, tx, ty, tz, shared, stream, unused, extra)
        }?)
    }

    /// Always asks for the most, so that threads that race here cannot lower each other's limit.
    #[cold]
    fn allow_dynamic_bytes(&self, bytes: u32) -> Result<()> {
        let most = self.max_dynamic_bytes;
        if bytes > most {
            return Err(Error::failed(format_args!(
                "it asks for {bytes} bytes of dynamic shared memory, and this GPU leaves it {most}"
            )));
        }
        let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is live.
        unsafe { self.driver.cuFuncSetAttribute(self.function.0, limit, most as c_int) }?;
        self.allowed_dynamic_bytes.store(most, Ordering::Release);
        Ok(())
    }
}
