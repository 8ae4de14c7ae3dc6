//! CUDA-style launches, `kernel<<<blocks, threads>>>(...)`, from `clang -foffload-via-llvm`.

use std::cell::Cell;

use anyhow::{Context, ensure};
use plugin_abi::Address;

use super::or_abort;
use crate::base::source::Location;
use crate::code::release::kernel_language;
use crate::device::gpu::Sizes;
use crate::device::open::KernelId;
use crate::device::platform;
use crate::observe::Construct;
use crate::openmp::{construct, run_ahead};

/// CUDA's `dim3`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Dimensions([u32; 3]);

#[derive(Clone, Copy)]
struct Configuration {
    blocks: Dimensions,
    threads: Dimensions,
    shared_bytes: usize,
    stream: Address,
}

/// A kernel's arguments are evaluated between push and pop, and may launch kernels themselves.
const MAX_NESTING: usize = 32;

thread_local! {
    static PUSHED: [Cell<Option<Configuration>>; MAX_NESTING] =
        const { [const { Cell::new(None) }; MAX_NESTING] };
}

#[unsafe(no_mangle)]
extern "C" fn __llvmPushCallConfiguration(
    blocks: Dimensions,
    threads: Dimensions,
    shared_bytes: usize,
    stream: Address,
) -> u32 {
    let configuration = Configuration { blocks, threads, shared_bytes, stream };
    or_abort(None, || {
        PUSHED.with(|stack| {
            let free = stack.iter().find(|place| place.get().is_none()).with_context(|| {
                format!("more than {MAX_NESTING} launches are nested in one another's arguments")
            })?;
            free.set(Some(configuration));
            Ok(0)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn __llvmPopCallConfiguration(
    blocks: &mut Dimensions,
    threads: &mut Dimensions,
    shared_bytes: &mut usize,
    stream: &mut Address,
) -> u32 {
    or_abort(None, || {
        let last = PUSHED.with(|stack| stack.iter().rev().find_map(Cell::take));
        let last = last.context("a kernel was called without `<<<blocks, threads>>>`")?;
        (*blocks, *threads) = (last.blocks, last.threads);
        (*shared_bytes, *stream) = (last.shared_bytes, last.stream);
        Ok(0)
    })
}

/// As in LLVM, the kernel runs on device 0 and has finished on return, whatever the stream.
#[unsafe(no_mangle)]
unsafe extern "C" fn llvmLaunchKernel(
    id: Address,
    Dimensions(blocks): Dimensions,
    Dimensions(threads): Dimensions,
    arguments: *const [usize; 3],
    shared_bytes: usize,
    _stream: Address,
) -> u32 {
    or_abort(None, || {
        // Such code is given addresses, and orders its work by streams that the runtime never sees.
        run_ahead::end_because(run_ahead::Obstacle::CudaLaunch);
        // clang ignores the result, so no failure can be left to the caller.
        let mut context =
            platform::for_construct(0)?.context("there is no device to launch a kernel on")?;
        ensure!(
            blocks[0] > 0 && threads[0] > 0,
            "a launch asks for {blocks:?} blocks of {threads:?} threads, and the first size of each may not be zero"
        );
        let shared_bytes = u32::try_from(shared_bytes)
            .with_context(|| format!("a launch asks for {shared_bytes} bytes of shared memory"))?;
        // clang's own `dim3` leaves zeros in the dimensions that a launch does not use.
        let [blocks, threads] = [blocks, threads].map(|sizes| sizes.map(|size| size.max(1)));
        let sizes = Sizes { blocks, threads, shared_bytes, ..Sizes::default() };
        context.list.restart(Location::default());
        construct::run(&mut context, Construct::Target, false, |context| {
            // SAFETY: the kernel's own library is the caller.
            let id = unsafe { KernelId::new(id) };
            // SAFETY: the arguments are a compiler's, for this kernel.
            construct::packed(context, &id, sizes, |parameters, words| unsafe {
                kernel_language::pack(arguments, parameters, words)
            })
        })?;
        Ok(0)
    })
}
